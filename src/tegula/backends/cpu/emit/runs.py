"""Cuts loops where a quotient of their index changes, as moving a coordinate carries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.loops import Nest, extent
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.ranges import ValueRange, own_range, rewritten
from tegula.ir.index import Apply, Const, Var, where
from tegula.ir.index.runs import carries_matter, run_from, run_quotients


@contextmanager
def each_run(
    emit: Emitter, nest: Nest, axis: Var, quotients: Sequence[Apply], span: ValueRange
) -> Iterator[tuple[Nest, ValueRange]]:
    """A loop over the runs of a range that is not empty. It gives the nest without the quotients."""
    builder = emit.builder
    cursor = builder.variable(emit(span.start))
    start = Var(f"run{quotients[0].serial}", bounds=axis.bounds)
    end = Var(f"end{quotients[0].serial}", bounds=(1, extent(axis)))
    with builder.loop() as done, emit.scope({start: cursor.get()}):
        steady, stop = run_from(quotients, axis, start, span.stop)
        emit.bind(end, emit(where(carries_matter(nest.inputs, axis), stop, span.stop)))
        yield rewritten(nest, steady), ValueRange(start, end)
        cursor.set(emit(end))
        builder.leave_unless(emit(end < span.stop), done)


def in_boxes(emit: Emitter, nest: Nest, cover: Callable[[Nest], None]) -> None:
    """Covers a nest of plain writes box by box, so that all the rows of a box share its divisions."""
    in_any_order = not nest.ordered and all(effect.kind == "write" for effect in nest.effects)
    for axis in reversed(nest.axes) if in_any_order and len(nest.axes) > 1 else ():
        others = set(nest.axes) - {axis}
        found = run_quotients(nest.inputs, axis)
        if quotients := [each for each in found if each.variables.isdisjoint(others) and not each.memories]:
            span = own_range(nest, axis, others)[0]
            with emit.when(span.start < span.stop), each_run(emit, nest, axis, quotients, span) as (box, run):
                in_boxes(emit, box.masked(inside(axis, *run)), cover)
            return
    if in_any_order and len(nest.axes) > 1 and (quotients := run_quotients(nest.inputs, nest.axes[-1])):
        # Each row would divide for itself, even where axes that were merged lie end to end.
        matter = carries_matter(nest.inputs, nest.axes[-1])
        if not matter.constant and matter.variables.isdisjoint(nest.axes) and not matter.memories:
            for divides in emit.builder.if_else(emit(matter)):
                with emit.scope():
                    cover(nest if divides else rewritten(nest, dict.fromkeys(quotients, Const(0))))
            return
    cover(nest)
