import math

import numpy as np
import pytest

from tests.support import DTYPES, FLOATS, INTEGERS, bfloat16, check, compute, sample, tile, typed, wide

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

SHAPE = 3, 19
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5]
COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
UNARY = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "round", "negative", "reciprocal")},
    **{name: getattr(np, name) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p", "log2")},
    **{name: getattr(np, name) for name in ("arccos", "arcsin", "arctan", "log10", "sign")},
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "relu": lambda a: np.maximum(a, 0),
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
}


def operands(dtype):
    """Two arrays in which awkward values meet each other."""
    a, b = sample(SHAPE, dtype, 1), sample(SHAPE, dtype, 2)
    if dtype in FLOATS:
        a[0, :8], b[1, :8], a[2, :8], b[2, :8] = SPECIALS, SPECIALS, SPECIALS, np.roll(SPECIALS, 1)
    elif dtype in INTEGERS:
        a[0, :2], b[0] = (np.iinfo(dtype).min, np.iinfo(dtype).max), np.arange(-1, 18).astype(dtype)
    b[1, 8:12] = a[1, 8:12]
    return a, b


def of_dtype(dtype, table):
    return {expression: typed(values, dtype) for expression, values in table.items()}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_unary_functions_of_floats(dtype):
    a, _ = operands(dtype)
    table = of_dtype(dtype, {f"tg.{name}(a)": function(wide(a)) for name, function in UNARY.items()})
    check(table, a=tile(a))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kinds_of_numbers(dtype):
    a, _ = operands(dtype)
    table = {f"a.{name}()": getattr(np, name)(wide(a)) for name in ("isnan", "isinf", "isfinite")}
    check(of_dtype(bool, table), a=tile(a))


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 11), (np.float64, 23)])
def test_whole_results_of_elementary_functions_are_exact(dtype, count):
    powers = np.array([float(10**n) for n in range(count)], dtype)
    table = {"a.log10()": np.arange(count), "(a * 0).erfc()": 1, "(a / a).arccos()": 0}
    table["tg.hypot(a * 0 + 3, -4)"] = 5
    for (expression, expected), actual in zip(table.items(), compute(table, a=tile(powers))):
        assert (actual == expected).all(), expression


def test_unary_functions_are_methods_and_take_scalars():
    a = np.array([0.75])
    check({f"a.{name}()": function(a) for name, function in UNARY.items()}, a=tile(a))
    check({f"tg.{name}(a)": function(0.75) for name, function in UNARY.items()}, a=0.75)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arithmetic_of_floats(dtype):
    narrow = operands(dtype)
    a, b = map(wide, narrow)
    table = {
        "tg.add(a, b)": a + b,
        "tg.sub(a, b)": a - b,
        "tg.mul(a, b)": a * b,
        "tg.div(a, b)": a / b,
        "a / b": a / b,
        "a // b": a // b,
        "a % b": a % b,
        "tg.remainder(a, b)": a % b,
        "tg.fmod(a, b)": np.fmod(a, b),
        "tg.pow(a, b)": a**b,
        "tg.arctan2(a, b)": np.arctan2(a, b),
        "tg.hypot(a, b)": np.hypot(a, b),
        "a ** 2": a**2,
        "a ** 3": a**3,
        "2 ** a": 2**a,
        "1 - a": 1 - a,
        "-a": -a,
        "tg.maximum(a, b)": np.maximum(a, b),
        "tg.minimum(a, b)": np.minimum(a, b),
        "tg.clamp(a, -1, 0.5)": np.clip(a, -1, 0.5),
        "tg.prelu(a, b)": np.where(a > 0, a, a * b),
        "tg.where(a < b, a, 2)": np.where(a < b, a, 2),
    }
    check(of_dtype(dtype, table), a=tile(narrow[0]), b=tile(narrow[1]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_arithmetic_of_integers(dtype):
    a, b = operands(dtype)
    inexact_negative = (a % b != 0) & ((a < 0) != (b < 0))
    table = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "tg.div(a, b)": a // b + inexact_negative,
        "a // b": a // b,
        "a % b": a % b,
        "a // 7": a // 7,
        "a % 8": a % 8,
        "tg.fmod(a, b)": np.fmod(a, b),
        "a ** (b & 7)": a ** (b & 7),
        "tg.left_shift(a, b)": a << b,
        "tg.right_shift(a, b)": a >> b,
        "a << 3": a << 3,
        "a >> 100": a >> 100,
        "tg.bitwise_and(a, b)": a & b,
        "tg.bitwise_or(a, b)": a | b,
        "tg.bitwise_xor(a, b)": a ^ b,
        "tg.bitwise_not(a)": ~a,
        "-a": -a,
        "abs(a)": abs(a),
        "tg.relu(a)": np.maximum(a, 0),
        "tg.sign(a)": np.sign(a),
        "tg.floor(a)": a,
        "tg.maximum(a, b)": np.maximum(a, b),
        "tg.minimum(a, b)": np.minimum(a, b),
        "tg.clamp(a, max=9)": np.minimum(a, 9),
        "tg.prelu(a, b)": np.where(a > 0, a, a * b),
    }
    reals = {"a / b": wide(a) / wide(b), "tg.hypot(a, b)": np.hypot(wide(a), wide(b))}
    counts = {"a.bitwise_count()": np.bitwise_count(a), "tg.bitwise_count(a > 0)": np.bitwise_count(a > 0)}
    table = of_dtype(dtype, table) | of_dtype(np.float64, reals) | of_dtype(np.uint8, counts)
    check(table, a=tile(a), b=tile(b))


def test_logic_of_bools():
    a, b = operands(np.dtype(bool))
    table = {"a & b": a & b, "a | b": a | b, "a ^ b": a ^ b, "~a": ~a, "a + b": a + b, "a * b": a * b}
    table |= {"tg.maximum(a, b)": a | b, "tg.where(a, b, True)": ~a | b}
    check(of_dtype(bool, table), a=tile(a), b=tile(b))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_comparisons(dtype):
    a, b = operands(dtype)
    table = {}
    for name, symbol in COMPARISONS.items():
        table[f"tg.{name}(a, b)"] = table[f"a {symbol} b"] = getattr(np, name)(a, b)
    check(of_dtype(bool, table), a=tile(a), b=tile(b))


@pytest.mark.parametrize(
    "shapes", [((5, 1), (7,)), ((), (2, 3)), ((2, 1, 33), (3, 1)), ((2, 1, 3, 1, 2), (3, 1, 5, 1))], ids=str
)
def test_broadcasting(shapes):
    a, b = (sample(shape, np.float32, seed) for seed, shape in enumerate(shapes))
    check({"a - b": a - b, "tg.where(a > 0, b, a)": np.where(a > 0, b, a)}, a=tile(a), b=tile(b))


def test_promotion_of_tiles():
    dtypes = {"b": bool, "i8": "i1", "u8": "u1", "i32": "i4", "u32": "u4", "i64": "i8", "u64": "u8"}
    dtypes |= {"f16": "f2", "bf16": bfloat16, "f32": "f4", "f64": "f8"}
    results = {
        "b + i8": "i1",
        "i8 + u8": "i2",
        "u8 + i32": "i4",
        "i32 + u32": "i8",
        "u32 + u64": "u8",
        "i64 + u64": "f8",
        "i64 + f16": "f2",
        "b + bf16": bfloat16,
        "f16 + bf16": "f4",
        "bf16 + f32": "f4",
        "f32 + f64": "f8",
        "tg.where(b, i8 + 1, f16)": "f2",
    }
    inputs = {name: tile(np.ones(3, dtype)) for name, dtype in dtypes.items()}
    check({expression: typed([2] * 3, dtype) for expression, dtype in results.items()}, **inputs)


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    table = {
        "i8 + 100": typed([-56], np.int8),
        "i8 + n": typed([103], np.int8),
        "i8 + tg.block_idx()": typed([100], np.int8),
        "i8 + strong": typed([103], np.int32),
        "i8 + np.int16(100)": typed([200], np.int16),
        "i8 * 0.5": typed([50], np.float64),
        "i8 * 0.5 + f16": typed([52], np.float16),
        "f16 * x": typed([0.2], np.float16),
        "f16 * (x * n)": typed([0.6], np.float16),
        "f16 + tg.full([1], 1.0)": typed([3], np.float16),
        "f16 + tg.zeros([1])": typed([2], np.float32),
        "x * n": typed(0.1 * 3, np.float64),
        "n / 2": typed(1.5, np.float64),
        "(n > 0) + (n > 1)": typed(2, np.int64),
    }
    tiles = {"i8": tile(np.array([100], np.int8)), "f16": tile(np.array([2], np.float16))}
    check(table, n=3, x=0.1, strong=np.int32(3), **tiles)


def test_integers_compare_exactly_across_dtypes():
    table = {
        "u8 < 300": [True, True],
        "u8 > minus": [True, True],
        "u8 == -1": [False, False],
        "u64 > i64": [True, True],
        "i64 >= u64": [False, False],
        "u64 != minus": [True, True],
        "u64 == 2**64 - 1": [False, True],
        "i64 < 2**63": [True, True],
        "u8 > -2**70": [True, True],
    }
    arrays = {
        "u8": np.uint8([0, 255]),
        "u64": np.uint64([2**62 + 1, 2**64 - 1]),
        "i64": np.int64([2**62, -1]),
    }
    check(table, minus=-1, **{name: tile(array) for name, array in arrays.items()})


def test_constants_fold_with_the_arithmetic_of_run_time():
    forms = ["{i} + {i}", "{i} // 0", "tg.div(-{i}, 7)", "{i} << 9", "{h} + 1", "({h} * 1000).to(tg.int8)"]
    expected = [-56, 0, -14, 0, 2048, 127]
    table = {}
    for names in (
        {"i": "i", "h": "h"},
        {"i": "tg.full([], 100, tg.int8)", "h": "tg.full([], 2048, tg.float16)"},
    ):
        table |= {form.format(**names): value for form, value in zip(forms, expected)}
    check(table, ulps=0, i=np.int8(100), h=np.float16(2048))


def test_creation():
    table = {
        "tg.zeros([2, 3])": typed(np.zeros((2, 3)), np.float32),
        "tg.zeros(5, np.uint8)": typed([0] * 5, np.uint8),
        "tg.full([2], 7, tg.int16)": typed([7, 7], np.int16),
        "tg.full([2], n)": typed([5, 5], np.int64),
        "tg.full([2], -inf, tg.bfloat16)": typed([-np.inf] * 2, bfloat16),
        "tg.zeros_like(a)": typed([0] * 3, np.float16),
        "tg.full_like(a, n)": typed([5] * 3, np.float16),
        "tg.arange(37)": typed(np.arange(37), np.int64),
        "tg.arange(1)": [0],
        "tg.ramp(n, -n, 3)": [5, 0, -5],
        "tg.ramp(0.5, 0.25, 3)": [0.5, 0.75, 1],
        "tg.ramp(np.int8(120), n, 3)": typed([120, 125, -126], np.int8),
    }
    check(table, n=5, a=tile(np.ones(3, np.float16)))
