"""Hard conditions, and the libraries that share the process."""

import os
import signal

import numpy as np
import pytest

from tests.runtime.kernels import copy

needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's limits and signals")
LAUNCH = "print(all(visits_each_block_once(100) for _ in range(3)))"
SCALE = int(os.environ.get("TEGULA_TEST_LEAK_SCALE", 1))
"""At 10, the test for leaks makes a million launches and a thousand compilations."""


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def limit_files(size):
    """Source after which the system lets no file grow past `size`, even for root."""
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, [{size}] * 2)"
    return f"import resource\nsys.dont_write_bytecode = True\n{limit}\n"


@needs_posix
def test_a_process_killed_while_it_writes_leaves_the_cache_usable(scripts, tmp_path):
    folder = tmp_path / "cache"
    dying = "resource.setrlimit(resource.RLIMIT_CORE, [0, 0])\n"
    dying += "import signal\nsignal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    process = scripts.start(limit_files(100) + dying + LAUNCH, TEGULA_CACHE_DIR=str(folder))
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in files(folder)] == [100]
    assert scripts.run(LAUNCH, TEGULA_CACHE_DIR=str(folder)) == "True"
    assert list(folder.rglob("*.tegula"))


@needs_posix
def test_a_cache_with_no_room_costs_only_time(scripts, tmp_path):
    assert scripts.run(limit_files(100) + LAUNCH, TEGULA_CACHE_DIR=str(tmp_path / "cache")) == "True"
    assert files(tmp_path / "cache") == []


@needs_posix
def test_a_read_only_cache_costs_only_time(scripts, tmp_path):
    folder = tmp_path / "cache"
    folder.mkdir(0o555)
    # Root may write anywhere until it gives up its capabilities, which Linux lets it do.
    source = """
        if os.geteuid() == 0 and sys.platform == "linux":
            import ctypes
            version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
            assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0
        """
    assert scripts.run(source + LAUNCH, TEGULA_CACHE_DIR=str(folder)) == "True"
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no CPU affinity")
def test_64_threads_on_2_cores_finish(each_launcher):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        with ThreadPoolExecutor(64) as executor:
            print(all(executor.map(visits_each_block_once, range(50_000, 50_128))))
        """
    assert each_launcher.run(source, TEGULA_NUM_THREADS="64") == "True"


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="memory cannot be measured")
def test_launches_and_compilations_leak_nothing(scripts):
    source = f"""
        import gc

        def measure():
            gc.collect()
            with open("/proc/self/statm") as pages, open("/proc/self/maps") as maps:
                resident = int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
                return np.array([resident, len(gc.get_objects()), len(maps.readlines())])

        def fill(out, VALUE: tg.ConstExpr):
            tg.store(VALUE, out, offsets=[0])

        def compile_and_drop(values):
            for value in values:
                kernel = tg.jit(fill)
                for _ in range(3):
                    kernel[1](x, value)
                assert x[0] == value
                if value % 10 == 0:
                    gc.collect()

        def launch(count):
            for _ in range(count):
                add[4](x, x, out)

        x, out = np.zeros((2, 64))
        launch(1000), compile_and_drop(range(64)), measure()
        before = measure()
        launch({100_000 * SCALE}), compile_and_drop(range(64, {64 + 100 * SCALE}))
        print(*measure() - before)
        """
    resident, objects, mappings = map(int, scripts.finish(scripts.start(source), 120 * SCALE).split())
    print(f"growth: {resident} bytes, {objects} objects, {mappings} mappings")
    # llvmlite keeps 1.8 KB of each run of LLVM's passes, and has no call that frees it.
    assert resident < 600_000 + 200_000 * SCALE and objects < 100 and mappings < 50


def test_python_threads_stand_in_for_the_native_launcher(scripts):
    source = """
        import pytest
        os.chdir(sys.path[1])
        chosen = "(cpu or lowest or scratch or side_by_side or eight) and not torch"
        tests = ["tests/runtime/test_reports.py", "tests/runtime/test_threads.py"]
        options = ["-q", "-pno:cacheprovider", f"--basetemp={sys.path[0]}/inner", "-k", chosen]
        assert pytest.main([*options, *tests]) == 0
        assert "tegula.backends.cpu.native.engine" not in sys.modules
        """
    scripts.run(source, TEGULA_LAUNCHER="python")


def test_only_a_repeated_launch_waits_for_the_native_launcher(scripts, tmp_path, native_launcher):
    source = """
        for _ in range(2):
            assert run_at_once(2)
            print("tegula.backends.cpu.native.engine" in sys.modules)
        """
    runs = [scripts.run(source, TEGULA_CACHE_DIR=str(tmp_path / "cache")).split() for _ in range(2)]
    assert runs == [["False", "True"], ["True", "True"]]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_multiprocessing_pool_that_forks(each_launcher):
    source = """
        import multiprocessing

        def work(blocks):
            return run_at_once(2) and visits_each_block_once(blocks)

        assert run_at_once(2)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(all(pool.map(work, range(1000, 1006))), work(5))
        """
    assert each_launcher.run(source) == "True True"


@pytest.mark.parametrize("order", ["threadpoolctl, tegula", "tegula, threadpoolctl"])
def test_threadpoolctl_limits_our_threads(scripts, order):
    source = """
        from tests.runtime.kernels import run_at_once

        def ours():
            pools = threadpoolctl.threadpool_info()
            return [each["num_threads"] for each in pools if each["user_api"] == "tegula"]

        assert "SourceFileLoader" in repr(threadpoolctl.__spec__.loader)
        for limit, api, expected in [(1, None, 1), (1, "blas", 2), (9999, "tegula", 512), (3, "tegula", 3)]:
            with threadpoolctl.threadpool_limits(limit, api):
                assert ours() == [tegula.get_num_threads()] == [expected]
                assert expected != 3 or run_at_once(3)
        print(ours())
        """
    assert scripts.run(source, prelude=f"import {order}\n") == "[2]"


def test_the_native_launcher_bumps_the_version_of_written_tensors(misses):
    torch = pytest.importorskip("torch")

    class Subclass(torch.Tensor):
        pass

    with torch.inference_mode():
        unversioned = torch.zeros(16)
    x, outs = torch.ones(16), [torch.zeros(16), torch.zeros(32)[:16], torch.zeros(16).as_subclass(Subclass)]
    for out in outs:
        copy[1](x, out)
    versions, count = [out._version for out in outs], len(misses)
    for out in [*outs, unversioned, np.zeros(16, np.float32)]:
        copy[1](x, out)
    assert [out._version - before for out, before in zip(outs, versions)] == [1, 1, 1]
    assert (x._version, len(misses), unversioned.sum()) == (0, count, 16)
