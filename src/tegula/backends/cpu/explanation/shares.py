"""Estimates where a kernel's time goes, and picks out the costs that its author can do something about."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from tegula.backends.cpu.costs import computed
from tegula.backends.cpu.elementwise import cost
from tegula.backends.cpu.loops import Nest, RoutineCall, Statement, extent, inputs_of
from tegula.backends.cpu.lowering.estimates import routine_cost
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.target import Target
from tegula.ir.nodes import Op, Value

_LOCKED_COST = 60


class Shares:
    """Costs are in instructions, for one block."""

    def __init__(self, target: Target) -> None:
        self.total = 0.0
        self._target = target
        self._avoidable: dict[tuple[Op, str], float] = defaultdict(float)
        self._evaluations: dict[Value, list[float]] = defaultdict(list)

    def add(self, statement: Statement, runs: float) -> float:
        """Counts a statement without those inside it, and gives its cost."""
        if isinstance(statement, Nest) and statement.axes:
            planner = Planner(statement, self._target)
            own = planner.cost(statement.axes[-1:], planner.accesses())
            if statement.is_scalar and not statement.ordered:
                # A border is about one position of a long axis.
                own /= max(map(extent, statement.axes))
        elif isinstance(statement, RoutineCall):
            own = routine_cost(statement)
        else:
            own = sum(bool(node.args) for node in computed(inputs_of(statement)))
        if isinstance(statement, Nest) and is_locked(statement):
            own += _LOCKED_COST * math.prod(map(extent, statement.axes))
        self.total += own * runs
        return own * runs

    def blame(self, op: Op, what: str, amount: float) -> None:
        self._avoidable[op, what] += amount

    def blame_check(self, op: Op, amount: float) -> None:
        array = re.search(r"outside axis \d+ of (.+?), whose", "".join(op.attributes["parts"]))
        self.blame(op, f"checks the bounds of {array[1]}" if array else "makes a check", amount)

    def evaluated(self, values: Iterable[Value], runs: float) -> None:
        """Notes the tiles that a nest computes, each as often as it does."""
        for value in values:
            self._evaluations[value].append(runs)

    def avoidable(self) -> dict[tuple[Op, str], float]:
        found = Counter(self._avoidable)
        for value, runs in self._evaluations.items():
            op, times = value.op, round(sum(runs) / max(*runs, 1e-9))
            if op and op.definition.elementwise and times > 1 and value.dtype.name != "int64":
                vectors = math.prod(value.shape) * value.dtype.itemsize / self._target.vector_bytes
                extra = cost(op.name, op.operands[-1].dtype) * vectors * (sum(runs) - max(runs))
                found[op, f"is computed {times} times, which beats storing it"] += extra  # type: ignore[assignment]
        return dict(found)


def is_locked(nest: Nest) -> bool:
    return nest.effects[0].kind == "atomic" and not nest.effects[0].guard
