"""The few steps of index arithmetic that Python's operators cannot spell.

Layouts are written with operators, which ints, NumPy arrays and tiles all have. For anything else they ask
`arithmetic_of(*values)`. That gives the host's `Arithmetic` unless a value has a type that the language has
registered, so the values alone tell host from kernel, and this package never imports the language.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from tegula.errors import LaunchError, TegulaError
from tegula.ir.signature import MAX_ARRAY_EXTENT

Index = Any
"""An int or a NumPy array on the host; an int, a scalar or a tile in a kernel."""
Condition = Any
"""The same, of bools."""

MAX_LENGTH = MAX_ARRAY_EXTENT
FAR = 2 * MAX_LENGTH
"""Outside every view, yet so near that sums of such indices do not wrap."""


class Arithmetic:
    """On ints and NumPy arrays. A message is a run of text, numbers and tuples of numbers."""

    def index(self, value: Any, what: str) -> Index:
        """An integer or an array of them, at full width."""
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return int(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
            return (np.minimum(value, 2**63 - 1) if value.dtype == np.uint64 else value).astype(np.int64)
        raise TegulaError(f"{what} must be an integer, but is {value!r}")

    def scalar(self, value: Any, what: str) -> Index:
        if np.ndim(number := self.index(value, what)) or not -(2**63) <= (number := int(number)) < 2**63:
            raise TegulaError(f"{what} must be one integer that fits int64, but is {value!r}")
        return number

    def minimum(self, a: Index, b: Index) -> Index:
        return np.minimum(a, b) if np.ndim(a) or np.ndim(b) else min(a, b)

    def maximum(self, a: Index, b: Index) -> Index:
        return np.maximum(a, b) if np.ndim(a) or np.ndim(b) else max(a, b)

    def table(self, source: Any) -> Any:
        """`source` in the form that `look_up` takes, if it holds integers."""
        table = as_array(source)
        return table if table.dtype.kind in "iu" else None

    def look_up(self, table: Any, position: Index) -> Index:
        """`table[position]`, or 0 outside the table."""
        present = np.asarray(within(position, len(table)))
        entries = np.zeros(present.shape, np.int64)
        entries[present] = self.index(table[np.asarray(position)[present].astype(np.int64)], "an entry")
        return entries if entries.ndim else int(entries)

    def require(self, holds: Condition, message: Sequence[Any]) -> None:
        if not holds:
            raise TegulaError("".join(map(_shown, message)))

    def require_where(self, accessed: Sequence[Condition], holds: Condition, message: Sequence[Any]) -> None:
        """A fault at the first element that is accessed, and of which `holds` is false."""
        failed = np.logical_and(all_of(accessed), np.logical_not(holds))
        if failed.any():
            pieces = (np.broadcast_to(piece, failed.shape)[failed][0] for piece in message)
            raise LaunchError("".join(map(str, pieces)))


_HOST = Arithmetic()
_REGISTERED: dict[type, Arithmetic] = {}


def register(arithmetic: Arithmetic, *types: type) -> None:
    _REGISTERED.update(dict.fromkeys(types, arithmetic))


def arithmetic_of(*values: Any) -> Arithmetic:
    return next((_REGISTERED[type(value)] for value in values if type(value) in _REGISTERED), _HOST)


def _shown(piece: Any) -> str:
    return f"[{', '.join(map(str, piece))}]" if isinstance(piece, tuple) else str(piece)


def require(holds: Condition, *message: Any) -> None:
    """Refuses bad input: at once if `holds` is known, and else when the kernel runs."""
    arithmetic_of(holds).require(holds, message)


def as_index(value: Any, what: str) -> Index:
    return arithmetic_of(value).index(value, what)


def as_scalar(value: Any, what: str) -> Index:
    return arithmetic_of(value).scalar(value, what)


def as_array(items: Any) -> np.ndarray[Any, Any]:
    """Ragged lists give an array of objects, which callers refuse along with all else that is not numbers."""
    try:
        return np.asarray(items)
    except ValueError:
        return np.empty((), object)


def is_listed(items: Any) -> bool:
    return isinstance(items, list | tuple | range) or (isinstance(items, np.ndarray) and items.ndim > 0)


def as_tuple(items: Any, what: str) -> tuple[Any, ...]:
    """NumPy's integers become Python's, so that what `np.argsort` gives can name axes."""
    if not is_listed(items):
        raise TegulaError(f"{what} must be a list or a tuple, but is {items!r}")
    return tuple(int(item) if isinstance(item, np.integer) else item for item in items)


def minimum(a: Index, b: Index) -> Index:
    return arithmetic_of(a, b).minimum(a, b)


def maximum(a: Index, b: Index) -> Index:
    return arithmetic_of(a, b).maximum(a, b)


def clamp(value: Index, low: Index, high: Index) -> Index:
    return minimum(maximum(value, low), high)


def within(index: Index, length: Index) -> Condition:
    return (index >= 0) & (index < length)


def all_of(conditions: Iterable[Condition]) -> Condition:
    return reduce(and_, conditions, True)


def as_length(value: Any, what: str, least: int = 0) -> Index:
    """A checked length. The clamp changes nothing, but tells the compiler the range."""
    length = as_scalar(value, what)
    holds = (length >= least) & (length <= MAX_LENGTH)
    require(holds, f"{what} is ", length, f", but must be from {least} to 2**48")
    return clamp(length, least, MAX_LENGTH)


def product(lengths: Sequence[Index], user: str) -> Index:
    """The product of checked lengths, which is a length too."""
    exact, rough = 1, 1.0
    for length in lengths:
        # Floats cannot wrap, and are exact wherever the answer is close.
        exact, rough = exact * length, minimum(rough * length, 2.0**512)
    require(rough <= MAX_LENGTH, f"{user}: the product of ", tuple(lengths), " is past the limit of 2**48")
    return clamp(exact, 0, MAX_LENGTH)
