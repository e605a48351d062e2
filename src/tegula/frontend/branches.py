"""Run-time branches. `break`, `continue` and `return` set a hidden variable that later statements test."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tegula.errors import CompileError
from tegula.frontend.frame import EXIT, RESULT, Binding, Exit, Frame, Path, Unusable
from tegula.frontend.structure import MismatchError, as_type, blank, joint_type, map_leaves, same, zip_leaves
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import bool_
from tegula.language.arithmetic import where
from tegula.language.operands import Traced, describe, is_numeric, kind_of, to_value, wrap
from tegula.language.tensor import Tensor
from tegula.language.tracing import builtin, ir

Action = Callable[[], object]


@builtin
def truth(value: Any) -> Any:
    """`bool(value)`: a constant if it is known now, and a bool scalar otherwise."""
    if isinstance(value, Tensor | np.ndarray):
        kind_of(value)
    if not isinstance(value, Traced):
        return bool(value)
    if math.prod(value.value.shape) != 1:
        raise CompileError(
            f"{describe(value)} is neither true nor false as a whole; "
            "use tg.where and the operators & | ~ on elements, or reduce it first, as in (t > 0).max()"
        )
    condition = ir().reshape(to_value(value, bool_), ())
    return wrap(condition) if condition.constant is None else bool(condition.constant)


def branch(frame: Frame, condition: Any, then: Action, otherwise: Action) -> None:
    """Compiles one action if the condition, which came from `truth`, is a constant; or else both."""
    if isinstance(condition, bool):
        (then if condition else otherwise)()
        return
    builder, before = ir(), frame.path
    op = Op("if", [condition.value], (), {}, [Region(), Region()], builder.span)
    paths = []
    for region, action in zip(op.regions, (then, otherwise)):
        frame.path = before.copy()
        with builder.inside(region):
            action()
        paths.append(frame.path)
    first, second = (path.variables for path in paths)
    merged = first | second
    merged |= {name: _merge(op, name, paths) for name in merged if first.get(name) is not second.get(name)}
    frame.path = Path(merged, paths[0].exits | paths[1].exits)
    builder.region.ops.append(op)


def choose(frame: Frame, condition: Any, then: Action, otherwise: Action) -> Any:
    """The value of one of two expressions."""
    name = "this expression"
    branch(frame, condition, lambda: frame.bind(name, then()), lambda: frame.bind(name, otherwise()))
    value = frame.lookup(name)
    del frame.path.variables[name]
    return value


def unless_left(frame: Frame, action: Action) -> None:
    """Compiles an action for the paths that have met no `break`, `continue` or `return`."""
    exits = frame.path.exits
    if Exit.NONE not in exits:
        return

    def stayed() -> None:
        frame.leave(Exit.NONE)
        action()

    def left() -> None:
        frame.path = frame.path._replace(exits=exits - {Exit.NONE})

    branch(frame, len(exits) == 1 or truth(frame.lookup(EXIT) == int(Exit.NONE)), stayed, left)


def absorb(frame: Frame, exit: Exit) -> None:
    """Ends the effect of a `break` or a `continue`."""
    if exit in frame.path.exits:
        exits, taken = frame.path.exits - {exit} | {Exit.NONE}, frame.lookup(EXIT)
        frame.leave(Exit.NONE)
        if len(exits) > 1:
            frame.bind(EXIT, where(taken == int(exit), 0, taken))
            frame.path = frame.path._replace(exits=exits)


def _is_read(name: str, path: Path) -> bool:
    """Whether a variable can still be read on this path."""
    if name == RESULT:
        return Exit.RETURN in path.exits
    if name not in path.variables:
        return Exit.NONE in path.exits
    return name == EXIT or path.exits != {Exit.RETURN}


def _merge(op: Op, name: str, paths: list[Path]) -> Binding:
    bindings = [path.variables.get(name) for path in paths]
    for side in (0, 1):
        if not _is_read(name, paths[side]) and (other := bindings[1 - side]):
            own = bindings[side]
            with ir().inside(op.regions[side]):
                bindings[side] = other._replace(value=_stand_in(other.value, own and own.value))
            break
    a, b = bindings
    if a is None or b is None:
        span = (a or b).span  # type: ignore[union-attr]
        return Binding(
            Unusable(f"{name} is assigned on only one path, at {span}; give it a value before the `if`"), span
        )
    for binding in a, b:
        if isinstance(binding.value, Unusable):
            return binding
    try:
        return Binding(zip_leaves(lambda x, y: _join(op, x, y), a.value, b.value), a.span)
    except MismatchError:
        return Binding(conflict(name, a, b), a.span)


def _stand_in(value: Any, own: Any) -> Any:
    try:
        return zip_leaves(blank, value, own)
    except MismatchError:
        return map_leaves(blank, value)


def conflict(name: str, a: Binding, b: Binding) -> Unusable:
    if is_numeric(a.value) and is_numeric(b.value):
        advice = "give it one dtype and one shape, with .to, tg.broadcast_to or tg.zeros"
    else:
        advice = "only numbers, tiles and tensors can differ at run time, so give it one form on every path"
    return Unusable(
        f"{name} is {describe(a.value)} at {a.span} but {describe(b.value)} at {b.span}; {advice}"
    )


def _join(op: Op, a: Any, b: Any) -> Any:
    if same(a, b):
        return a
    if isinstance(a, Value):
        for region, buffer in zip(op.regions, (a, b)):
            region.yields.append(buffer)
        return op.add_result(a.type)
    kind, shape = joint_type(a, b)
    for region, leaf in zip(op.regions, (a, b)):
        with ir().inside(region):
            region.yields.append(as_type(leaf, kind, shape))
    return wrap(op.add_result(op.regions[0].yields[-1].type), kind.weak)
