"""Elementwise operations on complex numbers, built from those on their parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value
from tegula.ir.types import DTYPES, TileType

# Whole powers below this are multiplied out, as in NumPy.
_LEAST_GENERAL_POWER = 100


class Pair(NamedTuple):
    real: Value
    imag: Value


def _each(builder: Builder, name: str, z: Pair, other: Value | float) -> Pair:
    return Pair(*(builder.apply(name, part, other) for part in z))


def _by_parts(name: str) -> Callable[..., Pair]:
    return lambda builder, *operands: Pair(*(builder.apply(name, *parts) for parts in zip(*operands)))


def select(builder: Builder, mask: Value, chosen: Pair, otherwise: Pair) -> Pair:
    return Pair(*(builder.where(mask, *parts) for parts in zip(chosen, otherwise)))


def number_like(builder: Builder, z: Pair, real: float, imag: float = 0) -> Pair:
    return Pair(builder.constant(real, z.real.dtype), builder.constant(imag, z.real.dtype))


def _is_zero(builder: Builder, z: Pair) -> Value:
    return builder.all(builder.apply("equal", part, 0) for part in z)


def _size(builder: Builder, *parts: Value) -> Value:
    return builder.chain("maximum", [builder.apply("abs", part) for part in parts])


def multiply(builder: Builder, z: Pair, w: Pair) -> Pair:
    apply, (a, b), (c, d) = builder.apply, z, w
    return Pair(
        apply("sub", apply("mul", a, c), apply("mul", b, d)),
        apply("add", apply("mul", a, d), apply("mul", b, c)),
    )


def _divide(builder: Builder, z: Pair, w: Pair) -> Pair:
    """Smith's method, on operands that are first scaled away from overflow and from the subnormals."""
    apply, where = builder.apply, builder.where
    if w.imag.constant == 0:
        return _each(builder, "div", z, w.real)
    dtype = z.real.dtype
    size, growth = _size(builder, *z, *w), 2.0**dtype.format.precision
    scale = where(apply("less", size, dtype.largest / 2), builder.constant(1, dtype), 0.5)
    scale = where(apply("less", size, dtype.largest / (2 * growth)), growth, scale)
    z, w = (_each(builder, "mul", each, scale) for each in (z, w))

    # Multiplying both by -i puts the larger part of the divisor first.
    turns = apply("less", apply("abs", w.real), apply("abs", w.imag))
    (a, b), (c, d) = (select(builder, turns, Pair(y, apply("negative", x)), Pair(x, y)) for x, y in (z, w))
    ratio = where(apply("equal", d, 0), 0, apply("div", d, c))
    dividend = Pair(apply("add", a, apply("mul", b, ratio)), apply("sub", b, apply("mul", a, ratio)))
    return _each(builder, "div", dividend, apply("add", c, apply("mul", d, ratio)))


def _reciprocal(builder: Builder, z: Pair) -> Pair:
    return _divide(builder, number_like(builder, z, 1), z)


def _exp(builder: Builder, z: Pair) -> Pair:
    apply, where, (x, y) = builder.apply, builder.where, z
    # The modulus may overflow where neither part does, so a large one is applied in two halves.
    is_large = apply("less", math.log(x.dtype.largest) - 1, x)
    factor = apply("exp", where(is_large, apply("mul", x, 0.5), x))
    turned = _each(builder, "mul", Pair(apply("cos", y), apply("sin", y)), factor)
    real, imag = _each(builder, "mul", turned, where(is_large, factor, 1))
    return Pair(real, where(apply("equal", y, 0), y, imag))


def _in_range(builder: Builder, z: Pair, undo: Callable[[float], float]) -> tuple[Pair, Value]:
    """`z` times a power of 4 that keeps its modulus normal, and `undo` of that factor."""
    dtype, size = z.real.dtype, _size(builder, *z)
    is_huge = builder.apply("less", dtype.largest / 4, size)
    is_tiny = builder.apply("less", size, 2.0 ** (4 - dtype.format.max_exponent))

    def chosen(value: Callable[[float], float]) -> Value:
        usual = builder.constant(value(1), dtype)
        return builder.where(
            is_huge, value(0.25), builder.where(is_tiny, value(4.0**dtype.format.precision), usual)
        )

    return _each(builder, "mul", z, chosen(float)), chosen(undo)


def _log(builder: Builder, z: Pair) -> Pair:
    apply = builder.apply
    scaled, offset = _in_range(builder, z, math.log)
    far = apply("sub", apply("log", apply("hypot", *scaled)), offset)
    # Near the unit circle, the rounding of the modulus would swamp its logarithm.
    large, small = _size(builder, *z), apply("minimum", *(apply("abs", part) for part in z))
    excess = apply("mul", apply("sub", large, 1), apply("add", large, 1))
    near = apply("mul", apply("log1p", apply("add", excess, apply("mul", small, small))), 0.5)
    is_near = builder.all([apply("less", 0.5, large), apply("less", large, 2)])
    return Pair(builder.where(is_near, near, far), apply("arctan2", z.imag, z.real))


def _sqrt(builder: Builder, z: Pair) -> Pair:
    apply, where, (x, y) = builder.apply, builder.where, z
    scaled, factor = _in_range(builder, z, lambda scale: scale**-0.5)
    square = apply("mul", apply("add", apply("abs", scaled.real), apply("hypot", *scaled)), 0.5)
    larger = apply("mul", apply("sqrt", square), factor)
    is_limit = builder.any([apply("equal", larger, 0), apply("equal", apply("abs", y), math.inf)])
    smaller = where(is_limit, y, apply("div", y, apply("mul", larger, 2)))
    # On the cut, the sign of a zero chooses the side.
    bits = builder.pure("bitcast", [y], TileType(DTYPES[f"int{y.dtype.bits}"], y.shape))
    is_below = where(apply("equal", y, 0), apply("less", bits, 0), apply("less", y, 0))
    leftward = Pair(apply("abs", smaller), where(is_below, apply("negative", larger), larger))
    return select(builder, apply("less", x, 0), leftward, Pair(larger, smaller))


def _whole_power(builder: Builder, z: Pair, count: int) -> Pair:
    if count < 0:
        return _reciprocal(builder, _whole_power(builder, z, -count))
    if count < 2:
        return z if count else number_like(builder, z, 1)
    half = _whole_power(builder, z, count // 2)
    square = multiply(builder, half, half)
    return multiply(builder, square, z) if count % 2 else square


def _pow(builder: Builder, z: Pair, w: Pair) -> Pair:
    if w.imag.constant == 0 and (exponent := w.real.constant) is not None:
        if exponent == 0.5:
            return _sqrt(builder, z)
        if abs(exponent) < _LEAST_GENERAL_POWER and exponent == int(exponent):
            return _whole_power(builder, z, int(exponent))
    power = _exp(builder, multiply(builder, w, _log(builder, z)))
    zero, one, nan = (number_like(builder, z, *parts) for parts in ([0], [1], [math.nan] * 2))
    of_zero = select(builder, builder.apply("less", 0, w.real), zero, nan)
    return select(builder, _is_zero(builder, w), one, select(builder, _is_zero(builder, z), of_zero, power))


RULES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "add": _by_parts("add"),
    "sub": _by_parts("sub"),
    "negative": _by_parts("negative"),
    "mul": multiply,
    "div": _divide,
    "reciprocal": _reciprocal,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "pow": _pow,
    "equal": lambda builder, z, w: (builder.all(_by_parts("equal")(builder, z, w)),),
    "not_equal": lambda builder, z, w: (builder.any(_by_parts("not_equal")(builder, z, w)),),
    "real": lambda builder, z: (z.real,),
    "imag": lambda builder, z: (z.imag,),
    "complex": lambda builder, real, imag: Pair(real, imag),
}
"""Each takes a `Pair` for a complex operand, and gives the parts of the result."""
