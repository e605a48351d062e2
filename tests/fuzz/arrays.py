"""The arguments of random kernels: arrays in every layout, against pages that kill whoever touches them."""

import ctypes
import math
import mmap
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tegula as tg
from tests.support import FLOAT8S, FLOATS

LAYOUTS = ["packed", "transposed", "reversed", "stepped", "pitched", "unaligned", "field", "broadcast"]
SMALL = 3
"""The largest magnitude in an array of small whole numbers."""

_GAP_BYTE = 0x5A
_mprotect = ctypes.CDLL(None).mprotect


class Array(NamedTuple):
    """How to make an argument, and how far back ends may differ on what a kernel leaves in it."""

    dtype: str
    shape: tuple[int, ...]
    contents: str = "small"
    """"small" whole numbers, "natural" ones that are also not negative, or "any" values."""
    layout: str = "packed"
    ulps: int = 0
    floor: float = 0.0
    """An absolute difference that does not count."""

    def values(self, random):
        dtype = np.dtype(self.dtype)
        if dtype.kind == "b":
            return random.random(self.shape) < 0.5
        if dtype.kind == "c":
            part = self._replace(dtype=np.finfo(dtype).dtype.name)
            return np.stack([part.values(random), part.values(random)], -1).view(dtype)[..., 0]
        if self.contents != "any":
            low = 0 if dtype.kind == "u" or self.contents == "natural" else -SMALL
            return random.integers(low, SMALL, self.shape, endpoint=True).astype(dtype)
        if dtype in FLOATS + FLOAT8S:
            info = ml_dtypes.finfo(dtype)
            values = random.normal(size=self.shape) * 4.0 ** random.integers(-1, 4, self.shape)
            edges = [0.0, 0.5, 1.5, 2.5, 2.0**31, 2.0**63, math.inf, math.nan]
            edges += map(float, (info.max, info.smallest_normal, info.smallest_subnormal))
            edges = np.array([*edges, *(-edge for edge in edges)])
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            shifts = random.integers(0, 8 * dtype.itemsize, self.shape, dtype)
            values = random.integers(low, high, self.shape, dtype, endpoint=True) >> shifts
            edges = np.array([low, low + 1, 0, 1, high - 1, high], dtype)
        at_edge = random.random(self.shape) < random.choice([0, 0.01, 0.2])
        with np.errstate(over="ignore"):
            return np.where(at_edge, random.choice(edges, self.shape), values).astype(dtype)

    def strides(self):
        item = np.dtype(self.dtype).itemsize
        strides, step = [], {"stepped": 2 * item, "field": item + 1}.get(self.layout, item)
        for extent in self.shape if self.layout == "transposed" else self.shape[::-1]:
            strides.append(-step if self.layout == "reversed" else step)
            step *= max(extent, 1) + 3 * (self.layout == "pitched")
        if self.layout == "broadcast":
            strides[-1] = 0
        return strides if self.layout == "transposed" else strides[::-1]


class Guarded:
    """An array whose first or last byte lies next to an unreadable page."""

    def __init__(self, recipe, values, at_end):
        strides, page = recipe.strides(), mmap.PAGESIZE
        reaches = [max(extent - 1, 0) * stride for extent, stride in zip(recipe.shape, strides)]
        span = sum(map(abs, reaches)) + values.itemsize + (recipe.layout == "unaligned")
        size = tg.ceildiv(span, page) * page
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        for start in 0, page + size:
            assert _mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
        self.memory = memory[page : page + size]
        self.memory[:] = _GAP_BYTE
        first = size - span if at_end else int(recipe.layout == "unaligned")
        origin = first - sum(reach for reach in reaches if reach < 0)
        self.array = np.ndarray(recipe.shape, values.dtype, self.memory, origin, strides)
        self.array[...] = values

    def release(self):
        """The values, and whether every byte between and around them is untouched."""
        values, bits = self.array.copy(), f"V{self.array.itemsize}"
        self.array.view(bits)[...] = np.full(values.itemsize, _GAP_BYTE, np.uint8).view(bits)[0]
        return values, bool((self.memory == _GAP_BYTE).all())
