"""A short reduction of gathered elements goes an element at a time, and checks each index as it comes to it.

Vectors would take two passes, each with a masked step and a fold, and still load the elements one by one.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Nest,
    Program,
    Report,
    Statement,
    all_bodies,
    extent,
    reads,
)
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import assuming, own_range
from tegula.ir.index import TRUE, Expr, Var, conjuncts, substitute

_SHORT_ROW = 32
_SHORT_ROW_WITH_WIDE_VECTORS = 16
_MAX_WORK = 4
# A check is a register, a pass into it, its value and a search.
_CHECK_LENGTH = 4


def serialise_short_rows(program: Program, writer: Writer) -> None:
    for body in all_bodies(program.body):
        done: list[Statement] = []
        for statement in body:
            if not (_is_light_reduction(statement) and _join_its_check(done, statement, writer)):
                done.append(statement)
        body[:] = done


def _is_light_reduction(statement: Statement) -> bool:
    match statement:
        case Nest([_], [effect]) if effect.kind == "accumulate" and effect.memory.count == 1:
            return arithmetic([effect.value]) <= _MAX_WORK
    return False


def _join_its_check(done: list[Statement], nest: Statement, writer: Writer) -> bool:
    """The statement before a reduction is the one that clears its register."""
    assert isinstance(nest, Nest)
    [axis], [effect] = nest.axes, nest.effects
    match check := done[-_CHECK_LENGTH - 1 :]:
        case [Nest([]), Nest(axes, [doubt]), Let(), If(_, [For() as search], []), Nest([], [clear])]:
            if axes != nest.axes or doubt.mask is not effect.mask or clear.memory is not effect.memory:
                return False
        case _:
            return False
    match search.body:
        case [If(failed, [Report(site, [index, *others], True)], [])] if not clear.value.args:
            failed, index = (substitute(each, {search.variable: axis}) for each in (failed, index))
        case _:
            return False
    span, facts = own_range(nest, axis, ())
    if set(facts) != set(conjuncts(effect.mask)) or not _gathers_only_at(nest, index):
        return False

    limit = _SHORT_ROW if writer.target.vector_bytes <= 32 else _SHORT_ROW_WITH_WIDE_VECTORS
    serial: list[Statement] = [check[-1]]
    with writer.into(serial), writer.steps(span.start, span.stop) as position:
        inside = assuming(nest, facts).effects[0]
        known = dict.fromkeys(facts, TRUE)
        failed, index = (substitute(each, known) for each in (failed, index))
        at = {axis: position}
        places: dict[Expr, Expr] = {read: writer.let(substitute(read, at)) for read in reads([index])}
        places[axis] = position
        with writer.when(substitute(failed, places)):
            shown = [substitute(each, {search.variable: position}) for each in others]
            writer.body.append(Report(site, [substitute(index, places), *shown], fatal=True))
        writer.body.append(Nest((), [inside.mapped(lambda each: substitute(each, places))]))
    is_short = TRUE if extent(axis) <= limit else span.stop - span.start <= limit
    if is_short.constant is False:
        return False
    done[-len(check) :] = serial if is_short.constant else [If(is_short, serial, [*check, nest])]
    return True


def _gathers_only_at(nest: Nest, index: Expr) -> bool:
    """Whether each element gathers at its own index, and at none that has yet to be checked."""
    own = set(reads([index]))
    offsets: Sequence[Expr] = [r.offset for r in reads(nest.inputs) if r.offset.memories and r not in own]
    rests = (substitute(offset, {index: Var("checked")}) for offset in offsets)
    return bool(offsets) and all(not rest.memories and nest.axes[0] not in rest.variables for rest in rests)
