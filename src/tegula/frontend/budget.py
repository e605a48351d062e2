"""Counts the work of compiling a kernel, and refuses one that is too large without doing all that work."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from tegula.errors import CompileError
from tegula.ir.builder import Builder
from tegula.language.limits import MAX_OPERATIONS, MAX_RECURSIVE_SHARE, MAX_RETYPING_LOOPS, MAX_STEPS

# Work is measured as a share of the limits. Below this share, nothing is refused on a forecast.
_FORECAST_FROM = 0.03
_STEPS_BETWEEN_FORECASTS = 64
_STEPS_PER_TURN = 8
# How far a forecast must overshoot, if it rests on turns that may come to differ.
_DOUBT = 32

Foresight = Callable[[Collection[ast.expr]], Sequence[Hashable]]
"""For each turn, which way these conditions go; or nothing, if that cannot be told."""


class Repetition:
    """The turns of an unrolled loop, or a function's calls of one helper. `names` change between turns."""

    def __init__(
        self, turns: int, frame: object = None, names: Collection[str] = (), foresee: Foresight | None = None
    ) -> None:
        self.remaining = turns
        self.frame, self.names, self.foresee = frame, names, foresee
        self.steering: set[ast.expr] = set()
        """The expressions that may make turns differ."""
        self.costs: list[float] = []
        self.start = self.spent = 0.0
        self.cheapest = math.inf
        self.next_look = 0

    def foreseen_cost(self) -> float:
        """Of the coming turns, up to the first that goes a new way. Each costs as the cheapest like it."""
        ways = self.foresee(self.steering) if self.foresee else ()
        cheapest: dict[Hashable, float] = {}
        for way, cost in zip(ways, self.costs):
            cheapest[way] = min(cheapest.get(way, cost), cost)
        return sum(cheapest[way] for way in takewhile(cheapest.__contains__, ways[len(self.costs) :]))


class Budget:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._steps = self._next_forecast = self._retyping = 0
        self._active: list[Repetition] = []
        self._recursion: tuple[str, float] | None = None

    @property
    def _used(self) -> float:
        return max(self._builder.count / MAX_OPERATIONS, self._steps / MAX_STEPS)

    def step(self) -> None:
        self._steps += 1
        if self._steps + self._builder.count < self._next_forecast:
            return
        self._next_forecast = self._steps + self._builder.count + _STEPS_BETWEEN_FORECASTS
        used = self._used
        if self._recursion and used - self._recursion[1] > MAX_RECURSIVE_SHARE:
            raise CompileError(
                f"{self._recursion[0]} keeps calling itself, past the limit on size; use a loop"
            )
        if used > _FORECAST_FROM and (self._forecast(sure=True) > 1 or self._forecast(sure=False) > _DOUBT):
            raise _too_large()

    def _forecast(self, *, sure: bool) -> float:
        """The work in all, if each turn to come costs as the cheapest so far, or if unsure as the mean."""
        total = self._used
        for each in reversed(self._active):
            if not each.steering or not sure:
                known = each.cheapest if sure else each.spent / max(len(each.costs), 1)
                # A first turn also computes what the others share.
                total += each.remaining * (known if each.costs else (total - each.start) * 0.9)
        return total

    @contextmanager
    def turn(self, repetition: Repetition) -> Iterator[None]:
        repetition.remaining = max(repetition.remaining - 1, 0)
        repetition.start = self._used
        self._steps += _STEPS_PER_TURN
        self._active.append(repetition)
        try:
            self.step()
            yield
        finally:
            self._active.pop()
        cost = self._used - repetition.start
        repetition.costs.append(cost)
        repetition.spent += cost
        repetition.cheapest = min(repetition.cheapest, cost)
        self._look_ahead(repetition)

    def _look_ahead(self, repetition: Repetition) -> None:
        """A look takes time for every turn, so the next comes only after twice as many turns."""
        done = len(repetition.costs)
        if repetition.steering and done >= repetition.next_look and self._used > _FORECAST_FROM:
            repetition.next_look = 2 * done
            at_the_mean = self._used + repetition.remaining * repetition.spent / done
            if at_the_mean > 1 and self._used + repetition.foreseen_cost() > 1:
                raise _too_large()

    def steer(self, frame: object, node: ast.expr) -> None:
        """Notes that a constant expression decides what is compiled, perhaps differently in each turn."""
        for each in self._active:
            is_new = each.frame is frame and node not in each.steering
            if is_new and any(getattr(item, "id", "") in each.names for item in ast.walk(node)):
                each.steering.add(node)

    @contextmanager
    def recursing(self, name: str) -> Iterator[None]:
        outer = self._recursion
        self._recursion = outer or (name, self._used)
        try:
            yield
        finally:
            self._recursion = outer

    @contextmanager
    def retyping(self) -> Iterator[None]:
        """A loop's body is compiled again, now that the types of its variables are known."""
        if self._retyping >= MAX_RETYPING_LOOPS:
            raise CompileError(
                f"over {MAX_RETYPING_LOOPS} nested loops each start a variable as a literal; "
                "start them with their dtype and shape, as with tg.zeros"
            )
        self._retyping += 1
        try:
            yield
        finally:
            self._retyping -= 1


def _too_large() -> CompileError:
    return CompileError(
        f"the kernel unrolls to over {MAX_OPERATIONS:,} operations or {MAX_STEPS:,} steps; use run-time loops"
    )


def repeated_calls(definition: ast.FunctionDef) -> dict[ast.Call, Repetition]:
    """The calls that a function makes outside its loops and branches. Those of one name are a repetition."""
    by_name: dict[str, list[ast.Call]] = {}
    for statement in definition.body:
        for node in () if hasattr(statement, "body") else ast.walk(statement):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                by_name.setdefault(node.func.id, []).append(node)
    groups = (dict.fromkeys(calls, Repetition(len(calls))) for calls in by_name.values())
    return {call: repetition for group in groups for call, repetition in group.items()}
