"""Views in kernels: the shorthands, views as arguments, tables, and the code that comes out."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import tegula as tg
from tegula.views import Modulo, TensorDescriptor, TensorView
from tests.support import LAYOUTS, check, compute, kernel_of, sample

X = sample((4, 6, 10), np.float32)
TABLE = np.array([5, 0, 0, 3], np.uint8)
SHORTHANDS = {
    "x.permute(2, 0, 1)": X.transpose(2, 0, 1),
    "x.pad([0, (n, 1), 1])": np.pad(X, [(0, 0), (2, 1), (1, 1)]),
    "x.merge(0, 1, 2)": X.ravel(),
    "x.merge(2, 0)": X.transpose(2, 0, 1).reshape(40, 6),
    "x.split(-1, [n, -1])": X.reshape(4, 6, 2, 5),
    "x.merge(1, 2).split(1, [-1, 2 * n])": X.reshape(4, 15, 4),
    "x.windows(2, 3, n, 2)": sliding_window_view(X, 5, 2)[:, :, ::2, ::2],
    "x[n:, -n, ::-3]": X[2:, -2, ::-3],
    "x[..., None, -99 : 4 * n : 2]": X[..., None, :8:2],
    "x[1, n::-1].pad([1, 0])[:, 99:n:-1]": np.pad(X[1, 2::-1], [(1, 1), (0, 0)])[:, :2:-1],
    "x.take(1, rows).merge(1, 2)": X[:, TABLE].reshape(4, 40),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shorthands_over_strided_arrays(layout, backend):
    x = LAYOUTS[layout](X)
    for code, expected in SHORTHANDS.items():
        assert np.array_equal(eval(code, {"x": TensorView(x), "n": 2, "rows": TABLE}), expected), code
    loads = {f"tg.load({code}, {e.shape}, offsets={[0] * e.ndim})": e for code, e in SHORTHANDS.items()}
    check(loads, ulps=0, x=x, n=2, rows=TABLE)


def test_padding_is_data_but_the_outside_is_absent(backend):
    table = {
        "tg.load(padded, [8], offsets=[0]).mean()": -6 / 5,
        "tg.load(padded, [8], offsets=[0]).max()": 0,
        "tg.load(padded, [6], offsets=[0], pad_value=7)": [7, -1, -2, -3, 7, 7],
        "tg.gather(padded, [tg.ramp(4, -2, 3)])": [0, -2, 0],
        "tg.load(padded, offsets=[0])": 0,
    }
    check(table, "padded = x.pad([1])", x=np.array([-1, -2, -3], np.float32))
    with pytest.raises(tg.LaunchError, match="index 5 is outside axis 0 of x, whose extent is 5"):
        compute(["tg.load(x.pad([1]), offsets=[5])"], x=np.ones(3))


def test_writes_to_padding_are_dropped_and_atomics_add_up(backend):
    frame = np.zeros((3, 9), np.int32)
    body = """
        tg.store(tg.arange(9) + 1, a.pad([2]), offsets=[0])
        tg.atomic_add(tg.full([5, 3], 1), b.pad([1]).windows(0, 3), [0, 0])
        tg.scatter_add(2, c.pad([1])[::-1], [tg.arange(3)])
    """
    kernel_of("abc", body)[1](*frame[:, 2:7])
    assert frame[:, 1:8].tolist() == [[0, 3, 4, 5, 6, 7, 0], [0, 2, 3, 3, 3, 2, 0], [0, 0, 0, 0, 2, 2, 0]]


def test_a_store_through_overlapping_positions_reads_first_and_keeps_order(backend):
    body = """
        ring = x.transform([Modulo(len(x), 128)], [0], [0])
        tg.store(tg.load(ring, [128], offsets=[0]) + tg.arange(128), ring, offsets=[0])
    """
    kernel, x = kernel_of("x", body, Modulo=Modulo), np.zeros(32, int)
    kernel[1](x)
    assert x.tolist() == list(range(96, 128))


@pytest.mark.parametrize("entry", [-1, 3, 2**63 - 1, -(2**63)])
def test_a_bad_table_entry_matters_only_where_it_is_accessed(entry, backend):
    x, table = np.arange(12).reshape(3, 4), np.array([2, entry, 1])
    harmless = {
        "tg.load(picked, [1, 4], offsets=[2, 0])": [x[1]],
        "tg.load(picked[::2], [3, 4], offsets=[0, 0]).fill(0)": [x[2], x[1], [0] * 4],
        "tg.load(picked, [3, 4], offsets=[0, 4]).fill(0)": np.zeros((3, 4)),
        "tg.load(x.pad([0, 2]).take(0, rows), [3, 2], offsets=[0, 0])": np.zeros((3, 2)),
    }
    check(harmless, "picked = x.take(0, rows)", x=x, rows=table)
    message = f"Indexing: entry 1 is {entry}, outside a dimension of length 3"
    for access in "tg.store(tg.full([3, 4], -1), {}, offsets=[0, 3])", "y = tg.load({}, offsets=[1, 0])":
        with pytest.raises(tg.LaunchError, match=message):
            kernel_of(["x", "rows"], access.format("x.take(0, rows)"))[1](x, table)
    with pytest.raises(tg.LaunchError, match=message):
        np.asarray(TensorView(x).take(0, table))
    assert x.min() == 0


def test_views_of_nothing(backend):
    loads = {
        "tg.load(x.merge(0, 1), [4], offsets=[0], pad_value=1)": [1] * 4,
        "tg.load(x.pad([0, 1]).merge(0, 1), [4], offsets=[0]) + x.windows(0, 9).shape[0]": [0] * 4,
    }
    check(loads, x=np.ones((3, 0)))


def test_a_view_can_differ_between_paths(backend):
    setup = """
        view = x[1:] if n > 0 else x[:2]
        for _ in range(n):
            view = x[view.shape[0] // 2 :]
    """
    for n, expected in (0, [0, 1, 0]), (2, [3, 4, 5]):
        check({"tg.load(view, [3], offsets=[0], pad_value=0)": expected}, setup, x=np.arange(10), n=n)


def copier():
    return kernel_of(["out", "x"], "tg.store(tg.load(x, [8, 64], offsets=[0, 0]), out, offsets=[0, 0])")


def test_new_sizes_of_a_view_argument_compile_nothing(backend):
    kernel = copier()
    for rows, columns, pitch in (3, 5, 7), (8, 4, 6), (1, 30, 30):
        descriptor = TensorDescriptor.strided([rows, columns], [pitch, 1], rows)
        view = TensorView(torch.arange(99.0), descriptor).pad([0, columns // 2 + 1])
        kernel[1](out := np.zeros(view.shape, np.float32), view)
        assert np.array_equal(out, view)
    assert len(list(kernel._specialisations)) == 1
    # The variant for views must not catch a plain array.
    with pytest.raises(tg.CompileError, match="rank 1"):
        kernel[1](out, torch.arange(99.0))


def test_a_view_argument_is_checked_like_its_buffer(backend):
    x = np.zeros((4, 4))
    with pytest.raises(tg.OverlapError):
        copier()[1](TensorView(x[1:]).permute(1, 0), x)
    with pytest.raises(tg.LaunchError, match="read-only"):
        copier()[1](TensorView(np.broadcast_to(x[0], (2, 4)))[::-1], x.copy())
    with pytest.raises(tg.TegulaError, match="contiguous"):
        TensorView(x[::2], TensorDescriptor.packed([8]))
    with pytest.raises(tg.LaunchError, match="contiguous"):
        compute(["tg.views.TensorView(x, tg.views.TensorDescriptor.packed([8])).size"], x=x[::2])


def test_a_view_argument_is_checked_against_its_buffer_as_it_is_now(backend):
    buffer, out = torch.zeros(4, 4), np.zeros((4, 4))
    view = TensorView(buffer).pad([1, 0])
    buffer.resize_(2, 4)
    with pytest.raises(tg.LaunchError, match="Pad is made for the lengths"):
        copier()[1](out, view)
    buffer.resize_(8)
    with pytest.raises(tg.LaunchError, match="has been reshaped"):
        copier()[1](out, view)


def test_a_split_that_is_merged_again_leaves_no_division_in_the_loop():
    body = "tg.store(tg.load(x.split(0, [-1, n]).merge(0, 1), [256], tile_id=[i]), out, tile_id=[i])"
    loops = kernel_of(["out", "x", "n", "i"], body).compile(X.ravel(), X.ravel().copy(), 3, 0).text("loops")
    assert "floor_divide" not in loops[loops.index("for i0") :]


@pytest.mark.parametrize(
    "view",
    [
        "x.pad([0, n, 0]).windows(1, 3, n).merge(0, 1).merge(1, 2)",
        "x.merge(0, 1, 2).split(0, [-1, n])",
        "x.pad([0, 0, n]).merge(1, 2)",
        "x.take(0, rows).merge(1, 2)",
    ],
)
def test_runs_are_dense_vectors(view):
    body = f"tg.store(tg.load({view}, [8, 64], tile_id=[i, i]), out, offsets=[0, 0])"
    compiled = kernel_of(["out", "x", "rows", "n", "i"], body).compile(X[0].copy(), X, TABLE, 2, 0)
    llvm = compiled.text("llvm")
    assert "x float>, ptr" in llvm
    assert "masked.gather" not in llvm
