"""The error of a sum, a scan or a product does not grow with its length."""

import math

import numpy as np
import pytest

from tests.support import check, on_backends, sample, small, tile, wide

pytestmark = on_backends("cpu", "interpreter", "triton")


def tenths(*shape, dtype=np.float32):
    """Equal terms round the same way time after time, which is the worst case."""
    return np.full(shape, 0.1, dtype)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2**20,), (0,)),
        ((2**17, 3), (0, 1)),
        ((9, 50_000), (1,)),
        ((50_000, 9), (0,)),
        ((2048, 8, 64), (0, 2)),
        ((100, 200, 16), (0, 1)),
    ],
)
def test_sums_and_means(shape, axes):
    x = tenths(*shape)
    table = {f"x.sum({axes})": wide(x).sum(axes), f"x.mean({axes})": wide(x).mean(axes)}
    check(table | {f"tg.exp(x).sum({axes})": np.exp(wide(x)).sum(axes)}, ulps=8, x=tile(x))


def test_float64_sums():
    x = tenths(2**16, 8, dtype=np.float64)
    check({"x.sum()": math.fsum(x.flat), "x.sum(0)": np.full(8, math.fsum(x[:, 0]))}, ulps=8, x=tile(x))


@pytest.mark.parametrize("shape", [(2**20, 1), (2**14, 20)])
def test_scans(shape):
    x = tenths(*shape)
    sums, backwards = wide(x).cumsum(0), wide(x)[::-1].cumsum(0)[::-1]
    table = {"x.cumsum(0)": sums, "x.T.cumsum(1)": sums.T}
    check(
        table | {"x.cumsum(0, reverse=True)": backwards, "x.T.cumsum(1, reverse=True)": backwards.T},
        x=tile(x),
    )


@pytest.mark.parametrize(("m", "n"), [(1, 1), (8, 1), (1, 16), (4, 32), (32, 2), (32, 32)])
def test_products(m, n):
    a, b = tenths(m, 2**15), tenths(2**15, n)
    check({"a @ b": wide(a) @ wide(b)}, ulps=8, a=tile(a), b=tile(b))


@pytest.mark.parametrize("rows", [3, 2500])
def test_every_term_of_a_ragged_tile_counts_once(rows):
    x, y = small((rows, 21), np.float32), small((rows, 19), np.float32, 1)
    table = {
        "x.sum(0)[:21]": x.sum(0),
        "x.sum()": x.sum(),
        "(x * x).sum(1).sum()": (x * x).sum(),
        "x.max(0)[:21]": x.max(0),
        "(x.T @ y + 1)[:21, :19]": x.T @ y + 1,
        "(x.T @ y[:, 0])[:21]": x.T @ y[:, 0],
    }
    check(table, ulps=0, x=tile(x, (4096, 32), (-70, 0)), y=tile(y, (4096, 24), (-70, 0)))


def test_infinities_and_overflow_survive():
    x = sample((5000, 8), np.float32)
    x[7, :3], x[4000, 2], x[:, 3], x[:, 4:] = (np.inf, -np.inf, np.inf), -np.inf, 1e36, 1
    sums = [np.inf, -np.inf, np.nan, np.inf, *[5000] * 4]
    table = {"x.sum(0)": sums, "rows.sum(1)": sums, "(rows @ tg.full([5000, 16], 1.0))[:, 0]": sums}
    check(table, x=tile(x), rows=tile(x.T.copy()))
