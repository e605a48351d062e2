"""Coordinate transforms. Each maps an upper index (the user's side) to a lower one (the memory side).

Each keeps one promise, on which the safety of every view rests: once `require_fit` has passed, an upper index
inside `upper_lengths` gives a lower one inside the lower lengths, unless `is_valid` says otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from tegula.errors import TegulaError
from tegula.views.arithmetic import (
    Condition,
    Index,
    all_of,
    arithmetic_of,
    as_length,
    as_scalar,
    as_tuple,
    clamp,
    maximum,
    minimum,
    product,
    require,
    within,
)

Indices = tuple[Index, ...]


@dataclass(frozen=True, repr=False)
class Transform:
    """An immutable map between indices. `type(t)(*t.arguments)` makes it again."""

    arguments: tuple[Any, ...]
    upper_lengths: Indices

    linear: ClassVar[bool] = True
    """A step of the upper index moves the lower one by an amount that depends on the step alone."""
    injective: ClassVar[bool] = True
    """No two valid upper indices share a lower one."""

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.arguments))})"

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def lower_rank(self) -> int:
        """How many dimensions the transform consumes."""
        return 1

    def lower(self, upper: Sequence[Index]) -> Indices:
        """The lower index."""
        raise NotImplementedError

    def is_valid(self, lower: Sequence[Index]) -> Condition:
        """Whether a lower index stands for an element, and not for padding."""
        return True

    def require_fit(self, lengths: Indices) -> None:
        """Refuses lower dimensions of the wrong lengths. By default the first argument gives them."""
        expected = self.arguments[0] if isinstance(self.arguments[0], tuple) else self.arguments[:1]
        require_same_lengths(self.name, expected, lengths)

    def _length(self, value: Any, what: str = "the length", least: int = 0) -> Index:
        return as_length(value, f"{self.name}: {what}", least)

    def _lengths(self, values: Any) -> Indices:
        return tuple(self._length(value, "a length") for value in as_tuple(values, f"{self.name}: lengths"))


def require_same_lengths(user: str, expected: Indices, found: Indices) -> None:
    agree = all_of(a == b for a, b in zip(expected, found) if a is not b)
    require(agree, f"{user} is made for the lengths ", expected, ", but is applied to ", found)


class _Reaching(Transform):
    """A transform that fits any lower dimension that holds all that it reaches."""

    def reach(self) -> tuple[Index, Index]:
        """The least and the greatest lower index, as floats: those cannot wrap, and are exact in range."""
        raise NotImplementedError

    def is_empty(self) -> Condition:
        return all_of(length > 0 for length in self.upper_lengths) ^ True

    def stays_within(self, length: Index) -> Condition:
        low, high = self.reach()
        return self.is_empty() | (low >= 0) & (high < length)

    def require_fit(self, lengths: Indices) -> None:
        listed = [piece for argument in self.arguments for piece in (", ", argument)][1:]
        problem = ") reaches outside a dimension of length "
        require(self.stays_within(lengths[0]), f"{self.name}(", *listed, problem, lengths[0])


class PassThrough(Transform):
    """Leaves a dimension as it is."""

    def __init__(self, length: Index) -> None:
        length = self._length(length)
        super().__init__((length,), (length,))

    def lower(self, upper: Sequence[Index]) -> Indices:
        return (upper[0],)


class _Padding(Transform):
    def __init__(self, length: Index, *widths: Index) -> None:
        arguments = self._length(length), *(self._length(width, "the padding") for width in widths)
        super().__init__(arguments, (self._length(sum(arguments), "the padded length"),))

    def lower(self, upper: Sequence[Index]) -> Indices:
        return (upper[0] - self.arguments[1],)

    def is_valid(self, lower: Sequence[Index]) -> Condition:
        return within(lower[0], self.arguments[0])


class Pad(_Padding):
    """Adds positions that hold no element, before and after a dimension."""

    def __init__(self, length: Index, before: Index, after: Index) -> None:
        super().__init__(length, before, after)


class LeftPad(_Padding):
    """Pads the start of a dimension."""

    def __init__(self, length: Index, before: Index) -> None:
        super().__init__(length, before)


class RightPad(_Padding):
    """Pads the end of a dimension."""

    def __init__(self, length: Index, after: Index) -> None:
        super().__init__(length, after)

    def lower(self, upper: Sequence[Index]) -> Indices:
        return (upper[0],)


class CopyingPad(_Padding):
    """Padding that reads as a copy of an element, as in `np.pad`. Writes to it are dropped all the same."""

    mode: ClassVar[str]

    def __init__(self, length: Index, before: Index, after: Index) -> None:
        super().__init__(length, before, after)
        has_source = (self.arguments[0] > 0) | (self.upper_lengths[0] == 0)
        require(has_source, f"{self.name} has no element to copy in an empty dimension; pad with a constant")

    @staticmethod
    def period(length: Index) -> Index | None:
        """The distance after which the copies repeat, if they do. It is never 0."""
        return None

    @classmethod
    def source(cls, position: Index, length: Index) -> Index:
        """The position inside a dimension whose element stands at any position."""
        raise NotImplementedError


class EdgePad(CopyingPad):
    """`a a | a b c | c c`"""

    mode = "edge"

    @classmethod
    def source(cls, position: Index, length: Index) -> Index:
        return clamp(position, 0, length - 1)


class ReflectPad(CopyingPad):
    """`c b | a b c | b a`"""

    mode = "reflect"

    @staticmethod
    def period(length: Index) -> Index:
        return maximum(2 * length - 2, 1)

    @classmethod
    def source(cls, position: Index, length: Index) -> Index:
        phase = position % (period := cls.period(length))
        return minimum(phase, period - phase)


class SymmetricPad(CopyingPad):
    """`b a | a b c | c b`"""

    mode = "symmetric"

    @staticmethod
    def period(length: Index) -> Index:
        return maximum(2 * length, 1)

    @classmethod
    def source(cls, position: Index, length: Index) -> Index:
        phase = position % (period := cls.period(length))
        return minimum(phase, period - 1 - phase)


class WrapPad(CopyingPad):
    """`b c | a b c | a b`"""

    mode = "wrap"

    @staticmethod
    def period(length: Index) -> Index:
        return maximum(length, 1)

    @classmethod
    def source(cls, position: Index, length: Index) -> Index:
        return position % cls.period(length)


def copying_pad(mode: Any, what: str) -> type[CopyingPad] | None:
    """The transform for a mode of `np.pad`; None for "constant"."""
    kinds = {"constant": None} | {kind.mode: kind for kind in (EdgePad, ReflectPad, SymmetricPad, WrapPad)}
    if not isinstance(mode, str) or mode not in kinds:
        raise TegulaError(f"{what} is {mode!r}; use one of {', '.join(map(repr, kinds))}")
    return kinds[mode]


class Embed(_Reaching):
    """`offset + sum(upper[i] * coefficients[i])`: strides, and sliding windows."""

    injective = False

    def __init__(self, lengths: Sequence[Index], coefficients: Sequence[Index], offset: Index = 0) -> None:
        lengths, given = self._lengths(lengths), as_tuple(coefficients, "Embed: coefficients")
        if len(lengths) != len(given):
            raise TegulaError(f"Embed has {len(lengths)} lengths, but {len(given)} coefficients")
        coefficients = tuple(as_scalar(coefficient, "Embed: a coefficient") for coefficient in given)
        super().__init__((lengths, coefficients, as_scalar(offset, "Embed: the offset")), lengths)

    @classmethod
    def unchecked(cls, lengths: Sequence[Index], coefficients: Sequence[Index], offset: Index = 0) -> Self:
        """For the shape and strides of an array, which whoever has the array has checked."""
        embed = cls.__new__(cls)
        Transform.__init__(embed, (tuple(lengths), tuple(coefficients), offset), tuple(lengths))
        return embed

    def lower(self, upper: Sequence[Index]) -> Indices:
        _, coefficients, offset = self.arguments
        return (sum((index * coefficient for index, coefficient in zip(upper, coefficients)), offset),)

    def reach(self) -> tuple[Index, Index]:
        lengths, coefficients, offset = self.arguments
        spans = [(length - 1.0) * coefficient for length, coefficient in zip(lengths, coefficients)]
        low, high = (sum(part(span, 0.0) for span in spans) + offset for part in (minimum, maximum))
        return low, high


class Unmerge(Transform):
    """Splits a dimension into several, in row-major order."""

    def __init__(self, lengths: Sequence[Index]) -> None:
        lengths = self._lengths(lengths)
        super().__init__((lengths,), lengths)

    def lower(self, upper: Sequence[Index]) -> Indices:
        position = 0
        for index, length in zip(upper, self.upper_lengths):
            position = position * _radix(length) + index
        return (position,)

    def require_fit(self, lengths: Indices) -> None:
        size = product(self.upper_lengths, self.name)
        problem = " makes ", size, " positions, but is applied to a dimension of length ", lengths[0]
        require(size == lengths[0], "Unmerge into ", self.upper_lengths, *problem)


class Merge(Transform):
    """Joins dimensions into one, in row-major order. The leading digit never wraps."""

    linear = False

    def __init__(self, lengths: Sequence[Index]) -> None:
        if not (lengths := self._lengths(lengths)):
            raise TegulaError("Merge needs at least one length; Insert adds a dimension")
        super().__init__((lengths,), (product(lengths, self.name),))

    @property
    def lower_rank(self) -> int:
        return len(self.arguments[0])

    def lower(self, upper: Sequence[Index]) -> Indices:
        rest, digits = upper[0], []
        for length in reversed(self.arguments[0][1:]):
            rest, digit = divmod(rest, _radix(length))
            digits.append(digit)
        return rest, *reversed(digits)


def _radix(length: Index) -> Index:
    """Never 0. Merge and Unmerge share it, so that the compiler sees one cancel the other."""
    return maximum(length, 1)


class Freeze(_Reaching):
    """Fixes a dimension at one position, and so removes it."""

    def __init__(self, position: Index) -> None:
        super().__init__((self._length(position, "the position"),), ())

    def lower(self, upper: Sequence[Index]) -> Indices:
        return self.arguments

    def reach(self) -> tuple[Index, Index]:
        return self.arguments[0], self.arguments[0]


class _Broadcasting(Transform):
    injective = False

    @property
    def lower_rank(self) -> int:
        return 0

    def lower(self, upper: Sequence[Index]) -> Indices:
        return ()

    def require_fit(self, lengths: Indices) -> None:
        """There is no lower dimension to disagree with."""


class Insert(_Broadcasting):
    """Adds a dimension along which the element stays the same."""

    def __init__(self, length: Index) -> None:
        length = self._length(length)
        super().__init__((length,), (length,))


class Replicate(_Broadcasting):
    """Adds several dimensions along which the element stays the same."""

    def __init__(self, lengths: Sequence[Index]) -> None:
        lengths = self._lengths(lengths)
        super().__init__((lengths,), lengths)


class Slice(Transform):
    """The positions `range(begin, end, step)` of a dimension. The step is a constant."""

    def __init__(self, length: Index, begin: Index, end: Index, step: int = 1) -> None:
        step = constant_step(step)
        least = 0 if step > 0 else -1
        length = self._length(length)
        begin, end = self._length(begin, "the beginning", least), self._length(end, "the end", least)
        low, high = (begin, end) if step > 0 else (end + 1, begin + 1)
        problem = " to ", end, " is no part of a dimension of length ", length
        require((low <= high) & (high <= length), "Slice from ", begin, *problem)
        super().__init__((length, begin, end, step), ((maximum(high - low, 0) - 1) // abs(step) + 1,))

    def lower(self, upper: Sequence[Index]) -> Indices:
        _, begin, _, step = self.arguments
        return (begin + upper[0] * step,)


def constant_step(step: Any) -> int:
    step = as_scalar(step, "Slice: the step")
    if not isinstance(step, int) or not 0 < abs(step) < 2**63:
        raise TegulaError(f"Slice: the step must be a constant other than 0, but is {step!r}")
    return step


class Offset(_Reaching):
    """`length` positions, starting at `offset`."""

    def __init__(self, length: Index, offset: Index) -> None:
        length = self._length(length)
        super().__init__((length, self._length(offset, "the offset")), (length,))

    def lower(self, upper: Sequence[Index]) -> Indices:
        return (upper[0] + self.arguments[1],)

    def reach(self) -> tuple[Index, Index]:
        length, offset = self.arguments
        return offset, offset + length - 1


class Modulo(_Reaching):
    """`length` positions that go round the first `modulus`: a ring buffer."""

    linear = injective = False

    def __init__(self, modulus: Index, length: Index) -> None:
        length = self._length(length)
        super().__init__((self._length(modulus, "the modulus", 1), length), (length,))

    def lower(self, upper: Sequence[Index]) -> Indices:
        return (upper[0] % self.arguments[0],)

    def reach(self) -> tuple[Index, Index]:
        return 0, minimum(*self.arguments) - 1


class Xor(Transform):
    """Swizzles two dimensions: `(row, column ^ row % columns)`. `columns` is a power of two."""

    linear = False

    def __init__(self, rows: Index, columns: Index) -> None:
        rows, columns = self._length(rows, "the number of rows"), self._length(columns, "the row length", 1)
        require(columns & (columns - 1) == 0, "Xor needs a power of two of columns, but got ", columns)
        super().__init__((rows, columns), (rows, columns))

    @property
    def lower_rank(self) -> int:
        return 2

    def lower(self, upper: Sequence[Index]) -> Indices:
        row, column = upper
        return row, column ^ (row & (self.arguments[1] - 1))

    def require_fit(self, lengths: Indices) -> None:
        require_same_lengths(self.name, self.upper_lengths, lengths)


class Indexing(Transform):
    """`source[upper]` for the first `length` entries of a table of integers, such as a page table.

    An entry outside the lower dimension is a `LaunchError` where it is accessed, and harmless elsewhere.
    No fit can rule those out in advance, so the adaptor tests each entry as it is used.
    """

    linear = injective = False

    def __init__(self, length: Index, source: Any) -> None:
        length, table = self._length(length), arithmetic_of(source).table(source)
        if table is None or table.ndim != 1:
            raise TegulaError(f"Indexing needs a table of integers with one axis, but got {source!r}")
        entries = table.shape[0]
        require(length <= entries, "Indexing has length ", length, ", but a table of ", entries, " entries")
        super().__init__((length, table), (length,))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Indexing) or self.upper_lengths != other.upper_lengths:
            return False
        ours, theirs = self.arguments[1], other.arguments[1]
        on_host = isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
        return ours is theirs or (on_host and np.array_equal(ours, theirs))

    def __hash__(self) -> int:
        """Not of the table, whose entries may change."""
        return hash(self.upper_lengths)

    def lower(self, upper: Sequence[Index]) -> Indices:
        table = self.arguments[1]
        return (arithmetic_of(table, upper[0]).look_up(table, upper[0]),)

    def require_fit(self, lengths: Indices) -> None:
        """Any lower dimension will do."""
