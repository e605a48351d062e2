"""Loops that carry tiles: taps read a padded copy, and strips stay in registers over the turns."""

import re

import numpy as np
import pytest

import tegula as tg

H, W = 4, 32


@tg.jit
def convolve(out, x, w, reach, MODE: tg.ConstExpr):
    top, left = tg.block_idx(1) * H, tg.block_idx(0) * W
    total = tg.zeros([H, W])
    for dy in range(-reach, reach + 1):
        for dx in range(-reach, reach + 1):
            if MODE == "clamp":
                rows = tg.clamp(top + dy + tg.arange(H)[:, None], 0, x.shape[0] - 1)
                tap = tg.gather(x, (rows, tg.clamp(left - dx + tg.arange(W), 0, x.shape[1] - 1)))
            elif MODE == "constant":
                tap = tg.load(x, [H, W], offsets=[top + dy, left - dx], pad_value=0)
            else:
                tap = tg.load(x, [H, W], offsets=[top + dy, left - dx], pad_mode=MODE)
            total += w[dy + reach, dx + reach] * tap
    tg.store(total, out, offsets=[top, left])


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def has_strips(kernel, *arguments):
    return bool(re.search(r"v\d+\[i0\] = .*v\d+\[i0\]", kernel.compile(*arguments).text("loops")))


@pytest.mark.parametrize("mode", ["constant", "wrap", "clamp"])
def test_taps_read_a_copy_while_it_has_room_and_the_array_otherwise(mode):
    x = whole_numbers(10, 75)
    out = np.empty_like(x)
    for reach in (0, 2, 31, 32):
        w = whole_numbers(2 * reach + 1, 2 * reach + 1)
        convolve[3, 3](out, x, w, reach, mode)
        padded = np.pad(x, reach, "edge" if mode == "clamp" else mode)
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape)
        np.testing.assert_array_equal(out, np.einsum("ijkl,kl->ij", windows, w[:, ::-1]))
    assert has_strips(convolve, out, x, w, 2, mode)
    assert "patch" in str(convolve.compile(out, x, w, 2, mode).explain())


def test_the_first_fault_of_the_turns_comes_before_any_tap_is_read():
    x = whole_numbers(H, W)
    with pytest.raises(tg.TegulaError, match=r"3 .*outside axis 1 of .*w"):
        convolve[1, 1](x.copy(), x, whole_numbers(2, 3), 2, "clamp")
    with pytest.raises(tg.TegulaError, match=r"outside axis 0 of .*x"):
        convolve[1, 1](x.copy(), x[:0], whole_numbers(5, 5), 2, "clamp")
    convolve[1, 1](out := x.copy(), x[:0], whole_numbers(5, 5), -1, "clamp")
    assert not out.any()


def test_taps_that_are_absent_leave_the_sum_alone():
    @tg.jit
    def filtered(out, x, w):
        total = tg.full([64], 1.0)
        for k in range(w.shape[0]):
            total += w[k] * tg.load(x, [64], offsets=[tg.block_idx(0) * 64 + k])
        tg.store(total, out, tile_id=[tg.block_idx(0)])

    x, w, out = whole_numbers(200), whole_numbers(11), np.empty(200, np.float32)
    filtered[4](out, x, w)
    np.testing.assert_array_equal(out, 1 + np.correlate(np.pad(x, (0, 10)), w))
    assert has_strips(filtered, out, x, w)


@pytest.mark.parametrize("stops", [False, True])
def test_several_tiles_and_a_scalar_go_round_together(stops):
    @tg.jit
    def recur(out, x, turns, STOPS: tg.ConstExpr):
        a = tg.load(x, [2, 128], tile_id=[0, tg.block_idx(0)])
        b, phase = a * 2, 1
        for turn in range(turns):
            if STOPS and not (a != b).any():
                break
            phase = (phase * 3 + turn) % 7
            a, b = b - a, tg.where(phase > 2, a, a + b)
        tg.store(a + 3 * b + phase, out, tile_id=[0, tg.block_idx(0)])

    x = np.arange(1, 601, dtype=np.int32).reshape(2, 300)
    a, b, phase, out = x, x * 2, 1, np.empty_like(x)
    for turn in range(9):
        phase = (phase * 3 + turn) % 7
        a, b = b - a, a if phase > 2 else a + b
        if stops and (a == b).all():
            break
    recur[3](out, x, 9, stops)
    np.testing.assert_array_equal(out, a + 3 * b + phase)
    assert has_strips(recur, out, x, 9, stops) != stops


def test_one_loop_over_rows_and_columns_with_a_mask_reads_a_copy():
    @tg.jit
    def dilate(out, x, shape):
        most = tg.zeros([H, 2 * W], dtype=tg.uint8)
        for k in range(15):
            if shape[k]:
                corner = [tg.block_idx(0) * H + k // 5 - 1, k % 5 - 2]
                most = tg.maximum(most, tg.load(x, [H, 2 * W], offsets=corner, pad_value=0))
        tg.store(most, out, tile_id=[tg.block_idx(0), 0])

    x, shape = whole_numbers(10, 50).astype(np.int8).view(np.uint8), whole_numbers(15) > 1
    dilate[3](out := np.empty_like(x), x, shape)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (2, 2)]), (3, 5))
    np.testing.assert_array_equal(out, windows[..., shape.reshape(3, 5)].max(-1))
    assert re.search(r"maximum\(v\d+\[i0\], t\d+\[", dilate.compile(out, x, shape).text("loops"))


def test_weights_that_are_worked_out_go_into_a_table():
    @tg.jit
    def blur(out, x, reach, start):
        total, weights = tg.zeros([256]), 0.0
        for k in range(-reach, reach + 1):
            weight = tg.exp(-k * k / 8)
            total += weight * tg.load(x, [256], offsets=[start + k], pad_value=1)
            weights += weight
        tg.store(total / weights, out, offsets=[0])

    x, out, w = whole_numbers(256), np.empty(256, np.float32), np.exp(-(np.arange(-4, 5) ** 2) / 8)
    blur[1](out, x, 4, 0)
    np.testing.assert_allclose(out, np.correlate(np.pad(x, 4, constant_values=1), w / w.sum()), atol=1e-6)
    blur[1](out, x, 4, 2**62)
    np.testing.assert_allclose(out, 1, atol=1e-6)
    assert has_strips(blur, out, x, 4, 0)
