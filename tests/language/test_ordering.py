import numpy as np
import pytest

from tests.support import DTYPES, FLOATS, check, sample, tile, typed

pytestmark = pytest.mark.usefixtures("backend")


def stable_order(a, axis, descending):
    def order(row):
        keys = [(x != x, 0 if x != x else x) for x in row.tolist()]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.apply_along_axis(order, axis, a)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorting_is_stable_with_nan_largest(dtype):
    a = sample((3, 37), dtype)
    a[:, 20:30] = a[:, :10]
    if dtype in FLOATS:
        a[1, 3:10] = np.nan, np.inf, 0.0, -0.0, -np.nan, -np.inf, 0.0
    table = {}
    for axis, descending in (-1, False), (0, True), (1, True):
        order = stable_order(a, axis, descending)
        table[f"tg.argsort(a, {axis}, {descending})"] = typed(order, np.int64)
        table[f"tg.sort(a, {axis}, {descending})"] = typed(np.take_along_axis(a, order, axis), dtype)
    table["tg.topk(a, 5)[0]"] = np.take_along_axis(a, order[:, :5], 1)
    table["tg.topk(a, 5)[1]"] = order[:, :5]
    check(table, ulps=0, a=tile(a))


@pytest.mark.parametrize("shape", [(1,), (2,), (1000,), (2, 9, 3)], ids=str)
def test_sizes_and_ranks(shape):
    a, axis = sample(shape, np.float32), len(shape) // 2
    table = {f"a.sort({axis})": np.sort(a, axis), f"a.topk(1, {axis})[1]": a.argmax(axis, keepdims=True)}
    check(table, ulps=0, a=tile(a))


def test_absent_elements_go_last_and_stay_absent():
    table = {
        "a.sort().fill(9)": [-1, 2, np.inf, 9, 9, 9],
        "a.sort(descending=True).fill(9)": [np.inf, 2, -1, 9, 9, 9],
        "a.argsort().fill(-1)": [3, 1, 2, -1, -1, -1],
        "a.topk(4)[1].fill(-1)": [2, 1, 3, -1],
        "a.topk(5)[0].min()": -1,
    }
    check(table, a=tile([2, np.inf, -1], (6,), at=(-1,)))
