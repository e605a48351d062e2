"""The `Tile` class: the functions of the language as methods and operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tegula.errors import CompileError
from tegula.ir.types import DType, Shape
from tegula.language import (
    absence,
    arithmetic,
    arranging,
    complex_numbers,
    indexing,
    ordering,
    product,
    reductions,
    shapes,
    unary,
)
from tegula.language.operands import Traced, describe
from tegula.language.program import require_unrollable


def _reflected(function: Callable[[Any, Any], Tile]) -> Callable[[Tile, Any], Tile]:
    return lambda tile, other: function(other, tile)


class Tile(Traced):
    """An immutable local array of constant shape. A run-time scalar is a tile of shape ().

    Tiles broadcast as in NumPy, and have the usual operators.
    """

    __slots__ = ()
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        """The extent of each axis; constants."""
        return self.value.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.value.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tile:
        """The tile with its axes reversed."""
        return self.transpose()

    @property
    def at(self) -> indexing.At:
        """`t.at[key].set(value)` and `t.at[key].add(value)` give changed copies."""
        return indexing.At(self)

    @property
    def real(self) -> Tile:
        """The real part."""
        return complex_numbers.real(self)

    @property
    def imag(self) -> Tile:
        """The imaginary part."""
        return complex_numbers.imag(self)

    def __repr__(self) -> str:
        return describe(self)

    def __len__(self) -> int:
        if not self.shape:
            raise CompileError(
                f"{self} has no length and cannot be unpacked; it is one number, so give it one name"
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Tile]:
        require_unrollable(len(self))
        return (Row(self, position) for position in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise CompileError(
            f"{self} is needed here at compile time, but is only known when the kernel runs; "
            "use a function of tg, a parameter annotated tg.ConstExpr, or a loop over tg.static_range"
        )

    __index__ = __float__ = __complex__ = __bool__

    def __pos__(self) -> Tile:
        return self

    def __divmod__(self, other: Any) -> tuple[Tile, Tile]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tile, Tile]:
        return other // self, other % self

    __add__, __radd__ = arithmetic.add, _reflected(arithmetic.add)
    __sub__, __rsub__ = arithmetic.sub, _reflected(arithmetic.sub)
    __mul__, __rmul__ = arithmetic.mul, _reflected(arithmetic.mul)
    __truediv__, __rtruediv__ = arithmetic.true_divide, _reflected(arithmetic.true_divide)
    __floordiv__, __rfloordiv__ = arithmetic.floor_divide, _reflected(arithmetic.floor_divide)
    __mod__, __rmod__ = arithmetic.remainder, _reflected(arithmetic.remainder)
    __pow__, __rpow__ = arithmetic.pow, _reflected(arithmetic.pow)
    __lshift__, __rlshift__ = arithmetic.left_shift, _reflected(arithmetic.left_shift)
    __rshift__, __rrshift__ = arithmetic.right_shift, _reflected(arithmetic.right_shift)
    __and__, __rand__ = arithmetic.bitwise_and, _reflected(arithmetic.bitwise_and)
    __or__, __ror__ = arithmetic.bitwise_or, _reflected(arithmetic.bitwise_or)
    __xor__, __rxor__ = arithmetic.bitwise_xor, _reflected(arithmetic.bitwise_xor)
    __matmul__, __rmatmul__ = product.matmul, _reflected(product.matmul)
    __eq__, __ne__ = arithmetic.equal, arithmetic.not_equal  # type: ignore[assignment]
    __lt__, __le__ = arithmetic.less, arithmetic.less_equal
    __gt__, __ge__ = arithmetic.greater, arithmetic.greater_equal
    __abs__, __neg__, __invert__ = unary.abs, unary.negative, unary.bitwise_not
    __getitem__ = indexing.subscript

    abs = unary.abs
    arccos = unary.arccos
    arcsin = unary.arcsin
    arctan = unary.arctan
    bitcast = unary.bitcast
    bitwise_count = unary.bitwise_count
    bitwise_not = unary.bitwise_not
    ceil = unary.ceil
    cos = unary.cos
    cosh = unary.cosh
    erf = unary.erf
    erfc = unary.erfc
    exp = unary.exp
    exp2 = unary.exp2
    expm1 = unary.expm1
    floor = unary.floor
    isfinite = unary.isfinite
    isinf = unary.isinf
    isnan = unary.isnan
    log = unary.log
    log10 = unary.log10
    log1p = unary.log1p
    log2 = unary.log2
    negative = unary.negative
    reciprocal = unary.reciprocal
    relu = unary.relu
    round = unary.round
    rsqrt = unary.rsqrt
    sigmoid = unary.sigmoid
    sign = unary.sign
    sin = unary.sin
    sinh = unary.sinh
    sqrt = unary.sqrt
    tan = unary.tan
    tanh = unary.tanh
    to = unary.to
    astype = unary.astype
    angle = complex_numbers.angle
    conj = conjugate = complex_numbers.conj
    clamp = arithmetic.clamp
    pow = arithmetic.pow

    sum = reductions.reduce_sum
    prod = reductions.reduce_prod
    max = reductions.reduce_max
    min = reductions.reduce_min
    mean = reductions.reduce_mean
    var = reductions.var
    std = reductions.std
    any = reductions.any
    all = reductions.all
    argmax = reductions.argmax
    argmin = reductions.argmin
    cumsum = reductions.cumsum
    cumprod = reductions.cumprod
    cummax = reductions.cummax
    cummin = reductions.cummin
    softmax = reductions.softmax
    sort = ordering.sort
    argsort = ordering.argsort
    take_along_axis = indexing.take_along_axis
    topk = ordering.topk
    broadcast_to = shapes.broadcast_to
    expand_dims = shapes.expand_dims
    reshape = shapes.reshape
    squeeze = shapes.squeeze
    transpose = shapes.transpose
    flip = arranging.flip
    roll = arranging.roll
    split = arranging.split
    valid = absence.valid
    fill = absence.fill


class Row(Tile):
    """An item of a tile. It knows its place, so that a `for` can pass over those that are absent."""

    __slots__ = ("position", "tile")

    def __init__(self, tile: Tile, position: int) -> None:
        super().__init__(tile[position].value, tile.weak)
        self.tile, self.position = tile, position
