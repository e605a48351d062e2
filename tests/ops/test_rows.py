"""The elementwise and row operations, over dtypes, shapes and layouts."""

import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tests.ops import reference
from tests.ops.reference import FLOATS, LAYOUTS, assert_close, exact, normal
from tests.support import on_backends

pytestmark = on_backends("cpu", "triton")

CASES = [
    *[((37, 203), dtype, "packed") for dtype in FLOATS],
    *[((3, 21, 50), np.float32, layout) for layout in LAYOUTS],
    *[(shape, np.float32, "packed") for shape in [(1,), (5000,), (300, 3), (0, 7), (2, 1, 3, 20)]],
]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{case[1].__name__}-{case[2]}")
def inputs(request):
    """Two arrays, and two vectors along their last axis."""
    shape, dtype, layout = request.param
    shapes = shape, shape, shape[-1:], shape[-1:]
    return [LAYOUTS[layout](normal(*each, dtype=dtype, seed=seed)) for seed, each in enumerate(shapes)]


def test_softmax(inputs):
    x = inputs[0]
    for axis in {-1, 0}:
        assert_close(ops.softmax(x, axis), reference.softmax(*exact(x), axis), x.dtype.type)


def test_norms(inputs):
    x, residual, weight, bias = inputs
    a, r, w, b = exact(*inputs)
    centred = a - a.mean(-1, keepdims=True)
    assert_close(ops.layer_norm(x, weight, bias), reference.rms(centred) * w + b, x.dtype.type)
    assert_close(ops.rms_norm(x, weight, 0.1, residual), reference.rms(a + r, 0.1) * w, x.dtype.type)


def test_activations(inputs):
    x, up, _, bias = inputs
    a, u, _, b = exact(*inputs)
    assert_close(ops.gelu(x), reference.gelu(a), x.dtype.type)
    assert_close(ops.gelu(x, bias, "tanh"), reference.gelu_tanh(a + b), x.dtype.type)
    assert_close(ops.swiglu(x, up), a / (1 + np.exp(-a)) * u, x.dtype.type)


def test_cross_entropy(inputs):
    x = inputs[0]
    labels = np.random.default_rng(0).integers(x.shape[-1], size=x.shape[:-1])
    chosen = np.take_along_axis(reference.softmax(*exact(x)), labels[..., None], -1)
    assert_close(ops.cross_entropy(x, labels), -np.log(chosen[..., 0]), x.dtype.type)


def test_transpose(inputs):
    found = ops.transpose(inputs[0])
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found, inputs[0].T, strict=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64])
def test_transpose_takes_any_dtype_and_order(dtype):
    x = np.random.default_rng(0).integers(0, 100, (3, 70, 45)).astype(dtype)
    np.testing.assert_array_equal(ops.transpose(x, (0, -1, 1)), x.swapaxes(1, 2), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(dtype, interleaved):
    x, angles = normal(2, 3, 70, 24, dtype=dtype), normal(70, 12)
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :12], np.s_[..., 12:])
    [expected] = exact(x)
    turned = (expected[first] + 1j * expected[second]) * np.exp(1j * angles)
    expected[first], expected[second] = turned.real, turned.imag
    assert_close(ops.rope(x, np.cos(angles), np.sin(angles), interleaved), expected, dtype)


def test_layer_norm_keeps_its_accuracy_far_from_zero():
    x = normal(4, 1000) + np.float32(1000)
    [a] = exact(x)
    expected = reference.rms(a - a.mean(-1, keepdims=True))
    np.testing.assert_allclose(ops.layer_norm(x, None, None), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [50, 1000, 20000])
def test_layer_norm_of_a_constant_row_is_zero(length, dtype):
    x = np.array([[0.1], [1234.567], [-1e10], [1e30]], dtype).repeat(length, 1)
    assert not ops.layer_norm(x, None, None).any()


def test_torch_tensors_give_torch_tensors():
    x = torch.randn(5, 33).bfloat16()
    torch.testing.assert_close(ops.softmax(x), x.softmax(-1))
    torch.testing.assert_close(ops.transpose(x), x.T.contiguous())
    torch.testing.assert_close(ops.matmul(x, x.T), x @ x.T)


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("place", [np.s_[:40], np.s_[1:]], ids=["same", "shifted"])
def test_out_may_overlap_an_input(library, place):
    memory = normal(41, 40)
    [x] = exact(memory[:40])
    for operation, expected in (
        (ops.softmax, reference.softmax(x)),
        (ops.transpose, x.T),
        (lambda a, out: ops.matmul(a, a, out=out), x @ x),
    ):
        shared = library(memory.copy())
        out = shared[place]
        assert operation(shared[:40], out=out) is out
        assert_close(np.asarray(out), expected)


X = normal(4, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.softmax([1.0]), "x must be a NumPy or torch array of floats, but got list"),
        (lambda: ops.softmax(X.astype(int)), "array of floats, but got int64"),
        (lambda: ops.softmax(X, 2), "axis is 2; use an integer from -2 to 1"),
        (lambda: ops.softmax(X, None), "axis is None"),
        (lambda: ops.softmax(X, out=X.astype(bool)), "out must be .* of floats, but got bool"),
        (lambda: ops.softmax(np.broadcast_to(X[0, 0], (0, 2**26 + 1))), "a row can have"),
        (lambda: ops.gelu(X.reshape([1] * 16 + [-1])), "can have 15 axes"),
        (lambda: ops.gelu(X[0, 0]), "x must be .* but got a scalar"),
        (lambda: ops.matmul(X.astype(np.int32), X.T.astype(np.float16)), "cannot multiply int32 by float16"),
        (lambda: ops.rms_norm(X, None, None), "eps is None"),
        (lambda: ops.transpose(X, 1), "axes 1 do not name"),
        (lambda: ops.matmul(X, X[0], out=[0] * 4), "out must be .* but got list"),
        (lambda: ops.matmul(X, X.T, out=np.zeros((4, 4), int)), "out must be .* of floats"),
        (lambda: ops.attention(*[X[None, None]] * 3, score_mod="alibi"), "score_mod is 'alibi'"),
        (lambda: ops.attention(*[X[None, None]] * 3, causal=X), "causal is"),
        (
            lambda: ops.softmax(X, out=X[:3].copy()),
            r"out must be an array of shape \(4, 6\), but got \(3, 6\)",
        ),
        (lambda: ops.layer_norm(X, X[0, :5], None), r"weight must be an array of shape \(6,\)"),
        (lambda: ops.gelu(X, approximate="fast"), "approximate is 'fast'"),
        (lambda: ops.cross_entropy(X, np.array([0, 1, 6, 2])), "label 6 names no class"),
        (lambda: ops.cross_entropy(X, np.array([0, -100, 1, 2])), "label -100 names no class"),
        (lambda: ops.transpose(X, (0, 0)), "do not name each of 2 axes once"),
        (lambda: ops.matmul(X, X), r"cannot multiply the shapes \(4, 6\) and \(4, 6\)"),
        (lambda: ops.matmul(X, X.T, activation="swish"), "activation is 'swish'"),
        (lambda: ops.attention(X, X, X), r"q must be \(batch, heads, length, dim\)"),
        (lambda: ops.quantize_int4(X, 12), "multiple of 8"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tg.LaunchError, match=message):
        call()


def test_a_long_row_across_memory_fits_a_tile():
    assert ops.softmax(np.zeros((2**20 + 1, 0, 17), np.float32), 0).size == 0


def test_cross_entropy_of_tiny_huge_and_infinite_losses(backend):
    logits = np.array(
        [[30, 20], [0, 1000], [-np.inf, 0], [0, -np.inf], [np.nan, 0], [-1e5, -1e5]], np.float32
    )
    expected = [np.log1p(np.exp(-10)), 1000, np.inf, 0, np.nan, np.log(2)]
    np.testing.assert_allclose(ops.cross_entropy(logits, np.zeros(6, int)), expected, 1e-6, 1e-7)
