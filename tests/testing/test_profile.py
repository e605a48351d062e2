"""`profile` counts the work that a launch really does."""

import numpy as np
import pytest

import tegula as tg
from tegula.testing.counting import count


@tg.jit
def scale_rows(x, weight, COLS: tg.ConstExpr):
    place = [tg.block_idx(), 0]
    tg.store(tg.load(x, [4, COLS], tile_id=place) * tg.load(weight, [COLS], offsets=[0]), x, tile_id=place)


@tg.jit
def product(a, b, out):
    i, j, acc = tg.block_idx(0), tg.block_idx(1), 0
    for k in range(tg.num_tiles(a, 1, 32)):
        acc += tg.load(a, [32, 32], tile_id=[i, k]) @ tg.load(b, [32, 32], tile_id=[k, j])
    tg.store(acc, out, tile_id=[i, j])


def test_padding_and_second_reads_do_not_count():
    x, weight = np.ones((10, 100), np.float32), np.full(100, 2, np.float32)
    report = tg.testing.profile(scale_rows, 3, x, weight, COLS=128)
    assert report.counts == (4400, 4000, 1000, tg.float32)
    assert (x == 1).all()
    assert report.bandwidth == 8400 / report.seconds
    assert min(report.bandwidth_limit, report.arithmetic_limit) > 0
    for text in str(report), report._repr_html_():
        assert all(part in text for part in ("GB/s", "GFLOP/s", "reads x: dense"))


def test_a_tuned_kernel_that_advances_a_cursor_starts_afresh_in_every_run():
    @tg.autotune([{"WIDTH": 4}, {"WIDTH": 8}])
    @tg.jit
    def append(cursor, *, out, WIDTH: tg.ConstExpr):
        tg.scatter(1.0, out, [tg.atomic_add(1, cursor, [0]) + tg.zeros([WIDTH], tg.int64)])

    cursor, out = np.zeros(1, np.int64), np.zeros(3)
    assert tg.testing.profile(append, lambda out: len(out), cursor, out=out).counts.bytes_written == 32
    assert not cursor.any() and not out.any()


def test_a_kernel_with_its_grid_attached_is_refused():
    with pytest.raises(tg.TegulaError, match=r"write profile\(f, grid"):
        tg.testing.profile(scale_rows[3], np.ones((10, 100)), np.ones(100), 128)


@pytest.mark.parametrize("tool", [tg.testing.check, tg.testing.profile])
def test_a_forgotten_grid_is_named(tool):
    with pytest.raises(tg.TegulaError, match="needs a grid before the kernel's arrays"):
        tool(scale_rows, np.ones((10, 100)), np.ones(100), 128)


def test_a_kernel_that_prints_is_refused_before_it_fills_the_screen():
    @tg.jit
    def chatty(n):
        print(n)

    with pytest.raises(tg.CompileError, match="remove this `print`"):
        tg.testing.profile(chatty, 1, 5)


def test_a_product_counts_its_multiplications_and_additions():
    values = {
        "a": np.ones((50, 70), np.int8),
        "b": np.ones((70, 33), np.int8),
        "out": np.ones((50, 33), "i4"),
    }
    assert count(product, (2, 2), values, None) == (50 * 70 + 70 * 33, 4 * 50 * 33, 2 * 50 * 70 * 33, tg.int8)
