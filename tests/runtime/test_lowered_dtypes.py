"""What surrounds a kernel, when its arrays hold 8-bit floats or complex numbers."""

import pickle
import sys

import numpy as np
import pytest

import tegula as tg
import tegula.ops
from tests.support import COMPLEXES, FLOAT8S, kernel_of, small

each_dtype = pytest.mark.parametrize("dtype", FLOAT8S + COMPLEXES, ids=str)


@tg.jit
def exponential(out, x, BLOCK: tg.ConstExpr = 64):
    place = [tg.block_idx()]
    tg.store(tg.exp(tg.load(x, [BLOCK], tile_id=place)), out, tile_id=place)


def operands(dtype):
    x = (small([100], "f4") * (1 + 1j if dtype.kind == "c" else 1)).astype(dtype)
    return np.zeros_like(x), x


def assert_exponential(out, x):
    np.testing.assert_allclose(out.astype("c16"), np.exp(x).astype("c16"), 1e-6)


@each_dtype
def test_check_and_profile(dtype):
    out, x = operands(dtype)
    tg.testing.check(exponential, 2, out, x, find_nan=True)
    profile = tg.testing.profile(exponential, 2, out, x)
    assert profile.counts.bytes_read == profile.counts.bytes_written == x.nbytes
    x[70] = np.nan
    with pytest.raises(tg.CheckError, match=r"a NaN first appears .* reaches out\[70\]"):
        tg.testing.check(exponential, 2, out, x, find_nan=True)


@each_dtype
def test_tuning_and_pickling(dtype):
    tuned = tg.autotune([{"BLOCK": 16}, {"BLOCK": 64}])(exponential)
    out, x = operands(dtype)
    tuned[lambda x, BLOCK: tg.ceildiv(len(x), BLOCK)](out, x)
    assert_exponential(out, x)
    kernel, held = pickle.loads(pickle.dumps((exponential, getattr(tg, dtype.name))))
    kernel[2](again := np.zeros(100, held), x)
    assert_exponential(again, x)


@each_dtype
def test_accesses_are_vectors_in_one_pass(dtype):
    out, x = operands(dtype)
    for arrays in (out, x), (x, x):
        kernel = kernel_of(["out", "x"], "tg.store(tg.load(x, [512], offsets=[0]) * 3, out, offsets=[0])")
        compiled = kernel.compile(*arrays, target="avx2")
        assert compiled.scratch_bytes == 0
        assert "gather" not in compiled.text("llvm")
        assert "scatter" not in compiled.text("llvm")
        assert "vectors of 32 bytes" in str(compiled.explain())


@each_dtype
def test_pto_text_and_the_library_refuse(dtype):
    out, x = operands(dtype)
    with pytest.raises(tg.TegulaError, match=f"argument 'out', which is {dtype}"):
        exponential.compile(out, x).text("pto1")
    for call in tegula.ops.softmax, tegula.ops.transpose, lambda x: tegula.ops.matmul(x, x):
        with pytest.raises(tg.LaunchError, match=dtype.name):
            call(x)


def test_a_race_names_the_complex_element():
    with tg.backend("interpreter"), pytest.raises(tg.RaceError, match=r"out\[3\]\.real"):
        kernel_of(["out"], "tg.store(1j, out, offsets=[3])")[2](np.zeros(5, "c8"))


@each_dtype
def test_a_breakpoint_shows_the_dtype(dtype, monkeypatch):
    seen, x = {}, operands(dtype)[1][::-3]
    monkeypatch.setattr("sys.breakpointhook", lambda: seen.update(sys._getframe(1).f_locals))
    with tg.backend("interpreter"):
        kernel_of(["x"], "t = tg.load(x, [4], offsets=[0])\nbreakpoint()")[1](x)
    for shown, expected in (seen["x"], x), (seen["t"], x[:4]):
        assert (shown.dtype, shown.tolist()) == (dtype, expected.tolist())
