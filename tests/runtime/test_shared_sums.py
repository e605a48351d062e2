"""Atomics that only combine values into an array: in private copies, or in place under locks."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tegula as tg
from tests.backends.cpu.test_export import build, lines
from tests.support import LAYOUTS, NUMBERS, kernel_of

# A copy that is merged atomically, one with replicas, one without, and no copy.
SIZES = 1, 200, 700, 9000, 300_000
UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}


@pytest.fixture(autouse=True)
def _many_threads(threads):
    threads(6)


@tg.jit
def combine(out, values, places, ATOMIC: tg.ConstExpr, TILE: tg.ConstExpr):
    """Values of two axes go to rows."""
    at = tg.load(places, TILE[:1], tile_id=[tg.block_idx()])
    tile = tg.load(values, TILE, tile_id=[tg.block_idx(), 0][: len(TILE)])
    ATOMIC(tile, out, indices=[at] if len(TILE) == 1 else [at[:, None], tg.arange(TILE[1])])


def check_combining(out, count, name, tile):
    random = np.random.default_rng(count)
    values = random.integers(0, 3, (count, *out.shape[1:])).astype(out.dtype)
    values *= out.dtype.type(1 + 2j) if out.dtype.kind == "c" else 1
    # Half of the places are the same few, so that threads meet.
    places = random.integers(0, len(out), count) >> random.choice([0, 8], count)
    expected = out.copy()
    UFUNCS[name].at(expected, places, values)
    combine[tg.ceildiv(count, tile[0])](out, values, places, getattr(tg, f"atomic_{name}"), tile)
    np.testing.assert_array_equal(out, expected)


def guards(kernel, *args):
    return set(re.findall(r"unlocked: (\w+)", kernel.compile(*args).text("loops")))


@pytest.mark.parametrize("tile", [(4,), (100,), (16, 3), (16, 24), (4, 40)], ids=str)
def test_arrays_of_every_size(tile):
    for size in SIZES:
        shape = tg.ceildiv(size, (*tile, 1)[1]), *(n - (n > 8) for n in tile[1:])
        for count in 3, 40_001:
            check_combining(np.ones(shape, np.float32), count, "add", tile)


@pytest.mark.parametrize("dtype", [*NUMBERS, np.dtype("complex64")], ids=str)
def test_every_dtype(dtype):
    turn = len(str(dtype)) + dtype.itemsize
    for name, tile in ("add", (64,)), (["max", "min"][turn % 2] if dtype.kind != "c" else "add", (8, 40)):
        for size in 100, 600:
            # A 16-bit float must hold each sum exactly.
            count = 90 if dtype.itemsize == 2 and name == "add" else 10_000
            out = np.ones((size // (*tile, 1)[1], *tile[1:]), dtype)
            check_combining(out, count, name, tile)


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed", "unaligned", "field"])
def test_every_layout(layout):
    for rows in 5, 50, 9000:
        out = LAYOUTS[layout](np.ones((rows, 9), np.int32))
        whole = out if out.base is None else out.base
        before = whole.tobytes()
        check_combining(out, 5000, "add", (8, 64 if len(layout) % 2 else 16))
        out[...] = 1
        assert whole.tobytes() == before


@pytest.mark.parametrize("size", [8, 512])
def test_zeros_and_nan(size):
    out, values = np.full(size, -0.0, np.float32), np.full(6400, -0.0, np.float32)
    places = np.arange(6400) % 4
    values[1], values[2] = 0.0, np.nan
    out.view(np.uint32)[4] = signalling = 0x7F800001
    combine[100](out, values, places, tg.atomic_add, (64,))
    assert np.signbit(out[[0, 1, 3, 5]]).tolist() == [True, False, True, True] and np.isnan(out[2])
    assert out.view(np.uint32)[4] == signalling
    out[:5] = -np.inf, np.nan, 1, 1, -7
    values[::4] = -np.inf
    combine[100](out, values, places, tg.atomic_max, (64,))
    np.testing.assert_array_equal(out[:5], [-np.inf, np.nan, np.nan, 1, -7])


def test_a_half_precision_sum_does_not_overflow_on_its_own():
    out = np.float16([-60_000])
    combine[1](out, np.float16([60_000, 60_000]), np.zeros(2, int), tg.atomic_add, (64,))
    assert out[0] == 60_000


@pytest.mark.parametrize(
    ("body", "expected", "result"),
    [
        ("tg.atomic_add(2, y, [0])", {"batch"}, [66, 0]),
        ("tg.atomic_add(tg.full([64], 1), y, [0])", {"batch"}, [65, 1]),
        ("y[1] = x[0]", set(), [64, 64]),
        ("tg.atomic_max(70, y, [0])", set(), [70, 0]),
        ("tg.atomic_add(tg.atomic_add(0, y, [0]), x, [1])", set(), [64, 64]),
    ],
)
def test_other_uses_of_the_array(body, expected, result):
    kernel = kernel_of(["x", "y"], f"tg.scatter_add(1, x, [tg.arange(64) // x.shape[0] // 64])\n{body}")
    x = np.zeros(2, int)
    kernel[1](x, x)
    assert (guards(kernel, x, x), x.tolist()) == (expected, result)


def test_rows_beside_single_elements():
    kernel = kernel_of(
        ["x"],
        """
        tg.atomic_add(tg.full([2, 1500], 1), x, [0, 1], mask=tg.arange(1500) % 3 != 1)
        for row in range(2):
            tg.atomic_add(5, x, [row, 2])
        """,
    )
    for rows in 2, 100:
        x = np.zeros((rows, 1400), np.int32)
        kernel[300](x)
        row = 300 * (np.arange(1400) % 3 != 2) * (np.arange(1400) > 0) + 1500 * (np.arange(1400) == 2)
        assert (x[:2] == row).all() and not x[2:].any()
    assert guards(kernel, x) == {"rows"}


def test_operands_of_scattered_elements_may_be_padded():
    body = """
        at = tg.load(places, [3, 40, 2], offsets=[0, -shift, 0], pad_value=5)
        tg.scatter_add(tg.load(values, [3, 40, 2], offsets=[0, 0, 0]), out, [at])
    """
    kernel = kernel_of(["out", "places", "values", "shift"], body)
    random = np.random.default_rng(0)
    for shift, rows, shape in (0, 3, (3, 40, 2)), (0, 3, (2, 37, 2)), (3, 3, (3, 40, 2)), (0, 2, (3, 39, 2)):
        out, values = np.zeros(6, int), random.integers(0, 100, shape)
        places = random.integers(0, 5, (rows, 40, 2))
        kernel[1](out, places, values, shift)
        padded = np.pad(places, [(0, 1), (shift, 0), (0, 0)], constant_values=5)[: shape[0], : shape[1]]
        assert out.tolist() == np.bincount(padded.ravel(), values.ravel(), 6).tolist()


def test_a_fault_keeps_what_came_before_it(threads):
    threads(1)
    out, places = np.zeros(4), np.repeat([1, 1, 9], 64)
    with pytest.raises(tg.LaunchError, match="9"):
        combine[3](out, np.ones(192), places, tg.atomic_add, (64,))
    assert out.tolist() == [0, 128, 0, 0]


@pytest.mark.parametrize("tile", [(100,), (16, 40)], ids=str)
def test_launches_from_several_threads_add_up(tile):
    for rows in 8, 700, 70_000:
        out = np.zeros((rows, *tile[1:]), np.float32)
        arguments = out, np.ones((9600, *tile[1:]), np.float32), np.arange(9600) % 8, tg.atomic_add, tile
        with ThreadPoolExecutor(6) as pool:
            for launch in [pool.submit(combine[9600 // tile[0]], *arguments) for _ in range(24)]:
                launch.result()
        assert (out[:8] == 24 * 1200).all() and not out[8:].any()


def test_each_launcher_merges_what_its_threads_hold(each_launcher):
    source = """
        @tg.jit
        def count(out):
            tg.scatter_add(1, out, [(tg.block_idx() * 64 + tg.arange(64)) % 4000])

        out = np.zeros(4000, np.int32)
        for threads in 1, 2, 7, 7, 7:
            tg.set_num_threads(threads)
            count[50_000](out)
        print(set(out.tolist()))
    """
    assert each_launcher.run(source) == "{4000}"


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_an_export_brings_its_own_locks(tmp_path):
    body = """
        tg.scatter_add(1, x, [tg.arange(64)[::-1] * 2])
        tg.atomic_add(tg.full([64], 1), y, [0])
    """
    x, y = np.zeros((2, 200), np.int32)
    kernel_of(["x", "y"], body).compile(x, y).export(tmp_path / "add")
    main = """
        static int32_t x[200000], y[200000];
        for (int64_t size = 200; size <= 200000; size *= 10) {
            add_args args = {{x, {size}, {1}}, {y, {size}, {1}}};
            if (add_run(&args, 10000, 1, 1, 12, &fault)) return 1;
        }
        printf("%d %d %d %d", x[126], x[127], y[63], y[64]);
    """
    assert lines(build(tmp_path, ["add"], main)) == ["40000 0 40000 0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_finds_no_lock_held_and_shares_a_tiny_array(scripts):
    source = """
        import ctypes, mmap
        from tegula.backends.cpu import abi, locks

        @tg.jit
        def count(out):
            tg.scatter_add(1, out, [tg.arange(64) % out.shape[0]])

        tiny, large = np.frombuffer(mmap.mmap(-1, 64), int), np.zeros(100_000, int)
        count[1](large)
        ctypes.memset(locks.KERNEL_IMPORTS[abi.LOCKS], 1, abi.LOCKS_BYTES)
        if not (child := os.fork()):
            count[1](large)
        for _ in range(2000):
            count[1](tiny)
        if not child:
            os._exit(0)
        print(os.waitpid(child, 0)[1], set(tiny.tolist()))
    """
    assert scripts.run(source, PYTHONWARNINGS="ignore") == "0 {32000}"
