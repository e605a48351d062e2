"""The rule of each operation that is not elementwise."""

from __future__ import annotations

from tegula.backends.triton import atomics, control, matmul, memory, reports, scans, sorting, tables, tiles
from tegula.backends.triton.block import GpuBlock, Rule
from tegula.backends.triton.elementwise import widened
from tegula.backends.triton.source import GpuVal, where
from tegula.ir.folding import identity
from tegula.ir.nodes import Op
from tegula.ir.types import bool_, int32, int64


def _iota(block: GpuBlock, op: Op) -> GpuVal:
    return block.widen_index(block.code.positions(tiles.padded(op.result.shape), 0))


def _reshape(block: GpuBlock, op: Op, x: GpuVal) -> GpuVal:
    return block.rearranged(x, lambda each: tiles.reshape_tile(each, op["a"].shape, op.result.shape))


def _transpose(block: GpuBlock, op: Op, x: GpuVal) -> GpuVal:
    return block.rearranged(x, lambda each: tiles.transpose(each, op.attributes["axes"]))


def _slice(block: GpuBlock, op: Op, x: GpuVal) -> GpuVal:
    x = x.with_rank(len(op.result.shape))
    for axis, pick in enumerate(zip(op.attributes["starts"], op.attributes["steps"], op.result.shape)):
        x = tiles.slice_axis(x, axis, *pick)
    return x


def _concat(block: GpuBlock, op: Op, *_: GpuVal) -> GpuVal:
    axis = op.attributes["axis"]
    return tiles.concat([*map(block.whole, op.operands)], [each.shape[axis] for each in op.operands], axis)


def _take(block: GpuBlock, op: Op, x: GpuVal, indices: GpuVal) -> GpuVal:
    shape = tiles.padded((*op.result.shape[:-1], op["a"].shape[-1]))
    return tiles.gather(x.broadcast(shape), indices, -1)


def _put(block: GpuBlock, op: Op, x: GpuVal, part: GpuVal, *firsts: GpuVal) -> GpuVal:
    """Registers have no addresses, so every lane chooses."""
    lanes, size = tiles.padded(op.result.shape), op["value"].shape
    part, chosen = part.with_rank(len(lanes)), block.code.constant(True, bool_)
    for axis, (first, step) in enumerate(zip(firsts, op.attributes["steps"])):
        if (op.rest[axis].constant, step, size[axis]) != (0, 1, op.result.shape[axis]):
            offsets = (block.code.positions(lanes, axis).to(int64) - first) * (1 if step > 0 else -1)
            chosen &= (offsets >= 0) & (offsets < size[axis] * abs(step)) & (offsets % abs(step)).eq(0)
            part = tiles.gather(part, offsets // abs(step), axis)
    return where(chosen, part, x)


def _computable(x: GpuVal) -> GpuVal:
    return x.to(int32) if x.dtype.is_bool else widened(x)


def _reduce(block: GpuBlock, op: Op, x: GpuVal, mask: GpuVal) -> GpuVal:
    shape, combine, axes = op["a"].shape, op.attributes["combine"], op.attributes["axes"]
    mask &= tiles.inside(block.code, shape, axes)
    kept = where(mask, _computable(x), identity(combine, x.dtype)).broadcast(tiles.padded(shape))
    for axis in reversed(axes):
        kept = tiles.reduce(kept, combine, axis)
    return kept.to(x.dtype)


def _ignore(block: GpuBlock, op: Op, *_: GpuVal) -> None:
    """A hint that a GPU has no use for."""


RULES: dict[str, Rule] = {
    "speculate": lambda block, op, condition: block.code.constant(False, bool_),
    "constant": lambda block, op: block.code.constant(op.attributes["value"], op.result.dtype),
    "block_idx": lambda block, op: block.position[op.attributes["axis"]],
    "block_num": lambda block, op: block.grid[op.attributes["axis"]],
    "table": tables.table,
    "iota": _iota,
    "interval": lambda block, op, start, stop: matmul.interval(block, start, stop, op.result.shape, 0),
    "broadcast": lambda block, op, x: x,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "take": _take,
    "put": _put,
    "reduce": _reduce,
    "scan": scans.scan,
    "associative_scan": scans.associative_scan,
    "argsort": sorting.argsort,
    "matmul": matmul.matmul,
    "no_buffer": memory.no_buffer,
    "local_buffer": memory.local_buffer,
    "load": memory.load,
    "store": memory.store,
    "atomic": atomics.atomic,
    "prefetch": _ignore,
    "assume": _ignore,
    "check": reports.check,
    "print": reports.show,
    "if": control.branch,
    "loop": control.loop,
}
