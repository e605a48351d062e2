"""Tensors: array arguments, and other ways to see their memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

from tegula.errors import CompileError
from tegula.ir.nodes import Value
from tegula.ir.signature import MAX_ARRAY_EXTENT
from tegula.ir.types import BufferType, DType, float64
from tegula.language.arithmetic import maximum, minimum
from tegula.language.operands import (
    Ints,
    TileLike,
    as_sequence,
    axis_of,
    describe,
    scalar_index,
    to_value,
    wrap,
)
from tegula.language.program import ceildiv
from tegula.language.tracing import builtin, ir
from tegula.views import TensorDescriptor

_READERS = "load", "gather", "tensor"


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array in memory, as a kernel sees it. `load` reads tiles from it, and `store` writes them."""

    buffer: Value
    descriptor: TensorDescriptor
    strides: tuple[Any, ...]
    """The distance between neighbours along each axis, in elements."""
    unique: bool = field(compare=False)
    """No two indices share an element."""
    name: str = field(compare=False)

    instead_of_tile: ClassVar[str] = "; read a tile from it with tg.load"

    def __repr__(self) -> str:
        return f"the tensor {self.name}"

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extent of each axis. Those of an argument are run-time scalars."""
        return self.descriptor.lengths

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.descriptor.top_ids)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> NoReturn:
        raise CompileError(
            f"cannot index {self}; read it with tg.load({self.name}, offsets=[...]) or tg.gather"
        )

    def __iter__(self) -> NoReturn:
        raise CompileError(
            f"cannot iterate over {self}; loop over range({self.name}.shape[0]) and use tg.load"
        )


def as_tensor(operand: object, user: str) -> Tensor:
    if not isinstance(operand, Tensor):
        advice = "the value comes first, then the tensor" if user not in _READERS else "pass an array"
        raise CompileError(f"{user} needs a tensor, but got {describe(operand)}; {advice}")
    return operand


def num_tiles(tensor: Any, axis: int, shape: Ints) -> Any:
    """How many tiles of `shape` cover `axis` of a tensor. It works outside kernels too, on any array.

    As in `load`, a shape of lower rank spans the last axes.
    """
    if not hasattr(tensor, "shape"):
        raise CompileError(f"num_tiles needs a tensor, but got {describe(tensor)}; for a length, use ceildiv")
    extents, rank = as_sequence(shape), len(tensor.shape)
    if len(extents) > rank:
        raise CompileError(
            f"the tile shape has {len(extents)} axes, but the tensor only {rank}; drop the others"
        )
    axis = axis_of(axis, rank)
    return ceildiv(tensor.shape[axis], ([1] * (rank - len(extents)) + extents)[axis])


def _packed_strides(shape: Sequence[Any]) -> list[Any]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _scalars(items: Any, what: str) -> list[Any]:
    """Never absent, since a check passes over absent values."""
    scalars = [wrap(scalar_index(item, what), weak=True) for item in as_sequence(items)]
    return [item.fill(item) if item.value.constant is None else item.value.constant for item in scalars]


def _listed(items: Sequence[Any]) -> list[str | Value]:
    return ["[", *[piece for item in items for piece in (", ", to_value(item))][1:], "]"]


@builtin
def tensor(
    base: Tensor, shape: Sequence[TileLike], strides: Sequence[TileLike] | None = None, offset: TileLike = 0
) -> Tensor:
    """The memory of a contiguous array argument under another shape. Strides and offset count elements.

    Reaching past that memory is a `LaunchError`.
    """
    base, builder = as_tensor(base, "tensor"), ir()
    lengths = _scalars(shape, "each extent of a tensor")
    steps = _packed_strides(lengths) if strides is None else _scalars(strides, "each stride")
    [start] = _scalars([offset], "the offset")
    if len(steps) != len(lengths):
        raise CompileError(
            f"got {len(lengths)} extents and {len(steps)} strides; give one stride for each axis"
        )

    assert isinstance(base.buffer.type, BufferType)
    item = base.dtype.itemsize // base.buffer.type.step
    origin = base.descriptor.hidden([0] * base.ndim)[0]
    contiguous: Any = True
    for axis, (extent, stride) in enumerate(zip(base.shape, _packed_strides(base.shape))):
        following = base.descriptor.hidden([int(other == axis) for other in range(base.ndim)])[0]
        contiguous &= (extent <= 1) | (following - origin == stride * item)
    message = f"tg.tensor needs contiguous memory, which {base.name} is not; pass a contiguous copy"
    builder.check(to_value(contiguous | (base.size == 0)), message)

    # Floats cannot wrap, and are exact wherever the answer is close.
    low = high = wrap(to_value(start, float64))
    sound: Any = True
    empty: Any = False
    for axis, extent in enumerate(lengths):
        real = [
            wrap(to_value(factor, float64))
            for factor in (lengths[axis + 1 :] if strides is None else [steps[axis]])
        ]
        reach = math.prod(real, start=wrap(to_value(extent, float64)) - 1)
        low, high = low + minimum(reach, 0), high + maximum(reach, 0)
        sound &= (extent >= 0) & (extent <= MAX_ARRAY_EXTENT)
        empty |= extent == 0
    builder.check(
        to_value(sound & (empty | (low >= 0) & (high < base.size))),
        *(
            "a tensor of shape ",
            *_listed(lengths),
            ", strides ",
            *_listed(steps),
            " and offset ",
            to_value(start),
        ),
        *(" reaches past the ", to_value(base.size), f" elements of {base.name}"),
    )
    lengths = [
        n if isinstance(n, int) else wrap(builder.clamp(n.value, 0, MAX_ARRAY_EXTENT), True) for n in lengths
    ]
    descriptor = TensorDescriptor.strided(lengths, [step * item for step in steps], origin + start * item)
    return Tensor(base.buffer, descriptor, tuple(steps), strides is None, base.name)
