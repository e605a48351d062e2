"""The thread pool, beside Python's threads, torch, signals, fork and exit."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu import abi
from tegula.host.system import cgroup_quotas
from tests.runtime.conftest import NATIVE_PRELUDE
from tests.runtime.kernels import add, run_at_once, visits_each_block_once

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads cannot be counted")


@pytest.mark.parametrize("count", [1, 2, 3, 64])
def test_each_block_runs_exactly_once(threads, count):
    threads(count)
    assert tg.get_num_threads() == count
    for blocks in (1, 2, 3, 7, 64, 65, 1000, 100_003):
        assert all(visits_each_block_once(blocks) for _ in range(10))


@pytest.mark.parametrize("count", [2, 5])
def test_heavy_blocks_run_side_by_side_from_the_first_launch(threads, count):
    threads(count)
    assert run_at_once(count)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_bad_thread_counts_are_refused(count):
    with pytest.raises(tg.TegulaError, match="number of threads must be an integer from 1"):
        tg.set_num_threads(count)


def test_each_thread_has_scratch_of_its_own_that_grows(threads):
    @tg.jit
    def sort_rows(x, out, WIDTH: tg.ConstExpr):
        row = [tg.block_idx(), 0]
        tg.store(tg.sort(tg.load(x, [1, WIDTH], tile_id=row)), out, tile_id=row)

    threads(4)
    for width in (16, 4096):
        x = np.random.default_rng(0).random((64, width), np.float32)
        out = np.zeros_like(x)
        sort_rows[64](x, out, width)
        np.testing.assert_array_equal(out, np.sort(x))


def test_eight_python_threads_each_get_their_own_answer(threads, traces):
    threads(3)
    cold = tg.jit(add.function)

    def launch_often(number):
        x = np.full(20_000 + number, number, np.float32 if number % 2 else np.int32)
        out = np.zeros_like(x)
        with tg.backend("cpu"):
            for _ in range(200):
                cold[tg.ceildiv(len(x), 16)](x, out, out)
        return (out == 200 * number).all()

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(launch_often, range(8)))
    assert len(traces) == 2


FORK = """
def in_child(test):
    if (child := os.fork()) == 0:
        import signal
        signal.alarm(60)
        os._exit(0 if test() else 1)
    return os.waitpid(child, 0)[1] == 0
"""


@needs_fork
def test_parent_and_child_both_launch_after_a_fork(each_launcher):
    each_launcher.run(
        FORK
        + """
import threading

def keep_busy():
    for size in range(1, 10**9):
        visits_each_block_once(50_000)
        tg.jit(put.function)[1](size, np.zeros(1))

def launch_and_compile():
    copy[1](np.ones(1), np.ones(1))
    return run_at_once(2) and visits_each_block_once(1000)

assert run_at_once(2)
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(3):
    assert in_child(launch_and_compile)
    assert visits_each_block_once(1000)
"""
    )


@needs_fork
@needs_proc
def test_torch_lends_its_threads_but_never_to_a_forked_child(scripts, native_launcher):
    scripts.run(
        FORK
        + """
def launch():
    import tegula as tg
    from tegula.runtime.launcher import native_engine
    from tests.runtime.kernels import run_at_once
    native_engine(compiling=True)
    return run_at_once(2)

import torch
torch.set_num_threads(2)
torch.ones(1 << 20).exp()
assert in_child(launch), "forked before Tegula was imported"
threads = os.listdir("/proc/self/task")
assert launch()
assert os.listdir("/proc/self/task") == threads
assert in_child(launch), "forked after a launch"
torch.set_num_threads(1)
assert launch()
""",
        prelude="import os\n",
    )


@needs_fork
@pytest.mark.parametrize("can_pause", [True, False])
def test_torch_works_in_a_child_forked_after_a_launch(scripts, native_launcher, can_pause):
    source = f"""
import ctypes, torch

if not {can_pause}:
    ctypes.CDLL.omp_pause_resource_all = None
torch.set_num_threads(2)
for _ in range(2):
    assert run_at_once(2)
    assert in_child(lambda: (torch.ones(1 << 22) * 2).sum() == 1 << 23 and run_at_once(2))
"""
    scripts.run(FORK + source, NATIVE_PRELUDE)


@pytest.mark.skipif(os.name != "posix", reason="a process cannot send itself SIGINT")
def test_ctrl_c_stops_a_long_grid_and_the_next_launch_works(each_launcher):
    source = """
        import signal, threading, time

        def press_ctrl_c():
            # Any earlier, it might land in the start of this thread instead of in the launch.
            while not out[1]:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        def interrupt(*_):
            assert visits_each_block_once(1000)
            raise KeyboardInterrupt

        out = np.zeros(2)
        churn[2](out, 1)
        assert visits_each_block_once(1000)
        default = signal.default_int_handler
        for count, handler in [(1, default), (2, default), (2, interrupt)]:
            tg.set_num_threads(count)
            signal.signal(signal.SIGINT, handler)
            out[1] = 0
            threading.Thread(target=press_ctrl_c).start()
            try:
                churn[2**31 - 1, 1000](out, 100_000)
            except KeyboardInterrupt:
                print("stopped", run_at_once(count))
        """
    assert each_launcher.run(source).splitlines() == ["stopped True"] * 3


ENDLESS = """
import signal, threading, time

@tg.jit
def spin(state, endless_block):
    while tg.atomic_add(0, state, [0]) < tg.block_num() - 1 and tg.block_idx() == 0:
        pass
    tg.atomic_add(1, state, [0])
    while tg.block_idx() == endless_block and tg.atomic_add(0, state, [1]) == 0:
        for _ in range(tg.atomic_add(0, state, [0])):
            tg.atomic_add(1, state, [2])

sizes = iter(range(3, 100))

def interrupted(blocks, endless_block):
    global state

    def press_ctrl_c():
        while state[0] < blocks:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    # A new size, or a launch that was quick last time would start alone.
    state = np.zeros(next(sizes), np.int64)
    threading.Thread(target=press_ctrl_c).start()
    try:
        spin[blocks](state, endless_block)
    except KeyboardInterrupt:
        return True

def let_it_end(*_):
    state[1] = 1
"""


@pytest.mark.parametrize("pool", ["ours", "torch"])
def test_ctrl_c_stops_a_block_that_loops_for_ever(each_launcher, pool):
    source = f"""
{"import torch; torch.set_num_threads(2)" * (pool == "torch")}
print(interrupted(1, 0), interrupted(2, 0), interrupted(2, 1), run_at_once(2))
signal.signal(signal.SIGINT, let_it_end)
print(interrupted(1, 0), interrupted(2, 1))
"""
    assert each_launcher.run(ENDLESS + source).splitlines() == ["True True True True", "None None"]


@pytest.mark.parametrize("last", [0, 5, 2 * abi.POLL_WORK + 3, 2**62])
def test_a_loop_that_is_polled_loses_no_turn(last):
    @tg.jit
    def kernel(out, count, last):
        total = 0
        for turn in range(count):
            if turn == last:
                break
            total += turn
        tg.store(total, out, offsets=[0])

    out, count = np.zeros(1, np.int64), 3 * abi.POLL_WORK
    with tg.backend("cpu"):
        kernel[1](out, count, last)
    assert out[0] == math.comb(min(count, last), 2)


def test_a_failed_block_stops_a_later_one_that_loops_for_ever(each_launcher):
    source = """
        @tg.jit
        def kernel(started):
            while tg.atomic_add(tg.block_idx(), started, [0]) == 0 or tg.block_idx() == 1:
                pass
            assert tg.block_idx() > 0, "no"

        try:
            kernel[2](np.zeros(1, np.int64))
        except tg.LaunchError as error:
            print(error)
        """
    assert "no (in block 0)" in each_launcher.run(source)


def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_launch(each_launcher):
    source = """
        import threading, time

        out = np.zeros(2)
        churn[2](np.zeros(2), 1)
        threading.Thread(target=churn[2**31 - 1, 1000], args=(out, 100_000), daemon=True).start()
        while not out[1]:
            time.sleep(0.01)
        """
    each_launcher.run(source)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no CPU affinity")
def test_the_default_number_of_threads_follows_the_affinity(scripts):
    source = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tg.get_num_threads())
        """
    assert scripts.run(source, TEGULA_NUM_THREADS="") == "1"
    assert scripts.run(source, TEGULA_NUM_THREADS="3") == "3"


EIGHT_CPUS = "import tegula.runtime.settings\ntegula.runtime.settings.available_cpus = lambda: 8\n"


@pytest.mark.parametrize(("value", "count"), [("3", 3), (" 4,2", 4), ("99", 8), ("0", 8), ("many", 8)])
def test_the_default_number_of_threads_follows_omp_num_threads(scripts, value, count):
    source = "print(tegula.get_num_threads())"
    assert scripts.run(source, EIGHT_CPUS, TEGULA_NUM_THREADS="", OMP_NUM_THREADS=value) == str(count)


@needs_fork
@needs_proc
@pytest.mark.parametrize("launcher", ["native", "python"])
def test_the_default_number_of_threads_follows_torch(scripts, launcher):
    source = """
        import _thread, threadpoolctl, torch
        from concurrent.futures import ThreadPoolExecutor

        started, start = [], _thread.start_new_thread
        _thread.start_new_thread = lambda *args: started.append(start(*args))

        def stays_alone(_=None):
            before = os.listdir("/proc/self/task"), len(started)
            churn[64](np.zeros(2), 100_000)
            return tg.get_num_threads() == 1 and (os.listdir("/proc/self/task"), len(started)) == before

        torch.set_num_threads(1)
        assert stays_alone()
        with ThreadPoolExecutor(1) as executor:
            assert executor.submit(stays_alone).result()

        torch.set_num_threads(3)
        assert tg.get_num_threads() == 3 and run_at_once(3)
        options = dict(num_workers=1, collate_fn=stays_alone, multiprocessing_context="fork")
        assert list(torch.utils.data.DataLoader([0], **options)) == [True]

        with threadpoolctl.threadpool_limits(1):
            assert tg.get_num_threads() == 1
        torch.set_num_threads(9)
        assert tg.get_num_threads() == 8
        tg.set_num_threads(4)
        torch.set_num_threads(1)
        assert tg.get_num_threads() == 4 and run_at_once(4)
        tg.set_num_threads(None)
        assert tg.get_num_threads() == 1
        """
    scripts.run(source, EIGHT_CPUS + NATIVE_PRELUDE, TEGULA_NUM_THREADS="", TEGULA_LAUNCHER=launcher)


def test_quotas_of_both_cgroup_versions(tmp_path):
    files = {
        "cgroup": "3:cpu,cpuacct:/job\n2:cpuset:/\n0::/pod/app\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/app/cpu.max": "max 100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(str(tmp_path / "cgroup"), str(tmp_path))) == [1, 3]
    assert list(cgroup_quotas(str(tmp_path / "missing"))) == []
