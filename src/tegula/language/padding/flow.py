"""What can be known before any region is computed: which values may have absent elements, and which accumulate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tegula.ir.nodes import Function, Op, Value, region_flows
from tegula.language.padding.rearranging import may_leave_ragged

_ACCUMULATING = ("add", "sub", "mul", "maximum", "minimum")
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
        for op in ops:
            if op.name == "loop":
                for argument, following in zip(op.regions[0].arguments[1:], op.regions[0].yields[1:]):
                    if (
                        argument in self.limited
                        and argument not in self.accumulating
                        and following is not argument
                    ):
                        self._classify(op, argument, following)

    def origins(self, values: Iterable[Value]) -> list[str]:
        """The loads and `valid` calls that may have made elements of these values absent."""
        behind = _reach(values, self._sources, _LIMITLESS)
        return sorted({op.attributes["origin"] for value in behind if (op := value.made_by("limit"))})

    def _classify(self, loop: Op, argument: Value, following: Value) -> None:
        others = {*loop.regions[0].arguments, *loop.results} - {argument}
        dependent = _reach([argument], self._users, (), others)
        if following not in dependent:
            return
        chain, previous, pending = {argument}, {}, [following]
        while pending:
            value = pending.pop()
            if value in chain:
                continue
            chain.add(value)
            op = value.op
            if op is None or op.regions or op.name == "convert":
                earlier = self._sources[value]
            else:
                earlier = [operand for operand in op.operands if operand in dependent]
                steps = op.name in _ACCUMULATING or (
                    value.dtype.is_bool and op.name in ("bitwise_and", "bitwise_or")
                )
                if not steps or len(earlier) != 1 or (op.name == "sub" and earlier[0] is not op.operands[0]):
                    earlier = []
            if op and not op.regions and earlier:
                previous[value] = op.operands.index(earlier[0])
            if not earlier or not dependent.issuperset(earlier) or value.shape != argument.shape:
                self.recurrent.add(argument)
                return
            pending += earlier
        for value, place in previous.items():
            self.previous.setdefault(value, place)
        self.accumulating |= chain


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
