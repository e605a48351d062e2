"""Accumulators: carried tiles that leave the absent elements of their operands out."""

from __future__ import annotations

from tegula.ir.nodes import Op, Value
from tegula.ir.types import Shape, bool_
from tegula.language.padding.state import Coverage, State
from tegula.language.padding.validity import Interval, Validity, all_axes, extent_of


def coverage_of(state: State, value: Value, shape: Shape) -> Coverage:
    """What an accumulator of `shape` covers when it holds `value`."""
    coverage = state.coverages.get(value)
    if coverage and value.shape == shape:
        return coverage
    builder = state.builder
    validity = final_validity(state, coverage, value.shape) if coverage else state.validity(value)
    nothing = [builder.constant(bound) for axis in all_axes(shape) for bound in (extent_of(shape, axis), 0)]
    empty = Coverage(builder.constant(False, bool_), tuple(nothing), frozenset())
    return _cover(state, empty, state.regions.broadcast(validity, value.shape, shape), value, shape)


def accumulate(state: State, op: Op, operands: list[Value]) -> Value:
    """Rebuilds one step of an accumulation."""
    place, shape = state.flow.previous[op.result], op.result.shape
    coverage, result = coverage_of(state, op.operands[place], shape), state.copy(op, operands)
    assert result is not None
    if len(operands) == 2:
        operand = op.operands[1 - place]
        validity = state.validity(operand, shape)
        coverage = _cover(state, coverage, validity, operand, shape)
        # A product is already 0 where absent, and a bare sum lets it accumulate in place.
        if not (op.name == "add" and operands[1 - place].made_by("matmul") and operand.made_by("matmul")):
            result = state.builder.where(state.regions.box_mask(validity, shape), result, operands[place])
    state.coverages[op.result] = coverage
    return result


def _cover(state: State, coverage: Coverage, validity: Validity, operand: Value, shape: Shape) -> Coverage:
    if not validity.limited:
        return coverage
    builder, regions = state.builder, state.regions
    state.require_box(validity, validity.intervals, [operand], "accumulated")
    limited = regions.sets_limit(validity.intervals.values())
    filled, bounds = builder.all([limited, regions.any_present(validity)]), []
    for place, axis in enumerate(all_axes(shape)):
        span = regions.interval(validity, shape, axis)
        for name, old, new in zip(("minimum", "maximum"), coverage.bounds[2 * place :], span):
            bounds.append(builder.where(filled, builder.apply(name, old, new), old))
    seen = builder.any([coverage.seen, limited])
    return Coverage(seen, tuple(bounds), coverage.axes.union(validity.intervals))


def final_validity(state: State, coverage: Coverage, shape: Shape) -> Validity:
    """After its loop, an accumulator is absent only where all its limited operands always were."""
    builder, regions = state.builder, state.regions
    intervals = {}
    for place, axis in enumerate(all_axes(shape)):
        if axis in coverage.axes:
            start, stop = coverage.bounds[2 * place : 2 * place + 2]
            covered = regions.exact(builder.apply("minimum", start, stop), stop)
            unlimited = regions.interval(Validity(), shape, axis)
            intervals[axis] = Interval(
                *(builder.where(coverage.seen, a, b) for a, b in zip(covered, unlimited))
            )
    return Validity(intervals)
