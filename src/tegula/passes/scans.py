"""Leaves to back ends the scans that combine single elements. Any other becomes a loop over rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tegula.ir.builder import Builder
from tegula.ir.combining import dependent_ops, evaluated, is_elementwise
from tegula.ir.copying import Copier, rewritten
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import TileType, bool_, broadcast_shapes, int64, with_extent

# A back end may make one expression of the whole region, and recurse through it.
_MOST_STEPS = 150
_ROUNDING = "add", "sub", "mul", "div"


def expand_scans(function: Function) -> Function:
    return _replaced(function, "combine_rows", _expanded)


def scans_as_loops(function: Function) -> Function:
    """For the interpreter, whose checks then follow each step."""
    return _replaced(function, "associative_scan", _as_loop)


def _replaced(function: Function, name: str, rule: Callable[..., list[Value]]) -> Function:
    if all(op.name != name for op in function.body.walk()):
        return function
    return rewritten(
        function, lambda copier, op, operands: rule(copier, op, *operands) if op.name == name else None
    )


def _expanded(copier: Copier, op: Op, start: Value, stop: Value, *tiles: Value) -> list[Value]:
    region, shapes = op.regions[0], [tile.shape for tile in tiles]
    steps = dependent_ops(region)
    if is_elementwise(steps) and len(steps) <= _MOST_STEPS and broadcast_shapes(*shapes) in shapes:
        return _of_elements(copier, op, start, stop, tiles)

    def combine(arguments: Sequence[Value]) -> list[Value]:
        copier.values.update(zip(region.arguments, arguments))
        return copier.inline(region)

    return _row_by_row(copier.builder, op, start, stop, tiles, combine)


def _applied(builder: Builder, op: Op, operands: list[Value]) -> Value:
    """An elementwise operation, on operands of another shape."""
    if op.name == "bitcast":
        return builder.pure(op.name, operands, TileType(op.result.dtype, operands[0].shape))
    return builder.copy(op, operands)[0]


def _constant(builder: Builder, value: Value) -> Value:
    assert value.constant is not None
    return builder.constant(value.constant, value.dtype)


def _of_elements(copier: Copier, op: Op, start: Value, stop: Value, tiles: Sequence[Value]) -> list[Value]:
    """What the region uses from outside is scanned along with the tiles, and always yields its right side."""
    builder, old, count = copier.builder, op.regions[0], len(tiles)
    steps, steady = dependent_ops(old), Region()
    steady.ops = [each for each in old.ops if each not in steps]
    copier.inline(steady)
    builder.span = op.span
    own = {*old.arguments, *(step.result for step in steps)}
    used = [*(value for step in steps for value in step.operands), *old.yields]
    outer = (copier.values[value] for value in used if value not in own)
    captured = list(dict.fromkeys(value for value in outer if value.constant is None))
    shape = broadcast_shapes(*(tile.shape for tile in tiles))
    assert shape is not None
    tiles = [builder.broadcast(tile, shape) for tile in (*tiles, *captured)]
    left, right = ([Value(TileType(tile.dtype)) for tile in tiles] for _ in range(2))
    passing = dict(zip(captured, right[count:]))
    with builder.inside(Region(left + right)) as region:
        region.yields = evaluated(
            old,
            left[:count] + right[:count],
            lambda value: passing.get(copier.values[value]) or _constant(builder, copier.values[value]),
            partial(_applied, builder),
        )
    region.yields += passing.values()
    shape = shape if op.attributes["running"] else with_extent(shape, op.attributes["axis"], 1)
    types = [TileType(tile.dtype, shape) for tile in tiles]
    results = builder.op("associative_scan", [start, stop, *tiles], types, [region], **op.attributes).results
    corner = {"starts": (0,) * len(shape), "steps": (1,) * len(shape)}
    return [
        new if new.type == wanted.type else builder.pure("slice", [new], wanted.tile_type, **corner)
        for new, wanted in zip(results, op.results)
    ]


def _as_loop(copier: Copier, op: Op, start: Value, stop: Value, *tiles: Value) -> list[Value]:
    builder = copier.builder

    def step(inner: Op, operands: list[Value]) -> Value:
        builder.span = inner.span
        result = _applied(builder, inner, operands)
        if inner.name not in _ROUNDING or not result.dtype.is_float:
            return result
        # A GPU groups the steps differently. This changes no number, but says that the rounding may differ.
        return builder.apply("multiply_add", result, 1, -0.0)

    combine = partial(evaluated, op.regions[0], steady=partial(_constant, builder), step=step)
    return _row_by_row(builder, op, start, stop, tiles, combine)


def _row_by_row(
    builder: Builder,
    op: Op,
    start: Value,
    stop: Value,
    tiles: Sequence[Value],
    combine: Callable[[Sequence[Value]], list[Value]],
) -> list[Value]:
    apply, axis, true = builder.apply, op.attributes["axis"], builder.constant(True, bool_)
    first, direction = (apply("sub", stop, 1), -1) if op.attributes["reverse"] else (start, 1)
    count = apply("maximum", apply("sub", apply("sub", stop, start), 1), 0)
    rows = [builder.slice(tile, axis, first, 1, 1) for tile in tiles]
    initial = [*rows, *tiles] if op.attributes["running"] else rows
    turn = Value(TileType(int64), bounds=(0, max(count.bounds[1] - 1, 0)))
    carried = [Value(value.type) for value in initial]
    with builder.inside(Region([turn, *carried])) as body:
        position = apply("add", first, apply("mul", apply("add", turn, 1), direction))
        following = [builder.slice(tile, axis, position, 1, 1) for tile in tiles]
        totals = combine([*carried[: len(rows)], *following])
        totals = [builder.broadcast(total, row.shape) for total, row in zip(totals, rows)]
        builder.span = op.span
        firsts = [position if each == axis else builder.constant(0) for each in range(len(rows[0].shape))]
        results = [
            builder.put(result, total, firsts, [1] * len(firsts))
            for result, total in zip(carried[len(rows) :], totals)
        ]
        body.yields = [true, *totals, *results]
    loop = builder.op("loop", [count, true, *initial], [value.type for value in initial], [body], unroll=1)
    return loop.results[-len(tiles) :]
