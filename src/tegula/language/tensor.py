"""Tensors: array arguments, and other ways to see their memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.types import BufferType, DType, Shape, TileType, bool_, broadcast_shapes
from tegula.language.absence import alongside
from tegula.language.arithmetic import where
from tegula.language.creation import arange
from tegula.language.index_arithmetic import KernelArithmetic
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    as_tile,
    axis_of,
    common_shape,
    describe,
    held_value,
    kind_of,
    shape_of,
    to_value,
    wrap,
)
from tegula.language.program import ceildiv
from tegula.language.tile import Row, Tile
from tegula.language.tracing import builtin, ir
from tegula.views.adaptor import TensorAdaptor
from tegula.views.arithmetic import MAX_LENGTH, Condition, all_of, clamp, product, register, require, within
from tegula.views.descriptor import packed_strides
from tegula.views.subscripts import expanded
from tegula.views.transforms import Embed
from tegula.views.view import BROKEN_PROMISE, Elements, View

_READERS = "load", "gather", "tensor"
_COMBINE = {"add": "add", "atomic_add": "add", "atomic_max": "maximum"}
_ARITHMETIC = KernelArithmetic()


@dataclass(frozen=True, eq=False)
class Tensor(View):
    """An array in memory or a view of one, as a kernel sees it. `load` reads its tiles and `store` writes."""

    memory: Value
    array: Embed
    """The shape of the array under the view, and its strides in steps of the memory."""
    adaptor: TensorAdaptor
    op: str
    distinct: bool = field(compare=False)
    """No two indices of that array share an element."""
    name: str = field(compare=False)

    @classmethod
    def plain(cls, memory: Value, array: Embed, name: str, *, distinct: bool = True) -> Self:
        return cls(memory, array, TensorAdaptor.over(array.upper_lengths), "set", distinct, name)

    def __repr__(self) -> str:
        return f"the tensor {self.name}"

    @property
    def instead_of_tile(self) -> str:
        """The advice for one who takes this for a tile."""
        scalar = f"; pass a Python number, or read it with tg.load({self.name})"
        return "; read a tile from it with tg.load" if self.ndim else scalar

    @property
    def buffer(self) -> Tensor:
        """The array under the view."""
        return self.plain(self.memory, self.array, self.name, distinct=self.distinct)

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.memory.dtype

    @property
    def strides(self) -> tuple[Any, ...]:
        """The distance between neighbours along each axis, in elements. Only plain arrays have them."""
        if self.adaptor.transforms:
            raise CompileError(f"{self} is seen through transforms, so it has no strides; use its .buffer")
        return tuple(self.array.arguments[1][id] // self._item for id in self.adaptor.top_ids)

    @property
    def unique(self) -> bool:
        """Whether it is certain that no two indices share an element."""
        return self.distinct and self.adaptor.injective

    @property
    def _item(self) -> int:
        """The steps of the memory that one element takes."""
        assert isinstance(self.memory.type, BufferType)
        return self.dtype.itemsize // self.memory.type.step

    def __getitem__(self, key: Any) -> Any:
        """A view; or, with an integer for each axis, that element."""
        if (indices := self._element_indices(key)) is None:
            return super().__getitem__(key)
        return self._read(self.locate_for_reading(*self._checked(indices)), (), 0)

    def __setitem__(self, key: Any, value: TileLike) -> None:
        indices, stored = self.require_element(key), self._storable(value)
        if stored.shape:
            raise CompileError(
                f"cannot put {describe(value)} into one element of {self}; reduce it, or use tg.store"
            )
        self._store(self.locate(*self._checked(indices)), stored, unique=True)

    def require_element(self, key: Any) -> list[Any]:
        """The indices of a key that is assigned to."""
        if (indices := self._element_indices(key)) is None:
            raise CompileError(
                f"only one element of {self} can be assigned to, with an integer for each of its "
                f"{self.ndim} axes; write more with tg.store(value, {self.name}, offsets=[...])"
            )
        return indices

    def _element_indices(self, key: Any) -> list[Any] | None:
        items = expanded(key, self.ndim, f"{self} has {self.ndim} axes; give at most one index for each")
        is_element = len(items) == self.ndim and not any(isinstance(item, slice | None) for item in items)
        return items if is_element else None

    def _checked(self, indices: Sequence[Any]) -> tuple[list[Any], list[Condition]]:
        """The position that each index names, and the test that it is inside."""
        positions = []
        for axis, (item, extent) in enumerate(zip(indices, self.shape)):
            index = as_tile(_ARITHMETIC.scalar(item, "each index of an element"))
            position = where(index < 0, index + extent, index)
            place = f" is outside axis {axis} of {self.name}, whose extent is "
            ir().check(to_value(within(position, extent)), "index ", index.value, place, to_value(extent))
            positions.append(position)
        return positions, list(map(within, positions, self.shape))

    def __iter__(self) -> NoReturn:
        raise CompileError(
            f"cannot iterate over {self}; loop over range({self.name}.shape[0]) and use tg.load"
        )

    # These compute addresses, which `with mask(...)` must not reach.
    get_vectorized_elements = builtin(View.get_vectorized_elements)
    async_get_vectorized_elements = builtin(View.async_get_vectorized_elements)
    update_vectorized_elements = builtin(View.update_vectorized_elements)

    def _with_adaptor(self, adaptor: TensorAdaptor) -> Self:
        return replace(self, adaptor=adaptor)

    def _with_op(self, op: str) -> Self:
        return replace(self, op=op)

    def _flat(self) -> Self:
        lengths, _, origin = array = self.array.arguments
        if len(lengths) != 1:
            self.require_contiguous("an offset into a buffer")
            array = [product(lengths, self.name)], [self._item], origin
        return self.plain(self.memory, Embed.unchecked(*array), self.name, distinct=self.distinct)._with_op(
            self.op
        )

    def require_contiguous(self, user: str) -> None:
        """Faults unless the array under the view is in row-major order without gaps."""
        lengths, steps, _ = self.array.arguments
        axes = zip(lengths, steps, packed_strides(lengths))
        packed = all_of((length <= 1) | (step == stride * self._item) for length, step, stride in axes)
        message = f"{user} needs contiguous memory, which {self.name} is not; pass a contiguous copy"
        ir().check(to_value(packed | self.array.is_empty()), message)

    def _positions(self, lanes: int) -> Any:
        return arange(lanes)

    def _flag(self, flag: Any, shape: Shape) -> Condition:
        if kind_of(flag).dtype is not bool_ or broadcast_shapes(shape_of(flag), shape) != shape:
            raise CompileError(f"is_valid_element must be one bool or {shape[0]}, but is {describe(flag)}")
        return as_tile(flag)

    def _storable(self, values: Any) -> Tile:
        if kind_of(values).dtype.is_float and self.dtype.is_integer:
            raise CompileError(
                f"cannot write {describe(values)} to {self}, which holds {self.dtype}; "
                f"say how to round with .to(tg.{self.dtype}, round_mode)"
            )
        return wrap(to_value(values, self.dtype, wrapping=True))

    def _assume(self, holds: Condition) -> None:
        shape = shape_of(holds)
        lanes: list[str | Value] = ["lane ", arange(*shape).value, " of "] if shape else []
        advice = "; turn the check on, or give is_valid_element"
        ir().report("assume", [to_value(holds)], [BROKEN_PROMISE, ": ", *lanes, self.name, advice])

    @builtin
    def _place(self, elements: Elements) -> list[Value]:
        """The first three operands of an operation on memory."""
        return [self.memory, to_value(self.array.lower(elements.indices)[0]), to_value(elements.mask)]

    def _prefetch(self, elements: Elements) -> None:
        ir().op("prefetch", self._place(elements))

    def _read(self, elements: Elements, shape: Shape, other: Any, what: str = "other") -> Tile:
        filler = held_value(other, self.dtype, what)
        if broadcast_shapes(filler.shape, shape) != shape:
            raise CompileError(f"{what} is {describe(other)}, which does not fit {list(shape)}; use a scalar")
        return wrap(ir().op("load", [*self._place(elements), filler], [TileType(self.dtype, shape)]).result)

    def _write(self, elements: Elements, values: Tile, *, distinct: bool) -> None:
        unique = distinct and self.distinct
        # Lanes that may meet add atomically, so that none is lost.
        if self.op == "set" or (
            self.op == "add" and unique and not (self.dtype.is_bool or self.dtype.is_float8)
        ):
            if self.op == "add":
                old = self._read(elements, common_shape(values, elements.mask), 0)
                elements, values = only_where(elements, alongside(True, values)), values + old
            self._store(elements, values, unique=unique)
        else:
            self._atomic(elements, values, _COMBINE[self.op])

    def _store(self, elements: Elements, values: Tile, *, unique: bool) -> None:
        ir().op("store", [*self._place(elements), values.value], unique=unique)

    def _atomic(self, elements: Elements, values: Tile, combine: str, *expected: Tile) -> Tile:
        if self.dtype.is_bool:
            raise CompileError(f"atomics need numbers, but {self} holds bool; use an integer array")
        if self.dtype.is_float8:
            raise CompileError(f"cannot accumulate in {self}, which holds {self.dtype}; use a float32 array")
        operands = [*self._place(elements), *(each.value for each in (values, *expected))]
        type = TileType(self.dtype, common_shape(*map(wrap, operands[1:])))
        return wrap(ir().op("atomic", operands, [type], combine=combine).result)


register(_ARITHMETIC, Tile, Row, Tensor)


def only_where(elements: Elements, chosen: Tile) -> Elements:
    """The edge rules tell an absent mask from an absent index, so the two stay apart."""
    type = TileType(bool_, common_shape(elements.mask, chosen))
    return elements._replace(mask=wrap(ir().pure("enabled", [to_value(elements.mask), chosen.value], type)))


def as_tensor(operand: object, user: str) -> Tensor:
    if not isinstance(operand, Tensor):
        advice = "the value comes first, then the tensor" if user not in _READERS else "pass an array"
        advice = "pass the view as an argument" if isinstance(operand, View) else advice
        raise CompileError(f"{user} needs a tensor, but got {describe(operand)}; {advice}")
    return operand


def num_tiles(tensor: Any, axis: int, shape: Ints) -> Any:
    """How many tiles of `shape` cover `axis` of a tensor. It works outside kernels too, on any array.

    As in `load`, a shape of lower rank spans the last axes.
    """
    if (lengths := getattr(tensor, "shape", None)) is None:
        raise CompileError(f"num_tiles needs a tensor, but got {describe(tensor)}; for a length, use ceildiv")
    extents, rank = as_sequence(shape), len(lengths)
    if len(extents) > rank:
        raise CompileError(
            f"the tile shape has {len(extents)} axes, but the tensor only {rank}; drop the others"
        )
    axis = axis_of(axis, rank) - rank
    return ceildiv(lengths[axis], extents[axis] if -axis <= len(extents) else 1)


def _scalars(items: Any, what: str) -> tuple[Any, ...]:
    return tuple(_ARITHMETIC.scalar(item, what) for item in as_sequence(items))


@builtin
def tensor(
    base: Tensor, shape: Sequence[TileLike], strides: Sequence[TileLike] | None = None, offset: TileLike = 0
) -> Tensor:
    """The memory of a contiguous array argument under another shape. Strides and offset count elements.

    Reaching past that memory is a `LaunchError`.
    """
    if not as_tensor(base, "tensor").is_plain:
        raise CompileError(f"tg.tensor needs a plain array, but {base} is a view; use .merge and .split")
    lengths = _scalars(shape, "each extent of a tensor")
    steps = tuple(packed_strides(lengths)) if strides is None else _scalars(strides, "each stride")
    [start] = _scalars([offset], "the offset")
    if len(steps) != len(lengths):
        raise CompileError(
            f"got {len(lengths)} extents and {len(steps)} strides; give one stride for each axis"
        )
    base.require_contiguous("tg.tensor")
    # Packed strides are multiplied out as floats here, since a product of integers may have wrapped.
    exact = packed_strides([length * 1.0 for length in lengths]) if strides is None else steps
    sound = all_of((length >= 0) & (length <= MAX_LENGTH) for length in lengths)
    require(
        as_tile(sound & Embed.unchecked(lengths, exact, start).stays_within(base.size)),
        *("a tensor of shape ", lengths, ", strides ", steps, " and offset ", start),
        *(" reaches past the ", base.size, f" elements of {base.name}"),
    )
    item, origin = base._item, base.array.arguments[2]
    array = Embed.unchecked(
        [clamp(length, 0, MAX_LENGTH) for length in lengths],
        [step * item for step in steps],
        origin + start * item,
    )
    return Tensor.plain(base.memory, array, base.name, distinct=strides is None)
