"""Every kernel of `tegula.ops` compiles for an H100 and an MI300, into the instructions that make it fast."""

import importlib
import pkgutil
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tegula as tg
from tegula import ops

assembling = pytest.importorskip("tests.backends.triton.assembling")

NVIDIA, AMD = "cuda:sm_90", "hip:gfx942"


def half(*shape):
    return np.empty(shape, ml_dtypes.bfloat16)


def single(*shape):
    return np.empty(shape, np.float32)


@tg.jit
def alibi(scores, head, query_index, key_index):
    return scores - (query_index - key_index).to(tg.float32) * tg.exp2(-1.0 - head).to(tg.float32)


def rows(width):
    return half(256, width), half(width), half(width)


def heads(make=half, length=1024, dim=128):
    return make(1, 4, length, dim), make(1, 2, 1024, dim), make(1, 2, 1024, dim)


def int4():
    return ops.Int4Weight(
        np.empty((128, 1024), np.int32), single(8, 1024), single(8, 1024), (1024, 1024), 128
    )


STREAMING = {
    "softmax": lambda: ops.softmax(half(256, 4096)),
    "softmax, short rows": lambda: ops.softmax(single(4096, 128)),
    "softmax, longest rows": lambda: ops.softmax(half(256, 16384)),
    "softmax, long rows": lambda: ops.softmax(half(256, 50304)),
    "layer_norm": lambda: ops.layer_norm(*rows(768)),
    "layer_norm, longest rows": lambda: ops.layer_norm(*rows(16384)),
    "layer_norm, long rows": lambda: ops.layer_norm(*rows(20480)),
    "rms_norm": lambda: ops.rms_norm(*rows(4096)[:2], residual=half(256, 4096)),
    "cross_entropy": lambda: ops.cross_entropy(half(256, 4096), np.empty(256, int)),
    "cross_entropy, long rows": lambda: ops.cross_entropy(half(256, 50304), np.empty(256, int)),
    "gelu": lambda: ops.gelu(*rows(4096)[:2]),
    "swiglu": lambda: ops.swiglu(half(256, 4096), half(256, 4096)),
    "rope": lambda: ops.rope(half(2, 4, 256, 128), half(256, 64), half(256, 64)),
    "transpose": lambda: ops.transpose(half(1024, 1024)),
}
TENSOR_CORES = {
    "matmul": lambda: ops.matmul(half(8192, 1024), half(1024, 8192)),
    "matmul, fused": lambda: ops.matmul(half(4096, 1024), half(2048, 1024).T, half(2048), "gelu_tanh"),
    "attention": lambda: ops.attention(*heads()),
    "attention, causal": lambda: ops.attention(*heads(dim=64), causal=True),
    "attention, modified": lambda: ops.attention(*heads(), window=256, score_mod=alibi),
}
OTHERS = {
    "matmul, float32": lambda: ops.matmul(single(1024, 768), single(768, 2304), single(2304)),
    "matmul, long sums": lambda: ops.matmul(single(1024, 8192), single(8192, 1024)),
    "matmul, one row": lambda: ops.matmul(single(768), single(768, 2304)),
    "attention, float32": lambda: ops.attention(*heads(single, dim=64), causal=True),
    "attention, one query": lambda: ops.attention(*heads(length=1), causal=True),
    "rope, interleaved": lambda: ops.rope(half(2, 4, 256, 128), half(256, 64), half(256, 64), True),
    "conv2d": lambda: ops.conv2d(half(8, 56, 56, 64), half(3, 3, 64, 128), padding=1),
    "quantize_int4": lambda: ops.quantize_int4(single(1024, 1024)),
    "dequantize": lambda: int4().dequantize(),
    "matmul_int4": lambda: ops.matmul_int4(half(256, 1024), int4()),
    "matmul_int4, one row": lambda: ops.matmul_int4(single(1024), int4()),
}
CALLS = STREAMING | TENSOR_CORES | OTHERS


def launch_of(name):
    """The kernel that a call would launch on a GPU, and its arguments."""
    launches = []

    def intercept(kernel, grid):
        return lambda *arguments: launches.append((kernel, arguments))

    with tg.backend("triton"), mock.patch.object(tg.Kernel, "__getitem__", intercept):
        CALLS[name]()
    [launch] = launches
    return launch


def compiled(name, target):
    kernel, arguments = launch_of(name)
    return kernel.compile(*arguments, target=target)


def test_the_calls_reach_every_kernel():
    modules = [
        importlib.import_module(f"tegula.ops.{each.name}") for each in pkgutil.iter_modules(ops.__path__)
    ]
    functions = {each for module in modules for each in vars(module).values() if isinstance(each, tg.Kernel)}
    # Helpers have no ConstExpr parameters.
    kernels = {each for each in functions if each.constant_names}
    assert {launch_of(name)[0] for name in CALLS} == kernels


@pytest.mark.parametrize("name", CALLS)
def test_nvidia(name):
    kernel = compiled(name, NVIDIA)
    ptx = kernel.text("asm")
    if name in STREAMING:
        assert re.search(r"ld\.global\S*\.(v4\.[bf]32|v2\.b64)", ptx)
        assert name.startswith("cross_entropy") or re.search(r"st\.global\S*\.(v4\.[bf]32|v2\.b64)", ptx)
    if name in TENSOR_CORES:
        assert re.search(r"wgmma\.mma_async\S*\.f32\.bf16\.bf16", ptx)
        assert re.search(r"cp\.async\.cg\.shared\.global.*0x10", ptx)
    assert "tf32" not in ptx and kernel.scratch_bytes == 0

    code = assembling.assembled(ptx)
    assert not code.spilled_bytes and not code.is_serialized


@pytest.mark.parametrize("name", CALLS)
def test_amd(name):
    assembly = compiled(name, AMD).text("asm")
    if name in STREAMING:
        assert re.search(r"(global|buffer)_load_dwordx4", assembly)
    if name in TENSOR_CORES:
        assert re.search(r"v_mfma_f32_\w+_bf16", assembly)
    assert ".amdhsa_kernel" in assembly


def test_each_stage_has_its_text():
    kernel = compiled("swiglu", NVIDIA)
    marks = {
        "tile": "sigmoid",
        "triton": "tl.store",
        "ttir": "tt.store",
        "ttgir": "#blocked",
        "llvm": "define",
    }
    for stage, mark in marks.items():
        assert mark in kernel.text(stage), stage
    assert f".reqntid {32 * kernel.warps}" in kernel.text("asm")
    for mistake, message in [
        (lambda: kernel.text("loops"), "unknown stage 'loops' for cuda:sm_90"),
        (kernel.explain, 'compile with target="cpu"'),
        (lambda: compiled("swiglu", "cuda"), "write it like 'cuda:sm_90'"),
    ]:
        with pytest.raises(tg.TegulaError, match=message):
            mistake()
