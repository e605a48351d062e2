"""Operands for elementwise ops, and checks of their results, for any back end."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mpmath
import numpy as np

from tegula.ir.ops import OPS
from tegula.ir.semantics import Array, as_array, evaluate
from tegula.ir.type_rules import ROUND_MODES
from tegula.ir.types import DTYPES, DType, bool_, float64, int32

INTERNAL = ["multiply_high", "philox_low", "philox_high"]
"""The elementwise ops that a kernel cannot call by name."""
ELEMENTWISE = [name for name, op in OPS.items() if op.elementwise and not op.early and name not in INTERNAL]
ELEMENTARY = [name for name in ELEMENTWISE if OPS[name].approximate and OPS[name].operands == ("a",)]


class Case(NamedTuple):
    name: str
    source: DType
    result: DType
    lanes: int
    round_mode: str | None = None

    @property
    def attributes(self) -> dict[str, Any]:
        return {"round_mode": self.round_mode} if self.name == "convert" else {}

    @property
    def operand_dtypes(self) -> list[DType]:
        return [bool_ if operand == "mask" else self.source for operand in OPS[self.name].operands]


def random_bits(dtype: DType, count: int, seed: int = 0) -> Array:
    raw = np.random.default_rng(seed).integers(
        0, 2 if dtype.is_bool else 256, count * dtype.itemsize, np.uint8
    )
    return raw.view(dtype.numpy)


def edge_values(dtype: DType) -> Array:
    values: list[Any] = [0, 1, 2, 3, 7, 100, dtype.bits - 1, dtype.bits, *dtype.limits]
    if dtype.is_float:
        precision, max_exponent = dtype.format
        largest = math.ldexp(2 - 2.0 ** (1 - precision), max_exponent)
        tiny = math.ldexp(1, 1 - max_exponent)
        values += [0.0, 0.1, 0.5, 1.5, 2.5, math.nan, largest, tiny, tiny * 2.0 ** (1 - precision)]
    return np.array([as_array(sign * value, dtype) for value in values for sign in (1, -1)], dtype.numpy)


def sample_operands(case: Case) -> list[Array]:
    """Every combination of edge values, then random bits, then random numbers of ordinary size."""
    dtypes = case.operand_dtypes
    grids = np.meshgrid(*map(edge_values, dtypes))
    ordinary = np.random.default_rng(1).normal(size=(2, len(dtypes), 2000))
    return [
        np.concatenate(
            [grid.ravel(), random_bits(dtype, 2000, seed), evaluate("convert", [numbers], dtype)],
        )
        for seed, (dtype, grid, numbers) in enumerate(zip(dtypes, grids, ordinary[0] * 8 * 20 ** ordinary[1]))
    ]


def rounding_boundaries(dtype: DType) -> Array:
    """Numbers with few bits set, and their neighbours: ties and near-ties of every narrower format."""
    if dtype.bits <= 16:
        return (
            np.arange(2 if dtype.is_bool else 1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
        )
    rng, unsigned, count = np.random.default_rng(2), np.dtype(f"u{dtype.itemsize}"), 8000
    if dtype.is_float:
        exponents = np.concatenate([rng.integers(-155, 130, count // 2), rng.integers(-28, 66, count // 2)])
        start = evaluate("convert", [np.ldexp(rng.uniform(-2, 2, count), exponents)], dtype)
    else:
        start = random_bits(dtype, count) >> rng.integers(0, dtype.bits, count).astype(dtype.numpy)
    cleared = rng.integers(0, dtype.bits - 6, count).astype(unsigned)
    bits = start.view(unsigned) >> cleared << cleared
    return np.concatenate([bits - 1, bits, bits + 1]).view(dtype.numpy)


@np.errstate(all="ignore")
def ulp_errors(actual: Array, exact: Array, dtype: DType) -> Array:
    """Errors against float64 values. A wrong sign, NaN or infinity is an infinite error."""
    precision, max_exponent = dtype.format
    actual, rounded = actual.astype(np.float64), evaluate("convert", [exact], dtype).astype(np.float64)
    exponent = np.frexp(np.maximum(np.abs(exact), math.ldexp(1, 1 - max_exponent)))[1]
    errors = np.ldexp(np.abs(actual - exact), precision - exponent)
    errors = np.where(np.isfinite(rounded), errors, np.where(actual == rounded, 0, np.inf))
    errors = np.where(np.isnan(errors) | (np.signbit(actual) != np.signbit(exact)), np.inf, errors)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)


def ulp_limit(name: str) -> int:
    return 2 if name in ("exp", "exp2", "log", "log2") else 4


@np.errstate(all="ignore")
def check(run: Callable[..., Array], case: Case, operands: Sequence[Array]) -> None:
    actual = run(case, *operands)
    if OPS[case.name].approximate and case.source.is_float:
        exact = evaluate(case.name, [operand.astype(np.float64) for operand in operands], float64)
        wrong = ulp_errors(actual, exact, case.result) > (
            1 if case.result.bits == 16 else ulp_limit(case.name)
        )
    else:
        exact = evaluate(case.name, operands, case.result, **case.attributes)
        bits = f"u{case.result.itemsize}"
        wrong = (actual.view(bits) != exact.view(bits)) & ((actual == actual) | (exact == exact))
    examples = [([x[i] for x in operands], actual[i], exact[i]) for i in np.flatnonzero(wrong)[:3]]
    assert not examples, f"{case}: (operands, actual, expected) {examples}"


def conversion_cases(source: DType, lanes: int) -> list[Case]:
    return [
        Case("convert", source, result, lanes, mode)
        for result in DTYPES.values()
        for mode in (None, *(ROUND_MODES if result.is_float or (source.is_float and result is int32) else ()))
    ]


def sweep_arguments(dtype: DType, count: int) -> Array:
    """Arguments of every size, with many where the functions change fastest or cancel."""
    rng = np.random.default_rng(3)
    overflow = (dtype.format.max_exponent + 1) * 1.2
    parts = [
        rng.uniform(-overflow, overflow, count),
        rng.uniform(-10, 10, count),
        rng.uniform(-2, 2, count),
        rng.normal(size=count) * 2.0 ** rng.uniform(-30, 40, count),
        1 + rng.normal(size=count) * 2.0 ** rng.uniform(-24, -2, count),
        np.rint(2.0 ** rng.uniform(0, 38, count)) * (math.pi / 2),
        rng.uniform(0, math.sqrt(overflow), count),
    ]
    return np.concatenate([np.concatenate(parts).astype(dtype.numpy), random_bits(dtype, count)])


EXACT: dict[str, Callable[..., Any]] = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "pow": mpmath.power,
    "arcsin": mpmath.asin,
    "arccos": mpmath.acos,
    "arctan": mpmath.atan,
}


def float64_errors(name: str, actual: Array, *operands: Array) -> list[float]:
    """Errors in ulp against mpmath, where the result is a normal number."""
    function = EXACT.get(name) or getattr(mpmath, name)
    normal = np.isfinite(actual) & (np.abs(actual) > 1e-307) & (np.abs(operands[0]) < 1e30)
    with mpmath.workprec(90):
        return [
            float(abs(function(*map(mpmath.mpf, arguments)) - value) / math.ulp(value))
            for value, *arguments in zip(*(array[normal].tolist() for array in (actual, *operands)))
        ]


def point_arguments(dtype: DType, count: int) -> tuple[Array, Array]:
    """Coordinates of points in all directions, from the subnormals up to the largest numbers."""
    rng, (precision, max_exponent) = np.random.default_rng(5), dtype.format
    exponents = rng.integers(-max_exponent - precision, max_exponent + 2, count)
    y, x = np.ldexp(rng.uniform(-1, 1, (2, count)), exponents).astype(dtype.numpy)
    return y, x


def power_arguments(dtype: DType, count: int) -> tuple[Array, Array]:
    """Bases, and exponents that spread the results over the whole range."""
    rng, span = np.random.default_rng(4), dtype.format.max_exponent * 1.1
    bases = (2.0 ** (rng.uniform(-1, 1, count) * rng.choice([1e-3, 0.6, 2, 120], count))).astype(dtype.numpy)
    return bases, (rng.uniform(-span, span, count) / np.log2(np.where(bases == 1, 2, bases))).astype(
        dtype.numpy
    )
