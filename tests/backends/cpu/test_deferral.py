"""A block's last store rides along in the next block, whatever the rows' lengths and addresses."""

import numpy as np
import pytest

import tegula as tg


@tg.jit
def normalise(out, x, lengths, ROWS: tg.ConstExpr, COLS: tg.ConstExpr):
    place, length = [tg.block_idx(), 0], tg.load(lengths, offsets=[tg.block_idx()], pad_value=0)
    weights = tg.exp(tg.load(x[:, :length], [ROWS, COLS], tile_id=place))
    tg.store(weights * (1 / weights.sum(1, keep_dims=True)), out[:, :length], tile_id=place)


@pytest.mark.parametrize("tile", [(1, 1024), (1, 4096), (16, 64), (5, 200)])
@pytest.mark.parametrize("in_place", [False, True])
def test_rows_of_changing_lengths(tile, in_place):
    (rows, columns), blocks, random = tile, 300, np.random.default_rng(0)
    lengths = random.choice([0, 1, 31, columns // 2, columns - 3, columns - 3, columns - 3], blocks)
    x = random.random((blocks * rows - rows // 2, columns - 3), np.float32)
    is_valid = np.arange(x.shape[1]) < lengths.repeat(rows)[: len(x), None]
    totals = np.exp(x).sum(1, keepdims=True, where=is_valid, initial=1e-30)
    expected, results = np.where(is_valid, np.exp(x) / totals, x), []
    for grid in blocks, blocks, blocks + 7:
        out = x.copy()
        arguments = out, out if in_place else x, lengths, rows, columns
        normalise[grid](*arguments)
        results.append(out)
    assert "for the last block" in normalise.compile(*arguments).text("loops")
    np.testing.assert_allclose(results[0], expected, rtol=1e-5)
    assert all(np.array_equal(each, results[0]) for each in results)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [2, 8, 16, 17, 32])
def test_rows_of_about_one_vector(columns, dtype):
    x = np.zeros((50, columns), dtype)
    out = x.copy()
    normalise[50](out, x, np.full(50, columns), 1, columns)
    assert (out == dtype(1) / columns).all()
