"""Reads a view's subscript by NumPy's rules."""

from __future__ import annotations

from typing import Any

from tegula.errors import TegulaError
from tegula.views.arithmetic import Index, as_scalar, clamp, maximum, minimum
from tegula.views.transforms import Slice, constant_step


def expanded(key: Any, rank: int, complaint: str) -> list[Any]:
    """The items of a subscript, without `...`."""
    items = list(key) if isinstance(key, tuple) else [key]
    spare = rank - sum(item is not None and item is not ... for item in items)
    gaps = [place for place, item in enumerate(items) if item is ...]
    if spare < 0 or len(gaps) > 1:
        raise TegulaError(complaint)
    for place in gaps:
        items[place : place + 1] = [slice(None)] * spare
    return items


def from_either_end(index: Any, length: Index) -> Index:
    position = as_scalar(index, "an index into a view")
    return position + length * (position < 0)


def as_slice(item: slice, length: Index) -> Slice:
    step = 1 if item.step is None else constant_step(item.step)
    low, high = (0, length) if step > 0 else (-1, length - 1)
    begin, end = (
        default if bound is None else clamp(from_either_end(bound, length), low, high)
        for bound, default in zip((item.start, item.stop), (low, high) if step > 0 else (high, low))
    )
    return Slice(length, begin, (maximum if step > 0 else minimum)(begin, end), step)
