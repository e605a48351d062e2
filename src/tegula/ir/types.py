"""Element types, and the types of IR values."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Number = bool | int | float


class FloatFormat(NamedTuple):
    precision: int
    """The significant bits, with the implied one."""
    max_exponent: int


class DType:
    """An element type. There is one object per type; `kind` is "b", "i", "u", "f" or "c", as in NumPy."""

    def __init__(
        self, name: str, kind: str, bits: int, format: FloatFormat | None = None, *, finite: bool = False
    ) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.itemsize = max(1, bits // 8)
        self.is_bool = kind == "b"
        self.is_integer = kind in "iu"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        self.is_inexact = kind in "fc"
        self.is_narrow_float = self.is_float and bits < 32
        self.is_float8 = self.is_float and bits == 8
        self.has_infinity = self.is_float and not finite
        self._format = format

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is as_dtype(other)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @property
    def format(self) -> FloatFormat:
        assert self._format, self
        return self._format

    @property
    def largest(self) -> float:
        """The greatest finite float. One without infinities has an exponent more, whose last code is NaN."""
        precision, max_exponent = self.format
        if self.has_infinity:
            return math.ldexp(2 - 2.0 ** (1 - precision), max_exponent)
        return math.ldexp(2 - 2.0 ** (2 - precision), max_exponent + 1)

    @property
    def part(self) -> DType:
        """The type of the real part of a number."""
        return DTYPES[f"float{self.bits // 2}"] if self.is_complex else self

    @property
    def compute_type(self) -> DType:
        """The type in which arithmetic on this one is carried out."""
        return float32 if self.is_narrow_float else self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The matching NumPy dtype."""
        if self.name == "bfloat16" or self.is_float8:
            import ml_dtypes  # Slow to import, and most programs never need it.

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Lets NumPy take this object wherever it takes a dtype."""
        return self.numpy

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest value; infinities for floats."""
        if self.is_inexact:
            return -math.inf, math.inf
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1


bool_ = DType("bool", "b", 1)
int8 = DType("int8", "i", 8)
int16 = DType("int16", "i", 16)
int32 = DType("int32", "i", 32)
int64 = DType("int64", "i", 64)
uint8 = DType("uint8", "u", 8)
uint16 = DType("uint16", "u", 16)
uint32 = DType("uint32", "u", 32)
uint64 = DType("uint64", "u", 64)
float16 = DType("float16", "f", 16, FloatFormat(11, 15))
bfloat16 = DType("bfloat16", "f", 16, FloatFormat(8, 127))
float32 = DType("float32", "f", 32, FloatFormat(24, 127))
float64 = DType("float64", "f", 64, FloatFormat(53, 1023))

DTYPES = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
"""Those that back ends know. The passes lower the rest to them."""

float8_e4m3fn = DType("float8_e4m3fn", "f", 8, FloatFormat(4, 7), finite=True)
float8_e5m2 = DType("float8_e5m2", "f", 8, FloatFormat(3, 15))
complex64 = DType("complex64", "c", 64)
complex128 = DType("complex128", "c", 128)

ALL_DTYPES = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}


def integer_type(kind: str, bits: int) -> DType:
    return DTYPES[f"{'uint' if kind == 'u' else 'int'}{bits}"]


def complex_of(part: DType) -> DType:
    """The narrowest complex type that holds this float."""
    return complex128 if part is float64 else complex64


def as_dtype(description: object) -> DType | None:
    """The element type that a Tegula, NumPy or torch dtype names, or None if there is none."""
    if isinstance(description, DType):
        return description
    if isinstance(description, str):
        return ALL_DTYPES.get(description)
    if type(description).__module__ == "torch":
        return ALL_DTYPES.get(str(description).removeprefix("torch."))
    if isinstance(description, type):
        description = np.dtype(description)
    if isinstance(description, np.dtype) and description.isnative:
        return ALL_DTYPES.get(description.name)
    return None


@lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """The shape that these broadcast to, as in NumPy, or None if they do not."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            padded = (1,) * (len(result) - len(shape)) + shape
            if any(a != b and 1 not in (a, b) for a, b in zip(result, padded)):
                return None
            result = tuple(map(max, result, padded))
    return result


class TileType(NamedTuple):
    """An immutable array of constant shape. A scalar is a tile of shape ()."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"


class BufferType(NamedTuple):
    """Mutable memory. The element at offset `n` starts `n * step` bytes after the buffer's address.

    `step` is the item size, or 1 for memory that is addressed in bytes.
    """

    dtype: DType
    step: int
    parts: int = 1
    """How many of these elements make one of the array, whose strides count those: 2 for complex numbers."""

    def __str__(self) -> str:
        return f"buffer<{self.dtype}, {self.step}{f', {self.parts} parts' * (self.parts > 1)}>"


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis:][1:])
