"""`breakpoint()` in a kernel: a Python frame at the kernel's line, whose variables are NumPy arrays."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tegula.frontend.frame import Frame, Unusable
from tegula.ir.nodes import Function, Region, Value
from tegula.language.operands import Traced
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile
from tegula.language.tracing import ir
from tegula.views.host import TensorView
from tegula.views.recipe import take_apart

Maker = Callable[[Sequence[Any]], Any]
"""Makes a variable's value from the operands of the `breakpoint` operation."""


def emit_breakpoint(frame: Frame) -> None:
    operands: list[Value] = []
    makers = {
        name: _maker(value, operands)
        for name, (value, _) in frame.path.variables.items()
        if name.isidentifier() and not isinstance(value, Unusable)
    }
    function, span = frame.kernel.function, ir().span
    assert span

    def pause(values: Sequence[Any]) -> None:
        _stop_in(function, span.line, {name: make(values) for name, make in makers.items()})

    ir().op("breakpoint", operands, pause=pause)


def remove_breakpoints(function: Function) -> None:
    for region in list(_regions(function.body)):
        region.ops = [op for op in region.ops if op.name != "breakpoint"]


def _regions(body: Region) -> Iterator[Region]:
    yield body
    yield from (region for op in body.walk() for region in op.regions)


def _maker(thing: Any, operands: list[Value]) -> Maker:
    """Adds the run-time parts of `thing` to `operands`."""
    if isinstance(thing, Tile) and thing.dtype.is_complex:
        parts, dtype = _maker([thing.real, thing.imag], operands), thing.dtype.numpy
        return lambda values: np.stack(parts(values), -1).view(dtype)[..., 0]
    if isinstance(thing, Traced):
        place = len(operands)
        operands.append(thing.value)
        return lambda values: np.array(values[place])
    if isinstance(thing, Tensor):
        return _array_maker(thing, operands) if thing.is_plain else _view_maker(thing, operands)
    if isinstance(thing, list | tuple):
        items, build = [_maker(item, operands) for item in thing], getattr(thing, "_make", type(thing))
        return lambda values: build([make(values) for make in items])
    if isinstance(thing, dict):
        entries = {key: _maker(item, operands) for key, item in thing.items()}
        return lambda values: {key: make(values) for key, make in entries.items()}
    return lambda values: thing


def _array_maker(tensor: Tensor, operands: list[Value]) -> Maker:
    place = len(operands)
    operands.append(tensor.memory)
    layout = _maker(tuple(tensor.array.arguments), operands)

    def make(values: Sequence[Any]) -> Any:
        shape, strides, origin = layout(values)
        array = values[place].as_passed([*map(int, shape)], [*map(int, strides)], int(origin))
        array.flags.writeable = False
        return array

    return make


def _view_maker(view: Any, operands: list[Value]) -> Maker:
    *parts, recipe = take_apart(view.name, view).values()
    make_parts = _maker(parts, operands)

    def make(values: Sequence[Any]) -> Any:
        buffer, *rest = make_parts(values)
        return recipe.assemble([TensorView(buffer), *(each if np.ndim(each) else int(each) for each in rest)])

    return make


def _stop_in(function: Callable[..., Any], line: int, variables: Mapping[str, Any]) -> None:
    """Calls `breakpoint()` from a stand-in for `function`, which has that one statement at `line`."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    empty = types.CellType()
    variables = {**{name: cell.cell_contents for name, cell in cells.items() if cell != empty}, **variables}
    # Before Python 3.13 pdb stops at the next line to start, which the jump back makes this same one.
    tree = ast.parse(f"def stand_in({', '.join(variables)}):\n for () in [()]: breakpoint()")
    definition: Any = tree.body[0]
    ast.increment_lineno(definition.body[0], line - 2)
    definition.lineno, definition.end_lineno = code.co_firstlineno, line
    space: dict[str, Any] = {}
    exec(compile(tree, code.co_filename, "exec"), space)
    renamed = space["stand_in"].__code__.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    types.FunctionType(renamed, function.__globals__)(**variables)
