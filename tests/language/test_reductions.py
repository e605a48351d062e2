import numpy as np
import pytest

from tests.support import DTYPES, FLOATS, check, sample, small, softmax, tile, typed, wide

pytestmark = pytest.mark.usefixtures("backend")
RUNNING = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum, "cummin": np.minimum}


def summed_as(dtype):
    if dtype in FLOATS:
        return np.float32 if dtype.itemsize == 2 else dtype
    return np.int64 if dtype.itemsize < 4 else np.zeros(1, dtype).sum().dtype


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_of_every_dtype_on_a_ragged_tile(dtype):
    a = small((5, 19), dtype)
    exact, table = wide(a), {}
    # The array lies at [1:6, 2:21] of the tile.
    for axis, first, kept in (0, 1, "2:21"), (1, 2, "1:6"):
        table |= {
            f"tg.reduce_sum(a, {axis})[{kept}]": typed(exact.sum(axis), summed_as(dtype)),
            f"tg.reduce_prod(a, {axis})[{kept}]": typed(exact.prod(axis), summed_as(dtype)),
            f"tg.reduce_max(a, {axis})[{kept}]": typed(exact.max(axis), dtype),
            f"tg.reduce_min(a, {axis})[{kept}]": typed(exact.min(axis), dtype),
            f"tg.reduce_mean(a, {axis})[{kept}]": exact.mean(axis),
            f"tg.argmax(a, {axis})[{kept}]": first + exact.argmax(axis),
            f"tg.argmin(a, {axis})[{kept}]": first + exact.argmin(axis),
        }
    check(table, a=tile(a, (7, 23), at=(-1, -2)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_running_operations_of_every_dtype_on_a_ragged_tile(dtype):
    a, table = small((5, 19), dtype), {}
    for name, ufunc in RUNNING.items():
        result = dtype if name in ("cummax", "cummin") else summed_as(dtype)
        for axis in 0, 1:
            backwards = np.flip(ufunc.accumulate(np.flip(wide(a), axis), axis), axis)
            table[f"tg.{name}(a, {axis})[1:6, 2:21]"] = typed(ufunc.accumulate(wide(a), axis), result)
            table[f"a.{name}({axis}, reverse=True)[1:6, 2:21]"] = typed(backwards, result)
    check(table, a=tile(a, (7, 23), at=(-1, -2)))


def test_running_extremes_keep_a_nan():
    a, table = sample((21, 21), np.float32), {}
    a[np.diag_indices(21)] = np.nan
    for axis in 0, 1:
        table[f"a.cummax({axis})"] = np.maximum.accumulate(a, axis)
        table[f"a.cummin({axis}, reverse=True)"] = np.flip(np.minimum.accumulate(np.flip(a), axis))
    check(table, a=tile(a))


@pytest.mark.parametrize("shape", [(1,), (131,), (33, 1), (3, 5, 18), (2, 3, 1, 7)], ids=str)
def test_every_axis_of_several_ranks(shape):
    a, table = small(shape, np.float32), {}
    for name in "sum", "max", "mean", "argmin":
        table[f"a.{name}()"] = getattr(wide(a), name)()
        for axis in range(-len(shape), 0):
            keep = axis % 2 == 0
            table[f"a.{name}({axis}, keep_dims={keep})"] = getattr(wide(a), name)(axis, keepdims=keep)
    table |= {f"a.cumsum({axis})": a.cumsum(axis) for axis in range(len(shape))}
    check(table, a=tile(a))


def test_several_axes_at_once():
    a = small((3, 4, 5), np.int32)
    table = {
        "a.sum(0, 2)": a.sum((0, 2)),
        "a.min([2, 1])": a.min((1, 2)),
        "a.mean(0, -2, keep_dims=True)": a.mean((0, 1), keepdims=True),
        "a.max(axis=1)": a.max(1),
        "a.argmax(1, 2)": a.reshape(3, -1).argmax(1),
        "a.sum().sum()": a.sum(),
    }
    check(table, a=tile(a))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax(dtype):
    a = sample((5, 37), dtype)
    table = {"tg.softmax(a).fill(0)": softmax(wide(a), 1), "a.softmax(0).fill(0)": softmax(wide(a), 0)}
    padded = {call: typed(np.pad(values, [(0, 1), (0, 3)]), dtype) for call, values in table.items()}
    check(padded, ulps=2 if dtype.itemsize == 2 else 16, a=tile(a, (6, 40)))


def test_infinities_and_nan():
    table = {
        "a.max(1)": [-np.inf, np.nan, np.inf],
        "a.min(1)": [-np.inf, np.nan, 1],
        "a.sum(1)": [-np.inf, np.nan, np.inf],
        "a.argmax(1)": [0, 1, 1],
        "a.argmin(1)": [0, 1, 0],
        "a.softmax()[:2]": [[0, 0, 0], [np.nan] * 3],
    }
    check(table, a=tile([[-np.inf] * 3, [1, np.nan, np.nan], [1, np.inf, np.inf]]))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_sums_of_32_bit_integers_widen(dtype):
    a = np.full(2, np.iinfo(dtype).max, dtype)
    table = {"a.sum()": a.sum(), "a.prod()": a.prod(), "a.cumsum(0)": a.cumsum()}
    check({call: typed(values, values.dtype) for call, values in table.items()}, a=tile(a))
