"""Python's own functions, as they work inside a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.branches import truth
from tegula.ir.nodes import Value
from tegula.ir.types import float64, int64
from tegula.language import program
from tegula.language.arithmetic import maximum, minimum
from tegula.language.limits import MAX_SHOWN_VALUES
from tegula.language.operands import Traced, describe, to_value, wrap
from tegula.language.tracing import ir


class Message(list[str | Traced]):
    """An f-string with run-time values in it, which only `print` and `assert` can take."""


def shown(thing: Any, text: Callable[[Any], str] = str) -> list[str | Value]:
    """The pieces of text and the run-time values that show `thing`."""
    if isinstance(thing, Traced):
        return [thing.value]
    if isinstance(thing, Message):
        return [piece for item in thing for piece in shown(item)]
    if type(thing) in (list, tuple):
        opening, closing = "[]" if isinstance(thing, list) else ("(", ",)" if len(thing) == 1 else ")")
        return [opening, *_separated(thing, ", ", repr), closing]
    return [text(thing)]


def _separated(things: Sequence[Any], separator: str, text: Callable[[Any], str]) -> list[str | Value]:
    pieces = [piece for thing in things for piece in (separator, *shown(thing, text))][1:]
    if sum(isinstance(piece, Value) for piece in pieces) > MAX_SHOWN_VALUES:
        raise CompileError(f"cannot show more than {MAX_SHOWN_VALUES} values at once; split this up")
    return pieces


def _print(*things: Any, sep: str = " ", flush: bool = False) -> None:
    ir().report("print", (), _separated(things, sep, str))


def _scalar_as(dtype: Any, name: str) -> Callable[[Any], Any]:
    def convert(number: Traced) -> Any:
        if any(extent > 1 for extent in number.value.shape):
            raise CompileError(
                f"{name}() needs a scalar, but got {describe(number)}; convert a tile with .to"
            )
        return wrap(ir().reshape(to_value(number, dtype), ()), weak=True)

    return convert


def _extreme(pairwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda first, *rest: reduce(pairwise, (first, *rest) if rest else first)


def _reversed(items: Any) -> Any:
    if not isinstance(items, program.Range):
        return items[::-1] if isinstance(items, range) else list(reversed(items))
    start, stop, step = items.start, items.stop, items.step
    last = start + (program.ceildiv(stop - start, step) - 1) * step
    return program.range(last, start - step, -step, unroll_factor=items.unroll_factor)


ALWAYS: dict[Any, Callable[..., Any]] = {print: _print, reversed: _reversed}
"""What stands in for a builtin whatever its arguments."""

WITH_RUN_TIME_ARGUMENTS: dict[Any, Callable[..., Any]] = {
    min: _extreme(minimum),
    max: _extreme(maximum),
    int: _scalar_as(int64, "int"),
    float: _scalar_as(float64, "float"),
    bool: truth,
    range: program.range,
    round: lambda number: _scalar_as(int64, "round")(number.round()),
    **{same: same for same in (abs, dict, divmod, enumerate, isinstance, len, list, pow, sum, tuple, zip)},
}
