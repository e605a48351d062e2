"""Products with few rows or columns, in each layout, whose vectors run along the sum or down the columns."""

import numpy as np
import pytest

from tests.support import bfloat16, kernel_of, small

BODY = """
    acc = 0
    for k in range(tg.num_tiles(a, 1, 256)):
        acc += tg.load(a, [M, 256], offsets=[-1, k * 256]) @ tg.load(b, [256, N], offsets=[k * 256, -1])
    tg.store(acc, out, offsets=[-1, -1])
"""


@pytest.mark.parametrize(
    ("dtypes", "result"),
    [
        (("f4", "f4"), "f4"),
        (("f8", "f8"), "f8"),
        ((bfloat16, bfloat16), "f4"),
        (("f2", "f2"), "f4"),
        (("u1", "i1"), "i4"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("m", "n", "orders"), [(40, 2, "CC"), (40, 8, "CC"), (7, 40, "CF"), (3, 2, "FF"), (40, 6, "FC")]
)
def test_thin_products(m, n, orders, dtypes, result):
    kernel = kernel_of(["a", "b", "out"], BODY, M=m, N=n)
    for k in 1, 256, 333:
        shapes = (m - 1, k), (k, n - 1)
        a, b = (
            np.array(small(*given), order=order)
            for *given, order in zip(shapes, map(np.dtype, dtypes), orders)
        )
        out = np.zeros((m - 1, n - 1), result)
        kernel[1](a, b, out)
        assert np.array_equal(out, a.astype("f8") @ b.astype("f8"))


def test_a_few_rows_times_a_transpose_pack_nothing():
    a, b, out = (np.zeros((8, 8), np.float32) for _ in range(3))
    loops = kernel_of(["a", "b", "out"], BODY, M=4, N=64).compile(a, b.T, out).text("loops")
    assert "dots_float32" in loops
    assert "transposing" not in loops
