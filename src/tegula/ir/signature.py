"""What a kernel is specialised on: the facts about each argument that the compiler may rely on."""

from __future__ import annotations

from dataclasses import dataclass

from tegula.ir.types import DType, Shape, uint8

MAX_GRID_EXTENT = 2**31 - 1
MAX_BLOCKS = 2**62
MAX_ARRAY_EXTENT = 2**48
MAX_RANK = 64
MAX_PACKED_EXTENT = 4
MAX_PACKED_AXES = 2
HUGE_BYTES = 2**30


@dataclass(frozen=True)
class ArrayArgument:
    """An array. Its IR parameters are a buffer at element [0, ...], `rank` extents and `rank` strides.

    Strides count the buffer's steps, and may be zero or negative.
    """

    dtype: DType
    rank: int
    unit_axis: int | None
    """An axis along which elements are adjacent; its stride parameter is not read."""
    byte_strides: bool = False
    """Some stride is no multiple of the item size, so the buffer's step is one byte."""
    same_as: str | None = None
    """The earlier parameter that holds this very array; this one's IR parameters are then not read."""
    packed: Shape = ()
    """The extents of its tiny last axes, such as 3 channels, if those and the next axis leave no gaps.

    Only the CPU's code relies on them, and the front end never sees them.
    """
    is_huge: bool = False
    """Two of its elements are at least `HUGE_BYTES` apart."""


@dataclass(frozen=True)
class ScalarArgument:
    """A number. Python's numbers are weak and NumPy's are not."""

    dtype: DType
    weak: bool

    @property
    def passed_as(self) -> tuple[DType, ...]:
        """The dtypes of its IR parameters."""
        if self.dtype.is_complex:
            return self.dtype.part, self.dtype.part
        return (uint8,) if self.dtype.is_float8 else (self.dtype,)


@dataclass(frozen=True)
class ConstantArgument:
    """A compile-time constant, which has no IR parameter."""

    value: object


Argument = ArrayArgument | ScalarArgument | ConstantArgument
Signature = dict[str, Argument]
"""Every parameter of the Python function, in order."""
