"""When a kernel is compiled anew, and when the native launcher does without Python."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import torch

import tegula as tg
from tegula.backends.cpu.native.loader import LoadedCode
from tests.runtime.kernels import add, put

FACTOR = 2


@tg.jit
def scaled(value):
    return value * FACTOR


@tg.jit
def put_constant(out, VALUE: tg.ConstExpr):
    tg.store(VALUE, out, offsets=[0])


@tg.jit
def put_sum(out, TERMS: tg.ConstExpr):
    tg.store(TERMS[0] + TERMS[1][0], out, offsets=[0])


def test_sizes_and_scalar_values_share_one_compilation(backend, traces):
    @tg.jit
    def shift(x, out, amount):
        tg.store(tg.load(x, [16], tile_id=[0]) + amount, out, tile_id=[0])

    for n in (0, 1, 3, 16):
        for make in (np.zeros, lambda n: torch.zeros(n, dtype=torch.float64)):
            out = make(n)
            shift[1](make(n), out, n)
            assert out.tolist() == [n] * n
    assert len(traces) == 1
    for n in (0, 1, 3, 16):
        x = np.zeros(n)
        shift[1](x, x, n)
    assert len(traces) == 2


def test_equal_constants_of_different_kinds_are_told_apart(backend, traces):
    @tg.jit
    def kernel(out, VALUE: tg.ConstExpr):
        tg.store(VALUE, out, offsets=[0])

    values, out = ["1", "1.0", "True", "0.0", "-0.0", "1000", "1001"], np.zeros(1)
    for text in values * 2:
        kernel[1](out, eval(text))
        assert str(out[0]) == str(float(eval(text)))
    assert len(traces) == len(values)


def test_a_list_changed_in_place_is_a_new_constant(backend):
    inner, out = [1], np.zeros(1)
    for terms in ([10, inner], (10, inner)):
        for inner[0] in (1, 2, 1):
            put_sum[1](out, terms)
            assert out[0] == 10 + inner[0]


def test_a_changed_global_closure_or_attribute_gives_a_new_kernel(backend, monkeypatch):
    class Options:
        offset = 0

    enclosed, table = 1, [0]

    @tg.jit
    def kernel(out):
        tg.store(scaled(enclosed) + Options.offset + table[0], out, offsets=[0])

    def result():
        first, second = np.zeros(1), np.zeros(1)
        kernel[1](first)
        kernel[1](second)
        assert first == second
        return first[0]

    assert result() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert result() == 3
    enclosed = 10
    assert result() == 30
    Options.offset = 100
    assert result() == 130
    table[0] = 1000
    assert result() == 1130
    monkeypatch.setitem(globals(), "scaled", tg.jit(_negated))
    assert result() == 1090


def _negated(value):
    return -value


def test_a_global_that_switches_back_is_not_traced_again(backend, monkeypatch, traces):
    @tg.jit
    def kernel(out):
        tg.store(FACTOR, out, offsets=[0])

    out = np.zeros(1)
    for factor in (2, 3, 2, 3):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        kernel[1](out)
        assert out[0] == factor
    assert len(traces) == 2


class OtherTensor(torch.Tensor):
    pass


def launch_in_many_ways(x, tensor, out):
    add[1](x, x, out)
    add[2, 1](x, out=out, y=out)
    add[[np.int64(1)]](tensor, torch.nn.Parameter(tensor), out)
    add[1](tensor.as_subclass(OtherTensor), x, out)
    add[1](x[::2], x[1::2], out)
    put[1](np.float32(1), out)
    put[1](value=5, out=out)
    put_constant[1](out, int("1000"))
    put_constant[1](out, VALUE=float("0.5"))
    put_constant[1](out, np.int64(3))
    put_sum[1](out, [1, torch.Size([2])])


def test_repeated_launches_need_no_python(misses):
    arrays = np.ones(32, np.float32), torch.ones(32), np.zeros(32, np.float32)
    launch_in_many_ways(*arrays)
    misses.clear()
    launch_in_many_ways(*arrays)
    assert not misses


def test_a_bound_kernel_kept_from_before_the_first_launch_gets_fast(misses):
    bound, out = tg.jit(put.function)[1], np.zeros(1)
    for value in (1.0, 2.0, 3.0):
        bound(value, out)
    assert (out[0], len(misses)) == (3, 1)


def test_launches_leak_nothing():
    arrays = np.ones(32, np.float32), torch.ones(32), np.zeros(32, np.float32)

    def references():
        gc.collect()
        return np.array([sys.getrefcount(each) for each in (*arrays, None, False, "cpu", 1)])

    with tg.backend("cpu"):
        launch_in_many_ways(*arrays)
        counts = [references()]
        tracemalloc.start()
        for _ in range(3):
            for _ in range(1700):
                launch_in_many_ways(*arrays)
            counts.append(references())
        grown, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        # CPython's own caches fill up to about 40 KB.
        assert grown < 100_000
        # They also move the count of None now and then, but a leak would show in every round.
        assert (abs(np.diff(counts, axis=0)).min(0) < 170).all()


def test_code_is_freed_with_its_kernel(monkeypatch):
    loaded, load = [], LoadedCode.__init__

    def recording(self, *args):
        loaded.append(weakref.ref(self))
        load(self, *args)

    with tg.backend("cpu"):
        put[1](1.0, np.zeros(1))
        monkeypatch.setattr(LoadedCode, "__init__", recording)
        kernel = tg.jit(put.function)
        kernel[1](1.0, np.zeros(1))
    gc.collect()
    assert [bool(code()) for code in loaded] == [True]
    del kernel
    gc.collect()
    assert loaded[0]() is None
