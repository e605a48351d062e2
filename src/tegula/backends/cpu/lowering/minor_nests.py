"""Finds the nests that take too little of a block's time to be worth long code."""

from __future__ import annotations

from collections.abc import Iterator

from tegula.backends.cpu.costs import arithmetic
from tegula.backends.cpu.loops import If, Nest, Program, RoutineCall, is_check
from tegula.backends.cpu.lowering.estimates import weighted
from tegula.backends.cpu.lowering.plans import Planner
from tegula.backends.cpu.target import Target

# A program with fewer nests and calls of routines compiles quickly as it is.
_MANY_PASSES = 12
_LIGHT_WORK = 8


def vector_nests(program: Program) -> list[tuple[Nest, float]]:
    """Each with a guess at how often it runs."""
    nests = ((each, runs) for each, runs in weighted(program.body) if isinstance(each, Nest))
    return [(nest, runs) for nest, runs in nests if nest.axes and not nest.is_scalar]


def is_large(program: Program) -> bool:
    calls = sum(isinstance(each, RoutineCall) for each, _ in weighted(program.body))
    return len(vector_nests(program)) + calls >= _MANY_PASSES


def is_light(nest: Nest) -> bool:
    """Whether its code is short anyway, and masks or narrow steps would add much to its time."""
    return arithmetic(effect.value for effect in nest.effects) <= _LIGHT_WORK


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


def _tests_of_checks(program: Program) -> Iterator[Nest]:
    """The passes of checks that scalars usually settle. Those of masks alone run only at edges."""
    for branch, _ in weighted(program.body):
        if isinstance(branch, If) and branch.then and not branch.otherwise and is_check(branch.then[-1]):
            for nest in (each for each in branch.then if isinstance(each, Nest)):
                results = [effect.memory for effect in nest.effects]
                is_rare = not is_light(nest) or all(result.dtype.is_bool for result in results)
                if is_rare and all(result.count == 1 for result in results):
                    yield nest
