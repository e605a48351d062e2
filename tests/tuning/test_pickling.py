import copy
import enum
import gc
import pickle
import platform
import sys
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from dask.base import tokenize

import tegula as tg
from tegula.runtime import pickling
from tests.support import define, kernel_of, small
from tests.tuning import kernels

ROOT = Path(__file__).parents[2]
X = np.arange(4.0)


@pytest.fixture(params=[pickle, cloudpickle], ids=["pickle", "cloudpickle"])
def sent(request):
    """A value, as it arrives."""
    return lambda value: pickle.loads(request.param.dumps(value))


def result(kernel, *constants):
    kernel[1](x := X.copy(), *constants)
    return x.tolist()


def adding(amount):
    @tg.jit
    def add(x):
        tg.store(tg.load(x, [4], offsets=[0]) + amount, x, offsets=[0])

    return add


def test_what_can_be_imported_goes_by_name(sent):
    assert sent(kernels.increment) is kernels.increment and sent(kernels.double) is kernels.double
    cloudpickle.register_pickle_by_value(kernels)
    try:
        assert sent(kernels.increment) is not kernels.increment
    finally:
        cloudpickle.unregister_pickle_by_value(kernels)


def test_a_local_kernel_brings_all_that_it_captures(sent):
    @dataclass
    class Settings:
        bias: float

    settings, table, width = Settings(0.5), np.array([10.0, 20.0]), lambda: 4

    @tg.jit
    def scaled(t, by=3):
        return t * by + settings.bias

    @tg.jit
    def kernel(x, *, ROW: "tg.ConstExpr" = 1):
        """Its own words."""
        tg.store(scaled(tg.load(x, [width()], offsets=[0])) + table[ROW], x, offsets=[0])

    assert result(kernel) == [20.5, 23.5, 26.5, 29.5]
    arrived = sent(kernel)
    assert arrived is not kernel and result(arrived) == result(kernel)
    assert (arrived.__name__, arrived.__doc__) == ("kernel", "Its own words.")
    assert copy.copy(kernel) is kernel and copy.deepcopy([kernel])[0] is kernel


def test_captured_values_are_those_at_the_time_of_pickling(sent):
    source = """
        from __future__ import annotations
        Constant = tg.ConstExpr
        @tg.jit
        def helper(t):
            return t + STEP[0]
        @tg.jit
        def kernel(x, N: Constant = 4):
            tg.store(helper(tg.load(x, [N], offsets=[0])), x, offsets=[0])
    """
    space = define(source, STEP=[1])
    first = sent(space["kernel"])
    space["STEP"][0] = 2
    second = sent(space["kernel"])
    assert (result(first)[0], result(second)[0], result(sent(first))[0]) == (1, 2, 1)


def test_helpers_may_call_each_other_and_be_shared(sent):
    source = """
        @tg.jit
        def odd(t, N):
            return even(t * 2, N - 1) if N else t
        @tg.jit
        def even(t, N):
            return odd(t + 1, N - 1) if N else t
        @tg.jit
        def kernel(x):
            t = tg.load(x, [4], offsets=[0])
            tg.store(even(t, 3) + odd(t, 0), x, offsets=[0])
    """
    assert result(sent(define(source)["kernel"])) == [3, 6, 9, 12]


class Mode(enum.Enum):
    ON = 1


def test_a_constant_that_is_passed_is_the_one_that_was_captured(sent):
    helper = adding(1)
    body = "tg.store(1.0 * (F is helper) + 2.0 * (MODE is Mode.ON), x, offsets=[0])"
    kernel = kernel_of(["x", "F: tg.ConstExpr", "MODE: tg.ConstExpr"], body, helper=helper, Mode=Mode)
    assert result(*sent([kernel, helper, Mode.ON]))[0] == 3


def test_a_kernel_that_arrives_again_is_not_traced_again(sent, traces):
    for _ in range(3):
        assert result(sent(sent(adding(0.25))))[0] == 0.25
        gc.collect()
    assert len(traces) <= 1
    assert tokenize(adding(1)) == tokenize(adding(1)) != tokenize(adding(2))


def test_only_so_many_kernels_are_kept(sent):
    first = weakref.ref(sent(adding(-1)))
    for amount in range(pickling._MOST_KEPT):
        sent(adding(amount))
    gc.collect()
    assert first() is None


def test_tuned_kernels_and_their_grids(sent, timings):
    kernel = kernels.tuned(kernels.double.kernel, key=[])
    assert sent(kernel) is sent(kernel) is not kernel
    sent(kernel[kernels.blocks])(X, out := np.zeros(4))
    assert np.array_equal(out, 2 * X)


def test_pto_kernels_and_modules(sent):
    module = tg.pto.read(ROOT / "tests/pto/golden/recurrence_level1.pto")
    kernel, x = module["fibonacci"], small((3, 8), np.float32)
    before = sent(kernel)
    for each in kernel, before, sent(module)["fibonacci"]:
        each[1](out := x.copy(), x.copy(), 3, 6, False)
        assert np.array_equal(out, 13 * x)
    assert sent(kernel) is before
    with pytest.raises(tg.LaunchError) as here:
        kernel[1](x, x.copy(), 99, 6, False)
    with pytest.raises(tg.LaunchError) as there:
        before[1](x, x.copy(), 99, 6, False)
    assert str(there.value) == str(here.value)


def test_errors_keep_their_spans(sent):
    kinds = [tg.TegulaError, tg.pto.PtoError]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
    with pytest.raises(tg.CompileError) as caught:
        result(kernel_of(["x"], "helper(x)", helper=adding("text")))
    for kind in kinds:
        error = kind("the cause", caught.value.span)
        assert (type(sent(error)), sent(error).span, str(sent(error))) == (kind, error.span, str(error))


def test_what_cannot_travel_is_named(sent, monkeypatch):
    with pytest.raises(pickle.PicklingError, match=r"<kernel add> captures .*lock"):
        sent(adding(threading.Lock()))
    stored = pickle.dumps(adding(1))
    monkeypatch.setattr(pickling, "_PYTHON", "3.99")
    with pytest.raises(
        tg.TegulaError, match=rf"pickled by Python 3\.{sys.version_info.minor}, so Python 3\.99"
    ):
        pickle.loads(stored)


def test_a_kernel_of_an_ipython_cell_runs_in_another_process_for_its_cpu(scripts, tmp_path):
    cells = [
        "import math, pickle, numpy as np, tegula as tg\nSCALE = math.pi",
        "@tg.jit\ndef helper(t):\n    assert t.sum() > 0, 'négatif'\n    return t * SCALE",
        "@tg.jit\ndef kernel(x):\n    tg.store(helper(tg.load(x, [4], offsets=[0])), x, offsets=[0])",
        f"kernel[1](np.ones(4)); open({str(tmp_path / 'sent')!r}, 'wb').write(pickle.dumps(kernel));",
    ]
    writer = f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in {cells!r}:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    """
    scripts.run(writer, "", IPYTHONDIR=str(tmp_path / "ipython"))
    reader = f"""
        import pickle
        kernel = pickle.loads(open({str(tmp_path / "sent")!r}, "rb").read())
        kernel[1](x := np.ones(4))
        print(x[3], kernel.compile(x).target.vector_bytes)
        try:
            kernel[1](-x)
        except tg.LaunchError as error:
            print(error)
    """
    shown = scripts.run(reader, TEGULA_CPU="x86-64" if "x86" in platform.machine() else "aarch64")
    assert shown.startswith(f"{np.pi} 16")
    assert "assert t.sum() > 0, 'négatif'" in shown and "tg.store(helper(tg.load(x" in shown


def test_multiprocessing_with_fork_and_spawn(scripts):
    source = """
        import enum, multiprocessing

        class Sign(enum.Enum):
            PLUS, MINUS = 1, 2

        STEP = 1

        @tg.jit
        def shift(x, SIGN: tg.ConstExpr):
            t = tg.load(x, [1024], tile_id=[tg.block_idx()])
            assert t.min() >= 0
            tg.store(t + (STEP if SIGN is Sign.PLUS else -STEP), x, tile_id=[tg.block_idx()])

        def work(kernel, start, sign):
            kernel[1024](x := np.full(2**20, start), sign)
            return int(x.mean()), len(list(kernel._specialisations))

        if __name__ == "__main__":
            STEP = 10
            work(shift, 0, Sign.PLUS)
            for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    found = [pool.apply(work, (shift, start, Sign.PLUS)) for start in range(3)]
                    assert found == [(10, 1), (11, 1), (12, 1)], found
                    try:
                        pool.apply(work, (shift, -1, Sign.PLUS))
                    except tg.LaunchError as error:
                        print(error.span.text.strip())
    """
    assert set(scripts.run(source).splitlines()) == {"assert t.min() >= 0"}


def test_the_dask_example(scripts, tmp_path):
    source = f"import runpy; runpy.run_path({str(ROOT / 'examples/dask_softmax.py')!r}, run_name='__main__')"
    shown = scripts.run(source, "", DASK_TEMPORARY_DIRECTORY=str(tmp_path))
    assert shown.startswith("10 chunks on 2 workers") and float(shown.split()[-1]) < 1e-5
