"""Integer values as sums of multiples of other values."""

from __future__ import annotations

from collections.abc import Callable

from tegula.ir.bounds import Bounds, fits
from tegula.ir.nodes import Value

Linear = dict[Value | None, int]
"""The coefficient of each value, and under None a constant. One is never changed once it is made."""
_MAX_TERMS = 8
_MAX_DEPTH = 32


def added(a: Linear, b: Linear, times: int = 1) -> Linear:
    """`a + times * b`."""
    total = a.copy()
    for term, coefficient in b.items():
        total[term] = total.get(term, 0) + times * coefficient
        if not total[term]:
            del total[term]
    return total


def scaled(form: Linear, times: int) -> Linear:
    return form if times == 1 else added({}, form, times)


def shifted(form: Linear, constant: int) -> Linear:
    return added(form, {None: constant})


def extremes(form: Linear, bounds_of: Callable[[Value], Bounds]) -> Bounds:
    least = greatest = 0
    for term, coefficient in form.items():
        low, high = bounds_of(term) if term else (1, 1)
        least += coefficient * (low if coefficient > 0 else high)
        greatest += coefficient * (high if coefficient > 0 else low)
    return least, greatest


class LinearForms:
    """It sees through a long chain only if the values are asked for in the order of their definitions."""

    def __init__(self) -> None:
        self._wrapped: dict[Value, Linear] = {}
        self._depth = 0

    def _exact(self, value: Value) -> Linear:
        form = self.wrapped(value)
        return form if fits(extremes(form, lambda each: each.bounds), value.dtype) else {value: 1}

    def wrapped(self, value: Value) -> Linear:
        """A form that equals the value once it is wrapped into the value's dtype."""
        if value not in self._wrapped:
            self._depth += 1
            form = self._expanded(value) if self._depth < _MAX_DEPTH else None
            self._depth -= 1
            self._wrapped[value] = {value: 1} if form is None or len(form) > _MAX_TERMS else form
        return self._wrapped[value]

    def _expanded(self, value: Value) -> Linear | None:
        if not (op := value.op) or not value.dtype.is_integer:
            return None
        match op.name:
            case "constant":
                return added({}, {None: op.attributes["value"]})
            case "add" | "sub":
                return added(self.wrapped(op["a"]), self.wrapped(op["b"]), 1 if op.name == "add" else -1)
            case "negative":
                return scaled(self.wrapped(op["a"]), -1)
            case "mul":
                for a, b in op.operands, op.operands[::-1]:
                    if b.constant is not None:
                        return scaled(self.wrapped(a), int(b.constant))
            case "broadcast" | "convert" if op["a"].dtype.is_integer:
                source = op["a"]
                return self._exact(source) if source.dtype.bits < value.dtype.bits else self.wrapped(source)
        return None
