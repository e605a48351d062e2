"""What `tegula.ops` does only with a GPU's tiles. Without a GPU, this runs on Triton's interpreter."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tests.gpu.devices import HAS_GPU
from tests.gpu.staging import on_device
from tests.ops import reference
from tests.ops.reference import assert_close, exact, normal

BFLOAT16 = ml_dtypes.bfloat16


@pytest.fixture(autouse=True)
def _gpu_tiles():
    pytest.importorskip("triton")
    with on_device() if HAS_GPU else tg.backend("triton"):
        yield


@pytest.mark.parametrize(
    "x",
    [normal(2, 50257, dtype=BFLOAT16), normal(20000), np.asfortranarray(normal(19, 1100))],
    ids=["logits", "vector", "across-memory"],
)
def test_long_rows(x):
    dtype, (weight, bias), residual = x.dtype.type, normal(2, x.shape[-1], dtype=x.dtype), -x[::-1]
    a, w, b, r = exact(x, weight, bias, residual)
    expected = reference.softmax(a)
    np.testing.assert_allclose(*exact(ops.softmax(x)), expected, rtol=reference.TOLERANCE[dtype])
    assert_close(ops.layer_norm(x, weight, bias), reference.rms(a - a.mean(-1, keepdims=True)) * w + b, dtype)
    assert_close(ops.rms_norm(x, weight, residual=residual), reference.rms(a + r) * w, dtype)
    labels = np.full(x.shape[:-1], x.shape[-1] - 1)
    assert_close(ops.cross_entropy(x, labels), np.asarray(-np.log(expected[..., -1])), dtype)


def test_long_rows_that_are_masked_or_far_from_zero():
    x = normal(3, 20000) + np.float32(1000)
    [a] = exact(x)
    np.testing.assert_allclose(
        ops.layer_norm(x, None, None), reference.rms(a - a.mean(1)[:, None]), atol=1e-3
    )
    x[0], x[1, :15000] = -np.inf, -np.inf
    expected = reference.softmax(*exact(x))
    np.testing.assert_allclose(ops.softmax(x, out=x), expected, rtol=1e-5)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_over_the_whole_range(approximate):
    sizes = np.concatenate([np.linspace(0, 12, 3000), np.geomspace(1e-30, 3e38, 1000)])
    x = np.concatenate([sizes, -sizes, [np.inf, np.nan]]).astype(np.float32)
    expected = torch.nn.functional.gelu(torch.from_numpy(x[:-2]).double(), approximate=approximate).numpy()
    *found, infinite, undefined = ops.gelu(x, approximate=approximate)
    assert (abs(found - expected) <= 3e-7 * abs(x[:-2])).all() and infinite == np.inf and np.isnan(undefined)


@pytest.mark.parametrize(("dtype", "m", "n"), [(BFLOAT16, 64 * 11 - 3, 90), (np.float32, 32 * 9 + 1, 40)])
def test_a_product_in_bands_covers_every_tile(dtype, m, n):
    a, b = normal(2, m, 70, dtype=dtype), normal(70, n, dtype=dtype)
    assert_close(ops.matmul(a, b), np.matmul(*exact(a, b)), dtype)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 40}], ids=str)
def test_attention_and_its_log_sum_exp(dtype, options):
    q, (k, v) = normal(1, 2, 140, 24, dtype=dtype), normal(2, 1, 1, 150, 24, dtype=dtype)
    totals = np.zeros(q.shape[:3], np.float32)
    found = ops.attention(q, k, v, **options, log_sum_exp=totals)
    assert_close(found, reference.attention(q, k, v, **options), dtype)
    distance = np.arange(10, 150)[:, None] - np.arange(150)
    seen = (distance >= 0) & (distance < options.get("window", 150)) if options else True
    weights = np.exp(np.matmul(*exact(q, k.swapaxes(2, 3))) / 24**0.5)
    assert_close(totals, np.log((weights * seen).sum(-1)))


@pytest.mark.parametrize(("rows", "group_size"), [(1, 128), (70, 24), (3, 1024)])
def test_int4_with_16_bit_inputs(rows, group_size):
    x, weight = normal(rows, 200, dtype=BFLOAT16), ops.quantize_int4(normal(200, 40), group_size)
    assert_close(ops.matmul_int4(x, weight), np.matmul(*exact(x, weight.dequantize())), BFLOAT16)


@pytest.mark.parametrize(("dtype", "channels"), [(BFLOAT16, 80), (np.float32, 3)])
def test_a_convolution_by_taps(dtype, channels):
    x, weight = normal(2, 7, 9, channels, dtype=dtype), normal(2, 3, channels, 20, dtype=dtype)
    geometry = (2, 1), (1, 2), (1, 2)
    images, filters = map(torch.from_numpy, exact(x.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1)))
    expected = torch.conv2d(images, filters, None, *geometry).permute(0, 2, 3, 1).numpy()
    assert_close(ops.conv2d(x, weight, *geometry), expected, dtype)
