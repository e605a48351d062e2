"""Moves scalar arithmetic out of the loops that leave it alone, the loop over blocks included."""

from __future__ import annotations

from tegula.backends.cpu.loops import For, If, Let, Program, Statement, all_bodies, is_check
from tegula.ir.index import Var


def hoist_invariants(program: Program) -> None:
    for body in all_bodies(program.body):
        body[:] = [
            each
            for statement in body
            for each in (
                *(take_steady(statement.body, {statement.variable}) if isinstance(statement, For) else ()),
                statement,
            )
        ]
    moving = {*program.block_index, program.has_next_block, program.blocks_left}
    program.setup += take_steady(program.body, moving, into_branches=True)


def take_steady(body: list[Statement], moving: set[Var], *, into_branches: bool = False) -> list[Statement]:
    """Removes the arithmetic that needs nothing moving. It cannot fault, so it may run anywhere."""
    steady: list[Statement] = []
    rest: list[Statement] = []
    for statement in body:
        if not isinstance(statement, Let):
            if isinstance(statement, If) and into_branches and not is_check(statement):
                steady += take_steady(statement.then, moving, into_branches=True)
            rest.append(statement)
        elif statement.value.memories or not moving.isdisjoint(statement.value.variables):
            moving.add(statement.variable)
            rest.append(statement)
        else:
            steady.append(statement)
    body[:] = rest
    return steady
