"""Strips cover only what is used of a tile, and strided taps read a copy with its phases apart."""

import re

import numpy as np
import pytest

import tegula as tg


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@tg.jit
def depthwise(out, x, w, FROM_INPUT: tg.ConstExpr):
    total = tg.load(x, [8, 256], offsets=[0, 0], pad_value=0) if FROM_INPUT else tg.zeros([8, 256])
    for k in range(5):
        total += tg.load(x, [8, 256], offsets=[k - 2, 0], pad_value=0) * tg.load(w, [256], offsets=[k, 0])
    tg.store(total, out, offsets=[0, 0])


@pytest.mark.parametrize("from_input", [False, True])
def test_strips_that_overlap_add_each_tap_once(from_input):
    for rows, columns, weights in (8, 256, 256), (5, 201, 201), (1, 65, 65), (7, 3, 3), (6, 150, 140):
        x, w = whole_numbers(rows, columns), whole_numbers(5, weights)
        depthwise[1](out := np.empty_like(x), x, w, from_input)
        padded, expected = np.pad(x, [(2, 2), (0, 0)]), x * from_input
        for k in range(5):
            expected[:, :weights] += padded[k : k + rows, :weights] * w[k]
        np.testing.assert_array_equal(out[:, :weights], expected[:, :weights])
    assert re.search(r"v\d+\[i0\] = .*minimum", depthwise.compile(out, x, w, from_input).text("loops"))


def test_tiles_that_are_interleaved_are_worked_out_as_far_as_the_result_is_stored():
    @tg.jit
    def spread(out, x):
        even, odd = tg.zeros([8, 64]), tg.zeros([8, 64])
        for k in range(x.shape[0]):
            rows = tg.load(x, [9, 64], offsets=[k, 0, 0], pad_value=0)
            even, odd = even + rows[:-1], odd + rows[1:]
        tg.store(tg.interleave(even, odd, axis=0), out, offsets=[0, 0])

    for rows, columns in (1, 64), (5, 33), (6, 7), (15, 50), (16, 64):
        x, out = whole_numbers(3, rows // 2 + 1, columns), np.empty((rows, columns), np.float32)
        spread[1](out, x)
        np.testing.assert_array_equal(out, x.sum(0)[np.arange(1, rows + 1) // 2])


def test_a_tile_that_is_also_reduced_is_worked_out_whole():
    @tg.jit
    def smooth(out, total, x):
        sums = tg.zeros([256])
        for k in range(4):
            sums += tg.load(x, [256], offsets=[k], pad_value=0)
        tg.store(sums, out, offsets=[0])
        total[0] = sums.sum()

    x, out, total = whole_numbers(300), np.empty(70, np.float32), np.empty(1, np.float32)
    smooth[1](out, total, x)
    expected = np.correlate(x, np.ones(4))[:256]
    np.testing.assert_array_equal(out, expected[:70])
    assert total[0] == expected.sum()


@pytest.mark.parametrize("step", [1, 2, 3])
def test_taps_that_are_slices(step):
    @tg.jit
    def decimate(out, x, w, STEP: tg.ConstExpr):
        total = tg.zeros([128])
        for k in range(w.shape[0]):
            total += w[k] * tg.load(x[k::STEP], [128], tile_id=[tg.block_idx()])
        tg.store(total, out, tile_id=[tg.block_idx()])

    for length, count in (1000, 1), (1000, 2), (1000, 20), (384, 7), (5, 9), (1500, 1025):
        x, w = whole_numbers(length), whole_numbers(count)
        expected = np.correlate(np.pad(x, (0, count - 1)), w)[::step]
        decimate[tg.ceildiv(len(expected), 128)](out := np.empty_like(expected), x, w, step)
        np.testing.assert_array_equal(out, expected)
    assert "patch" in str(decimate.compile(out, x, w, step).explain())


@pytest.mark.parametrize("name", ["add", "maximum"])
def test_a_window_of_integers_goes_one_axis_at_a_time(name):
    @tg.jit
    def window(out, x, ADDS: tg.ConstExpr):
        top, left = tg.block_idx(1) * 8, tg.block_idx(0) * 64
        total = tg.zeros([8, 64], dtype=tg.int16)
        for dy in range(-2, 2):
            for dx in range(5):
                tap = tg.load(x, [8, 64], offsets=[top + dy, left - dx], pad_value=3)
                total = total + tap if ADDS else tg.maximum(tap, total)
        tg.store(total, out, offsets=[top, left])

    x = np.random.default_rng(0).integers(-30000, 30000, (13, 100), np.int16)
    window[2, 2](out := np.empty_like(x), x, name == "add")
    taps = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(2, 1), (4, 0)], constant_values=3), (4, 5))
    np.testing.assert_array_equal(out, getattr(np, name).reduce(taps, (2, 3), np.int16, initial=0))
    assert "along one axis" in str(window.compile(out, x, name == "add").explain())
