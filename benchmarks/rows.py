"""The rows of the main table, each with its target: the fastest peer's time over Tegula's."""

from benchmarks.cases import Case

FUSED_MEAN_TARGET = 2.0

PLAIN_SLOWDOWN_LIMIT = 1.15
"""The time of a plainly written kernel over that of its `tegula.ops` version."""

FUSED = {
    Case("bias_gelu", (512, 3072)): 2.4,
    Case("bias_gelu", (4096, 4096)): 1.8,
    Case("swiglu", (512, 3072)): 1.9,
    Case("swiglu", (4096, 4096)): 1.35,
    Case("softmax", (4096, 1024)): 1.8,
    Case("softmax", (256, 50257)): 1.4,
    Case("softmax", (65536, 64)): 1.2,
    Case("layer_norm", (4096, 768)): 1.2,
    Case("layer_norm", (4096, 4096)): 1.45,
    Case("rms_norm", (4096, 768)): 1.6,
    Case("rms_norm", (4096, 4096)): 1.3,
    Case("cross_entropy", (1024, 32000)): 2.5,
    Case("transpose", (4096, 4096)): 2.5,
    # Heads, length and dimension. All are causal; "alibi" adds ALiBi, a soft cap and a window.
    Case("attention", (12, 1024, 64)): 2.2,
    Case("attention", (8, 4096, 64)): 1.9,
    Case("attention_alibi", (12, 1024, 64)): 3.0,
    Case("attention_alibi", (8, 4096, 64)): 3.2,
}

NEAR_THE_LIMIT = {
    # M, K and N.
    Case("matmul", (256, 256, 256)): 0.95,
    Case("matmul", (1024, 1024, 1024)): 0.95,
    Case("matmul", (2048, 2048, 2048)): 0.95,
    Case("matmul", (1000, 777, 333)): 0.95,
    Case("matmul", (64, 64, 64)): 1.1,
    Case("matmul", (1, 4096, 4096)): 1.1,
    Case("matmul", (16, 4096, 4096)): 1.1,
    Case("matmul", (1024, 1024, 1024), "bfloat16"): 0.9,
    Case("matmul_int8", (1024, 1024, 1024)): 0.9,
    Case("matmul_gelu", (512, 768, 3072)): 1.0,
    # Batch, height, width, channels and filters, which are 3 by 3 with a padding of 1.
    Case("conv", (8, 56, 56, 64, 64)): 0.95,
    Case("matmul_int4", (1, 4096, 4096)): 2.0,
    Case("add", (2**12,)): 1.0,
    Case("add", (2**20,)): 1.0,
    Case("add", (2**25,)): 1.3,
    Case("exp", (2**20,)): 1.0,
    Case("erf", (2**20,)): 1.5,
    Case("tanh", (2**20,)): 1.2,
    Case("sin", (2**20,)): 1.0,
    Case("log", (2**20,)): 1.5,
    Case("row_sum", (4096, 4096)): 1.0,
    Case("column_sum", (4096, 4096)): 1.4,
}

TARGETS = FUSED | NEAR_THE_LIMIT

AVX2_TARGETS = dict.fromkeys(FUSED, 1.0)
"""Against torch, with both held to AVX2."""
