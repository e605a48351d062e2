"""Work across lanes: fitting vectors to registers, and leaving vector code for the rare hard lane."""

from __future__ import annotations

from collections.abc import Callable

from tegula.backends.cpu.llvm.builder import BOOL, F64, I64, PTR, U8, VOID, LlvmModule, Type, Val
from tegula.passes.elementwise.lanes import Lanes


def per_register(function: Callable[..., Val], *operands: Val) -> Val:
    """Applies a function of whole registers to operands of any width, whose elements are equally wide."""
    builder, type = operands[0].builder, operands[0].type
    native = builder.target.vector_bytes * 8 // type.bits
    if type.lanes == native:
        return function(*operands)
    if type.lanes < native:
        result = function(*(_repeat(operand, native) for operand in operands))
        return builder.shuffle(result, result, range(type.lanes))
    pieces = [
        function(*(builder.shuffle(operand, operand, range(start, start + native)) for operand in operands))
        for start in range(0, type.lanes, native)
    ]
    while len(pieces) > 1:
        pieces = [builder.shuffle(a, b, range(2 * a.type.lanes)) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def _repeat(value: Val, lanes: int) -> Val:
    if value.type.lanes == 1:
        return value.builder.splat(value, lanes)
    return value.builder.shuffle(value, value, [lane % value.type.lanes for lane in range(lanes)])


def any_lane(mask: Val) -> Val:
    return mask.bitcast(Type("u", mask.type.lanes)).ne(0)


def with_libm_fallback(result: Lanes, is_hard: Callable[[], Lanes], name: str, *operands: Lanes) -> Lanes:
    """`result`, except that hard lanes take the value of a C library function of doubles.

    `is_hard` is called again inside the rare branch, so that the common path need not keep the mask.
    """
    builder, type = result.raw.builder, result.raw.type
    final = builder.variable(result.raw)
    with builder.if_(any_lane(is_hard().raw), rare=True):
        arrays = []
        for value in (result.raw, is_hard().raw.cast(U8), *(operand.raw for operand in operands)):
            arrays.append(builder.allocate(value.type.times(1), value.type.lanes))
            builder.store(value, arrays[-1])
        function = _libm_loop(builder.module, name, type.times(1), len(operands))
        builder.call(function, VOID, builder.const(I64, type.lanes), *arrays)
        final.set(builder.load(type, arrays[0]))
    return result.holding(final.get())


def _libm_loop(module: LlvmModule, name: str, element: Type, arity: int) -> str:
    symbol = f"{name}_of_lanes_{element.suffix}"
    if symbol in module.functions:
        return symbol
    builder = module.function(symbol, VOID, [I64, *[PTR] * (2 + arity)], attributes="cold noinline")
    count, results, flags, *arrays = builder.parameters
    size = element.bits // 8
    with (
        builder.range(0, count) as lane,
        builder.if_(builder.load(U8, builder.offset(flags, lane)).cast(BOOL)),
    ):
        arguments = [builder.load(element, builder.offset(array, lane, size)).cast(F64) for array in arrays]
        builder.store(builder.call(name, F64, *arguments).cast(element), builder.offset(results, lane, size))
    builder.finish()
    return symbol
