"""Tests of a few scalars that stand for a condition on every element of a tile, or every turn of a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tegula.ir.bounds import fits
from tegula.ir.builder import DeferringBuilder
from tegula.ir.nodes import Op, Value
from tegula.ir.types import int64
from tegula.passes.checks.facts import LARGE, Knowledge
from tegula.passes.checks.linear import Linear, added, extremes, scaled, shifted

_STEPS = 64
_MAX_FLOORS = 6
_REARRANGING = ("reshape", "transpose", "slice", "take")


class _Unbounded(Exception):
    pass


class RangeTests:
    """A fixed value is one that the tests may use; `fixed` gives its stand-in there, or None for any other.

    A *floor* of a form is a list of forms in fixed values, one of which is at most the form.
    """

    def __init__(
        self, facts: Knowledge, later: DeferringBuilder, fixed: Callable[[Value], Value | None]
    ) -> None:
        self._facts = facts
        self._later = later
        self._fixed = fixed
        self._needed: list[Value] = []
        self._steps_left = 0

    def sufficient(self, form: Linear, margins: Sequence[Linear]) -> list[Value] | None:
        """Tests under which the form is not negative wherever none of the margins is."""
        self._needed, self._steps_left = [], _STEPS
        try:
            self._require(form, margins)
        except _Unbounded:
            return None
        return self._needed

    def _require(self, form: Linear, margins: Sequence[Linear]) -> None:
        for floor in self._floor(form, margins):
            if extremes(floor, self._facts.bounds)[1] < 0:
                raise _Unbounded
            if not self._facts.is_nonnegative(floor):
                # Two sides can be compared where their difference might wrap.
                sides = ({term: s * each for term, each in floor.items() if s * each > 0} for s in (-1, 1))
                self._needed.append(self._later.apply("less_equal", *map(self._value, sides)))

    def _value(self, form: Linear) -> Value:
        apply, total = self._later.apply, self._later.constant(0)
        may_wrap = not fits(extremes(form, self._facts.bounds), int64)
        for term, coefficient in form.items():
            limit, value = 2**62 // len(form) // abs(coefficient), self._later.constant(1)
            if abs(coefficient) > int64.limits[1]:
                raise _Unbounded
            if term:
                if not limit or not fits(term.bounds, int64) or not (fixed := self._fixed(term)):
                    raise _Unbounded
                value = self._later.convert(fixed, int64)
            if may_wrap:
                self._needed += apply("less_equal", -limit, value), apply("less_equal", value, limit)
            total = apply("add", total, apply("mul", value, coefficient))
        return total

    def _floor(self, form: Linear, margins: Sequence[Linear]) -> list[Linear]:
        """Eliminates the values that are not fixed, the last defined first."""
        if not (moving := [term for term in form if term and not self._fixed(term)]):
            return [form]
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _Unbounded
        last = max(moving, key=self._facts.rank)
        rest, times, count = added(form, {last: -form[last]}), form[last], len(self._needed)
        for margin in (*(each for each in margins if each.get(last, 0) * times > 0), None):
            try:
                if margin:
                    floor = self._by_margin(form, last, margin, [m for m in margins if m is not margin])
                else:
                    floor = self._by_definition(rest, last, times, margins)
                if len(floor) <= _MAX_FLOORS:
                    return floor
            except _Unbounded:
                pass
            del self._needed[count:]
        if abs(bound := self._facts.bounds(last)[times < 0]) > LARGE:
            raise _Unbounded
        return self._floor(shifted(rest, times * bound), margins)

    def _by_margin(self, form: Linear, term: Value, margin: Linear, others: Sequence[Linear]) -> list[Linear]:
        scale = abs(margin[term])
        floor = self._floor(added(scaled(form, scale), margin, -abs(form[term])), others)
        return [
            {term: coefficient // scale for term, coefficient in each.items()}
            if all(coefficient % scale == 0 for coefficient in each.values())
            else {self._later.apply("floor_divide", self._value(shifted(each, scale - 1)), scale): 1}
            for each in floor
        ]

    def _by_definition(
        self, rest: Linear, value: Value, times: int, margins: Sequence[Linear]
    ) -> list[Linear]:
        """A floor of `rest + times * value`."""
        facts, op = self._facts, value.op
        if not op:
            raise _Unbounded
        if value not in (unwrapped := facts.forms.wrapped(value)):
            low, high = value.dtype.limits
            self._require(shifted(unwrapped, -low), margins)
            self._require(shifted(scaled(unwrapped, -1), high), margins)
            return self._floor(added(rest, unwrapped, times), margins)
        if op.name in _REARRANGING:
            # Its elements no longer line up with those of the other tiles.
            tiles: Linear = {term: each for term, each in rest.items() if term and term.shape}
            own = self._floor(added(added(rest, tiles, -1), facts.form(op["a"]), times), ())
            return [floor for each in own for floor in self._floor(added(each, tiles), margins)]
        return [
            floor
            for case, where in self._cases(op, times, margins)
            for floor in self._floor(added(rest, case, times), [*where, *margins])
        ]

    def _cases(self, op: Op, sign: int, margins: Sequence[Linear]) -> list[tuple[Linear, list[Linear]]]:
        """Forms that bound a result from below, or from above for a negative sign. Each has its margins."""
        facts = self._facts
        if not op.definition.elementwise or not op.operands[-1].dtype.is_integer:
            raise _Unbounded
        a, b = (facts.form(each) for each in (op.operands * 2)[-2:])
        match op.name:
            case "convert" if (
                fits(op["a"].bounds, op.result.dtype) or op["a"].dtype.bits < op.result.dtype.bits
            ):
                self._require(shifted(a, -op.result.dtype.limits[0]), margins)
                return [(a, [])]
            case "minimum" | "maximum":
                gap = scaled(added(b, a, -1), 1 if op.name == "minimum" else -1)
                return [(a, [gap]), (b, [scaled(gap, -1)])]
            case "abs" if op["a"].bounds[0] > op.result.dtype.limits[0]:
                return [(each, [each]) for each in (a, scaled(a, -1))]
            case "where":
                return [(a, facts.margins(op["mask"])), (b, facts.margins(op["mask"], False))]
            case "remainder" | "bitwise_and":
                limit = shifted(b, -1) if op.name == "remainder" else b
                self._require(limit, margins)
                return [(limit if sign < 0 else {}, [])]
            case "floor_divide" | "right_shift" | "left_shift" | "mul" if op.result.dtype is int64:
                return [({each: 1}, []) for each in self._ends_of_monotone(op, sign, margins)]
        raise _Unbounded

    def _ends_of_monotone(self, op: Op, sign: int, margins: Sequence[Linear]) -> list[Value]:
        """The operation applied to the least or greatest values of its moving operand."""
        moving, other = op.operands[::-1] if op.name == "mul" and self._fixed(op["a"]) else op.operands
        if not (
            fixed := self._fixed(other) if other.constant is None else self._later.constant(other.constant)
        ):
            raise _Unbounded
        a, b, sign = self._facts.form(moving), self._facts.form(other), 1 if sign > 0 else -1
        self._require(shifted(b, -(op.name == "floor_divide")), margins)
        ends = [self._value(scaled(each, sign)) for each in self._floor(scaled(a, sign), margins)]
        if op.name in ("mul", "left_shift"):
            # Neither the operation nor the test may wrap.
            self._require(shifted(scaled(b, -1), 2**31 if op.name == "mul" else 31), margins)
            factors: list[Linear] = [{end: 1} for end in ends]
            for each in (a, *factors):
                self._require(shifted(each, 2**31), margins)
                self._require(shifted(scaled(each, -1), 2**31), margins)
        return [self._later.apply(op.name, end, fixed) for end in ends]
