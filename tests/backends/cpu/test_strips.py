"""A large tile goes through its passes a few rows at a time."""

import numpy as np
import pytest

from tests.support import kernel_of, small

LOAD = "t = tg.load(x, [{rows}, {columns}], tile_id=[tg.block_idx(), 0]) * 3 // 2 // 1\n"
STORE = "tg.store({value}, out, tile_id=[tg.block_idx(), 0])"


def run(value, rows, columns, in_place=False):
    kernel = kernel_of(["x", "out"], (LOAD + STORE).format(value=value, rows=rows, columns=columns))
    x = small((2 * rows - 3, columns - 5), np.float32)
    out, t = x if in_place else np.zeros_like(x), x * 3 // 2
    kernel[2](x, out)
    return out, t, kernel.compile(x, out).explain().scratch_bytes


@pytest.mark.parametrize(("rows", "columns"), [(64, 4096), (301, 200)])
def test_scratch_holds_only_a_strip(rows, columns):
    out, t, scratch_bytes = run("t - t.max(1, keep_dims=True) + t.cumsum(1)", rows, columns)
    assert np.array_equal(out, t - t.max(1, keepdims=True) + t.cumsum(1))
    assert scratch_bytes < rows * columns * 4 / 2


def test_a_pass_that_needs_other_rows_waits_for_them():
    out, t, _ = run("t - t.max(1, keep_dims=True) + t.sum(0)", 301, 200)
    sums = np.concatenate([part - part + part.sum(0) for part in np.split(t, [301])])
    assert np.array_equal(out, t - t.max(1, keepdims=True) + sums)


def test_in_place():
    out, t, _ = run("t - t.max(1, keep_dims=True)", 301, 200, in_place=True)
    assert np.array_equal(out, t - t.max(1, keepdims=True))
