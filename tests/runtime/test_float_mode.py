"""Results do not depend on a thread's floating-point mode."""

import ctypes
import platform
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from tests.support import kernel_of

SUBNORMAL, TINY = np.float32(1e-40), np.float32(1e-20)


@contextmanager
def flushing():
    torch = pytest.importorskip("torch")
    assert torch.set_flush_denormal(True)
    try:
        yield
        assert SUBNORMAL * np.float32(1) == 0, "the thread has lost its own mode"
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def rounding_up():
    if sys.platform == "win32":
        library, upward = ctypes.CDLL("ucrtbase"), 0x200
    else:
        library, upward = ctypes.CDLL(None), 0x800 if platform.machine() == "x86_64" else 0x400000
    assert library.fesetround(upward) == 0
    try:
        yield
        assert np.float32(1) + TINY > 1, "the thread has lost its own mode"
    finally:
        library.fesetround(0)


@pytest.mark.parametrize("mode", [flushing, rounding_up])
def test_neither_constants_nor_arithmetic_take_the_callers_mode(backend, mode):
    body = """
        t = tg.load(x, [2], offsets=[0])
        tg.store(t * 1e-20, out, offsets=[0])
        tg.store(t + 1, out, offsets=[2])
        tg.store(tg.full([1], 1e-20, tg.float32) * 1e-20, out, offsets=[4])
        tg.store(tg.full([1], 1, tg.float32) + 1e-20, out, offsets=[5])
        tg.store(K * 1e300, out, offsets=[6])
    """
    kernel, x = kernel_of(["x", "out", "K: tg.ConstExpr"], body), np.full(2, TINY)
    for constant in 0.0, 1e-310:
        expected = np.float32([TINY * TINY] * 2 + [1, 1, TINY * TINY, 1, constant * 1e300])
        outs = np.zeros((3, 7), np.float32)
        with mode():
            for out in outs:
                kernel[1](x, out, constant)
        np.testing.assert_array_equal(outs, [expected] * 3)


def test_a_subnormal_constant_is_not_taken_for_zero(misses):
    kernel = kernel_of(["out", "K: tg.ConstExpr"], "tg.store(K, out, offsets=[0])")
    bits = np.int32([0, 1, 2, 0, 1, 2])
    outs = np.full((len(bits), 1), np.float32(1))
    with flushing():
        for out, constant in zip(outs, bits.view(np.float32)):
            kernel[1](out, constant)
    assert outs.view(np.int32).ravel().tolist() == bits.tolist() and len(misses) == 3


def test_threads_that_were_started_while_flushing_keep_subnormals(each_launcher):
    source = """
        import torch

        @tg.jit
        def double(x, out, arrivals):
            tg.atomic_add(1, arrivals, [0])
            while tg.atomic_add(0, arrivals, [0]) < tg.block_num():
                pass
            tg.store(tg.load(x, offsets=[0]) * 2, out, offsets=[tg.block_idx()])

        x = np.int32([3]).view(np.float32)
        # Torch's team serves two blocks, and our own pool three.
        torch.set_num_threads(2)
        for blocks in 2, 3:
            tg.set_num_threads(blocks)
            for flushes in True, False:
                torch.set_flush_denormal(flushes)
                out = np.zeros(blocks, np.float32)
                double[blocks](x, out, np.zeros(1 + flushes, np.int64))
                print(*out.view(np.int32))
        """
    assert each_launcher.run(source).split() == ["6"] * 10
