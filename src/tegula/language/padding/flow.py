"""What is known before any region is computed: which values may be limited, and which accumulate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tegula.ir.nodes import Function, Op, Value, reached, region_flows
from tegula.language.absence import is_mark
from tegula.language.padding.rearranging import may_leave_ragged

_STEPS = ("add", "sub", "mul", "maximum", "minimum", "convert", "broadcast")
_LIMITLESS = ("fill", "presence", "count_present")
_MOST_ORIGINS = 8


class Flow:
    def __init__(self, function: Function, unrolled: Mapping[Value, Value]) -> None:
        self._users: dict[Value, list[Value]] = defaultdict(list)
        ops = list(function.body.walk())
        for op in ops:
            edges = region_flows(op) if op.regions else ((a, r) for a in op.operands for r in op.results)
            for source, destination in edges:
                self._users[source].append(destination)

        limits = [op for op in ops if op.name == "limit"]
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        for source, users in self._users.items():
            for user in users:
                self._sources[user].append(source)
        self._origins: dict[Value, set[str]] = defaultdict(set)
        for limit in limits:
            self._spread_origin(limit)
        self.limited = reached([op.result for op in limits], self._users, _keeps_limits)
        """Values that may have absent elements."""
        reshaped = [op.result for op in ops if may_leave_ragged(op) and op.result in self.limited]
        self.ragged = reached(reshaped, self._users, _keeps_limits)
        """Values whose present elements may form no box."""

        self.previous: dict[Value, int] = {}
        """For each step of an accumulation, which operand is the accumulator so far."""
        self.accumulating: set[Value] = set()
        """Every value that an accumulator takes inside its loop."""
        self.recurrent: set[Value] = set()
        """Other carried values whose next value is computed from them."""
        self.starts = {end: start for start, end in unrolled.items()}
        """For the mark at the end of an unrolled iteration, the one at its start."""

        self._places = {
            value: place
            for place, op in enumerate(ops)
            for values in (op.results, *(region.arguments for region in op.regions))
            for value in values
        }
        # Outer loops come first, since an accumulation may run through the loops inside them.
        for op in ops:
            if op.name == "loop":
                body = op.regions[0]
                last = self._places[body.arguments[0]] + sum(1 for _ in body.walk())
                for argument, following in zip(body.arguments[1:], body.yields[1:]):
                    self._classify(argument, following, last)
            elif op.results and (end := unrolled.get(op.result)):
                self._classify(op.result, self._sources[end][0], self._places[end])

    def origins(self, values: Iterable[Value]) -> list[str]:
        """The loads and `valid` calls that may have made elements of these values absent."""
        found = sorted({origin for value in values for origin in self._origins.get(value, ())})
        return found if len(found) <= _MOST_ORIGINS else [*found[:_MOST_ORIGINS], "and more"]

    def _spread_origin(self, limit: Op) -> None:
        """Each value keeps only a few origins, so that the work stays linear in the kernel's length."""
        origin, pending = limit.attributes["origin"], [limit.result]
        while pending:
            known = self._origins[value := pending.pop()]
            if origin not in known and len(known) <= _MOST_ORIGINS and _keeps_limits(value):
                known.add(origin)
                pending += self._users.get(value, ())

    def _classify(self, argument: Value, following: Value, last: int) -> None:
        """`following` is the next value of `argument`. The iteration ends at the place `last`."""
        if argument in self.accumulating or following not in self.limited:
            return
        first = self._places[argument]
        dependent = reached([argument], self._users, lambda value: first < self._places[value] <= last)
        chain, previous, pending = {argument}, {}, [following]
        leaves_out = False
        while pending:
            value = pending.pop()
            # A value that is not computed from the carried one replaces it.
            if value in chain or value not in dependent:
                continue
            chain.add(value)
            op = value.op
            if op is None or op.regions or is_mark(value):
                pending += self._sources[value]
            elif (place := _accumulator_place(op, dependent)) is not None:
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


def _keeps_limits(value: Value) -> bool:
    return not value.made_by(*_LIMITLESS)
