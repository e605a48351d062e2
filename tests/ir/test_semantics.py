"""The NumPy meaning of elementwise ops, against literal values."""

from __future__ import annotations

import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest

from tegula.ir.ops import OPS
from tegula.ir.semantics import Array, as_array, evaluate
from tegula.ir.type_rules import ROUND_MODES
from tegula.ir.types import (
    DTYPES,
    DType,
    Number,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
    uint32,
    uint64,
)

pytestmark = pytest.mark.filterwarnings("error")
INT_MIN = -(2**31)


def array(values: list[Number], dtype: DType) -> Array:
    return np.stack([as_array(value, dtype) for value in values])


def assert_same(actual: Array, expected: list[Number], dtype: DType) -> None:
    """Compares as text, which tells the zeros apart and lets NaN equal NaN."""
    assert actual.dtype == dtype.numpy
    assert repr(actual.tolist()) == repr([float(value) for value in expected] if dtype.is_float else expected)


@pytest.mark.parametrize(
    ("name", "dtype", "operands", "expected"),
    [
        ("add", int8, [[127], [1]], [-128]),
        ("add", bfloat16, [[256, 256], [1, 3]], [256, 260]),
        ("mul", float16, [[300], [300]], [inf]),
        ("abs", int8, [[-128, -5]], [-128, 5]),
        ("negative", uint8, [[1]], [255]),
        ("div", int32, [[-7, 7, 5, INT_MIN], [2, -2, 0, -1]], [-3, -3, 0, INT_MIN]),
        ("floor_divide", int32, [[-7, 7, 5, INT_MIN], [2, -2, 0, -1]], [-4, -4, 0, INT_MIN]),
        ("remainder", int32, [[-7, 7, 5, INT_MIN], [3, -3, 0, -1]], [2, -2, 0, 0]),
        ("fmod", int32, [[-7, 7, 5, INT_MIN], [3, -3, 0, -1]], [-1, 1, 0, 0]),
        ("div", uint64, [[2**64 - 1], [2]], [2**63 - 1]),
        ("floor_divide", float64, [[1, -1, 1], [0.1, inf, 0]], [9, -1, inf]),
        ("remainder", float32, [[-7, 6, -1, 1], [3, -3, inf, 0]], [2, -0.0, inf, nan]),
        ("left_shift", int32, [[1, 1, 1], [31, 32, -1]], [INT_MIN, 0, 0]),
        ("right_shift", int32, [[-8, -8, 8, -8], [1, 32, 32, -1]], [-4, -1, 0, -1]),
        ("right_shift", uint8, [[200, 200], [1, 8]], [100, 0]),
        ("pow", int8, [[3, 0, 1, -1, -1, 2, 0], [5, 0, -3, -3, -2, -1, -1]], [-13, 1, 1, -1, 1, 0, 0]),
        ("pow", float32, [[-2, -2, nan, -0.0, -inf], [3, 0.5, 0, 0.5, 0.5]], [-8, nan, 1, 0, inf]),
        ("maximum", float32, [[nan, 1, 1], [1, nan, 2]], [nan, nan, 2]),
        ("minimum", bfloat16, [[nan, 1, 1], [1, nan, 2]], [nan, nan, 1]),
        ("relu", float32, [[nan, -1, -0.0, 2]], [nan, 0, 0, 2]),
        ("prelu", float32, [[-4, 4], [0.25, 0.25]], [-1, 4]),
        ("round", float32, [[0.5, 1.5, 2.5, -0.5]], [0, 2, 2, -0.0]),
        ("sigmoid", float64, [[-inf, -745, 0, inf]], [0, 5e-324, 0.5, 1]),
        ("erf", float64, [[-0.0, 1, inf]], [-0.0, 0.8427007929497149, 1]),
        ("rsqrt", float32, [[4, -0.0, -1]], [0.5, -inf, nan]),
        ("bitwise_not", bool_, [[True, False]], [False, True]),
    ],
)
def test_op(name: str, dtype: DType, operands: list[list[Number]], expected: list[Number]) -> None:
    assert_same(evaluate(name, [array(values, dtype) for values in operands], dtype), expected, dtype)


@pytest.mark.parametrize(
    ("source", "values", "dtype", "expected"),
    [
        (float32, [nan, inf, -inf, 1e10, -1.9], int32, [0, 2**31 - 1, INT_MIN, 2**31 - 1, -1]),
        (float64, [2.0**64, 2.0**63, -1], uint64, [2**64 - 1, 2**63, 0]),
        (int32, [257, -1], uint8, [1, 255]),
        (float32, [nan, -0.0, 0.5], bool_, [True, False, True]),
        (float32, [263, 257, nan, 2.0**-133], bfloat16, [264, 256, nan, 2.0**-133]),
        # Rounding these through a format in between would make them ties.
        (float64, [257 + 2.0**-40], bfloat16, [258]),
        (float64, [2049 + 2.0**-40], float16, [2050]),
        (int64, [2**60 + 2**36 + 1], float32, [2**60 + 2**37]),
        (int64, [2**60 + 2**52 + 1], bfloat16, [2**60 + 2**53]),
    ],
)
def test_default_conversion(
    source: DType, values: list[Number], dtype: DType, expected: list[Number]
) -> None:
    assert_same(evaluate("convert", [array(values, source)], dtype, round_mode=None), expected, dtype)


@pytest.mark.parametrize(
    ("source", "value", "dtype", "rint_round_floor_ceil_trunc_odd"),
    [
        (float32, 2.5, int32, [2, 3, 2, 3, 2, 3]),
        (float32, -1.5, int32, [-2, -2, -2, -1, -1, -1]),
        (float32, -0.5, float32, [-0.0, -1, -1, -0.0, -0.0, -1]),
        (float64, 0.49999999999999994, float64, [0, 0, 0, 1, 0, 1]),
        (float32, 2049, float16, [2048, 2050, 2048, 2050, 2048, 2050]),
        (float32, 1e6, float16, [inf, inf, 65504, inf, 65504, 65504]),
        (float32, -inf, float16, [-inf] * 6),
        (float64, -1e-300, float16, [-0.0, -0.0, -(2.0**-24), -0.0, -0.0, -(2.0**-24)]),
        (int32, -257, bfloat16, [-256, -258, -258, -256, -256, -258]),
        (int64, 2**53 + 1, float64, [2**53 + step for step in (0, 2, 0, 2, 0, 2)]),
        (uint64, 2**64 - 1, float32, [2**64 - step * 2**40 for step in (0, 0, 1, 0, 1, 1)]),
    ],
)
def test_round_modes(
    source: DType, value: Number, dtype: DType, rint_round_floor_ceil_trunc_odd: list[Number]
) -> None:
    results = [evaluate("convert", [as_array(value, source)], dtype, round_mode=mode) for mode in ROUND_MODES]
    assert_same(np.stack(results), rint_round_floor_ceil_trunc_odd, dtype)


def test_python_numbers_wrap_or_round_once() -> None:
    assert_same(array([-1, 2**70 + 3, True], uint8), [255, 3, 1], uint8)
    assert_same(array([2**80 + 2**56 + 1, -(10**400), 1e300], float32), [2**80 + 2**57, -inf, inf], float32)
    assert_same(array([0.1, 2**53 + 1], float64), [0.1, 2**53], float64)


def test_bitcast_and_where() -> None:
    assert_same(evaluate("bitcast", [array([1.0], float32)], uint32), [0x3F800000], uint32)
    operands = [array([True, False], bool_), as_array(1, bfloat16), as_array(2, bfloat16)]
    assert_same(evaluate("where", operands, bfloat16), [1, 2], bfloat16)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_scalars_give_arrays_of_the_result_dtype_without_warning(dtype: DType) -> None:
    for name, op in OPS.items():
        if op.elementwise and not op.early and dtype.kind in op.kinds and name != "where":
            result = bool_ if op.predicate else dtype
            operands = [as_array(value, dtype) for value in (dtype.limits[0], -1, 0)]
            value = evaluate(name, operands[: len(op.operands)], result)
            assert (type(value), value.shape, value.dtype) == (np.ndarray, (), result.numpy), name


def test_ml_dtypes_is_imported_only_for_bfloat16() -> None:
    program = (
        "import sys; from tegula.ir.semantics import as_array, evaluate; from tegula.ir.types import float16;"
        "evaluate('exp', [as_array(1, float16)], float16); assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
