"""Finds the nests that take too little of a block's time to be worth long code."""

from __future__ import annotations

from collections.abc import Iterator

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import If, Nest, Program, RoutineCall, is_check
from tegula.backends.cpu.lowering.estimates import routine_cost, weighted
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.target import Target

# A program with fewer nests and calls of routines compiles quickly as it is.
_MANY_PASSES = 12
_MINOR_SHARE = 0.01
_LIGHT_TEST = 8


def vector_nests(program: Program) -> list[tuple[Nest, float]]:
    """Each with a guess at how often it runs."""
    nests = ((each, runs) for each, runs in weighted(program.body) if isinstance(each, Nest))
    return [(nest, runs) for nest, runs in nests if nest.axes and not nest.is_scalar]


def _calls(program: Program) -> list[tuple[RoutineCall, float]]:
    return [(each, runs) for each, runs in weighted(program.body) if isinstance(each, RoutineCall)]


def is_large(program: Program) -> bool:
    return len(vector_nests(program)) + len(_calls(program)) >= _MANY_PASSES


def nest_costs(program: Program, target: Target) -> dict[int, float]:
    """What each nest that is not minor adds to a block, by its `id`."""
    costs = {}
    for nest, runs in vector_nests(program):
        if runs and not nest.is_minor:
            planner = Planner(nest, target)
            costs[id(nest)] = runs * planner.cost(nest.axes[-1:], planner.accesses())
    return costs


def mark_tests_of_checks(program: Program) -> None:
    for nest in _tests_of_checks(program):
        nest.is_minor = True


def mark_small_shares(program: Program, costs: dict[int, float]) -> None:
    total = sum(costs.values()) + sum(runs * routine_cost(call) for call, runs in _calls(program))
    for nest, _ in vector_nests(program):
        nest.is_minor |= costs.get(id(nest), 0) < _MINOR_SHARE * total


def _tests_of_checks(program: Program) -> Iterator[Nest]:
    """The passes of checks that scalars usually settle, but for light ones, to which masks would add much."""
    for branch, _ in weighted(program.body):
        if isinstance(branch, If) and branch.then and not branch.otherwise and is_check(branch.then[-1]):
            for each in branch.then:
                if isinstance(each, Nest) and all(effect.memory.count == 1 for effect in each.effects):
                    is_light = arithmetic(effect.value for effect in each.effects) <= _LIGHT_TEST
                    if not is_light or all(effect.memory.dtype.is_bool for effect in each.effects):
                        yield each
