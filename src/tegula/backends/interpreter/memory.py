"""Buffers over the memory of NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

Array = np.ndarray[Any, Any]


class Memory:
    """Every element that an array's strides span, addressed by its offset from element [0, ...]."""

    def __init__(self, array: Array, step: int) -> None:
        self._dtype = array.dtype
        # Raw items, since as_strided cannot describe bfloat16.
        items = np.atleast_1d(np.asarray(array).view(f"V{array.itemsize}"))
        reaches = [(extent - 1) * stride // step for extent, stride in zip(items.shape, items.strides)]
        lowest = items[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in items.strides)]
        span = sum(map(abs, reaches)) + 1 if array.size else 0
        self._origin = -sum(reach for reach in reaches if reach < 0)
        self._elements = as_strided(lowest, (span,), (step,)).view(array.dtype)

    def read(self, offsets: Array) -> Array:
        return self._elements[self._places(offsets)]

    def write(self, offsets: Array, values: Array) -> None:
        if offsets.size:
            self._elements[self._places(offsets)] = values

    def _places(self, offsets: Array) -> Array:
        places = offsets + self._origin
        assert not places.size or places.min() >= 0, "an access escaped its bounds test"
        return places
