"""Integers are computed in narrow lanes, and divided by multiplying, with no change to any result."""

import random

import numpy as np
import pytest

import tegula as tg
from tests.fuzz.integers import formula
from tests.support import INTEGERS, compute, kernel_of, on_backends, sample, tile

pytestmark = on_backends("cpu")


def agree_with_the_interpreter(expressions, setup="", **inputs):
    with tg.backend("interpreter"):
        expected = compute(expressions, setup, **inputs)
    for expression, got, wanted in zip(expressions, compute(expressions, setup, **inputs), expected):
        np.testing.assert_array_equal(got, wanted, expression)


def with_extremes(dtype, count, seed=0):
    info, values = np.iinfo(dtype), sample(count, dtype, seed)
    ends = np.array([info.min, info.min + 1, info.max, info.max - 1, 0, 1], dtype)
    return np.random.default_rng(seed).permutation(np.concatenate([ends, ~ends, values[12:]]))


def check_random_formulas(seed):
    rng = random.Random(seed)

    def pick(*options):
        return rng.choice(options)

    dtype = pick(np.uint8, np.uint8, np.int8, np.uint16, np.int16, np.int32)
    uses = (
        "{}",
        "{}.to(tg.uint8)",
        "{}.to(tg.float32)",
        "{}.sum()",
        "{}.sum(0)",
        "{}.sum(1)",
        "tg.cumsum({}, 1)",
    )
    leaves, scalars = ["a", "b", "a", "b", "tg.arange(a.shape[1])"], ["m", "n"]
    values = [
        f"(a * 0 + {formula(pick, leaves, scalars, pick('tg.int32', 'tg.int64'), pick(1, 2, 3))})"
        for _ in uses
    ]
    columns = pick(64, 75)
    a, b = (tile(with_extremes(dtype, 3 * columns, each).reshape(3, -1)) for each in (seed, seed + 1))
    numbers = {"m": pick(-300, -5, -1, 0, 1, 10), "n": pick(3, 200, 70_000)}
    agree_with_the_interpreter([use.format(value) for use, value in zip(uses, values)], a=a, b=b, **numbers)


@pytest.mark.parametrize("seed", range(6))
def test_random_formulas_keep_their_values(seed):
    check_random_formulas(seed)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_by_one_divisor_is_exact(dtype):
    info = np.iinfo(dtype)
    divisors = [d for d in (0, 1, 7, 9, 64, 255, -1, -7, info.max, info.min) if info.min <= d <= info.max]
    a = with_extremes(dtype, 64)
    a[:24] = a[24:32].repeat(3) // 63 * 63 + np.tile([-1, 0, 1], 8).astype(dtype)
    a[24:36] = with_extremes(dtype, 12)
    constants = [f"a {sign} ({d})" for d in divisors if d for sign in ("//", "%")]
    by_row = ["a // d[:, None]", "a % d[:, None]"]
    agree_with_the_interpreter(constants + by_row, a=tile(a), d=tile(np.array(divisors, dtype)))


def test_sums_have_room_for_their_extremes():
    a, b = tile(np.full(4096, 255, np.uint8)), tile(np.full(4096, -32768, np.int16))
    sums = ["a.sum()", "(a > 0).sum()", "a[:257].sum()", "a[:258].sum()", "(b.to(tg.int64) * b).sum()"]
    sums += ["tg.cumsum(a > 0, 0)[-1]", "abs(a.to(tg.int32) - (~a).to(tg.int32)).sum()"]
    sums += ["(b.to(tg.int32) * b).sum()", "tg.cumsum(b.to(tg.int32) * 999, 0).to(tg.int32)[-1]"]
    expected = [
        4096 * 255,
        4096,
        65535,
        65790,
        2**42,
        4096,
        4096 * 255,
        2**42,
        -(2**27) * 999 % 2**32 - 2**32,
    ]
    assert [int(total) for total in compute(sums, a=a, b=b)] == expected


def test_limits_on_floats_keep_nan_and_the_sign_of_zero():
    x = np.resize(
        np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, -300.7, 254.5, 255.5, 3e9, -0.6], np.float32), 64
    )
    limited = [
        "tg.clamp(x, 0, 255)",
        "tg.clamp(x, 5, 90)",
        "tg.clamp(x, -127.5, 127.5)",
        "tg.minimum(x, -3)",
        "x",
    ]
    converted = [f"{each}.to(tg.{dtype})" for each in limited for dtype in ("uint8", "int8", "int64")]
    agree_with_the_interpreter([*converted, *(f"1 / {each}" for each in limited)], x=tile(x))


def loops_of(value, source, result):
    body = f"a, b = [tg.load(x, [1024], tile_id=[n]) for n in (0, 1)]\ntg.store({value}, out, offsets=[0])"
    return kernel_of(["out", "x"], body).compile(np.zeros(1024, result), np.zeros(2048, source)).text("loops")


def test_pixels_widened_by_the_user_stay_in_narrow_lanes():
    text = loops_of("(a.to(tg.int32) * b.to(tg.int32) + 127) // 255", np.uint8, np.uint8)
    assert "multiply_high(add(mul(uint16(" in text and "int32(" not in text


def test_the_textbook_count_of_bits_is_one_operation():
    setup = """
        v = a - ((a >> 1) & 0x55555555)
        v = (v & 0x33333333) + ((v >> 2) & 0x33333333)
        v = (((v + (v >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24
    """
    a = with_extremes(np.uint32, 64)
    np.testing.assert_array_equal(compute(["v"], setup, a=tile(a))[0], np.bitwise_count(a))
    body = f"\n        a = tg.load(x, [64], offsets=[0]){setup}    tg.store(v, x, offsets=[0])"
    assert "bitwise_count" in kernel_of(["x"], body).compile(a).text("loops")


def test_scratch_holds_narrow_integers():
    assert "scan add <- int16(" in loops_of("tg.cumsum(a > b, 0)", np.uint8, np.int64)
    a = tile(with_extremes(np.int32, 75))
    agree_with_the_interpreter(["(tg.cumsum(a, 0) + 5).to(tg.int32)", "tg.cumsum(a & 7, 0) % 9"], a=a)
