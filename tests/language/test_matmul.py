import numpy as np
import pytest

import tegula as tg
from tests.support import DTYPES, FLOATS, LAYOUTS, assert_close, check, sample, small, tile, typed, wide

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    a, b = small((7, 13), dtype, 1), small((13, 19), dtype, 2)
    result = dtype if dtype.itemsize >= 4 else np.float32 if dtype in FLOATS else np.int32
    check({"a @ b": typed(wide(a) @ wide(b), result)}, ulps=0, a=tile(a), b=tile(b))


@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 1), (1, 1)),
        ((1, 70), (70, 33)),
        ((33, 70), (70, 1)),
        ((29, 1), (1, 97)),
        ((65, 67), (67, 69)),
        ((9,), (9, 4)),
        ((4, 9), (9,)),
        ((9,), (9,)),
        ((2, 1, 3, 5), (3, 5, 17)),
    ],
    ids=str,
)
def test_shapes(shapes):
    a, b = (small(shape, np.float32, seed) for seed, shape in enumerate(shapes))
    check({"a @ b": a @ b}, ulps=0, a=tile(a), b=tile(b))


def test_accumulators_and_computed_operands():
    a, b, c = (small(shape, np.float32, seed) for seed, shape in enumerate([(5, 6), (6, 7), (5, 7)]))
    table = {
        "tg.matmul(a, b, c)": a @ b + c,
        "tg.matmul(a, b * 2, acc=c[0])": 2 * a @ b + c[0],
        "c - b.T @ b @ c[0]": c - b.T @ b @ c[0],
        "(a + 1) @ b @ c.T": (a + 1) @ b @ c.T,
        "tg.matmul(a.T, a, precision='tf32')": a.T @ a,
        "a.to(tg.float16) @ b.to(tg.bfloat16)": typed(a @ b, np.float32),
    }
    check(table, ulps=0, a=tile(a), b=tile(b), c=tile(c))


def test_a_filled_and_transposed_right_operand():
    table = {"tg.full([16, 40], 1.0) @ tg.load(x, [16, 40], offsets=[i, j]).T.fill(1)": np.full((16, 16), 40)}
    check(table, ulps=0, x=np.ones((3, 3), np.float32), i=0, j=0)


def test_computed_operands_of_a_transposed_array():
    x = np.asfortranarray(small((3, 20), np.int32, 1))
    setup = "b = tg.load(x, [33, 16], offsets=[0, 0], pad_value=1)"
    table = {"(a.T % 3).fill(0) @ (b % 3)": (x[:, :16].T % 3) @ (x[:, :16] % 3)}
    check(table, setup, x=x, a=tile(x, (33, 16)))


def test_bytes_use_their_whole_range():
    a, b = sample((5, 67), np.uint8), sample((67, 18), np.int8)
    table = {"a @ b": wide(a) @ wide(b), "b.T @ b": wide(b.T) @ wide(b), "a @ a.T": wide(a) @ wide(a.T)}
    check({call: typed(values, np.int32) for call, values in table.items()}, a=tile(a), b=tile(b))


@tg.jit
def matmul(a, b, c):
    i, j = tg.block_idx(0), tg.block_idx(1)
    total = tg.zeros([6, 20])
    for k in range(tg.num_tiles(a, 1, [6, 9])):
        total += tg.load(a, [6, 9], tile_id=[i, k]) @ tg.load(b, [9, 20], tile_id=[k, j])
    tg.store(total, c, tile_id=[i, j])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_tiled_product_with_ragged_edges_and_spare_blocks(layout):
    for m, k, n in (13, 31, 41), (6, 9, 20), (2, 3, 2), (4, 0, 3):
        a, b, c = (layout(small(shape, np.float32, m)) for shape in [(m, k), (k, n), (m, n)])
        matmul[4, 4](a, b, c)
        assert_close(c, wide(a) @ wide(b), ulps=0)
