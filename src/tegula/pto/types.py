"""The types of PTO values. `str` gives the spelling that is printed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from tegula.ir import types as ir
from tegula.ir.types import DType, Shape

Extents = tuple[int | None, ...]
"""None stands for `?`, an extent that is known only at run time."""

LOCATIONS = ("vec", "mat", "left", "right", "acc", "bias", "scaling")


@dataclass(frozen=True, eq=False)
class Scalar:
    """There is one object for each name. A signless integer computes as a signed one."""

    name: str
    dtype: DType

    def __str__(self) -> str:
        return self.name


SCALARS = {
    name: Scalar(name, dtype)
    for name, dtype in (
        ("i1", ir.bool_),
        *(
            (f"{prefix}{bits}", ir.DTYPES[f"{family}{bits}"])
            for prefix, family in (("i", "int"), ("ui", "uint"), ("si", "int"))
            for bits in (8, 16, 32, 64)
        ),
        *zip(("f16", "bf16", "f32", "f64"), (ir.float16, ir.bfloat16, ir.float32, ir.float64)),
        ("index", ir.int64),
    )
}
INDEX, I1, I8, I64 = (SCALARS[name] for name in ("index", "i1", "i8", "i64"))
ELEMENTS = {scalar.dtype: scalar for scalar in reversed(SCALARS.values())}
"""The usual spelling of each dtype."""


def scalar_of(dtype: DType) -> Scalar:
    return INDEX if dtype is ir.int64 else ELEMENTS[dtype]


def show_extents(extents: Extents) -> str:
    return "x".join("?" if extent is None else str(extent) for extent in extents)


@dataclass(frozen=True)
class Pointer:
    element: Scalar
    in_bytes: bool = False
    """Offsets from it count bytes. Only `tegula.` operations take such a pointer."""

    def __str__(self) -> str:
        return f"!pto.ptr<{self.element}{', bytes' * self.in_bytes}>"


@dataclass(frozen=True)
class PtoView:
    """A strided view of an array, or a window of one."""

    shape: Extents
    element: Scalar
    is_window: bool

    def __str__(self) -> str:
        return f"!pto.{'partition_' * self.is_window}tensor_view<{show_extents(self.shape)}x{self.element}>"

    @property
    def matrix(self) -> Extents:
        """The rows and columns that a tile sees: the last axis gives columns, and the others rows."""
        leading = [extent for extent in self.shape[:-1] if extent is not None]
        return math.prod(leading) if len(leading) == len(self.shape) - 1 else None, self.shape[-1]


@dataclass(frozen=True)
class PtoTile:
    """An immutable tile of level 1."""

    shape: Shape
    element: Scalar
    pad: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"!pto.tile<{show_extents(self.shape)}x{self.element}>"


@dataclass(frozen=True)
class Buffer:
    """A mutable tile of level 2."""

    shape: Shape
    element: Scalar
    valid: Extents
    loc: str = "vec"
    blayout: str = "row_major"
    slayout: str = "none_box"
    fractal: int = 512
    pad: int = 0
    compact: int = 0

    def __str__(self) -> str:
        items = [self.loc, f"{show_extents(self.shape)}x{self.element}"]
        if self.valid != self.shape:
            items.append(f"valid={show_extents(self.valid)}")
        for key in ("blayout", "slayout", "fractal", "pad", "compact"):
            if getattr(self, key) != getattr(Buffer, key):
                items.append(f"{key}={getattr(self, key)}")
        return f"!pto.tile_buf<{', '.join(items)}>"

    @property
    def tile(self) -> PtoTile:
        """The type of its contents."""
        return PtoTile(self.shape, self.element)

    @property
    def whole(self) -> Buffer:
        return replace(self, valid=self.shape)

    @property
    def is_column_major(self) -> bool:
        """Boxed tiles are all stored by rows."""
        return self.blayout == "col_major" and self.slayout == "none_box"


Type = Scalar | Pointer | PtoView | PtoTile | Buffer


def size_in_bytes(type: PtoTile | Buffer) -> int:
    return math.prod(type.shape) * type.element.dtype.itemsize


def agree(a: Type, b: Type) -> bool:
    """Whether two types may describe one value. The extents in a view's type are only a note."""
    if a is b or a == b:
        return True
    return (
        isinstance(a, PtoView)
        and isinstance(b, PtoView)
        and (a.element, a.is_window, len(a.shape)) == (b.element, b.is_window, len(b.shape))
        and all(x == y or None in (x, y) for x, y in zip(a.shape, b.shape))
    )


def to_ir(type: Scalar | Pointer | PtoTile) -> ir.TileType | ir.BufferType:
    if isinstance(type, Scalar):
        return ir.TileType(type.dtype)
    dtype = type.element.dtype
    if isinstance(type, Pointer):
        return ir.BufferType(dtype, 1 if type.in_bytes else dtype.itemsize)
    return ir.TileType(dtype, type.shape)


def from_ir(type: ir.TileType | ir.BufferType) -> Scalar | Pointer | PtoTile:
    if isinstance(type, ir.BufferType):
        return Pointer(ELEMENTS[type.dtype], type.step != type.dtype.itemsize)
    return PtoTile(type.shape, ELEMENTS[type.dtype]) if type.shape else scalar_of(type.dtype)
