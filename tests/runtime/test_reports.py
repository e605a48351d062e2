"""Faults and printing while a kernel runs."""

import contextlib
import io

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu import compiler
from tests.runtime.kernels import put, visits_each_block_once


@tg.jit
def demand_zeros(x):
    value = tg.load(x, offsets=[tg.block_idx(1), tg.block_idx(0)])
    assert value == 0, f"found {value}"


@tg.jit
def show(x):
    print("block", tg.block_idx(), tg.load(x, [2], tile_id=[tg.block_idx()]))


def test_a_failed_check_names_its_values_block_and_line(backend):
    x = np.zeros((3, 4), np.float32)
    x[2, 1] = 1.5
    for _ in range(2):
        with pytest.raises(tg.LaunchError, match=r"(?s)found 1.5 \(in block \(1, 2\)\).*assert value == 0"):
            demand_zeros[4, 3](x)
    demand_zeros[4, 2](x)


def test_the_lowest_failing_block_is_the_one_reported(threads):
    threads(4)
    x = np.zeros((1, 100_000), np.int32)
    for lowest in range(24_999, 0, -1000):
        x[0, lowest:] = np.arange(lowest, 100_000)
        with pytest.raises(tg.LaunchError, match=rf"found {lowest} \(in block {lowest}\)"):
            demand_zeros[100_000](x)


def test_lines_go_to_the_current_stdout_in_the_order_of_blocks(backend):
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            show[3](np.arange(6))
        assert text.getvalue() == "block 0 [0 1]\nblock 1 [2 3]\nblock 2 [4 5]\n"


def test_an_error_while_printing_stops_the_launch(backend):
    class Broken:
        def write(self, text):
            raise BrokenPipeError

    for _ in range(2):
        with contextlib.redirect_stdout(Broken()), pytest.raises(BrokenPipeError):
            show[3](np.arange(6))


def test_a_launch_inside_a_launch_leaves_the_outer_tiles_alone(backend):
    @tg.jit
    def sort_around_print(x, out, SPEAKS: tg.ConstExpr):
        ordered = tg.sort(tg.load(x, [256], tile_id=[0]))
        if SPEAKS:
            print("halfway")
        tg.store(ordered, out, tile_id=[0])

    class Launching:
        def write(self, text):
            sort_around_print[1](-x, np.zeros(256), False)
            assert visits_each_block_once(8)

    x = np.arange(256.0)[::-1].copy()
    for _ in range(2):
        out = np.zeros(256)
        with contextlib.redirect_stdout(Launching()):
            sort_around_print[1](x, out, True)
        np.testing.assert_array_equal(out, np.arange(256))


def test_scratch_that_cannot_be_allocated_is_a_launch_error(monkeypatch, tmp_path):
    out, compile_function = np.zeros(1), compiler.compile_function
    with tg.backend("cpu"):
        put[1](0.0, out)
        monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(
            compiler, "compile_function", lambda *args: compile_function(*args)._replace(scratch_bytes=2**60)
        )
        greedy = tg.jit(put.function)
        for _ in range(2):
            with pytest.raises(tg.LaunchError, match="could not be allocated"):
                greedy[1](1.0, out)
        assert out[0] == 0
        put[1](2.0, out)
    assert out[0] == 2
