"""Each tile in scratch lies as its uses want it, and a column-major left operand is read as it lies."""

import numpy as np
import pytest

from tests.support import kernel_of, small

LOOP = """
    queries, acc = tg.load(q, [ROWS, 32], offsets=[-1, 0]), 0.0
    for step in range(tg.num_tiles(k, 0, [48, 32])):
        keys = tg.load(k, [48, 32], tile_id=[step, 0])
        scores = queries @ keys.T {extra}
        acc += (scores - scores.max(1, keep_dims=True)) @ keys
    tg.store(acc, out, offsets=[-1, 0])
"""
BIAS = "+ tg.load(q, [ROWS, 48], offsets=[-1, 0], pad_value=0) * 0"


@pytest.mark.parametrize(
    ("rows", "extra", "by_columns"), [(32, "", True), (64, "", True), (48, "", True), (5, BIAS, False)]
)
def test_keys_are_transposed_only_where_tiles_stay_in_rows(rows, extra, by_columns):
    kernel = kernel_of(["q", "k", "out"], LOOP.format(extra=extra), ROWS=rows)
    for queries, keys in (rows - 1, 96), (3, 50), (rows // 2 + 1, 1):
        q, k = small((queries, 20), np.float32), small((keys, 20), np.float32)
        kernel[1](q, k, out := np.zeros_like(q))
        parts = np.split(k, range(48, keys, 48))
        assert np.array_equal(out, sum((q @ p.T - (q @ p.T).max(1, keepdims=True)) @ p for p in parts))
    passes = kernel.compile(q, k, out).explain().passes
    assert any("transposes" in each and "in the loop" in each for each in passes) != by_columns


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int32])
def test_a_short_column_major_left_operand(dtype):
    body = """
        left, right = tg.load(a, [200, 50], offsets=[0, -1]), tg.load(b, [200, 70], offsets=[0, 0])
        tg.store(left.T @ right, out, offsets=[-1, 0])
    """
    kernel = kernel_of(["a", "b", "out"], body)
    for depth, rows, stride in (200, 49, 49), (133, 7, 1000), (1, 49, 64):
        a, b = small((depth, stride), dtype)[::-1, :rows], small((depth, 66), dtype)
        kernel[1](a, b, out := np.zeros((rows, 66)))
        assert np.array_equal(out, a.astype("f8").T @ b)
    assert not any("transposes" in each for each in kernel.compile(a, b, out).explain().passes)


def test_a_tile_with_short_rows_is_turned_once_for_all_its_passes():
    body = """
        d = tg.load(x, [128, 8], offsets=[0, 0])[:, None] - tg.load(centres, [6, 8], offsets=[0, 0])
        tg.store((d * d).sum(2).argmin(1), out, offsets=[0])
    """
    kernel, out = kernel_of(["x", "centres", "out"], body), np.zeros(101, np.int64)
    x, centres = small((101, 7), np.float32), small((5, 7), np.float32, seed=1)
    kernel[1](x, centres, out)
    assert np.array_equal(out, ((x[:, None] - centres) ** 2).sum(2).argmin(1))
    assert kernel.compile(x, centres, out).text("loops").count("transposing") == 1
