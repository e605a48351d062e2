"""The rule of each operation without regions: its rebuilt result, and that result's valid region."""

from __future__ import annotations

from collections.abc import Callable

from tegula.ir.nodes import Op, Value
from tegula.ir.types import bool_, broadcast_shapes
from tegula.language.padding.rearranging import REARRANGING, rearranged
from tegula.language.padding.state import State
from tegula.language.padding.validity import Axis, Validity

Rebuilt = tuple[Value | None, Validity]


def rebuild(state: State, op: Op, operands: list[Value]) -> Rebuilt:
    parts = [state.validity(operand) for operand in op.operands]
    if op.definition.padded or (op.name in _RULES and any(part.limited for part in parts)):
        return _RULES[op.name](state, op, *operands)
    if not op.results or not any(part.limited for part in parts):
        return state.copy(op, operands), Validity()
    if op.name in REARRANGING:
        return state.copy(op, operands), rearranged(state.regions, op, parts)
    return state.copy(op, operands), state.combined(op.operands, op.result.shape)


def _from_end(op: Op, axes: tuple[int, ...]) -> list[Axis]:
    return [axis - len(op.operands[0].shape) for axis in axes]


def _limit(state: State, op: Op, value: Value, start: Value, stop: Value) -> Rebuilt:
    regions, apply = state.regions, state.builder.apply
    axis = None if op.attributes["axis"] is None else op.attributes["axis"] - len(value.shape)
    validity, span = state.validity(op.operands[0]), regions.exact(start, stop)
    if old := validity.intervals.get(axis):
        # Cutting off the positions on which combined tiles differed settles their difference.
        kept, outer = (
            (apply("maximum", low, start), apply("minimum", high, stop)) for low, high in (old[:2], old[2:])
        )
        # A carried tile that had no limit has an empty outer interval.
        filled = apply("less", *kept)
        hull = map(apply, ("minimum", "maximum"), kept, outer)
        reach = (state.builder.where(filled, a, b) for a, b in zip(hull, outer))
        span = regions.exact(*kept) if regions.is_exact(old) else regions.within(*kept, *reach)
    return value, Validity({**validity.intervals, axis: span}, validity.ragged)


def _present(state: State, value: Value) -> Value:
    return state.regions.mask(state.validity(value), value.shape)


def _fill(state: State, op: Op, value: Value, filler: Value) -> Rebuilt:
    return state.builder.where(_present(state, op.operands[0]), value, filler), Validity()


def _presence(state: State, op: Op, value: Value) -> Rebuilt:
    return state.builder.broadcast(_present(state, op.operands[0]), value.shape), Validity()


def _count_present(state: State, op: Op, value: Value) -> Rebuilt:
    count = state.builder.constant(1)
    for axis in _from_end(op, op.attributes["axes"]):
        span = state.regions.interval(state.validity(op.operands[0]), value.shape, axis)
        count = state.builder.apply("mul", count, state.regions.length(span))
    return count, Validity()


def _box_along(state: State, op: Op, axes: list[Axis], verb: str) -> tuple[Validity, Value]:
    """The region of the first operand, which must be one box along `axes`, and its mask."""
    tile = op.operands[0]
    validity = state.validity(tile)
    state.require_box(validity, axes, [tile], verb)
    return Validity(validity.intervals), state.regions.box_mask(validity, tile.shape)


def _reduce(state: State, op: Op, value: Value, mask: Value) -> Rebuilt:
    axes = _from_end(op, op.attributes["axes"])
    validity, mask = _box_along(state, op, axes, "reduced")
    return state.copy(op, [value, mask]), state.regions.drop(validity, axes)


def _cumsum(state: State, op: Op, value: Value) -> Rebuilt:
    validity, mask = _box_along(state, op, _from_end(op, (op.attributes["axis"],)), "summed")
    return state.copy(op, [state.builder.where(mask, value, 0)]), validity


def _argsort(state: State, op: Op, value: Value, mask: Value) -> Rebuilt:
    validity, mask = _box_along(state, op, [-1], "sorted")
    if span := validity.intervals.get(-1):
        count = state.builder.apply("minimum", state.regions.length(span), op.result.shape[-1])
        first = state.regions.exact(state.builder.constant(0), count)
        first = state.regions.limit_if(state.regions.sets_limit([span]), first, op.result.shape[-1])
        validity = Validity({**validity.intervals, -1: first})
    return state.copy(op, [value, mask]), validity


def _take(state: State, op: Op, value: Value, indices: Value) -> Rebuilt:
    return state.copy(op, [value, indices]), state.validity(op.operands[1])


def _matmul(state: State, op: Op, a: Value, b: Value, acc: Value, *bounds: Value) -> Rebuilt:
    """The product is a sum along the middle axis of a[..., m, k, None] * b[..., None, k, n]."""
    builder, regions = state.builder, state.regions
    shape = (*op.result.shape[:-1], a.shape[-1], op.result.shape[-1])
    parts = []
    for operand, places in zip(op.operands, ({-2: -3, -1: -2}, {-2: -2, -1: -1})):
        validity = state.validity(operand, (*shape[:-3], *operand.shape[-2:]))
        moved = {axis and places.get(axis, axis - 1): span for axis, span in validity.intervals.items()}
        # A ragged operand is refused, so its mask need not move.
        ragged = validity.ragged and validity.ragged._replace(mask=builder.constant(True, bool_))
        parts.append(Validity(moved, ragged))
    terms = regions.intersect(*parts)
    state.require_box(terms, [-2], op.operands[:2], "contracted")

    def lowered(validity: Validity) -> Validity:
        return Validity({axis and min(axis + 1, -1): span for axis, span in validity.intervals.items()})

    batch = lowered(terms.without([None, -3, -2, -1]))
    a, b = (builder.where(regions.box_mask(batch, op.result.shape), operand, 0) for operand in (a, b))
    m, k, n = (regions.interval(terms, shape, axis) for axis in (-3, -2, -1))
    whole = regions.any_present(terms.without(range(-len(shape), 0)))
    operands = [a, b, acc, m.start, m.stop, k.start, builder.where(whole, k.stop, 0), n.start, n.stop]
    return state.copy(op, operands), lowered(regions.drop(terms, [-2]))


def _access(state: State, op: Op, buffer: Value, offsets: Value, mask: Value, value: Value) -> Rebuilt:
    """An absent index touches nothing, and neither does an atomic's absent value."""
    shape = op.result.shape if op.results else broadcast_shapes(offsets.shape, mask.shape, value.shape)
    assert shape is not None
    validity = state.combined(op.operands[1 : 4 if op.name == "atomic" else 3], shape)
    present = state.regions.mask(validity, shape)
    if op.name == "load":
        value = state.builder.where(present, value, 0)
    return state.copy(op, [buffer, offsets, state.builder.all([mask, present]), value]), validity


def _check(state: State, op: Op, condition: Value, *shown: Value) -> Rebuilt:
    absent = state.builder.apply("bitwise_not", _present(state, op.operands[0]))
    return state.copy(op, [state.builder.any([condition, absent]), *shown]), Validity()


_RULES: dict[str, Callable[..., Rebuilt]] = {
    "limit": _limit,
    "fill": _fill,
    "presence": _presence,
    "count_present": _count_present,
    "reduce": _reduce,
    "cumsum": _cumsum,
    "argsort": _argsort,
    "take": _take,
    "matmul": _matmul,
    "load": _access,
    "store": _access,
    "atomic": _access,
    "check": _check,
    "assume": _check,
}
