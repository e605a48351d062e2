"""The elements of a `table` operation, which holds their little-endian bytes as hexadecimal text."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tegula.ir.nodes import Op
    from tegula.ir.types import TileType

Array = np.ndarray[Any, Any]

MAX_TABLE_ELEMENTS = 2**16


def encoded(elements: Array) -> str:
    return elements.tobytes().hex()


def decoded(data: str, type: TileType) -> Array:
    return np.frombuffer(bytes.fromhex(data), type.dtype.numpy).reshape(type.shape)


def elements_of(table: Op) -> Array:
    return decoded(table.attributes["data"], table.result.tile_type)


def sliced(elements: Array, shape: tuple[int, ...], starts: Any, steps: Any) -> Array:
    """What a `slice` operation gives."""
    return elements[np.ix_(*(start + step * np.arange(n) for start, step, n in zip(starts, steps, shape)))]


REARRANGEMENTS: dict[str, Callable[..., Array]] = {
    "reshape": lambda elements, shape: elements.reshape(shape),
    "transpose": lambda elements, shape, axes: elements.transpose(axes),
    "slice": sliced,
}
"""The operations that make a table of a table."""
