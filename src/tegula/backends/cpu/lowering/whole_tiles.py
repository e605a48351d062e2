"""Gives a nest with short rows a second form, for tiles that meet no edge.

In general each row works out where its edges are. That costs as much as a few vectors do, so it matters only
where rows are short, and it is worth the code only in a nest that takes a fair share of the time.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tegula.backends.cpu.loops import If, Nest, Program, all_bodies, extent
from tegula.backends.cpu.lowering.borders import all_interior
from tegula.backends.cpu.lowering.minor_nests import (
    is_large,
    is_light,
    mark_tests_of_checks,
    nest_costs,
    vector_nests,
)
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import assuming, likely_conditions, own_range, rewritten
from tegula.backends.cpu.target import Target
from tegula.backends.cpu.widths import has_cheap_masks
from tegula.ir.index import Apply, Const, Expr, every, substitute, throughout, walk
from tegula.ir.index.runs import run_from, run_quotients

_LONG_ROW_VECTORS = 16
_LEAST_ROWS = 4
_LEAST_SHARE = 0.04


def add_whole_forms(program: Program, writer: Writer) -> None:
    mark_tests_of_checks(program)
    if not any(_has_rows(nest) for nest, _ in vector_nests(program)):
        return
    costs, is_brief = nest_costs(program, writer.target), is_large(program)
    least = _LEAST_SHARE * sum(costs.values())
    for body in all_bodies(program.body):
        statements, body[:] = list(body), []
        with writer.into(body):
            for each in statements:
                is_costly = id(each) in costs and costs[id(each)] >= least
                if isinstance(each, Nest) and is_costly and _has_short_rows(each, writer.target):
                    _write_both(each, writer, is_brief)
                else:
                    body.append(each)


def _has_short_rows(nest: Nest, target: Target) -> bool:
    return _has_rows(nest) and extent(nest.axes[-1]) <= _LONG_ROW_VECTORS * Planner(nest, target).lanes


def _has_rows(nest: Nest) -> bool:
    is_plain = not (nest.ordered or nest.transposing or nest.is_scalar or nest.rider or nest.is_minor)
    return is_plain and math.prod(map(extent, nest.axes[:-1])) >= _LEAST_ROWS


def _write_both(nest: Nest, writer: Writer, is_brief: bool) -> None:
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
        is_minor = is_brief and not is_light(nest) and has_cheap_masks(nest, writer.target)
        general = replace(nest, is_minor=is_minor)
        writer.body.append(If(test, [whole], [general]))
    else:
        writer.body.append(whole if test.constant else nest)


def _with_affine_indices(nest: Nest, writer: Writer) -> tuple[list[Expr], Nest]:
    """The nest without clamps and quotients, and the tests that make it right."""
    tests = []
    for axis in nest.axes:
        others, end = set(nest.axes) - {axis}, Const(extent(axis))
        is_interior, nest = all_interior(nest, axis)
        tests.append(is_interior)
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
