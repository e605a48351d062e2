"""Buffers over the memory of NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tegula.ir.nodes import Op

Array = np.ndarray[Any, Any]


def in_parts(array: Array) -> Array:
    """A complex array in place as floats, with a last axis of 2. Any other stays as it is."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


class FlatMemory:
    """Every element that an array's strides span, addressed by its offset from element [0, ...]."""

    def __init__(self, array: Array, step: int, name: str = "") -> None:
        self._passed = array.dtype
        self.array = array = in_parts(array)
        self.step = step
        self.name = name
        """The argument's, or none for a local buffer."""
        self.aliases: list[str] = []
        """Other arguments that are this very array."""
        self._strides = [stride // step if n > 1 else 0 for n, stride in zip(array.shape, array.strides)]
        reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, self._strides)]
        self._origin = -sum(reach for reach in reaches if reach < 0)
        self._elements = self.strided([sum(map(abs, reaches)) + 1 if array.size else 0], [1], -self._origin)

    def strided(self, shape: Sequence[int], strides: Sequence[int], origin: int) -> Array:
        """These elements in place. Strides and origin count steps."""
        # Always writable: the launch has checked that, perhaps on another view of the same array.
        interface = {
            "version": 3,
            "data": (self.array.ctypes.data + origin * self.step, False),
            "shape": tuple(shape),
            "strides": tuple(stride * self.step for stride in strides),
            "typestr": f"|V{self.array.itemsize}",
        }
        owner = SimpleNamespace(__array_interface__=interface, array=self.array)
        return np.asarray(owner).view(self.array.dtype)

    def as_passed(self, shape: Sequence[int], strides: Sequence[int], origin: int) -> Array:
        """As `strided`, but with the argument's own dtype, and in the steps that it has."""
        if self._passed.kind != "c":
            return self.strided(shape, strides, origin)
        scale = 1 if self.step == 1 else 2
        steps = [*(stride * scale for stride in strides), self._strides[-1]]
        return self.strided([*shape, 2], steps, origin * scale).view(self._passed)[..., 0]

    def read(self, offsets: Array) -> Array:
        return self._elements[self._places(offsets)]

    def write(self, offsets: Array, values: Array) -> None:
        if offsets.size:
            self._elements[self._places(offsets)] = values

    def _places(self, offsets: Array) -> Array:
        places = offsets + self._origin
        assert not places.size or places.min() >= 0, "an access escaped its bounds test"
        return places

    def is_same(self, other: FlatMemory) -> bool:
        mine, theirs = ((m.array.ctypes.data, m.array.shape, m._strides) for m in (self, other))
        return mine == theirs

    def offset_of(self, index: Sequence[int]) -> int:
        return sum(position * stride for position, stride in zip(index, self._strides))

    def name_element(self, offset: int) -> str:
        """The element at an offset as the caller would index it, such as `out[2, 5]`."""
        shape, strides = self.array.shape, self._strides
        axes = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
        found = _decompose(int(offset) + self._origin, [(shape[a], abs(strides[a]) or 1) for a in axes])
        assert found is not None, "an access fell between the elements of its array"
        index = [n if strides[axis] >= 0 else shape[axis] - 1 - n for axis, n in sorted(zip(axes, found))]
        also = f" (the same array as {', '.join(self.aliases)})" if self.aliases else ""
        part = (".real", ".imag")[index.pop()] if self._passed.kind == "c" else ""
        return f"{self.name}{index or '[()]'}{part}{also}"


def _decompose(place: int, axes: Sequence[tuple[int, int]]) -> list[int] | None:
    """An index along these (extent, stride) axes. Unless strides interleave, each has one candidate."""
    if not axes:
        return None if place else []
    (extent, stride), *inner = axes
    reach = sum((n - 1) * step for n, step in inner)
    for position in range(max(0, -((reach - place) // stride)), min(extent, place // stride + 1)):
        if (rest := _decompose(place - position * stride, inner)) is not None:
            return [position, *rest]
    return None


def local_memory(op: Op) -> list[FlatMemory]:
    """Zeroed bytes for a `local_buffer`, seen as the dtype of each result."""
    words = np.zeros(op.attributes["size"] // 8 + 1, np.uint64)
    return [FlatMemory(words.view(view.dtype.numpy), 1) for view in op.results]


def same_bits(a: Array, b: Array) -> Array:
    equal: Array = a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")
    return equal


def touched(*operands: Array) -> list[Array]:
    """Of an access's offsets, mask and further operands: all but the mask, at the elements under it."""
    offsets, mask, *others = np.broadcast_arrays(*operands)
    return [each[mask] for each in (offsets, *others)]
