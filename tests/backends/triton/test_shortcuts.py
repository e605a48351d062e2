"""Indices in 32 bits and an `exp2` that flushes are used where they change nothing, and only there."""

import numpy as np
import pytest

import tegula as tg
from tegula.backends.triton.abi import SHORT_AXIS_LIMIT
from tests.support import kernel_of, on_backends

pytestmark = on_backends("triton")

EXPONENTS = np.array([-np.inf, -150, -149, -130, -127, -126, -1, 0, 3, 127, 128, np.nan], np.float32)


@pytest.mark.parametrize(
    ("value", "flushes"),
    [
        ("tg.where(a < -126, 0, tg.exp2(a))", True),
        ("tg.exp2(a) + 1", True),
        ("tg.exp2(a).to(tg.float16)", True),
        ("tg.exp2(a)", False),
        ("tg.where(a < -128, 0, tg.exp2(a))", False),
        ("tg.where(a < -126, -0.0, tg.exp2(a))", False),
        ("tg.where(-a < -126, 0, tg.exp2(a))", False),
        ("tg.exp2(a) + 2.0**-126", False),
        ("(tg.exp2(a) + 1) * tg.exp2(a)", False),
        ("tg.exp2(a).to(tg.bfloat16)", False),
    ],
)
def test_subnormal_powers_are_flushed_only_where_they_cannot_be_seen(value, flushes):
    kernel = kernel_of(["out", "x"], f"a = tg.load(x, [12], tile_id=0); tg.store({value}, out, tile_id=0)")
    found, expected = np.zeros((2, 12), np.float32)
    kernel[1](found, EXPONENTS)
    with tg.backend("interpreter"):
        kernel[1](expected, EXPONENTS)
    np.testing.assert_allclose(found, expected, rtol=3e-7)
    source = kernel.compile(found, EXPONENTS, target="cuda:sm_90").text("triton")
    assert ("ex2.approx.f32" not in source) == flushes


@pytest.mark.parametrize("n", [0, 7, SHORT_AXIS_LIMIT - 1, SHORT_AXIS_LIMIT, 2**31 + 5])
def test_indices_are_exact_on_both_sides_of_32_bits(n):
    formula = "(n * 7 - i) // (i + 1) + (n * 9 + i) % 1000 + (n * n > i) + (i - n) % (n + 1)"
    body = f"n, i = x.shape[0], tg.arange(8); tg.store({formula}, out, tile_id=0)"
    out = np.zeros(8, np.int64)
    kernel_of(["out", "x"], body)[1](out, np.broadcast_to(np.int8(0), n))
    assert out.tolist() == [eval(formula, {"n": n, "i": i}) for i in range(8)]


def test_a_loop_over_a_short_axis_compares_and_counts_in_32_bits():
    body = """
        total = tg.zeros([64])
        for k in range(tg.num_tiles(x, 0, 64)):
            total += (k * 64 + tg.arange(64) < x.shape[0] - 3).to(tg.float32)
        tg.store(total, out, tile_id=0)
        """
    kernel, out = kernel_of(["out", "x"], body), np.zeros(64, np.float32)
    for n, is_wide in (200, False), (SHORT_AXIS_LIMIT, True):
        ttir = kernel.compile(out, np.broadcast_to(np.int8(0), n), target="cuda:sm_90").text("ttir")
        assert ("xi64>" in ttir) == is_wide
