"""Gives a nest with short rows a second form, for tiles that meet no edge.

In general each row works out where its edges are. That costs as much as a few vectors do, so it matters only
where rows are short, and it is worth the code only in a nest that takes a fair share of the time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tegula.backends.cpu.loops import If, Nest, Program, all_bodies, extent, is_check, reads
from tegula.backends.cpu.lowering.estimates import weighted
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import assuming, likely_conditions, own_range, rewritten
from tegula.ir.index import Apply, Const, Expr, every, substitute, throughout, walk
from tegula.ir.index.pieces import UsualPieces
from tegula.ir.index.runs import run_from, run_quotients

_LONG_ROW_VECTORS = 16
_LEAST_ROWS = 4
_LEAST_SHARE = 0.04


def add_whole_forms(program: Program, writer: Writer) -> None:
    nests = [(each, runs) for each, runs in weighted(program.body) if isinstance(each, Nest) and runs]
    testing = {id(nest) for nest in _tests_of_checks(program)}
    nests = [(nest, runs) for nest, runs in nests if id(nest) not in testing]
    if not any(_has_rows(nest) for nest, _ in nests):
        return
    costs, short = {}, set()
    for nest, runs in nests:
        if nest.axes and not nest.is_scalar:
            planner = Planner(nest, writer.target)
            costs[id(nest)] = runs * planner.cost(nest.axes[-1:], planner.accesses())
            if _has_rows(nest) and extent(nest.axes[-1]) <= _LONG_ROW_VECTORS * planner.lanes:
                short.add(id(nest))
    least = _LEAST_SHARE * sum(costs.values())
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        with writer.into(body):
            for each in statements:
                if isinstance(each, Nest) and id(each) in short and costs[id(each)] >= least:
                    _write_both(each, writer)
                else:
                    body.append(each)


def _tests_of_checks(program: Program) -> Iterator[Nest]:
    """Nests that reduce a mask in a branch that ends with a check. Whole tiles do not take such a branch."""
    for branch, _ in weighted(program.body):
        if isinstance(branch, If) and branch.then and not branch.otherwise and is_check(branch.then[-1]):
            for each in branch.then:
                if isinstance(each, Nest) and all(effect.memory.dtype.is_bool for effect in each.effects):
                    yield each


def _has_rows(nest: Nest) -> bool:
    is_plain = not (nest.ordered or nest.transposing or nest.is_scalar or nest.rider)
    return is_plain and math.prod(map(extent, nest.axes[:-1])) >= _LEAST_ROWS


def _write_both(nest: Nest, writer: Writer) -> None:
    tests, whole = _with_affine_indices(nest, writer)
    box = {axis: (Const(0), Const(extent(axis) - 1)) for axis in nest.axes}
    # The bounds of outer loops cost nothing, so the last tiles of a column may use this form too.
    bounds = {c for axis in nest.axes[:-1] for c in own_range(whole, axis, set(nest.axes) - {axis})[1]}
    edges = (node for node in walk(whole.inputs) if isinstance(node, Apply) and node.attributes.get("likely"))
    conditions = dict.fromkeys([*likely_conditions(whole), *edges])
    corners = {c: throughout(c, box) for c in conditions if c not in bounds and not c.memories}
    known = {c: test for c, test in corners.items() if test and test.constant is not False}
    test = every([*tests, *known.values()])
    whole = assuming(whole, known)
    if test.constant is None:
        writer.body.append(If(test, [whole], [nest]))
    else:
        writer.body.append(whole if test.constant else nest)


def _with_affine_indices(nest: Nest, writer: Writer) -> tuple[list[Expr], Nest]:
    """The nest without clamps and quotients, and the tests that make it right."""
    tests = []
    for axis in nest.axes:
        others, end = set(nest.axes) - {axis}, Const(extent(axis))
        offsets = [
            *(read.offset for read in reads(nest.inputs, usual=True)),
            *(e.offset for e in nest.effects),
        ]
        pieces = UsualPieces(offsets, axis)
        start, stop = pieces.interior()
        if pieces.affine and others.isdisjoint(start.variables | stop.variables):
            tests.append(stop - start >= end)
            nest = rewritten(nest, pieces.affine)
        quotients = [
            each
            for each in run_quotients(nest.inputs, axis)
            if others.isdisjoint(each.variables)
            and not each.memories
            and each.args[1].bounds[1] > 2 * extent(axis)
        ]
        if quotients:
            steady, stop = run_from(quotients, axis, Const(0), end)
            names = {value: writer.let(value) for value in steady.values()}
            tests.append(substitute(stop, names) >= end)
            nest = rewritten(nest, {quotient: names[value] for quotient, value in steady.items()})
    return tests, nest
