"""The arithmetic that a back end supplies."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from tegula.ir.types import DType, bool_

Replacements = Mapping[Callable[..., Any], Callable[..., Any]]


def _operator(
    function: Callable[[Any, Any], Any], result: DType | None = None
) -> Callable[[Lanes, Operand], Lanes]:
    return lambda a, b: type(a)(function(a.raw, a.like(b).raw), result or a.dtype)


class Lanes(ABC):
    """Elements of one dtype in the code that a back end is writing. Each operation on them writes more.

    `raw` is the back end's own value, which has Python's operators, `eq`, `ne` and `like`. Operands have one
    dtype or are Python numbers. Integers wrap, floats round as IEEE 754 says, and nothing fuses unasked.
    16-bit floats can only be selected and converted.
    """

    __slots__ = ("dtype", "raw")

    def __init__(self, raw: Any, dtype: DType) -> None:
        self.raw = raw
        self.dtype = dtype

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value until the kernel runs")

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(lambda a, b: b / a)
    __and__, __or__, __xor__ = _operator(operator.and_), _operator(operator.or_), _operator(operator.xor)
    __lshift__, __rshift__ = _operator(operator.lshift), _operator(operator.rshift)
    __lt__, __le__ = _operator(operator.lt, bool_), _operator(operator.le, bool_)
    __gt__, __ge__ = _operator(operator.gt, bool_), _operator(operator.ge, bool_)
    eq, ne = _operator(lambda a, b: a.eq(b), bool_), _operator(lambda a, b: a.ne(b), bool_)

    def __neg__(self) -> Lanes:
        return self.holding(-self.raw)

    def __invert__(self) -> Lanes:
        return self.holding(~self.raw)

    def holding(self, raw: Any, dtype: DType | None = None) -> Lanes:
        """Another value of the back end, of this dtype unless one is given."""
        return type(self)(raw, dtype or self.dtype)

    def like(self, other: Operand) -> Lanes:
        """`other` in this dtype, if it is a Python number."""
        return other if isinstance(other, Lanes) else self.holding(self.raw.like(other))

    def select(self, chosen: Operand, otherwise: Operand) -> Lanes:
        """`chosen` where these bools are true. One of the two must be lanes."""
        model = chosen if isinstance(chosen, Lanes) else otherwise
        assert isinstance(model, Lanes)
        return model.holding(self.select_raw(model.like(chosen).raw, model.like(otherwise).raw))

    @abstractmethod
    def select_raw(self, chosen: Any, otherwise: Any) -> Any: ...

    @property
    @abstractmethod
    def replacements(self) -> Replacements:
        """The target's own way to compute some `Replaceable` functions of this dtype."""

    @abstractmethod
    def bitcast(self, dtype: DType) -> Lanes: ...

    @abstractmethod
    def to(self, dtype: DType) -> Lanes:
        """Wraps integers and rounds to the nearest float. Only a float32 goes to a 16-bit float."""

    # Floats

    @property
    @abstractmethod
    def fuses(self) -> bool:
        """Whether `multiply_add` is sure to round only once."""

    @abstractmethod
    def multiply_add(self, factor: Operand, addend: Operand) -> Lanes: ...

    @abstractmethod
    def __abs__(self) -> Lanes: ...

    @abstractmethod
    def copy_sign(self, sign: Lanes) -> Lanes: ...

    @abstractmethod
    def sqrt(self) -> Lanes: ...

    @abstractmethod
    def round(self, mode: str) -> Lanes:
        """The whole number by "rint", "floor", "ceil" or "trunc"."""

    @abstractmethod
    def saturate(self, dtype: DType) -> Lanes:
        """Truncated to the nearest integer that `dtype` holds. NaN gives 0."""

    @abstractmethod
    def fmod(self, divisor: Lanes) -> Lanes: ...

    # Integers

    @abstractmethod
    def quotient(self, divisor: Lanes) -> Lanes:
        """Rounded toward zero. A divisor of 0 gives 0, and nothing traps."""

    @abstractmethod
    def power(self, exponent: Lanes) -> Lanes:
        """A negative power is 0 unless the base is 1 or -1."""


Operand = Lanes | int | float
