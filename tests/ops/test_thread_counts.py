"""A product's tile follows the number of threads, and its result does not."""

import pytest

import tegula as tg
from tegula import ops
from tests.ops.reference import normal


@pytest.mark.parametrize(("m", "n"), [(1, 1024), (12, 1024), (60, 130), (500, 512)])
def test_more_threads_give_another_grid_and_the_same_bits(m, n, monkeypatch):
    a, b, grids, results = normal(m, 1100), normal(1100, n), set(), set()
    bind, before = tg.Kernel.__getitem__, tg.get_num_threads()
    monkeypatch.setattr(tg.Kernel, "__getitem__", lambda kernel, grid: grids.add(grid) or bind(kernel, grid))
    try:
        for threads in 1, 16:
            tg.set_num_threads(threads)
            with tg.backend("cpu"):
                results.add(ops.matmul(a, b).tobytes())
    finally:
        tg.set_num_threads(before)
    assert (len(grids), len(results)) == (2, 1)
