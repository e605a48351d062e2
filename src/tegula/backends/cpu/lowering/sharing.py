"""Products share a micro-kernel where they can. It is told each argument on which all its calls agree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tegula.backends.cpu.loops import Program, RoutineCall, all_bodies
from tegula.backends.cpu.routines import MicroKernel
from tegula.ir.index import Expr


def settle_known_arguments(program: Program) -> None:
    calls: dict[MicroKernel, list[RoutineCall]] = defaultdict(list)
    for body in all_bodies(program.body):
        for each in body:
            if isinstance(each, RoutineCall) and isinstance(each.routine, MicroKernel):
                calls[each.routine].append(each)
    for routine, sharing in calls.items():
        known = known_arguments([call.arguments for call in sharing])
        for call in sharing:
            call.routine = replace(routine, known=known)


def known_arguments(calls: Sequence[Sequence[Expr]]) -> tuple[int | None, ...]:
    values = ({argument.constant for argument in arguments} for arguments in zip(*calls))
    return tuple(None if others or first is None else int(first) for first, *others in values)
