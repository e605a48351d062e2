"""Replaces a part of a tile, in the tile's own memory if nothing else needs it."""

from __future__ import annotations

from tegula.backends.cpu.loops import Memory, Read, Update
from tegula.backends.cpu.lowering.indices import index_of, inside, row_major
from tegula.backends.cpu.lowering.tiles import OVERWRITTEN, Tiles, touches
from tegula.backends.cpu.lowering.writer import stored_tile
from tegula.ir.index import Const, Expr, every
from tegula.ir.nodes import Op


def lower_put(tiles: Tiles, op: Op, tile: Expr, part: Expr, *firsts: Expr) -> Expr:
    shape, size = op.result.shape, op["value"].shape
    memory = _own_memory(tiles, op, tile) or tiles.writer.scratch(
        op.result.dtype, shape, "a tile with a replaced part"
    )
    if touches(part, [memory]):
        part = tiles.writer.write(tiles.writer.scratch(part.dtype, size, OVERWRITTEN), size, part)
    result, index = tiles.writer.write(memory, shape, tile), index_of(size)
    places = [first + step * position for first, step, position in zip(firsts, op.attributes["steps"], index)]
    mask = every(inside(place, Const(0), Const(extent)) for place, extent in zip(places, shape))
    tiles.writer.nest(index, Update("write", memory, row_major(places, shape), part, mask))
    return result


def _own_memory(tiles: Tiles, op: Op, tile: Expr) -> Memory | None:
    """Rows that were picked from the tile and are still needed move out, which costs less than a copy."""
    shape = op.result.shape
    if isinstance(tile, Read) and tile.memory.count and tile is stored_tile(tile.memory, shape):
        readers = tiles.live_readers([tile.memory], tiles.step)
        if all(each.shape != shape and tiles.usage.defined[each] in tiles.region_steps for each in readers):
            for reader in readers:
                tiles.store(reader, OVERWRITTEN)
    return next(tiles.spare_memories(op.result, tile, tiles.step), None)
