"""What Triton's compiler makes of plainly written kernels. No GPU is needed."""

import math
import re

import numpy as np
import pytest

import tegula as tg
from tegula.backends.triton.abi import Facts, named_target
from tegula.backends.triton.compiler import compile_kernel
from tegula.backends.triton.rules import RULES
from tegula.ir.ops import OPS
from tests.backends.triton.assembling import assembled
from tests.backends.triton.compiling import TARGETS
from tests.support import bfloat16, kernel_of

NVIDIA, AMD = TARGETS


@tg.jit
def product(out, a, b):
    i, j = tg.block_idx(0), tg.block_idx(1)
    acc = tg.zeros([128, 128])
    for k in range(tg.num_tiles(a, 1, 64)):
        acc += tg.load(a, [128, 64], tile_id=[i, k]) @ tg.load(b, [64, 128], tile_id=[k, j])
    tg.store(acc, out, tile_id=[i, j])


@tg.jit
def attention(out, q, k, v):
    queries = tg.load(q, [128, 64], tile_id=[tg.block_idx(), 0])
    peak, total, acc = -math.inf, 0.0, 0.0
    for j in range(tg.num_tiles(k, 0, 64)):
        scores = queries @ tg.load(k, [64, 64], tile_id=[j, 0]).T * 0.125
        higher = tg.maximum(peak, scores.max(1, keep_dims=True))
        weights, decay = tg.exp(scores - higher), tg.exp(peak - higher)
        total = total * decay + weights.sum(1, keep_dims=True)
        acc = acc * decay + weights.to(v.dtype) @ tg.load(v, [64, 64], tile_id=[j, 0])
        peak = higher
    tg.store(acc / total, out, tile_id=[tg.block_idx(), 0])


@tg.jit
def softmax(out, x):
    tg.store(tg.load(x, [1, 3000], tile_id=[tg.block_idx(), 0]).softmax(), out, tile_id=[tg.block_idx(), 0])


@tg.jit
def double(out, x):
    tg.store(tg.load(x, [1024], tile_id=[tg.block_idx()]) * 2, out, tile_id=[tg.block_idx()])


def matrices(count, dtype=bfloat16):
    return [np.zeros((256, 256), dtype) for _ in range(count)]


def test_every_operation_has_a_rule():
    assert set(RULES) == {
        name for name, op in OPS.items() if not (op.elementwise or op.debugging or op.early)
    }


@pytest.mark.parametrize(("kernel", "count"), [(product, 3), (attention, 4)], ids=["product", "attention"])
def test_products_are_pipelined_on_tensor_cores(kernel, count):
    compiled = kernel.compile(*matrices(count), target=NVIDIA)
    ptx, code = compiled.text("asm"), assembled(compiled.text("asm"))
    assert "wgmma.mma_async" in ptx and re.search(r"cp\.async\.cg.*0x10", ptx)
    assert not code.spilled_bytes and not code.is_serialized
    # With a copy of a row's maximum for each element, attention takes over 1000.
    assert 0 < code.loop_instructions < 900
    assert not re.search(r"arith\.select.*xbf16", compiled.text("ttgir"))

    assembly = kernel.compile(*matrices(count), target=AMD).text("asm")
    assert re.search(r"v_mfma_f32_\w+_bf16", assembly) and re.search(r"vgpr_spill_count: +0\b", assembly)


def test_float32_products_use_tf32_only_if_asked():
    body = """
        a = tg.load(x, [32, 32], tile_id=[0, 0])
        tg.store(tg.matmul(a, a, precision=P), out, tile_id=[0, 0])
        """
    for precision in None, "tf32":
        compiled = kernel_of(["out", "x"], body, P=precision).compile(*matrices(2, np.float32), target=NVIDIA)
        assert (".tf32" in compiled.text("asm")) == bool(precision)


@pytest.mark.parametrize(
    "value", ["a[:, :8] @ b[:8]", "(a[:, :, None] * b[None]).sum(1)", "(a[:, :, None] * b[None]).sum(2)"]
)
def test_sums_of_products_do_not_become_tf32_products(value):
    body = f"""
        a, b = [tg.load(each, [16, 16], tile_id=[0, 0], pad_value=0) for each in (x, y)]
        tg.store({value}, out, tile_id=[0, 0])
        """
    compiled = kernel_of(["out", "x", "y"], body).compile(*matrices(3, np.float32), target=NVIDIA)
    assert "tt.dot" not in compiled.text("ttir") and not re.search(r"\.tf32|\bfma\.", compiled.text("asm"))


@pytest.mark.parametrize(
    ("rows", "is_aligned"),
    [
        *((rows, False) for rows in ("n - i", "-i", "n + i * -1", "i + i", "i + i * 16", "i % 16 % 8")),
        *((rows, False) for rows in ("i << n // 32", "tg.minimum(i, n)", "(n - i) * (n + 1)")),
        *((rows, True) for rows in ("i * 16", "(n - i) * 16", "(i + i) * n")),
    ],
)
def test_rows_are_read_16_bytes_at_a_time_only_if_each_is_aligned(rows, is_aligned):
    body = f"""
        i = tg.arange(32)
        tg.store(tg.gather(x, [({rows})[:, None] + tg.arange(64)], pad_value=0), out, tile_id=[0, 0])
        """
    arguments = np.zeros((32, 64), np.float32), np.zeros(256, np.float32), 32
    ptx = kernel_of(["out", "x", "n"], body).compile(*arguments, target=NVIDIA).text("asm")
    assert ("ld.global.v" in ptx) == is_aligned


@pytest.mark.parametrize(("kernel", "shape"), [(softmax, (8, 2992)), (double, 5001)], ids=["rows", "ragged"])
def test_accesses_are_16_bytes_wide(kernel, shape):
    arrays = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    ptx = kernel.compile(*arrays, target=NVIDIA).text("asm")
    assert "ld.global.v4.b32" in ptx and "st.global.v4.b32" in ptx
    assert re.search("(global|buffer)_load_dwordx4", kernel.compile(*arrays, target=AMD).text("asm"))


def test_arithmetic_is_neither_approximate_nor_fused_nor_flushed():
    body = (
        "a = tg.load(x, [64], offsets=[0]); b = a * a; tg.store((b + a).sqrt().floor() / b, x, offsets=[0])"
    )
    ptx = kernel_of("x", body).compile(np.zeros(64, np.float32), target=NVIDIA).text("asm")
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and not re.search(r"\.ftz|\.approx|\bfma\.", ptx)


@pytest.mark.parametrize(
    ("body", "barriers"),
    [
        ("put(get(x), y)", 0),
        ("put(get(x), x)", 1),
        ("put(get(y), x); put(get(x)[::-1], z)", 1),
        ("put(get(y), x); put(get(z), x)", 1),
        ("for i in range(x.shape[0]): put(get(y) + i, x)", 1),
        ("for i in range(x.shape[0]): tg.atomic_add(get(y), x, [i])", 0),
        ("tg.atomic_add(get(y), x, [0]); tg.atomic_max(get(y), x, [0])", 1),
        ("if x.shape[0] > 3: put(get(y), x)\nput(get(x), z)", 1),
    ],
)
def test_barriers_separate_dependent_accesses(body, barriers):
    body = re.sub(r"get\((\w)\)", r"tg.load(\1, [64], offsets=[0])", body)
    body = re.sub(r"put\(([^;\n]*)\)", r"tg.store(\1, offsets=[0])", body)
    compiled = kernel_of("xyz", body).compile(*(np.zeros(64, np.int32) for _ in range(3)), target=NVIDIA)
    assert compiled.text("triton").count("tl.debug_barrier()") == barriers


@pytest.mark.parametrize("target", TARGETS)
def test_assertions_reach_the_device_and_users_text_stays_text(target):
    text = "\"'\\\n); import os # %s {é}"
    body = "assert tg.load(x, offsets=[0]) > 0, TEXT\nprint(TEXT, tg.arange(3), TEXT)"
    kernel = kernel_of("x", body, TEXT=text)
    kernel.function.__name__ = "naïve(): pass"
    compiled = kernel.compile(np.zeros(4), target=target)
    # Only NVIDIA's assertion does not go through `printf`.
    texts = re.findall(r"tt\.(assert|print) .*import os # (%+)s {", compiled.text("ttir"))
    assert texts == [("assert", "%" if target == NVIDIA else "%%"), ("print", "%%"), ("print", "%%")]
    with tg.backend("triton"), pytest.raises(tg.LaunchError, match=re.escape(text)):
        kernel[1](np.zeros(4))


def test_a_checked_load_keeps_its_mask():
    body = "tg.store(tg.load(x, offsets=[tg.load(i, offsets=[0])]), out, offsets=[0])"
    arguments = np.zeros(9), np.zeros(9), np.zeros(9, int)
    source = kernel_of(["out", "x", "i"], body).compile(*arguments, target=NVIDIA).text("triton")
    assert "device_assert" in source and len(re.findall(r"tl\.load\(\w+, ", source)) == 2


def test_stages_step_down_until_the_kernel_fits():
    function = product.compile(*matrices(3), target=NVIDIA).function
    facts, target = Facts(frozenset(range(len(function.parameters))), True), named_target(NVIDIA)
    fitted = compile_kernel(function, facts, target._replace(shared_bytes=70_000), stages=3)
    assert fitted.stages == 2 and fitted.shared_bytes <= 70_000
    with pytest.raises(
        tg.CompileError, match=r"needs \d+ bytes of shared memory.* has 1000; use smaller tiles"
    ):
        compile_kernel(function, facts, target._replace(shared_bytes=1000))


def test_a_tile_too_large_for_a_block_is_refused_at_its_line():
    kernel = kernel_of("x", "tg.store(tg.load(x, [513, 129], offsets=[0, 0]) + 1, x, offsets=[0, 0])")
    with pytest.raises(tg.CompileError, match=r"(?s)\[1024, 256\].*131072 elements.*:3"):
        kernel.compile(np.zeros((4, 4)), target=NVIDIA).text("asm")
