"""What is measured: a workload at one shape, dtype and layout, and how its arrays sit in memory."""

from typing import NamedTuple

import numpy as np

EPSILON = 1e-5
INT4_GROUP = 128
SINES = 32
SOFT_CAP = 30.0
WINDOW = 256

LAYOUTS = ("contiguous", "padded", "stepped", "transposed")

PAGE_BYTES = 4096
MALLOC_OFFSET = 16
"""How far past a page boundary glibc puts NumPy's large arrays."""


class Case(NamedTuple):
    workload: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    layout: str = "contiguous"
    """That of the first input."""

    @property
    def name(self) -> str:
        details = [each for each in (self.dtype, self.layout) if each not in self._field_defaults.values()]
        return " ".join([self.workload, "x".join(map(str, self.shape)), *details])


def allocate(shape, dtype, offset=MALLOC_OFFSET):
    """An array `offset` bytes past a page boundary. Left to malloc, each library would have its own luck."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + PAGE_BYTES, np.uint8)
    start = (offset - memory.ctypes.data) % PAGE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def arrange(values, layout="contiguous", offset=MALLOC_OFFSET):
    """A copy of `values` with the strides of `layout`."""
    *outer, width = values.shape
    if layout == "transposed":
        array = allocate((*outer[:-1], width, outer[-1]), values.dtype, offset).swapaxes(-1, -2)
    else:
        pitch, step = {"contiguous": (width, 1), "padded": (width + 19, 1), "stepped": (2 * width, 2)}[layout]
        array = allocate((*outer, pitch), values.dtype, offset)[..., : width * step : step]
    array[...] = values
    return array


def alibi_slopes(heads):
    return 2.0 ** (-8.0 * np.arange(1, heads + 1) / heads)


def dequantize(codes, scales):
    """Weights from 4-bit codes (K, N), centred on 8, and a scale for each group of rows."""
    return (codes.astype(scales.dtype) - 8) * np.repeat(scales, INT4_GROUP, axis=0)
