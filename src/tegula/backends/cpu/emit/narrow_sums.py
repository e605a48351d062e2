"""Adds up neighbouring lanes of narrow integers as they widen, which x86 does in one instruction."""

from __future__ import annotations

import math
from functools import reduce

from tegula.backends.cpu.emit.expressions import Emitter
from tegula.backends.cpu.llvm.builder import I32, I64, U8, U64, Type, Val
from tegula.ir.bounds import fits
from tegula.ir.index import Apply, Expr
from tegula.ir.index.polynomials import cannot_wrap
from tegula.ir.types import int16, int32

_I16 = Type("i", 16)
_INSTRUCTIONS = {
    "psad.bw": (U64, {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}),
    "pmadd.wd": (I32, {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}),
}


def grouped_terms(emit: Emitter, value: Expr, mask: Val | None) -> Val | None:
    """Fewer and wider lanes with the same total as those of `value` under the mask, if that is quick."""
    if not (value.dtype.is_integer and value.lanes >= 8 and emit.builder.target.is_x86):
        return None
    term = _unwidened(value, value.dtype.bits)

    def lanes_of(part: Expr, element: Type) -> Val:
        vector = emit(part).cast(element)
        return vector if mask is None else emit.builder.select(mask, vector, 0)

    if term.dtype.itemsize == 1 and term.bounds[0] >= 0 and term.lanes >= 16:
        a, b = (lanes_of(each, U8) for each in pair) if (pair := _apart(term)) else (lanes_of(term, U8), 0)
        return reduce(Val.__add__, _by_register("psad.bw", a, a.like(b)))
    # Sums in 32 bits or fewer may wrap as they like.
    may_wrap = value.dtype.bits <= 32
    if isinstance(term, Apply) and term.name == "mul" and (cannot_wrap(term) or (term is value and may_wrap)):
        left, right = map(_unwidened, term.args)
        if fits(left.bounds, int16) and fits(right.bounds, int16):
            sums = _by_register("pmadd.wd", lanes_of(left, _I16), emit(right).cast(_I16))
            if not (may_wrap or fits((term.bounds[0] * value.lanes, term.bounds[1] * value.lanes), int32)):
                # Two products can add up to one more than int32 holds.
                sums = [(each - 1).cast(I64) + 1 for each in sums]
            return reduce(Val.__add__, sums)
    if term is not value and term.dtype.is_integer and term.dtype.bits <= 16 and fits(term.bounds, int16):
        words = lanes_of(term, _I16)
        return reduce(Val.__add__, _by_register("pmadd.wd", words, words.like(1)))
    return None


def _unwidened(value: Expr, bits: float = math.inf) -> Expr:
    """What there was before any conversions that kept the numbers, or at least so many low bits."""
    while isinstance(value, Apply) and value.name in ("convert", "bitcast"):
        source = value.args[0]
        if not source.dtype.is_integer or not (value.dtype.bits >= bits or fits(source.bounds, value.dtype)):
            break
        value = source
    return value


def _apart(distance: Expr) -> tuple[Expr, ...]:
    """`a` and `b`, if this is `maximum(a, b) - minimum(a, b)`."""
    match distance:
        case Apply(name="sub", args=(Apply(name="maximum", args=pair), Apply(name="minimum", args=same))):
            return pair if pair == same else ()
    return ()


def _by_register(instruction: str, a: Val, b: Val) -> list[Val]:
    builder, (element, names) = a.builder, _INSTRUCTIONS[instruction]
    size = min(builder.target.vector_bytes, a.type.lanes * a.type.bits // 8)
    step, result = size * 8 // a.type.bits, element.times(size * 8 // element.bits)
    pieces = (
        [builder.shuffle(each, each, range(start, start + step)) for each in (a, b)]
        for start in range(0, a.type.lanes, step)
    )
    return [builder.call(f"llvm.x86.{names[size]}", result, *pair) for pair in pieces]
