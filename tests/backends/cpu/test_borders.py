"""Indices that are folded back at the borders read a dense interior."""

import numpy as np
import pytest

from tests.support import kernel_of, small

FOLDS = {
    "tg.clamp(x, 0, n - 1)": "edge",
    "x % n": "wrap",
    "tg.where(x < 0, x + n, tg.where(x >= n, x - n, x))": "wrap",
    "tg.where(abs(x) >= n, 2 * n - 2 - abs(x), abs(x))": "reflect",
    "n - 1 - abs(n - 1 - abs(x))": "reflect",
    "tg.minimum(x % (2 * n), 2 * n - 1 - x % (2 * n))": "symmetric",
}
STENCIL = """
    y, n, total = tg.arange(4)[:, None, None], image.shape[1], 0
    for shift in (-reach, 1):
        x = tg.arange(40).valid(0, n - 40 * tg.block_idx())[:, None] + 40 * tg.block_idx() + shift
        total += tg.gather(image, [y, {fold}, tg.arange(3)])
    tg.store(total, out, tile_id=[0, tg.block_idx(), 0])
"""


@pytest.mark.parametrize(("fold", "mode"), FOLDS.items())
def test_a_folded_index_is_no_gather(fold, mode):
    kernel = kernel_of(["image", "out", "reach"], STENCIL.format(fold=fold))
    for width, reach in (5, 3), (40, 0), (41, 2), (131, 50):
        image = small((4, width, 3), np.int16)
        kernel[-(-width // 40)](image, out := np.zeros_like(image), reach)
        padded = np.pad(image, [(0, 0), (reach, 1), (0, 0)], mode)
        assert np.array_equal(out, padded[:, :width] + padded[:, -width:])
    assert "gathered" not in str(kernel.compile(image, out, 1).explain())


@pytest.mark.parametrize("shift", [2**63 - 20, -(2**63), -(2**61), 2**60 - 3])
def test_an_index_that_wraps_round_int64(shift):
    body = "tg.store(tg.gather(x, [tg.clamp(tg.arange(64) + shift, low, high)] ), out, offsets=[0])"
    x, out = np.arange(50), np.zeros(64, np.int64)
    kernel_of(["x", "out", "shift", "low", "high"], body)[1](x, out, shift, 3, 47)
    assert np.array_equal(out, np.clip(np.arange(64) + shift, 3, 47))


@pytest.mark.parametrize("divisor", [-7, 0, 1, 5, 100])
def test_a_remainder_by_any_number(divisor):
    out = np.zeros(70, np.int64)
    kernel_of(["out", "n"], "tg.store((tg.arange(70) - 9) % n, out, offsets=[0])")[1](out, divisor)
    assert np.array_equal(out, (np.arange(70) - 9) % (divisor or 1))


def test_overlapping_slices_compute_their_tile_once():
    body = """
        t = tg.exp(tg.load(x, [66], offsets=[0]))
        tg.store(t[:-2] + t[1:-1] + t[2:], out, offsets=[0])
    """
    kernel, x, out = kernel_of(["x", "out"], body), np.linspace(-1, 1, 60), np.zeros(58)
    kernel[1](x, out)
    assert np.allclose(out, np.convolve(np.exp(x), np.ones(3), "valid"))
    assert kernel.compile(x, out).text("loops").count("exp(") == 1


def test_a_tile_that_meets_no_edge_runs_without_clamps_or_masks():
    body = """
        y, x = tg.block_idx(1) * 8 + tg.arange(8)[:, None], tg.block_idx(0) * 16 + tg.arange(16)
        above = tg.gather(image, [tg.maximum(y - 1, 0) % image.shape[0], (x + 1) % image.shape[1]])
        tg.store(above, out, tile_id=[tg.block_idx(1), tg.block_idx(0)])
    """
    kernel, image = kernel_of(["image", "out"], body), small((29, 53), np.float32)
    kernel[4, 4](image, out := np.zeros_like(image))
    assert np.array_equal(out, np.roll(image, -1, 1)[[0, *range(28)]])
    stores = [line for line in kernel.compile(image, out).text("loops").splitlines() if " out[" in line]
    assert any("i1" in line and "floor_divide" not in line and "- i0" not in line for line in stores)
