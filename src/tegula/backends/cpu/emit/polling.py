"""Which loops may run for so long that they must count their work, and ask now and then whether to go on.

A unit of work is roughly one operation on a vector. The estimates may be off by a factor of a hundred.
"""

from __future__ import annotations

import math

from tegula.backends.cpu.loops import For, Nest, RoutineCall, Statement, bodies_of, extent

_SHORT_LOOP_WORK = 2**16
_CALL_WORK = 256
_ELEMENTS_PER_UNIT = 8


def is_polled(statement: Statement) -> bool:
    return isinstance(statement, For) and _most_work(statement) > _SHORT_LOOP_WORK


def work_of_turn(statement: Statement) -> int:
    """The work of one pass through a statement, apart from the loops in it that count their own."""
    return _own_work(statement) + sum(
        0 if is_polled(each) else _most_work(each) if isinstance(each, For) else work_of_turn(each)
        for body in bodies_of(statement)
        for each in body
    )


def _most_work(statement: Statement) -> int:
    turn = _own_work(statement) + sum(_most_work(each) for body in bodies_of(statement) for each in body)
    if not isinstance(statement, For):
        return turn
    distance = statement.stop.bounds[1] - statement.start.bounds[0]
    return turn * max(1, distance // max(1, statement.step.bounds[0]))


def _own_work(statement: Statement) -> int:
    if isinstance(statement, Nest):
        return 1 + math.prod(map(extent, statement.axes)) // _ELEMENTS_PER_UNIT
    return _CALL_WORK if isinstance(statement, RoutineCall) else 1
