"""Rebuilds a kernel for the shapes of its example arguments, without checks, and with expansions made."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tegula.ir.builder import Builder
from tegula.ir.copying import Copier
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
    copier = Copier(Builder(function.body, simplify=True), _specialised, {})
    for name, argument in signature.items():
        parts = [parameter for owner, parameter in zip(kernel.names, kernel.parameters) if owner == name]
        if parts:
            copier.values[parts[0]] = function.add_parameter(name, Value(_narrowed(parts[0].type)))
        if isinstance(argument, ArrayArgument):
            if name not in shapes:
                uses = (op.span for op in kernel.body.walk() if parts[0] in op.operands)
                raise refusal(next(uses, None), f"the example for {name!r} is not contiguous")
            shape = shapes[name]
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            copier.values |= {
                part: copier.builder.constant(n) for part, n in zip(parts[1:], (*shape, *strides))
            }
    copier.inline(kernel.body)
    remove_dead_code(function)
    return function


def _narrowed(type: TileType | BufferType) -> TileType | BufferType:
    """A Python float arrives as float64, which Ascend lacks."""
    return TileType(float32) if type == TileType(float64) else type


def _specialised(copier: Copier, op: Op, operands: list[Value]) -> list[Value] | None:
    if op.name == "check" or op.definition.effect is Effect.HINT:
        return []
    ir, types = copier.builder, [_narrowed(result.type) for result in op.results]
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
    if op.name == "if" and (is_taken := operands[0].constant) is not None:
        return copier.inline(op.regions[not is_taken])
    if op.name == "reshape":
        return [ir.reshape(operands[0], op.result.shape)]
    if op.regions:
        return copier.copy(op, operands, _narrowed)
    return ir.op(op.name, operands, types, **op.attributes).results
