"""Python's own functions, as they work inside a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tegula.errors import CompileError
from tegula.frontend.branches import truth
from tegula.ir.nodes import Value
from tegula.ir.reports import IMAGINARY
from tegula.ir.type_rules import MAX_SHOWN_VALUES
from tegula.ir.types import float64, int64
from tegula.language import complex_numbers, program, unary
from tegula.language.arithmetic import maximum, minimum
from tegula.language.operands import Traced, describe, for_arithmetic, kind_of, shape_of, to_value, wrap
from tegula.language.reductions import reduce_max, reduce_min, reduce_sum
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile
from tegula.language.tracing import ir


class Message(list[str | Traced]):
    """An f-string with run-time values in it, which only `print` and `assert` can take."""


def shown(thing: Any, text: Callable[[Any], str] = str) -> list[str | Value]:
    """The pieces of text and the run-time values that show `thing`."""
    if isinstance(thing, Tile) and thing.dtype.is_complex:
        return [thing.real.value, IMAGINARY, thing.imag.value]
    if isinstance(thing, Traced):
        return [to_value(thing, for_arithmetic(kind_of(thing)).dtype)]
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


def _scalar_as(dtype: Any, name: str, advice: str = "convert a tile with .to") -> Callable[[Any], Any]:
    def convert(number: Traced) -> Any:
        if any(extent > 1 for extent in shape_of(number)):
            raise CompileError(f"{name}() needs a scalar, but got {describe(number)}; {advice}")
        return wrap(ir().reshape(to_value(number, dtype), ()), weak=True)

    return convert


def _extreme(pairwise: Callable[[Any, Any], Any], along: Callable[[Any, int], Any]) -> Callable[..., Any]:
    def choose(first: Any, *rest: Any) -> Any:
        if isinstance(first, Traced) and not rest:
            return along(first, 0)
        return reduce(pairwise, (first, *rest) if rest else first)

    return choose


def _sum(items: Any, start: Any = 0) -> Any:
    return start + reduce_sum(items, 0) if isinstance(items, Tile) else sum(items, start)


def _len(items: Any) -> Any:
    return items.shape[0] if isinstance(items, Tensor) else len(items)


def _range(*bounds: Any) -> Any:
    if not 1 <= len(bounds) <= 3:
        raise CompileError(
            f"range got {len(bounds)} arguments; write range(stop) or range(start, stop, step)"
        )
    constant = all(isinstance(bound, int | np.integer) for bound in bounds) and 0 not in bounds[2:]
    return range(*bounds) if constant else program.range(*bounds)


def _reversed(items: Any) -> Any:
    if not isinstance(items, program.Range):
        return (
            items[::-1]
            if isinstance(items, range)
            else list(reversed([*items] if isinstance(items, Tile) else items))
        )
    start, stop, step = items.start, items.stop, items.step
    last = start + (program.ceildiv(stop - start, step) - 1) * step
    return program.range(last, start - step, -step, unroll_factor=items.unroll_factor)


ALWAYS: dict[Any, Callable[..., Any]] = {print: _print, range: _range, reversed: _reversed}
"""What stands in for a builtin whatever its arguments."""

WITH_RUN_TIME_ARGUMENTS: dict[Any, Callable[..., Any]] = {
    min: _extreme(minimum, reduce_min),
    max: _extreme(maximum, reduce_max),
    int: _scalar_as(int64, "int"),
    float: _scalar_as(float64, "float"),
    complex: complex_numbers.complex,
    bool: truth,
    round: lambda number: _scalar_as(int64, "round", "use tg.round")(unary.round(number)),
    len: _len,
    sum: _sum,
}
