"""Counts the bytes and arithmetic of a launch, by running a version of the kernel that keeps a tally."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tegula.backends.cpu.lowering.usage import EVERYWHERE, TileUsage, Within
from tegula.frontend.guards import Guards
from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.signature import Signature
from tegula.ir.types import BufferType, DType, TileType, bool_, broadcast_shapes, float32, int64, with_extent
from tegula.runtime.jit import Launchable

_TALLY = "tegula_tally"
_OPERATIONS = 0
_MOVES = {"load": (0,), "store": (1,), "atomic": (0, 1)}
_FREE = "where", "convert", "bitcast"


class Counts(NamedTuple):
    bytes_read: int
    bytes_written: int
    operations: int
    dtype: DType
    """That of the operands of the kernel's first product, or else of its widest arithmetic."""


def count(kernel: Launchable, grid: Any, values: Mapping[str, Any], like: Any) -> Counts:
    """Launches the kernel with a tally on the device of `like`. No array counts for more than its size."""
    arguments = kernel.arguments(values)
    function = kernel.specialisation(arguments).function

    def trace(signature: Signature) -> tuple[Function, Guards]:
        fresh, guards = kernel.trace(arguments.signature)
        _Tally(fresh).count_in(fresh.body, set())
        return fresh, guards

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in (*values, _TALLY)]
    counting = Launchable(function.name, inspect.Signature(parameters), trace, kernel.constant_names)
    tally = new_zeros(like, 1 + 2 * len(function.parameters), int64)
    counting[grid](**values, **{_TALLY: tally})
    operations, *moved = tally.tolist()
    totals = [0, 0]
    for place, (name, parameter) in enumerate(zip(function.names, function.parameters)):
        if parameter.is_buffer:
            array = arguments.arrays[name]
            size = math.prod(extent for extent, stride in zip(array.shape, array.strides) if stride)
            size *= array.dtype.itemsize // parameter.dtype.itemsize
            for way in 0, 1:
                totals[way] += min(moved[2 * place + way], size) * parameter.dtype.itemsize
    return Counts(totals[0], totals[1], operations, _main_dtype(function))


def new_zeros(like: Any, shape: Any, dtype: DType) -> Any:
    if getattr(like, "is_cuda", False):
        import torch

        return like.new_zeros(shape, dtype=getattr(torch, dtype.name))
    return np.zeros(shape, dtype.numpy)


def _main_dtype(function: Function) -> DType:
    ops = list(function.body.walk())
    for op in ops:
        if op.name == "matmul":
            left = op["a"]
            widening = left.made_by("convert")
            return widening["a"].dtype if widening and left.dtype.is_integer else left.dtype
    floats = (op.result.dtype for op in ops if _is_arithmetic(op))
    return max([float32, *floats], key=lambda dtype: dtype.bits)


def _is_arithmetic(op: Op) -> bool:
    is_elementwise = op.definition.elementwise and op.name not in _FREE
    return (is_elementwise or op.name == "scan") and op.result.dtype.is_float and bool(op.result.shape)


class _Tally:
    """Gives a function one more array, and adds to its elements at the end of each region."""

    def __init__(self, function: Function) -> None:
        self._usage = TileUsage(function)
        self._origins = function.buffer_origins()
        self._places = {parameter: place for place, parameter in enumerate(function.parameters)}
        self._buffer = Value(BufferType(int64, int64.itemsize))
        function.parameters.extend([self._buffer, Value(TileType(int64)), Value(TileType(int64))])
        function.names += [_TALLY] * 3

    def count_in(self, region: Region, outer: set[Value]) -> None:
        ops, visible = list(region.ops), outer | set(region.arguments)
        for op in ops:
            for inner in op.regions if op.definition.effect is Effect.NESTED else ():
                self.count_in(inner, visible)
            visible.update(op.results)
        builder = Builder(region, simplify=True)
        totals: dict[int, Value] = {}
        for op in ops:
            for place, amount in self._amounts(builder, op, visible):
                totals[place] = builder.apply("add", totals.get(place, 0), amount)
        for place, total in totals.items():
            operands = [self._buffer, builder.constant(place), builder.constant(True, bool_), total]
            builder.op("atomic", operands, [TileType(int64)], combine="add")

    def _amounts(self, builder: Builder, op: Op, visible: set[Value]) -> list[tuple[int, Value]]:
        if op.name in _MOVES:
            places = sorted(
                self._places[each] for each in self._origins[op["buffer"]] if each in self._places
            )
            elements = _true_count(builder, op["mask"], op.operands[1:])
            return [(1 + 2 * place + way, elements) for place in places[:1] for way in _MOVES[op.name]]
        if op.name == "reduce" and op.result.dtype.is_float:
            return [(_OPERATIONS, _true_count(builder, op["mask"], op.operands))]
        if op.name == "associative_scan":
            steps = [each for each in op.regions[0].ops if each.name not in (*_FREE, "constant")]
            each_pair = sum(1 + (each.name == "multiply_add") for each in steps if each.result.dtype.is_float)
            rows = math.prod(with_extent(op.rest[0].shape, op.attributes["axis"], 1))
            return [(_OPERATIONS, builder.apply("mul", _length(builder, *op.operands[:2]), each_pair * rows))]
        if op.name == "matmul":
            amount = builder.constant(2 * math.prod(op.result.shape[:-2]))
            for start, stop in zip(op.operands[3::2], op.operands[4::2]):
                amount = builder.apply("mul", amount, _length(builder, start, stop))
            return [(_OPERATIONS, amount)]
        return [(_OPERATIONS, self._used_elements(builder, op, visible))] if _is_arithmetic(op) else []

    def _used_elements(self, builder: Builder, op: Op, visible: set[Value]) -> Value:
        extents = [builder.constant(extent) for extent in op.result.shape]
        amount = builder.constant(2 if op.name == "multiply_add" else 1)
        for condition in self._usage.demands.get(op.result, EVERYWHERE):
            if not isinstance(condition, Within):
                amount = builder.where(condition, amount, 0) if condition in visible else amount
            elif visible.issuperset(condition.starts + condition.stops):
                start = reduce(partial(builder.apply, "minimum"), condition.starts)
                length = _length(builder, start, reduce(partial(builder.apply, "maximum"), condition.stops))
                extents[condition.axis] = builder.apply("minimum", extents[condition.axis], length)
        for extent in extents:
            amount = builder.apply("mul", amount, extent)
        return amount


def _length(builder: Builder, start: Value, stop: Value) -> Value:
    return builder.apply("maximum", builder.apply("sub", stop, start), 0)


def _true_count(builder: Builder, mask: Value, beside: list[Value]) -> Value:
    shape = broadcast_shapes(*(value.shape for value in beside)) or ()
    ones = builder.convert(builder.broadcast(mask, shape), int64)
    if not shape:
        return ones
    operands, type = [ones, builder.constant(True, bool_)], TileType(int64, (1,) * len(shape))
    return builder.reshape(
        builder.pure("reduce", operands, type, combine="add", axes=tuple(range(len(shape)))), ()
    )
