import numpy as np
import pytest

import tegula as tg
from tests.support import (
    DTYPES,
    LAYOUTS,
    NUMBERS,
    assert_close,
    check,
    compute,
    kernel_of,
    sample,
    small,
    tile,
)

pytestmark = pytest.mark.usefixtures("backend")
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@tg.jit
def copy(x, out, SHAPE: tg.ConstExpr):
    place = [0] * (x.ndim - 3) + [tg.block_idx(axis) for axis in tg.static_range(min(x.ndim, 3))]
    tg.store(tg.load(x, SHAPE, tile_id=place), out, tile_id=place)


def copied(x, out, shape):
    copy[tuple(tg.num_tiles(x, axis, shape) + 1 for axis in range(x.ndim)[-3:])](x, out, shape)
    return out


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_copy_of_every_dtype(dtype):
    x, frame = sample((7, 45), dtype), np.zeros((9, 50), dtype)
    copied(x, frame[1:8, 2:47], [3, 19])
    assert frame.tobytes() == np.pad(x, [(1, 1), (2, 3)]).tobytes()


@every_layout
@pytest.mark.parametrize(
    ("extents", "shape"),
    [((77,), [20]), ((9, 21), [17]), ((4, 5, 11), [3, 2, 6]), ((2, 3, 2, 5), [3, 2, 2, 4])],
)
def test_copy_between_layouts(layout, extents, shape):
    x = sample(extents, np.float32)
    assert_close(copied(layout(x), np.zeros_like(x), shape), x, ulps=0)
    assert_close(copied(x, layout(np.zeros_like(x)), shape), x, ulps=0)


@pytest.mark.parametrize("source", [(5, 1), (1, 7), ()], ids=str)
def test_broadcast_arrays(source):
    x = np.broadcast_to(sample(source, np.int16), (5, 7))
    assert_close(copied(x, np.zeros((5, 7), np.int16), [2, 4]), x)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)], ids=str)
def test_empty_arrays_give_nothing_and_take_nothing(shape):
    with pytest.raises(tg.LaunchError, match="absent element"):
        copied(np.ones(shape), np.ones((2, 2)), [4, 4])
    frame = np.zeros((3, 3))
    copied(np.ones((3, 3)), frame[: shape[0], : shape[1]], [4, 4])
    assert not frame.any()


@tg.jit
def move(x, out, i, j, p, q):
    tg.store(tg.load(x, [3, 5], offsets=[i, j], pad_value=-1), out, offsets=[p, q])


@every_layout
def test_offsets_on_every_side(layout):
    x = layout(np.arange(24, dtype=np.int32).reshape(4, 6))
    for i, j in np.ndindex(9, 13):
        window = np.pad(x, 9, constant_values=-1)[5 + i :, 3 + j :][:3, :5]
        out = np.zeros((3, 5), np.int32)
        move[1](x, out, i - 4, j - 6, 0, 0)
        assert_close(out, window)
        frame, out = np.zeros((22, 24), np.int32), layout(np.zeros((4, 6), np.int32))
        frame[5 + i :, 3 + j :][:3, :5] = x[:3, :5]
        move[1](x, out, 0, 0, i - 4, j - 6)
        assert_close(out, frame[9:13, 9:15])


@pytest.mark.parametrize("far", [2**63 - 1, -(2**63), 2**62, 2**32, -(2**32)])
def test_far_places_never_wrap_into_the_tensor(far):
    x = np.ones((4, 4))
    setup = "tg.store(tg.zeros([4, 4]), x, tile_id=[far, 0]); tg.store(tg.zeros([4]), x, offsets=[0, far])"
    table = {
        "tg.load(x, [4, 4], tile_id=[far, far]).sum()": 0,
        "tg.load(x, [4], offsets=[0, far]).sum()": 0,
        "tg.load(x, offsets=[far, 0], pad_value=5)": 5,
        "tg.gather(x, [0, tg.ramp(far, 1, 3)], 5)": [5] * 3,
        "tg.gather(x, [0, tg.full([2], 2**64 - 1, tg.uint64)], 5)": [5] * 2,
    }
    check(table, setup, x=x, far=far)
    assert x.all()


def test_scalars_and_tiles_of_lower_rank():
    x, lone, out = np.arange(24.0).reshape(2, 3, 4), np.array(7.0), np.zeros((2, 3), np.float16)
    setup = """
        tg.store(5, out, offsets=[0, 1])
        tg.store(6, out, offsets=[2, 0])
        tg.store(tg.arange(2) + 1, out, tile_id=[1, 1])
        tg.store(tg.load(lone) + 1, lone)
    """
    table = {
        "tg.load(x, offsets=[1, 2, 3])": 23,
        "tg.load(x, [2, 2], tile_id=[1, 0, 1])": x[1, :2, 2:],
        "tg.load(x, [2], offsets=[2, 0, 0], pad_value=x.shape[2])": [4, 4],
        "x.size + x.ndim + len(x) + x.strides[0]": 24 + 3 + 2 + 12,
        "tg.num_tiles(x, -1, [2, 3])": 2,
    }
    check(table, setup, x=x, lone=lone, out=out)
    assert (out.tolist(), lone) == ([[0, 5, 0], [0, 0, 1]], 8)


def test_stores_convert_and_wrap():
    narrow, flags = np.zeros(3, np.uint8), np.zeros(3, bool)
    body = "tg.store(tg.ramp(n, 1, 3), narrow, offsets=[0]); tg.store(tg.arange(3) / 4, flags, offsets=[0])"
    kernel_of(["narrow", "flags", "n"], body)[1](narrow, flags, 255)
    assert (narrow.tolist(), flags.tolist()) == ([255, 0, 1], [False, True, True])


def test_one_array_as_input_and_output():
    x = np.arange(5.0)
    body = "tg.store(tg.load(x, [5], offsets=[0])[::-1], out, offsets=[0])"
    kernel_of(["x", "out"], body)[1](x, x)
    assert x.tolist() == [4, 3, 2, 1, 0]


def test_the_grid():
    out = np.zeros((2, 3, 4), np.int64)
    body = """
        i, j, k = tg.block_idx(), tg.block_idx(1), tg.block_idx(2)
        tg.store((i * tg.block_num(1) + j) * tg.block_num(2) + k + tg.block_num(), out, offsets=[i, j, k])
    """
    kernel_of(["out"], body)[2, 3, 4](out)
    assert_close(out, np.arange(24).reshape(2, 3, 4) + 2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gather_and_scatter_of_every_dtype(dtype):
    x, out = sample((6, 21), dtype), np.zeros((6, 21), dtype)
    rows, columns = np.int8([[4], [0], [5]]), np.random.default_rng(0).permutation(21).astype(np.uint16)
    table = {
        "tg.gather(x, [rows, columns])": x[rows, columns],
        "tg.gather(x, [rows, tg.ramp(1, 2, 10)])": x[rows[:, 0], 1::2],
        "tg.gather(x, [2, tg.ramp(-2, 1, 25)], pad_value=1)": np.pad(x[2], 2, constant_values=1),
    }
    setup = "tg.scatter(tg.load(x, [3, 21], offsets=[0, 0]), out, [rows, columns])"
    check(table, setup, ulps=0, x=x, out=out, rows=tile(rows), columns=tile(columns))
    assert_close(out[rows, columns], x[:3], ulps=0)
    assert not out[1:4].any()


@every_layout
def test_scatters_to_repeated_indices(layout):
    last, total = layout(np.zeros((2, 4), np.int32)), layout(np.zeros((2, 4), np.float32))
    setup = "tg.scatter(tg.arange(5), last, [1, index]); tg.scatter_add(tg.arange(5), total, [1, index])"
    table = {"tg.gather(last, [1, index])": [3, 4, 2, 3, 4]}
    check(table, setup, last=last, total=total, index=tile(np.array([3, 1, 0, 3, 1])))
    assert total.tolist() == [[0] * 4, [2, 5, 0, 3]]


@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize(
    "statement",
    [
        "tg.store(tg.load(x, offsets=[i]), x, offsets=[0])",
        "tg.store(tg.gather(x, [tg.arange(2) * i]), x, offsets=[0])",
        "tg.scatter(0, x, [tg.arange(2) * i])",
        "tg.scatter_add(1, x, [i])",
    ],
)
def test_an_index_outside_the_tensor_is_a_fault(statement, index):
    frame = np.ones(6)
    with pytest.raises(tg.LaunchError, match=rf"(?s)index {index} is outside axis 0 of x.*block 0.*:3"):
        kernel_of(["x", "i"], statement)[1](frame[1:5], index)
    assert frame.tolist() == [1] * 6


@tg.jit
def combine_rows(x, total, largest, least):
    row = tg.load(x, [8], offsets=[tg.block_idx(), 0])
    tg.atomic_add(row, total, [-1])
    tg.atomic_max(row, largest, [0])
    tg.atomic_min(row, least, [0])


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_atomics_of_every_dtype(dtype):
    x = small((40, 7), dtype)
    total, largest, least = np.zeros(5, dtype), np.full(8, 1, dtype), np.full(8, 2, dtype)
    combine_rows[40](x, total, largest, least)
    assert_close(total, x.astype(np.float64).sum(0)[1:6], ulps=0)
    assert_close(largest, [*x.max(0), 1], ulps=0)
    assert_close(least, [*x.min(0), 2], ulps=0)


def test_atomics_return_the_old_values():
    counter, tickets = np.zeros(1, np.int32), np.zeros(500, np.int32)
    body = "tg.store(1, tickets, offsets=[tg.atomic_add(1, counter, [0])])"
    kernel_of(["counter", "tickets"], body)[500](counter, tickets)
    assert counter == 500 and tickets.all()
    x = np.float32([1, 5])
    check({"tg.atomic_max(a, x, [0]).fill(-1)": [1, 5, -1]}, x=x, a=tile([np.nan, 2, 3]))
    assert_close(x, [np.nan, 5])


def test_tensor_sees_memory_under_another_shape():
    x = np.arange(24.0).reshape(4, 6)
    table = {
        "tg.load(tg.tensor(x, [x.size]), [5], offsets=[21]).fill(0)": [21, 22, 23, 0, 0],
        "tg.load(tg.tensor(x, [n, 4]), [4], offsets=[2, 0])": [8, 9, 10, 11],
        "tg.load(tg.tensor(x, [2, n], [1, -6], 13), [2, 4], offsets=[0, 0]).fill(0)": [
            [13, 7, 1, 0],
            [14, 8, 2, 0],
        ],
        "tg.load(tg.tensor(tg.tensor(x, [8], offset=10), [2], [n], 1), [2], offsets=[0])": [11, 14],
        "tg.load(tg.tensor(x, [0, n], offset=99), [2], offsets=[0, 0]).fill(0)": [0, 0],
    }
    check(table, x=x, n=3)


@tg.jit
def clear_through(x, rows, columns, row_stride, column_stride, offset):
    seen = tg.tensor(x, [rows, columns], [row_stride, column_stride], offset)
    tg.store(tg.zeros([4, 4]), seen, offsets=[0, 0])


@pytest.mark.parametrize(
    "geometry",
    [
        (3, 3, 3, 1, 0),
        (2, 4, 4, 1, 1),
        (1, 1, 1, 1, -1),
        (2, 2, -2, 1, 1),
        (-1, 2, 2, 1, 0),
        (5, 1, 2**62, 1, 0),
        (2, 2, 2**63 - 1, -(2**63) + 1, 0),
        (2, 1, -(2**63), 1, 2**63 - 1),
    ],
    ids=str,
)
def test_tensor_cannot_reach_past_the_memory(geometry):
    frame = np.ones(24)
    with pytest.raises(tg.LaunchError, match="reaches past the 8 elements of x"):
        clear_through[1](frame[8:16], *geometry)
    assert frame.all()


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed", "field"])
def test_tensor_needs_contiguous_memory(layout):
    with pytest.raises(tg.LaunchError, match="contiguous"):
        compute(["tg.load(tg.tensor(x, [2]), [2], offsets=[0])"], x=LAYOUTS[layout](np.ones((2, 3))))
