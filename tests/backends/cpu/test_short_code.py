"""What keeps a large kernel's code short: shared micro-kernels, and plain loops for minor nests."""

import numpy as np
import pytest

from tests.support import kernel_of

PRODUCTS = """
    s = tg.load(a, [32, 32], tile_id=[0, 0], pad_value=0)
    t = tg.load(b, [32, 64], tile_id=[0, 0], pad_value=0)
    tg.store(((s @ s) @ t) + s.T @ t, out, tile_id=[0, 0])
"""
PASSES = """
    t = tg.load(a, [16, 32], tile_id=[0, 0])
    for _ in tg.static_range(6):
        t = tg.exp(t - tg.reduce_max(t, axis=0, keepdims=True))
        t = tg.exp(t - tg.reduce_max(t, axis=1, keepdims=True))
    tg.store(t, out, tile_id=[0, 0])
"""


def test_products_that_differ_in_strides_share_a_routine():
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((32, 32), (32, 64)))
    kernel, out = kernel_of(["a", "b", "out"], PRODUCTS), np.zeros_like(b)
    kernel[1](a, b, out)
    np.testing.assert_array_equal(out, a @ a @ b + a.T @ b)
    assert kernel.compile(a, b, out, target="avx2").text("llvm").count("define internal void @MicroK") == 1


@pytest.mark.parametrize("shape", [(16, 31), (5, 9)])
def test_minor_nests_are_right_at_edges(shape):
    a = expected = np.random.default_rng(0).standard_normal(shape, np.float32)
    kernel, out = kernel_of(["a", "out"], PASSES), np.zeros_like(a)
    kernel[1](a, out)
    for axis in (0, 1) * 6:
        expected = np.exp(expected - expected.max(axis, keepdims=True))
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    assert "# minor" in kernel.compile(a, out, target="avx2").text("loops")
