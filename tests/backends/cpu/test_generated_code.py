"""What the CPU compiler makes of plain kernels: passes, scratch and instructions."""

import os
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.compiler import compile_function
from tegula.backends.cpu.target import Target, host_target
from tegula.passes.buffer_plan import Lifetime, plan_buffers
from tests.support import kernel_of, small

on_x86 = pytest.mark.skipif(not host_target().is_x86, reason="reads x86 assembly")
X = np.zeros((8, 8), np.float32)


def compiled(expression, shape=(1, 1024), target=None):
    body = f"t = tg.load(x, {shape}, tile_id=[tg.block_idx(), 0])\n"
    body += f"tg.store({expression}, out, tile_id=[tg.block_idx(), 0])"
    return kernel_of(["x", "out"], body).compile(X, X.copy(), target=target)


@pytest.mark.parametrize(
    ("expression", "passes", "stored_tiles"),
    [
        ("tg.tanh(t * 2 + 1) * tg.exp(t)", 1, 0),
        ("t - t.sum() * (t * t).sum()", 2, 0),
        ("(e := tg.exp(t - t.max())) / e.sum()", 3, 1),
    ],
)
def test_fusion_makes_the_fewest_passes(expression, passes, stored_tiles):
    kernel = compiled(expression)
    assert len(kernel.explain().passes) == passes
    assert kernel.scratch_bytes // 4096 == stored_tiles


@pytest.mark.parametrize(
    ("tensor", "padding"), [("x", "pad_mode='reflect'"), ("x.pad([1, 1], 'wrap')", "pad_value=0")]
)
def test_padding_that_copies_needs_no_gather_and_no_scratch(tensor, padding):
    load = f"tg.load({tensor}, [16, 1024], offsets=[tg.block_idx() - 1, -1], {padding})"
    kernel = compiled(f"(u := {load}) * u + t", (16, 1024))
    assert "gather" not in kernel.text("llvm")
    assert kernel.scratch_bytes == 0


def test_a_table_is_read_in_place():
    kernel = compiled("t * tg.array([k / 7 for k in range(4096)])", (1, 4096))
    assert kernel.scratch_bytes == 0
    assert "private constant" in kernel.text("llvm") and "double" not in kernel.text("llvm")


def test_code_does_not_grow_with_the_tile():
    short, long = (compiled("tg.softmax(t)", (1, width)).text("llvm").count("\n") for width in (2**12, 2**22))
    assert short == long


def test_a_loop_accumulates_its_products_in_place():
    body = """
        acc = tg.zeros([512, 512])
        for k in range(n):
            acc += tg.load(x, [512, 64], tile_id=[0, k]) @ tg.load(x, [64, 512], tile_id=[k, 0])
        tg.store(acc, out, tile_id=[0, 0])
    """
    accumulator = 512 * 512 * 4
    assert kernel_of(["x", "out", "n"], body).compile(X, X.copy(), 1).scratch_bytes < 1.5 * accumulator


@on_x86
@pytest.mark.parametrize(("target", "register"), [("avx512", "zmm"), ("avx2", "ymm"), ("x86-64", "xmm")])
def test_elementary_functions_are_inline_vector_code(target, register):
    assembly = compiled("tg.exp(t) + tg.erf(t) + tg.log(t) + tg.tanh(t)", target=target).text("asm")
    assert re.search(rf"mulps.*%{register}", assembly)
    assert set(re.findall(r"call\w*\s+(\S+)", assembly)) <= {"blocks", "copy_lanes"}


def test_a_transpose_is_done_in_blocks():
    assert "(transposing)" in compiled("t.T", (64, 64)).text("loops")


def test_buffers_share_bytes_only_when_never_live_together():
    offsets, size = plan_buffers(
        {"a": Lifetime(100, 0, 1), "b": Lifetime(64, 1, 3), "c": Lifetime(128, 2, 3)}, 64
    )
    assert (offsets, size) == ({"a": 0, "b": 128, "c": 0}, 192)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("expression", ["t + 1", "t.T + 1"])
def test_outputs_past_the_cache_are_whole_at_any_alignment(dtype, expression):
    side = int((host_target().cache_bytes / np.dtype(dtype).itemsize) ** 0.5) | 1
    place = "[j, i]" if "T" in expression else "[i, j]"
    body = "i, j = tg.block_idx(0), tg.block_idx(1)\nt = tg.load(x, [256, 1024], tile_id=[i, j])\n"
    kernel = kernel_of(["x", "out"], f"{body}tg.store({expression}, out, tile_id={place})")
    x, out = small((side, side), dtype), np.zeros((side, side + 2), dtype)
    kernel[tg.ceildiv(side, 256), tg.ceildiv(side, 1024)](x, out[:, 1:-1])
    assert np.array_equal(out, np.pad((x.T if "T" in expression else x) + 1, [(0, 0), (1, 1)]))


def test_a_sum_does_not_depend_on_where_its_array_lies():
    kernel = kernel_of(["x", "out"], "tg.store(tg.load(x, [4096], offsets=[0]).sum(), out, offsets=[0])")
    values, memory, sums = np.random.default_rng(0).normal(size=4000), np.empty(4016, np.float32), set()
    for start in range(16):
        x, out = memory[start : start + 4000], np.empty(1, np.float32)
        x[:] = values
        kernel[1](x, out)
        sums.add(out.item())
    assert len(sums) == 1


@on_x86
@pytest.mark.parametrize("level", ["avx2", "x86-64"])
def test_older_processors(level):
    if level == "avx2" and not host_target().has_avx512:
        pytest.skip("AVX2 is no older than this processor")
    files = ["tests/ops/test_products.py", "-k", "not triton and not interpreter"]
    environment = os.environ | {"TEGULA_CPU": level}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", *files], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


def test_a_branch_keeps_a_stored_tile_until_its_last_use():
    body = """
        t, r = [tg.load(x, [64], offsets=[start]).cumsum(0) for start in (0, 1)]
        if n > 0:
            u = t % 5
            r = u * u.sum() + t
        tg.store(r, out, offsets=[0])
    """
    x, out = np.ones(65, np.float32), np.zeros(64, np.float32)
    kernel_of(["x", "out", "n"], body)[1](x, out, 1)
    t = x[:64].cumsum()
    assert np.array_equal(out, t % 5 * (t % 5).sum() + t)


@pytest.mark.parametrize(
    ("turns", "step"), [(125, "t = t * t + n + i"), (1100, "m &= t != n + i"), (60, "m &= m & (t != i)")]
)
def test_long_chains_compile(turns, step):
    body = f"""
        t = tg.arange(4) + n
        m = t < 9
        for i in tg.static_range({turns}):
            {step}
        tg.store(tg.where(m, t, 0), out, offsets=[0])
    """
    assert kernel_of(["out", "n"], body).compile(np.zeros(4, np.int64), 1).text("llvm")


def test_a_long_kernel_is_cut_into_functions():
    body = """
        total = 0.0
        for turn in range(2):
            for i in tg.static_range(70):
                row = tg.load(x, [16], offsets=[i, 0])
                total += row.sum()
                tg.store(row + total, out, offsets=[i, 0])
        assert total < limit, "too much"
    """
    kernel, x = kernel_of(["x", "out", "limit"], body), small((70, 11), np.float32)
    out = np.zeros_like(x)
    assert kernel.compile(x, out, 1e9).text("llvm").count("define ") > 4
    kernel[1](x, out, 1e9)
    assert np.array_equal(out, x + x.sum() + x.sum(1).cumsum()[:, None])
    with pytest.raises(tg.LaunchError, match="too much"):
        kernel[1](x, out, -1e9)


def test_a_stored_tile_is_computed_only_as_far_as_any_use_reaches():
    loops = compiled("(e := tg.exp(t)) / e.sum()", (1, 4096)).text("loops")
    assert re.search(r"t\d+\[i0\] = e0  if ", loops)


def test_code_for_windows_reaches_its_constants_at_any_distance():
    kernel = kernel_of(["x"], "tg.store(tg.sort(tg.sin(tg.load(x, [37], offsets=[0]))), x, offsets=[0])")
    target = Target("x86_64-pc-windows-msvc", "x86-64", frozenset({"sse2"}))
    coff = compile_function(kernel.compile(np.ones(3)).function, target).object_code
    kinds = set()
    for section in range(struct.unpack_from("<H", coff, 2)[0]):
        start, _, count = struct.unpack_from("<IIH", coff, 20 + 40 * section + 24)
        kinds |= {kind for _, _, kind in struct.iter_unpack("<IIH", coff[start : start + 10 * count])}
    assert kinds == {1}, "only IMAGE_REL_AMD64_ADDR64 reaches past 2 GB"
