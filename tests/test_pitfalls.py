"""Faults that other kernel languages have shipped, each with a small input and the right answer."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tegula as tg
from tests.support import assert_close, check, compute, kernel_of, tile

pytestmark = pytest.mark.usefixtures("backend")


def test_offsets_do_not_wrap_at_two_to_the_31():
    x = np.zeros((32769, 65536), np.uint8)
    x[-1] = 7
    table = {
        "tg.load(x, [1, 64], tile_id=[32768, 1023])": [[7] * 64],
        "tg.load(x, offsets=[row, 5])": 7,
        "tg.gather(x, [row, tg.arange(9).to(tg.int32)])": [7] * 9,
        "tg.gather(x, [rows, 65535])": [0, 7],
    }
    check(table, x=x, row=np.int32(32768), rows=tile(np.int32([0, 32768])))


def test_padding_does_not_leak_after_arithmetic():
    check({"((a - a.mean()) * (a - a.mean())).mean()": 2 / 3}, a=tile([1, 2, 3], (4,)))


def test_a_pad_value_that_the_dtype_cannot_hold():
    with pytest.raises(tg.CompileError, match=r"(?s)int32 cannot hold.*:3"):
        kernel_of(["x"], "t = tg.load(x, [4], offsets=[0], pad_value=-inf)")[1](np.zeros(3, np.int32))


def test_lanes_need_not_be_a_power_of_two():
    check({"a.sum()": 4656, "a.sort()": np.arange(1, 97)}, ulps=0, a=tile(range(96, 0, -1)))


def test_axes_are_not_confused():
    check({"a.cumsum(0)": [[1] * 8, [2] * 8]}, a=tile(np.ones((2, 8))))


def test_strides_are_respected():
    check({"a.sum(1)": [3, 5, 7]}, a=tile(np.arange(6).reshape(2, 3).T))


def test_empty_tensors():
    body = (
        "tg.store(tg.load(a, [4, 4], tile_id=[0, 0]) @ tg.load(b, [4, 4], tile_id=[0, 0]), c, tile_id=[0, 0])"
    )
    kernel, c = kernel_of("abc", body), np.ones((2, 3))
    for depth in 0, 2, 0:
        kernel[1](np.ones((2, depth)), np.ones((depth, 3)), c)
        assert_close(c, np.full((2, 3), depth))


def test_a_long_second_axis_of_the_grid():
    out = np.zeros(70000, np.int32)
    kernel_of(["out"], "tg.store(tg.block_idx(1), out, offsets=[tg.block_idx(1)])")[1, 70000](out)
    assert_close(out, np.arange(70000))


def test_no_finite_number_stands_in_for_minus_infinity():
    table = {
        "a.softmax()[:2]": [0.7310585786, 0.2689414214],
        "tg.where(a > 0, a, -inf).softmax() @ tg.full([4, 2], 1.0)": [0, 0],
    }
    check(table, a=tile([-100000, -100001], (4,)))


def test_nan_wins_a_maximum_in_any_lane():
    a = np.where(np.eye(35), np.nan, np.arange(35)).astype(np.float32)
    table = {f"a.max({axis})": [np.nan] * 35 for axis in (0, 1)}
    check(table | {f"a.argmax({axis})": np.arange(35) for axis in (0, 1)}, a=tile(a))


def test_no_silent_tf32():
    a = np.full((64, 64), 1 + 2**-12, np.float32)
    check({"a @ eye": a}, ulps=0, a=tile(a), eye=tile(np.eye(64, dtype=np.float32)))


def test_division_is_pythons():
    table = {"tg.ramp(-1, 2, 4) // 2": [-1, 0, 1, 2]}
    for seven in "7", "scalar", "a[0]":
        table |= {f"-{seven} // 2": -4, f"-{seven} % 2": 1, f"{seven} % -2": -1}
    check(table | {"-a // 2": [-4] * 9, "a % -2": [-1] * 9}, scalar=7, a=tile(np.full(9, 7, np.int32)))


def test_bfloat16_rounds_and_keeps_nan():
    a = np.float32([263, 257, 0])
    a.view(np.uint32)[2] = 0x7FFFFFFF
    check({"a.to(tg.bfloat16)": [264, 256, np.nan]}, ulps=0, a=tile(a))


def test_accumulators_are_wide():
    a, b = np.int8([100, 100]), np.float16([60000, 60000, -60000, -60000])
    check({"a.sum()": 200, "b.sum()": 0}, ulps=0, a=tile(a), b=tile(b))


def test_python_floats_keep_their_precision():
    results = compute(["a + 0.1", "a + 1e300", "a + tenth"], a=tile(np.zeros(1)), tenth=0.1)
    assert [result[0] for result in results] == [0.1, 1e300, 0.1]


def test_overlapping_arguments_are_refused():
    x = np.arange(4.0).reshape(2, 2)
    body = (
        "tg.store(tg.load(x, [2, 2], tile_id=[0, 0]) + tg.load(y, [2, 2], tile_id=[0, 0]), x, tile_id=[0, 0])"
    )
    with pytest.raises(tg.LaunchError, match="memory"):
        kernel_of("xy", body)[1](x, x.T)
    assert x.tolist() == [[0, 1], [2, 3]]


def test_fusion_keeps_the_order_of_memory_accesses():
    setup = "before = tg.load(x, [256], offsets=[0]); tg.store(tg.arange(256), x, offsets=[0])"
    table = {"tg.gather(x, [255 - tg.arange(256)])": np.arange(256)[::-1], "before": [0] * 256}
    check(table, setup, x=np.zeros(256, np.int32))


def test_a_loop_counts_down():
    setup = "visited = 0\nfor i in range(n, 0, -3):\n    visited = visited * 100 + i"
    check({"visited": 10_07_04_01}, setup, n=10)


def test_a_changed_carried_type_names_both_lines():
    body = "a = tg.zeros([4])\nfor i in range(n):\n    a = a.to(tg.int32)"
    with pytest.raises(tg.CompileError, match=r"float32\[4\] at \S+:3 but a tile int32\[4\] at \S+:5"):
        kernel_of(["n"], body)[1](2)


def test_eight_python_threads_each_get_their_own_answer(backend):
    kernel = kernel_of("xn", "tg.store(tg.load(x, [8], offsets=[0]) + n, x, offsets=[0])")

    def launch_often(number):
        x = np.zeros(8, np.int64 if number % 2 else np.float32)
        with tg.backend(backend):
            for _ in range(5):
                kernel[1](x, number)
        return x.tolist()

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(launch_often, range(8))) == [[5 * number] * 8 for number in range(8)]


_SCRIPT = """
import os, signal, sys, threading
import numpy as np
import tegula as tg

GLOBAL, IN_HELPER, enclosed = map(int, sys.argv[1:])

@tg.jit
def helper():
    return IN_HELPER

def make(enclosed):
    @tg.jit
    def kernel(out):
        tg.store(GLOBAL * 100 + helper() * 10 + enclosed, out, offsets=[tg.block_idx()])
    return kernel

def launch(kernel=make(enclosed)):
    out = np.zeros(64, np.int64)
    kernel[64](out)
    return set(out.tolist())

def keep_launching():
    while True:
        launch()

first = launch()
if hasattr(os, "fork"):
    threading.Thread(target=keep_launching, daemon=True).start()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(launch() != first)
    assert os.waitpid(child, 0)[1] == 0
print(*first | launch(), flush=True)
os._exit(0)
"""


def test_processes_that_share_a_cache_and_fork_each_get_their_own_answer(backend, tmp_path):
    (tmp_path / "script.py").write_text(_SCRIPT, "utf-8")
    environment = os.environ | {"TEGULA_BACKEND": backend, "PYTHONPATH": os.pathsep.join(sys.path)}
    for captured in "222", "333":
        command = [sys.executable, "script.py", *captured]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.stdout.strip() == captured, done.stderr
