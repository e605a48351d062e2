"""Rebuilds a kernel for the shapes of its example arguments, without checks, and with expansions made."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.signature import ArrayArgument, Signature
from tegula.ir.types import BufferType, Shape, TileType, float32, float64
from tegula.passes.dead_code import remove_dead_code
from tegula.pto.export.a3 import refusal
from tegula.pto.export.expansions import expand, expand_conversion


def specialise(kernel: Function, signature: Signature, shapes: Mapping[str, Shape]) -> Function:
    """The result has one parameter for each array and each scalar."""
    function = Function(kernel.name, Region(), ())
    rebuilder = _Rebuilder(Builder(function.body, simplify=True))
    for name, argument in signature.items():
        parts = [parameter for owner, parameter in zip(kernel.names, kernel.parameters) if owner == name]
        if parts:
            rebuilder.copies[parts[0]] = Value(_narrowed(parts[0].type))
            function.parameters.append(rebuilder.copies[parts[0]])
            function.names.append(name)
        if isinstance(argument, ArrayArgument):
            if name not in shapes:
                uses = (op.span for op in kernel.body.walk() if parts[0] in op.operands)
                raise refusal(next(uses, None), f"the example for {name!r} is not contiguous")
            shape = shapes[name]
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            rebuilder.copies |= {
                part: rebuilder.ir.constant(n) for part, n in zip(parts[1:], (*shape, *strides))
            }
    rebuilder.region(kernel.body)
    remove_dead_code(function)
    return function


def _narrowed(type: TileType | BufferType) -> TileType | BufferType:
    """A Python float arrives as float64, which Ascend lacks."""
    return TileType(float32) if type == TileType(float64) else type


class _Rebuilder:
    def __init__(self, ir: Builder) -> None:
        self.ir = ir
        self.copies: dict[Value, Value] = {}

    def region(self, region: Region) -> list[Value]:
        for op in region.ops:
            if op.name != "check" and op.definition.effect is not Effect.HINT:
                self.ir.span = op.span
                self.copies.update(zip(op.results, self._op(op, [self.copies[each] for each in op.operands])))
        return [self.copies[value] for value in region.yields]

    def _op(self, op: Op, operands: list[Value]) -> list[Value]:
        ir, types = self.ir, [_narrowed(result.type) for result in op.results]
        if any(type.dtype is float64 for type in types) or any(each.dtype is float64 for each in operands):
            raise refusal(op.span, "Ascend has no float64")
        if op.name == "constant":
            return [ir.constant(op.attributes["value"], types[0].dtype, op.result.shape)]
        if op.name == "speculate":
            return [ir.constant(False, op.result.dtype, op.result.shape)]
        if op.name == "convert":
            return [expand_conversion(ir, operands[0], types[0].dtype, op.attributes["round_mode"])]
        if op.definition.elementwise:
            dtype = types[0].dtype
            is_data = bool(op.result.shape) or operands[-1].dtype.is_float
            result = expand(ir, op.name, operands, dtype) if is_data else None
            return [ir.broadcast(result or ir.apply(op.name, *operands, dtype=dtype), op.result.shape)]
        if op.name == "if" and operands[0].constant is not None:
            return self.region(op.regions[not operands[0].constant])
        if op.name == "reshape":
            return [ir.reshape(operands[0], op.result.shape)]
        regions = [self._nested(region) for region in op.regions]
        results = ir.op(op.name, operands, types, regions, **op.attributes).results
        for new, old in zip(results, op.results):
            new.bounds = old.bounds
        return results

    def _nested(self, region: Region) -> Region:
        copy = Region([Value(_narrowed(each.type), bounds=each.bounds) for each in region.arguments])
        self.copies.update(zip(region.arguments, copy.arguments))
        span = self.ir.span
        with self.ir.inside(copy):
            copy.yields = self.region(region)
        self.ir.span = span
        return copy
