"""Unrolled loops. They mark what each iteration carries, so the edge rules treat them like other loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tegula.frontend.branches import absorb, unless_left
from tegula.frontend.frame import Exit, Frame
from tegula.frontend.structure import MismatchError, map_leaves, zip_leaves
from tegula.ir.nodes import Value
from tegula.ir.types import int64
from tegula.language.operands import Traced, is_numeric, kind_of, to_value, wrap
from tegula.language.tracing import ir


def unrolled_loop(
    frame: Frame, assigned: Sequence[str], items: Sequence[Any], body: Callable[[Any], None]
) -> None:
    def iteration(item: Any, certain: bool) -> None:
        defined = set(frame.path.variables)
        unless_left(frame, partial(body, item))
        if not certain or len(frame.path.exits - {Exit.RETURN}) > 1:
            frame.forget_new(defined, "may have been skipped by `break` or `continue`")
        absorb(frame, Exit.CONTINUE)

    growing: set[str] = set()
    for item in frame.budget.turns(items):
        _carrying(frame, assigned, growing, partial(iteration, item, len(frame.path.exits) == 1))
        if Exit.NONE not in frame.path.exits:
            break
    absorb(frame, Exit.BREAK)


def _carrying(
    frame: Frame, assigned: Sequence[str], growing: set[str], iteration: Callable[[], None]
) -> None:
    """Compiles one iteration between marks on the data in its variables.

    The lists in `growing` changed their length last time. They probably will again, and then need no marks.
    """
    builder, before = ir(), frame.path
    entry = {name: before.variables[name].value for name in assigned if name in before.variables}
    checkpoint = builder.checkpoint()

    def attempt(starts: dict[str, Any]) -> dict[str, Any]:
        frame.path = before.copy()
        _rebind(frame, starts)
        iteration()
        return starts

    starts = attempt(
        {name: old if name in growing else map_leaves(_start, old) for name, old in entry.items()}
    )
    # A literal stays a constant, unless it proves to be the start of data. Then it needs a mark too.
    following = {name: frame.path.variables[name].value for name in entry}
    resized = {name for name in entry if _is_resized(entry[name], following[name])}
    pairs = (pair for name in entry for pair in _pairs(entry[name], following[name]))
    if growing - resized or any(_starts_data(*pair) for pair in pairs):
        builder.roll_back(checkpoint)
        with frame.budget.retyping():
            starts = attempt({name: _zipped(_start, entry[name], following[name]) for name in entry})
    growing.clear()
    growing |= resized
    ends = {name: frame.path.variables[name].value for name in entry}
    _rebind(frame, {name: _zipped(_end, ends[name], starts[name]) for name in entry})


def _is_resized(value: Any, other: Any) -> bool:
    return isinstance(value, list | tuple) and isinstance(other, list | tuple) and len(value) != len(other)


def _rebind(frame: Frame, values: dict[str, Any]) -> None:
    for name, value in values.items():
        frame.path.variables[name] = frame.path.variables[name]._replace(value=value)


def _zipped(visit: Callable[[Any, Any], Any], value: Any, other: Any) -> Any:
    """An unrolled loop may change a variable's form, and then nothing is carried in it."""
    try:
        return zip_leaves(visit, value, other)
    except MismatchError:
        return value


def _pairs(value: Any, other: Any) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    _zipped(lambda *pair: pairs.append(pair), value, other)
    return pairs


def _is_data(leaf: Any) -> bool:
    """Weak scalars are sizes and positions, which are never accumulated from tiles."""
    return isinstance(leaf, Traced) and (bool(leaf.value.shape) or not leaf.weak)


def _starts_data(leaf: Any, following: Any) -> bool:
    too_wide = isinstance(leaf, int) and not int64.limits[0] <= leaf <= int64.limits[1]
    return is_numeric(leaf) and not too_wide and not _is_data(leaf) and _is_data(following)


def _marked(name: str, leaf: Any, *others: Value) -> Traced:
    value = to_value(leaf)
    mark = ir().op(name, [value, *others], [value.type]).result
    mark.bounds = value.bounds
    return wrap(mark, kind_of(leaf).weak)


def _start(leaf: Any, following: Any = None) -> Any:
    return _marked("carry_in", leaf) if _is_data(leaf) or _starts_data(leaf, following) else leaf


def _end(leaf: Any, start: Any) -> Any:
    is_carried = _is_data(leaf) and isinstance(start, Traced) and start.value.made_by("carry_in")
    return _marked("carry_out", leaf, start.value) if is_carried else leaf
