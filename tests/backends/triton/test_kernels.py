"""Kernels that take the back end's own paths. Each is also compiled for NVIDIA and AMD."""

import numpy as np
import pytest

import tegula as tg
from tegula.backends.triton import abi
from tests.backends.triton.compiling import compiling_too
from tests.backends.triton.test_generated_code import attention, double
from tests.support import assert_close, bfloat16, compute, kernel_of, on_backends, sample, small, tile

pytestmark = on_backends("triton")


@pytest.fixture(autouse=True)
def _compiled():
    with compiling_too():
        yield


def agree(expressions, setup="", **inputs):
    with tg.backend("interpreter"):
        expected = compute(expressions, setup, **inputs)
    for label, actual, wanted in zip(expressions, compute(expressions, setup, **inputs), expected):
        assert_close(actual, wanted, label=label)


def launches_agree(kernel, grid, *arrays):
    copies = [array.copy() for array in arrays]
    with tg.backend("interpreter"):
        kernel[grid](*copies)
    kernel[grid](*arrays)
    for actual, wanted in zip(arrays, copies):
        assert_close(actual, wanted)


def test_tiles_of_odd_extents():
    expressions = [
        "a.reshape(10, 3)",
        "a[1::2, ::-1]",
        "a[:, ::2]",
        "tg.concat(a, a[:2], a)",
        "a.T.cumsum(1)",
    ]
    expressions += ["a.argsort()", "a.T @ a", "(a > 0).max(0)", "a.to(tg.int64) // 3 @ a.T.to(tg.int64)"]
    agree(expressions, a=tile(small((5, 6), np.float32)))


def test_functions_with_branches_and_loops():
    agree(["a.sin()", "a % 3", "a ** a", "a.to(tg.bfloat16, 'floor')"], a=tile([1e20, -7.5, 0.3]))


def test_a_grid_past_the_limits_is_folded(monkeypatch):
    monkeypatch.setattr(abi, "GRID_LIMITS", (4, 5, 50))
    body = """
        x, y, z = tg.block_idx(0), tg.block_idx(1), tg.block_idx(2)
        tg.atomic_add(tg.block_num(0) * 100 + tg.block_num(1) * 10 + tg.block_num(2), out, [x, y, z])
        """
    out = np.zeros((6, 8, 4), np.int64)
    kernel_of(["out"], body)[5, 7, 3](out)
    assert_close(out, np.pad(np.full((5, 7, 3), 573), (0, 1)))


@pytest.mark.parametrize("grid", [(2**31 - 1, 1, 1), (1, 70000, 1), (3, 5, 2**31 - 1), (2**16, 2**15, 1)])
def test_folded_grids_are_within_the_limits_and_nearly_full(grid):
    covered = 0
    for (x, y, z), numbers in abi.pieces(grid):
        assert numbers == (*grid, covered) and x <= 2**21 and max(y, z) <= 65535 and x * y * z < 2**31
        covered += x * y * z
    assert 1 <= covered / np.prod(grid) < 1.001


def test_sums_of_outer_products():
    a, b = (tile(small((16, 16), np.float32) + np.float32(shift)) for shift in (1, 2))
    agree(["(a[:, :, None] * b[None]).sum(2)", "a[:, :8] @ b[:8]"], a=a, b=b)


def test_indices_whose_divisors_are_hidden():
    setup = "i = tg.arange(32); j = tg.arange(16)"
    rows = "16 - i", "(-i).to(tg.int8) - 3", "i + i"
    agree([f"tg.gather(x, [({each})[:, None] + j], 0)" for each in rows], setup, x=small(64, np.float32))


def test_interior_tiles_and_the_edge():
    out = np.zeros(2064, np.float32)
    double[3](out[:2049], np.ones(2051, np.float32))
    assert_close(out, [2] * 2049 + [0] * 15)


def test_the_last_of_equal_indices_wins_in_whatever_order_lanes_write(monkeypatch):
    from triton.runtime.interpreter import TensorHandle, interpreter_builder

    store, random = interpreter_builder.create_masked_store, np.random.default_rng(0)

    def shuffled(pointers, values, mask, *rest):
        order = random.permutation(pointers.data.size)
        store(*(TensorHandle(x.data.ravel()[order], x.dtype) for x in (pointers, values, mask)), *rest)

    monkeypatch.setattr(interpreter_builder, "create_masked_store", shuffled)
    kernel = kernel_of(
        "xio", "tg.scatter(tg.load(x, [100], offsets=[0]), o, [tg.load(i, [100], offsets=[0])])"
    )
    for places in 1, 7, 60:
        launches_agree(kernel, 1, small(100, np.float32), random.integers(0, places, 100), np.zeros(64, "f"))


@pytest.mark.parametrize("dtype", [np.int8, bfloat16, np.float32])
def test_atomics_that_the_hardware_lacks(dtype):
    body = """
        values = tg.load(x, [7], offsets=[0])
        tg.store(tg.atomic_max(values, high, [0]).fill(0), old, offsets=[0])
        tg.atomic_min(values, low, [0])
        tg.scatter_add(values, total, [tg.arange(7) // 3])
        """
    x, start = np.array([3, -2, 0, 1, -5, 2, 1], dtype), np.array([1, 1, -3, -1, -4, 9], dtype)
    if dtype != np.int8:
        x[0], start[1], start[3] = np.nan, -np.nan, np.nan
    arrays = x, start.copy(), start.copy(), np.zeros(3, dtype), np.ones(7, dtype)
    launches_agree(kernel_of(["x", "high", "low", "total", "old"], body), 1, *arrays)


def test_narrow_atomics_with_more_lanes_than_threads():
    kernel = kernel_of("xo", "tg.scatter_add(tg.load(x, [700], offsets=[0]), o, [tg.arange(700) % 301])")
    launches_agree(kernel, 1, sample(700, np.int16), np.ones(301, np.int16))


@pytest.mark.parametrize("update", ["acc + p", "acc * tg.full([16, 1], 2.0, tg.float32) + p"])
def test_absent_rows_of_an_accumulator_never_see_infinities(update):
    setup = f"""
        acc = tg.full([16, 16], 3.0, tg.float32)
        for k in range(n):
            p = tg.load(a, [16, 16], tile_id=[0, k]) @ tg.load(b, [16, 16], tile_id=[k, 0])
            acc = {update}
        """
    a, b = np.ones((5, 40), np.float16), np.ones((40, 9), np.float16)
    a[1, 2] = b[3, 4] = np.inf
    agree(["acc"], setup, a=a, b=b, n=3)


def test_attention_with_ragged_edges():
    q, k, v = (sample((length, 48), np.float16, length) / 2 for length in (70, 90, 90))
    outputs = np.zeros((2, 70, 48), np.float32)
    for out, name in zip(outputs, ("triton", "interpreter")):
        with tg.backend(name):
            attention[1](out, q, k, v)
    np.testing.assert_allclose(*outputs, atol=1e-3)


def test_a_check_in_a_pipelined_loop_names_the_first_failing_iteration():
    body = """
        acc = tg.zeros([16, 16])
        for k in range(n):
            assert k < 130, f"went as far as {k}"
            acc += tg.load(a, [16, 16], tile_id=[0, k], pad_value=0) @ tg.full([16, 16], 1, a.dtype)
        tg.store(acc, out, tile_id=[0, 0])
        """
    kernel, out = kernel_of(["out", "a", "n"], body), np.zeros((16, 16), np.float32)
    kernel[1](out, np.ones((16, 32), np.float16), 130)
    assert_close(out, np.full((16, 16), 32))
    with pytest.raises(tg.LaunchError, match=r"went as far as 130 \(in block 0\)"):
        kernel[1](out, np.ones((16, 32), np.float16), 300)


def test_atomics_on_unaligned_halves_are_refused():
    out = np.zeros(9, np.uint8)[1:].view(np.uint16)
    with tg.backend("triton"), pytest.raises(tg.LaunchError, match="not aligned"):
        kernel_of(["out"], "tg.scatter_add(1000, out, [tg.arange(4)])")[1](out)
