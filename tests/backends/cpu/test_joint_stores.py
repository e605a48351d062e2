"""Stores that share their work are one pass, if they cannot meet."""

import numpy as np
import pytest

import tegula as tg
from tegula.views import TensorDescriptor, TensorView


def passes(kernel, *arguments):
    return len(kernel.compile(*arguments).explain().passes)


@tg.jit
def planes(out, x):
    t = tg.sqrt(tg.load(x, [4, 32], tile_id=[tg.block_idx(), 0])) * 2
    for q in tg.static_range(5):
        tg.store(t + q, out, offsets=[q, tg.block_idx() * 4, 0])


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_planes_of_one_array_are_one_pass(order):
    roots = np.arange(7 * 29.0).reshape(7, 29)
    out = np.zeros(np.take((4, 7, 29), order)).transpose(order)
    planes[2](out, roots**2)
    np.testing.assert_array_equal(out, 2 * roots + np.arange(4)[:, None, None])
    assert planes.compile(out, roots).scratch_bytes == 0


@tg.jit
def shifted(out, x, SHIFT: tg.ConstExpr):
    t = tg.sqrt(tg.load(x, [64], offsets=[0]))
    tg.store(t, out, offsets=[0])
    tg.store(-t, out, offsets=[SHIFT])


@pytest.mark.parametrize(("shift", "count"), [(64, 1), (63, 2), (1, 2), (0, 2)])
def test_the_later_of_two_stores_that_meet_wins(shift, count):
    roots, out, expected = np.arange(1.0, 65), np.zeros(128), np.zeros(128)
    shifted[1](out, roots**2, shift)
    expected[:64] = roots
    expected[shift : shift + 64] = -roots
    np.testing.assert_array_equal(out, expected)
    assert passes(shifted, out, roots, shift) == count


def test_a_stride_in_a_descriptor_proves_nothing():
    @tg.jit
    def kernel(out, x):
        view = TensorView(out, TensorDescriptor.strided([2, 64], [out.strides[0], 1]))
        t = tg.sqrt(tg.load(x, [64], offsets=[0]))
        tg.store(t, view[0], offsets=[0])
        tg.store(-t, view[1], offsets=[0])

    roots, out = np.arange(1.0, 65), np.zeros((9, 8))
    kernel[1](out, roots**2)
    np.testing.assert_array_equal(out.ravel(), [*roots[:8], *-roots])


@pytest.mark.parametrize("shift", [0, 3])
def test_joint_stores_may_overwrite_what_they_read(shift):
    @tg.jit
    def kernel(x, y, SHIFT: tg.ConstExpr):
        a, b = tg.load(x, [64], offsets=[-SHIFT], pad_value=0), tg.load(y, [64], offsets=[0])
        tg.store(a + b, x, offsets=[0])
        tg.store(a - b, y, offsets=[0])

    x, y = np.arange(64.0), np.arange(64.0) ** 2
    a, b = np.pad(x, (shift, 0))[:64], y.copy()
    kernel[1](x, y, shift)
    np.testing.assert_array_equal([x, y], [a + b, a - b])


def test_a_store_does_not_wait_past_a_load_of_its_array():
    @tg.jit
    def kernel(x, y):
        t = tg.load(x, [64], offsets=[0]) * 2
        tg.store(t, x, offsets=[0])
        tg.store(t + tg.load(x[::-1], [64], offsets=[0]), y, offsets=[0])

    x, y = np.arange(64.0), np.zeros(64)
    kernel[1](x, y)
    np.testing.assert_array_equal(y, 126)
