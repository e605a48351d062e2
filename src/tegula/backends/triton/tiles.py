"""Tiles of any extents, held in tensors whose extents are powers of two.

The lanes past a tile's extents hold anything, so whatever looks across lanes or touches memory masks them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends.triton.source import Code, GpuVal, GpuVariable, where
from tegula.ir.types import DType, Shape, bool_, float32, int8, int32, with_extent

_COMBINERS = {
    "add": "a + b",
    "disguised_add": "tl.fma(a, tl.full((), 1, tl.float32), b)",
    "either": "a",
    "mul": "a * b",
    "maximum": "tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)",
}


def padded(shape: Shape) -> Shape:
    return tuple(1 << (extent - 1).bit_length() for extent in shape)


def inside(code: Code, shape: Shape, axes: Sequence[int] | None = None) -> GpuVal:
    """Which lanes belong to a tile of this shape, judging by `axes` or else by all."""
    lanes, mask = padded(shape), code.constant(True, bool_)
    for axis in range(len(shape)) if axes is None else axes:
        if lanes[axis] != shape[axis]:
            mask &= code.positions(lanes, axis) < shape[axis]
    return mask


def row_major(code: Code, shape: Shape) -> GpuVal:
    """The place of each lane, in a tensor of this shape."""
    return reshape(code.positions((math.prod(shape),), 0), shape)


def reshape(x: GpuVal, shape: Shape) -> GpuVal:
    """Triton's reshape, which moves every lane."""
    if x.shape == shape or not x.shape:
        return x.broadcast(shape)
    matched, added = 0, []
    for axis, extent in enumerate(shape):
        if x.shape[matched : matched + 1] == (extent,):
            matched += 1
        else:
            added.append(axis)
    if matched == len(x.shape):
        return x.expand(added)
    return x.code.value(f"tl.reshape({x}, {shape})", x.dtype, shape)


def transpose(x: GpuVal, axes: Sequence[int]) -> GpuVal:
    if not x.shape or list(axes) == sorted(axes):
        return x
    x = x.with_rank(len(axes))
    return x.code.value(f"tl.permute({x}, {tuple(axes)})", x.dtype, tuple(x.shape[axis] for axis in axes))


def gather(x: GpuVal, indices: GpuVal, axis: int) -> GpuVal:
    """Indices outside the tensor wrap, since padding lanes may hold any."""
    if x.shape[axis] == 1:
        return x
    if x.dtype.is_bool:
        return gather(x.to(int8), indices, axis).ne(0)
    shape = with_extent(x.shape, axis, indices.with_rank(len(x.shape)).shape[axis])
    indices, axis = (indices.to(int32) & x.shape[axis] - 1).broadcast(shape), axis % len(shape)
    if (copies := shape[axis] // x.shape[axis]) > 1:
        # Triton 3.6 cannot compile a gather that lengthens the axis.
        x = reshape(x.expand([axis]).broadcast(with_extent(x.shape, axis, copies, x.shape[axis])), shape)
    return x.code.value(f"tl.gather({x}, {indices}, {axis})", x.dtype, shape)


def reshape_tile(x: GpuVal, source: Shape, target: Shape) -> GpuVal:
    """The elements of a tile of shape `source`, in a tile of shape `target`."""
    code, before, after = x.code, padded(source), padded(target)
    if not x.shape:
        return x
    x = x.broadcast(before)
    if _runs(source) == _runs(target) and math.prod(before) == math.prod(after):
        return reshape(x, after)
    place, lane = code.constant(0, int32), code.constant(0, int32)
    for axis, extent in enumerate(target):
        place = place * extent + code.positions(after, axis)
    place = reshape(place.broadcast(after), (math.prod(after),))
    for axis in reversed(range(len(source))):
        lane += place % source[axis] * math.prod(before[axis + 1 :])
        place //= source[axis]
    return reshape(gather(reshape(x, (math.prod(before),)), lane, 0), after)


def _runs(shape: Shape) -> list[int]:
    """The lengths after which padding interrupts the elements, innermost first."""
    runs, length = [], 1
    for extent in reversed(shape):
        length *= extent
        if extent & extent - 1:
            runs.append(length)
    return runs


def slice_axis(x: GpuVal, axis: int, start: int, step: int, extent: int) -> GpuVal:
    (lanes,), available = padded((extent,)), x.shape[axis]
    if available == 1 or (start, step, lanes) == (0, 1, available):
        return x
    # Halves, and alternate elements, need no trip through shared memory.
    if 2 * lanes == available and step == 2 and start < 2:
        return _split(reshape(x, with_extent(x.shape, axis, lanes, 2)), axis + 1, start)
    if 2 * lanes == available and step == 1 and start in (0, lanes):
        return _split(reshape(x, with_extent(x.shape, axis, 2, lanes)), axis, start // lanes)
    step = step if extent > 1 else 0
    return gather(x, x.code.positions(with_extent(x.shape, axis, lanes), axis) * step + start, axis)


def _split(x: GpuVal, axis: int, half: int) -> GpuVal:
    x = transpose(x, [*(other for other in range(len(x.shape)) if other != axis), axis])
    return x.code.value(f"tl.split({x})[{half}]", x.dtype, x.shape[:-1])


def join(a: GpuVal, b: GpuVal, axis: int) -> GpuVal:
    """Two tensors of one shape, end to end."""
    rank = len(a.shape)
    pairs = a.code.value(f"tl.join({a}, {b})", a.dtype, (*a.shape, 2))
    stacked = transpose(pairs, [*range(axis), rank, *range(axis, rank)])
    return reshape(stacked, with_extent(a.shape, axis, 2 * a.shape[axis]))


def concat(tiles: Sequence[GpuVal], extents: Sequence[int], axis: int) -> GpuVal:
    if len(tiles) == 1:
        return tiles[0]
    half = len(tiles) // 2
    a, b = concat(tiles[:half], extents[:half], axis), concat(tiles[half:], extents[half:], axis)
    first, shape = sum(extents[:half]), padded(with_extent(a.shape, axis, sum(extents)))
    if a.shape == b.shape and first == a.shape[axis]:
        return join(a, b, axis)
    positions = a.code.positions(shape, axis)
    return where(positions < first, gather(a, positions, axis), gather(b, positions - first, axis)).broadcast(
        shape
    )


def _combiner(code: Code, combine: str) -> str:
    name = f"combine_{combine}"
    code.helpers[name] = f"def {name}(a, b):\n    return {_COMBINERS[combine]}"
    return name


def reduce(x: GpuVal, combine: str, axis: int) -> GpuVal:
    """Combines every lane along an axis, which stays with extent 1."""
    if x.shape[axis] == 1:
        return x
    if combine == "add" and x.dtype is float32 and len(x.shape) > 2:
        # Triton would make a TF32 product of `a[:, :, None] * b[None]`, whichever axis is summed.
        combine = "disguised_add"
    return _reduced(x, combine, axis).expand([axis])


def _reduced(x: GpuVal, combine: str, axis: int) -> GpuVal:
    text = f"tl.reduce({x}, {axis}, {_combiner(x.code, combine)})"
    return x.code.value(text, x.dtype, with_extent(x.shape, axis))


def reduce_all(x: GpuVal, combine: str) -> GpuVal:
    while x.shape:
        x = _reduced(x, combine, len(x.shape) - 1)
    return x


class Carried(GpuVariable):
    """A loop's variable, in which floats go without their axes of extent 1.

    Triton gives a thread as many copies of a row's maximum as it has elements of that row. LLVM merges
    copies, but not those that a loop carries.
    """

    def __init__(self, code: Code, dtype: DType, shape: Shape) -> None:
        self._shape = shape
        self._dropped = [axis for axis, extent in enumerate(shape) if extent == 1 and dtype.is_float]
        super().__init__(code, dtype, tuple(n for axis, n in enumerate(shape) if axis not in self._dropped))

    def get(self) -> GpuVal:
        return super().get().expand(self._dropped)

    def set(self, value: GpuVal) -> None:
        if value.shape and self._dropped:
            value = value.broadcast(self._shape)
            for axis in reversed(self._dropped):
                # Unlike a reshape, this leaves each element in the threads that have it.
                value = _reduced(value, "either", axis)
        super().set(value)


def any_lane(mask: GpuVal) -> GpuVal:
    return reduce_all(mask.to(int32), "maximum").ne(0)


def scan(x: GpuVal, combine: str, axis: int) -> GpuVal:
    text = f"tl.associative_scan({x}, {axis}, {_combiner(x.code, combine)})"
    return x if x.shape[axis] == 1 else x.code.value(text, x.dtype, x.shape)
