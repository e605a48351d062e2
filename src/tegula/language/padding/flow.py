"""What is known before any region is computed: which values may be limited, and which accumulate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tegula.ir.nodes import Function, Op, Value, region_flows
from tegula.language.padding.rearranging import may_leave_ragged

_STEPS = ("add", "sub", "mul", "maximum", "minimum", "convert")
_LIMITLESS = ("fill", "presence", "count_present")


class Flow:
    def __init__(self, function: Function) -> None:
        self._users: dict[Value, list[Value]] = defaultdict(list)
        ops = list(function.body.walk())
        for op in ops:
            edges = region_flows(op) if op.regions else ((a, r) for a in op.operands for r in op.results)
            for source, destination in edges:
                self._users[source].append(destination)

        limits = [op.result for op in ops if op.name == "limit"]
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for source, users in self._users.items():
            for user in users:
                self._sources[user].append(source)
        self.limited = _reach(limits, self._users, _LIMITLESS)
        """Values that may have absent elements."""
        reshaped = [op.result for op in ops if may_leave_ragged(op) and op.result in self.limited]
        self.ragged = _reach(reshaped, self._users, _LIMITLESS)
        """Values whose present elements may form no box."""

        self.previous: dict[Value, int] = {}
        """For each step of an accumulation, which operand is the accumulator so far."""
        self.accumulating: set[Value] = set()
        """Every value that an accumulator takes inside its loop."""
        self.recurrent: set[Value] = set()
        """Other carried values whose next value is computed from them."""
        for loop in (op for op in ops if op.name == "loop"):
            for argument, following in zip(loop.regions[0].arguments[1:], loop.regions[0].yields[1:]):
                if argument in self.limited and argument not in self.accumulating:
                    self._classify(loop, argument, following)

    def origins(self, values: Iterable[Value]) -> list[str]:
        """The loads and `valid` calls that may have made elements of these values absent."""
        behind = _reach(values, self._sources, _LIMITLESS)
        return sorted({op.attributes["origin"] for value in behind if (op := value.made_by("limit"))})

    def _classify(self, loop: Op, argument: Value, following: Value) -> None:
        others = {*loop.regions[0].arguments, *loop.results} - {argument}
        dependent = _reach([argument], self._users, (), others)
        chain, previous, pending = {argument}, {}, [following]
        leaves_out = False
        while pending:
            value = pending.pop()
            # A value that is not computed from the carried one replaces it.
            if value in chain or value not in dependent:
                continue
            chain.add(value)
            op = value.op
            if op is None or op.regions:
                pending += self._sources[value]
            elif (place := _accumulator_place(op, dependent)) is not None and value.shape == argument.shape:
                previous[value] = place
                pending.append(op.operands[place])
                leaves_out |= len(op.operands) == 2 and op.operands[1 - place] in self.limited
            else:
                self.recurrent.add(argument)
                return
        # With nothing to leave out, the tile simply keeps its region.
        if leaves_out:
            self.previous = previous | self.previous
            self.accumulating |= chain


def _accumulator_place(op: Op, dependent: set[Value]) -> int | None:
    """Which operand is the accumulator so far, if the operation is a step of an accumulation."""
    places = [place for place, operand in enumerate(op.operands) if operand in dependent]
    logical = op.result.dtype.is_bool and op.name in ("bitwise_and", "bitwise_or")
    if (logical or op.name in _STEPS) and (places == [0] or (places == [1] and op.definition.commutative)):
        return places[0]
    return None


def _reach(
    starts: Iterable[Value],
    edges: dict[Value, list[Value]],
    stops: tuple[str, ...],
    barred: Iterable[Value] = (),
) -> set[Value]:
    pending, closed = list(starts), set(barred)
    found = set(pending)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in found and value not in closed and not value.made_by(*stops):
                found.add(value)
                pending.append(value)
    return found
