"""A one-hot mask is an index: a nest that changes nothing but where `axis == position` loses that axis.

So `where(arange(n)[:, None] == i, t, 0).sum(0)` reads one row, and `where(..., row, t)` writes one in place.
"""

from __future__ import annotations

from collections.abc import Iterator

from tegula.backends.cpu.loops import Nest, Program, Read, Update, all_bodies, extent
from tegula.backends.cpu.lowering.writer import Writer
from tegula.ir.folding import identity
from tegula.ir.index import FALSE, TRUE, Apply, Const, Expr, Var, apply, slope, substitute, walk
from tegula.ir.types import bool_, int64

# Where each row has its own position, a shorter axis is passed over sooner than gathered from.
_MIN_GATHERED_EXTENT = 16
_MAX_TESTS = 4


def index_one_hots(program: Program, writer: Writer) -> None:
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        with writer.into(body):
            for statement in statements:
                if isinstance(statement, Nest):
                    _write(statement, writer)
                else:
                    body.append(statement)


def _write(nest: Nest, writer: Writer) -> None:
    found = next(_one_hots(nest), None)
    if not found:
        writer.body.append(nest)
        return
    test, axis, position = found
    is_shared, last = position.variables.isdisjoint(nest.axes), extent(axis) - 1
    position = writer.let(position) if is_shared else position
    exists = (position >= 0) & (position <= last)
    # Expressions of the axis may count on its bounds, even where they are masked.
    position = apply("minimum", apply("maximum", position, 0), last)
    with writer.when(exists if is_shared else TRUE):
        known = {
            test: Const(test.name == "equal", bool_),
            axis: writer.let(position) if is_shared else position,
        }
        effect = nest.effects[0].mapped(lambda expr: substitute(expr, known))
        effect = effect if is_shared else effect._replace(mask=effect.mask & exists)
        _write(Nest(tuple(each for each in nest.axes if each is not axis), [effect]), writer)


def _one_hots(nest: Nest) -> Iterator[tuple[Apply, Var, Expr]]:
    """Each comparison that singles out the position of an axis at which the nest has any effect."""
    effect, *others = nest.effects
    if others or nest.ordered or effect.memory.origins or effect.kind not in ("write", "accumulate"):
        return
    tests = [
        node
        for node in walk([effect.value, effect.mask], lambda node: not node.variables.isdisjoint(nest.axes))
        if isinstance(node, Apply) and node.name in ("equal", "not_equal") and node.args[0].dtype.is_integer
    ]
    for test in tests[:_MAX_TESTS]:
        left, right = (apply("convert", side, dtype=int64) for side in test.args)
        for axis in nest.axes:
            step = slope(left - right, axis)
            if step is not None and step.constant in (1, -1) and _is_idle(effect, test):
                position = substitute(right - left, {axis: Const(0)}) * step
                if position.variables.isdisjoint(nest.axes) or _can_gather(effect, axis):
                    yield test, axis, position


def _is_idle(effect: Update, test: Apply) -> bool:
    """Whether the effect leaves its memory as it is where the two sides differ."""
    differ = {test: Const(test.name == "not_equal", bool_)}
    if substitute(effect.mask, differ) is FALSE:
        return True
    value = substitute(effect.value, differ)
    if effect.kind == "write":
        return value is Read(effect.memory, effect.offset)
    return value.constant == identity(effect.combine, effect.memory.dtype)


def _can_gather(effect: Update, axis: Var) -> bool:
    """Lanes must not accumulate into the same element."""
    collides = effect.kind == "accumulate" and axis in effect.offset.variables
    return extent(axis) >= _MIN_GATHERED_EXTENT and not collides
