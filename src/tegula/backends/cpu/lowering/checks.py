"""A check of a tile is a light pass that raises a doubt, and a scalar search that then names the element."""

from __future__ import annotations

import math
from contextlib import ExitStack

from tegula.backends.cpu.loops import Report, Update
from tegula.backends.cpu.lowering.indices import element, index_of
from tegula.backends.cpu.lowering.tiles import Tiles
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.folding import identity
from tegula.ir.index import TRUE, Apply, Const, Expr, apply, conjuncts, every
from tegula.ir.nodes import Op
from tegula.ir.types import Shape


def lower_check(tiles: Tiles, op: Op, site: int, *, is_backstop: bool) -> None:
    writer, shape = tiles.writer, op.joint_shape
    holds, *shown = (tiles[operand] for operand in op.operands)
    with ExitStack() as search:
        if math.prod(shape) > 1:
            # Scalars say all there is to say of an index that is computed, so a search is rarely in vain.
            if not is_backstop or holds.memories or math.prod(shape) > max(shape):
                search.enter_context(writer.when(apply("bitwise_not", _passes(writer, holds, shape))))
            index = [search.enter_context(writer.steps(0, extent)) for extent in shape]
            holds, *shown = (element(each, shape, index) for each in (holds, *shown))
        with writer.when(apply("bitwise_not", holds)):
            writer.body.append(Report(site, shown, fatal=True))


def _passes(writer: Writer, condition: Expr, shape: Shape) -> Expr:
    """A scalar that is false if the condition fails anywhere, and hardly ever otherwise."""
    required, mask = _implication(condition)
    index = index_of(shape)
    scalars = [each for each in conjuncts(required) if each.variables.isdisjoint(index)]
    tile = every(each for each in conjuncts(required) if each not in scalars)

    def reduced(combine: str, value: Expr) -> Expr:
        memory = writer.register(value.dtype)
        result = writer.write(memory, (), Const(identity(combine, value.dtype), value.dtype))
        writer.nest(index, Update("accumulate", memory, Const(0), value, mask, combine))
        return writer.let(result)

    if isinstance(tile, Apply) and tile.name in ("less", "less_equal") and tile.args[0].dtype.kind == "u":
        value, limit = tile.args
        # Few processors have a maximum of 64-bit lanes.
        if limit.variables.isdisjoint(index) and value.dtype.bits < 64:
            return every([*scalars, apply(tile.name, reduced("maximum", value), limit)])
    return every([*scalars, tile if tile.constant is not None else reduced("minimum", tile)])


def _implication(condition: Expr) -> tuple[Expr, Expr]:
    """What must hold, and where. A loop can be cut down to a mask."""
    if isinstance(condition, Apply) and condition.name == "bitwise_or":
        for holds, excuse in condition.args, condition.args[::-1]:
            if isinstance(excuse, Apply) and excuse.name == "bitwise_not":
                return holds, excuse.args[0]
    return condition, TRUE
