"""Buffers over the memory of NumPy arrays."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


class Memory:
    """Every element that an array's strides span, addressed by its offset from element [0, ...]."""

    def __init__(self, array: Array, step: int) -> None:
        reaches = [(extent - 1) * stride // step for extent, stride in zip(array.shape, array.strides)]
        self._origin = -sum(reach for reach in reaches if reach < 0)
        self._owner = array
        # Always writable: the launch has checked that, perhaps on another view of the same array.
        interface = {
            "version": 3,
            "data": (array.ctypes.data - self._origin * step, False),
            "shape": (sum(map(abs, reaches)) + 1 if array.size else 0,),
            "strides": (step,),
            "typestr": f"|V{array.itemsize}",
        }
        self._elements = np.asarray(SimpleNamespace(__array_interface__=interface)).view(array.dtype)

    def read(self, offsets: Array) -> Array:
        return self._elements[self._places(offsets)]

    def write(self, offsets: Array, values: Array) -> None:
        if offsets.size:
            self._elements[self._places(offsets)] = values

    def _places(self, offsets: Array) -> Array:
        places = offsets + self._origin
        assert not places.size or places.min() >= 0, "an access escaped its bounds test"
        return places
