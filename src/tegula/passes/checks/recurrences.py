"""A loop carries the element that one turn stores and the next loads, which spares a trip through memory.

Only accesses that have lost their checks and masks can be seen to pair up.
"""

from __future__ import annotations

from collections.abc import Mapping

from tegula.ir.bounds import fits
from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.types import BufferType, int64
from tegula.passes.checks.linear import LinearForms, added

_MAX_OPS = 250


def carry_recurrences(function: Function) -> None:
    origins = function.buffer_origins()
    for region in [function.body, *(inner for op in function.body.walk() for inner in op.regions)]:
        for loop in [op for op in region.ops if op.name == "loop" and len(op.regions[0].ops) <= _MAX_OPS]:
            for load, store in _pairs(loop.regions[0], origins):
                _carry(region, loop, load, store["value"])


def _is_plain(access: Op) -> bool:
    type = access["buffer"].type
    is_whole = isinstance(type, BufferType) and type.step == type.dtype.itemsize
    return is_whole and bool(access["mask"].constant) and not access.joint_shape


def _pairs(body: Region, origins: Mapping[Value, set[Value]]) -> list[tuple[Op, Op]]:
    """Each load of what the last turn stored, with that store."""
    writes = [op for op in body.walk() if op.definition.effect is Effect.WRITE]
    if any(op.name == "atomic" for op in writes):
        return []
    counter, moving, forms, pairs = body.arguments[0], set(body.arguments), LinearForms(), []
    for op in body.ops:
        # A later load might be safe only because of the check.
        if any(inner.name == "check" for inner in op.walk()):
            break
        if not (op.definition.elementwise or op.name == "constant") or not moving.isdisjoint(op.operands):
            moving.update(op.results)
        if op.name != "load" or not _is_plain(op) or op["buffer"] in moving:
            continue
        match [each for each in writes if origins[each["buffer"]] & origins.get(op["buffer"], set())]:
            case [store] if store in body.ops and store["buffer"] is op["buffer"] and _is_plain(store):
                place = forms.wrapped(op["offsets"])
                step = {None: place.get(counter, 0)}
                is_affine = moving.isdisjoint(place.keys() - {counter}) and fits(
                    (min(place.values(), default=0), max(place.values(), default=0)), int64
                )
                if is_affine and added(forms.wrapped(store["offsets"]), place, -1) == step:
                    pairs.append((op, store))
    return pairs


def _recomputed(builder: Builder, body: Region, value: Value) -> Value:
    """A value that no turn changes, before the loop."""
    needed, copies = {value}, dict[Value, Value]()
    for op in reversed(body.ops):
        needed.update(() if needed.isdisjoint(op.results) else op.operands)
    for op in body.ops:
        if not needed.isdisjoint(op.results):
            copies.update(zip(op.results, builder.copy(op, [copies.get(each, each) for each in op.operands])))
    return copies.get(value, value)


def _carry(region: Region, loop: Op, load: Op, stored: Value) -> None:
    body, builder = loop.regions[0], Builder(Region(), simplify=True)
    builder.span = load.span
    offset = builder.constant(0)
    for term, coefficient in LinearForms().wrapped(load["offsets"]).items():
        if term is not body.arguments[0]:
            value = builder.convert(_recomputed(builder, body, term), int64) if term else 1
            offset = builder.apply("add", offset, builder.apply("mul", value, coefficient))
    runs = builder.all([loop["proceed"], builder.apply("less", 0, loop["count"])])
    operands = [load["buffer"], offset, runs, builder.constant(0, stored.dtype)]
    loop.operands += builder.op("load", operands, [stored.type]).results
    place = region.ops.index(loop)
    region.ops[place:place] = builder.region.ops

    body.arguments.append(carried := Value(stored.type))
    body.yields.append(stored)
    loop.add_result(stored.type)
    for op in body.walk():
        op.operands = [carried if each is load.result else each for each in op.operands]
    for inner in [body, *(inner for op in body.walk() for inner in op.regions)]:
        inner.yields = [carried if each is load.result else each for each in inner.yields]
