"""Matrix products and attention."""

import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tests.ops import reference
from tests.ops.reference import FLOATS, LAYOUTS, assert_close, exact, normal
from tests.support import on_backends

pytestmark = on_backends("cpu", "triton")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300, 1100), (1100, 333)),
        ((1, 70), (70, 2100)),
        ((9, 70), (70, 130)),
        ((70, 33), (33, 1)),
        ((2, 1, 5, 7), (3, 7, 4)),
        ((7,), (3, 7, 4)),
        ((3, 4, 7), (7,)),
        ((7,), (7,)),
        ((2, 0), (0, 3)),
        ((0, 5), (5, 3)),
    ],
)
def test_matmul_shapes(left, right):
    a, b = normal(*left), normal(*right, seed=1)
    assert_close(ops.matmul(a, b), np.matmul(*exact(a, b)))


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [*((dtype, "packed") for dtype in FLOATS), *((np.float32, layout) for layout in LAYOUTS)],
)
def test_matmul_dtypes_and_layouts(rows, dtype, layout):
    a, b = (LAYOUTS[layout](normal(*shape, dtype=dtype)) for shape in ((rows, 101), (101, 90)))
    assert_close(ops.matmul(a, b), np.matmul(*exact(a, b)), dtype)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_matmul_of_bytes_is_exact(left, right):
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (70, 1103)).astype(left), random.integers(0, 256, (1103, 90)).astype(right)
    np.testing.assert_array_equal(ops.matmul(a, b), a.astype(np.int32) @ b.astype(np.int32), strict=True)


@tg.jit
def _square(x):
    return x * x


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("relu", lambda x: x.clip(0)),
        ("gelu", reference.gelu),
        ("gelu_tanh", reference.gelu_tanh),
        (_square, np.square),
    ],
)
def test_matmul_bias_and_activation(activation, expected):
    a, b, bias = normal(20, 30), normal(30, 70), normal(70)
    assert_close(ops.matmul(a, b, bias, activation), expected(np.matmul(*exact(a, b)) + bias))


@pytest.mark.parametrize(("shape", "group"), [((256, 300), 128), ((77, 5), 16)])
def test_int4_is_within_half_a_level(shape, group):
    weight = normal(*shape)
    weight[:, 0] = 3
    packed = ops.quantize_int4(weight, group)
    level = np.stack(
        [np.ptp(weight[row // group * group :][:group], axis=0) / 15 for row in range(len(weight))]
    )
    assert (abs(packed.dequantize() - weight) <= level / 2 + 1e-6).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lead", [(), (1,), (5,), (2, 70)])
def test_matmul_int4(dtype, lead):
    x, packed, bias = normal(*lead, 200, dtype=dtype), ops.quantize_int4(normal(200, 150), 64), normal(150)
    expected = (np.matmul(*exact(x, packed.dequantize())) + bias).clip(0)
    assert_close(ops.matmul_int4(x, packed, bias, "relu"), expected, dtype)


def _qkv(queries, keys, dtype=np.float32):
    return (
        normal(2, 4, queries, 24, dtype=dtype),
        normal(2, 2, keys, 24, dtype=dtype, seed=1),
        normal(2, 2, keys, 40, dtype=dtype),
    )


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 37, "scale": 0.3}], ids=str)
@pytest.mark.parametrize("lengths", [(300, 300), (1, 1100), (9, 200), (150, 70), (5, 0)], ids=str)
def test_attention(options, lengths):
    arrays = _qkv(*lengths)
    assert_close(ops.attention(*arrays, **options), reference.attention(*arrays, **options))


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_attention_on_short_floats(dtype):
    arrays = _qkv(70, 150, dtype)
    assert_close(ops.attention(*arrays, causal=True), reference.attention(*arrays, causal=True), dtype)


@tg.jit
def _capped_alibi(scores, head, query_index, key_index):
    return 3 * tg.tanh(scores / 3) - (query_index - key_index) * tg.exp2(-1.0 - head)


def test_attention_with_a_score_mod():
    arrays = _qkv(150, 200)
    expected = reference.attention(
        *arrays, True, modify=lambda s, h, d: 3 * np.tanh(s / 3) - d * 2.0 ** (-1 - h)
    )
    assert_close(ops.attention(*arrays, causal=True, score_mod=_capped_alibi), expected)


def test_ops_run_on_the_interpreter():
    q, k, v = _qkv(20, 30)
    with tg.backend("interpreter"):
        assert_close(ops.attention(q, k, v, causal=True), reference.attention(q, k, v, causal=True))
        assert_close(ops.matmul(k.swapaxes(2, 3), v), np.matmul(*exact(k.swapaxes(2, 3), v)))


@pytest.mark.parametrize("left", [(5,), (3, 5), (2, 0, 5)])
@pytest.mark.parametrize("right", [(5,), (2, 5, 0)])
def test_vectors_and_empty_matrices_multiply_as_in_numpy(left, right):
    a, b = np.full(left, 2**30, np.int32), np.full(right, 3, np.int8)
    np.testing.assert_array_equal(ops.matmul(a, b), a @ b, strict=True)


def test_a_long_product_is_summed_in_chunks():
    a, b = np.ones((20, 8192), np.float32), np.full((8192, 70), 0.1, np.float32)
    # One running sum would be off by 6e-5.
    np.testing.assert_allclose(ops.matmul(a, b), 8192 * np.float64(b[0, 0]), rtol=1e-5)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda weight: {"group_size": 64}, "group_size 64 has words, scales and minima of the shapes"),
        (lambda weight: {"group_size": 16}, "keep the fields"),
        (lambda weight: {"group_size": 32.0}, "weight.group_size is 32.0"),
        (lambda weight: {"shape": (128, 17)}, "keep the fields"),
        (lambda weight: {"shape": None}, "a pair of integers"),
        (lambda weight: {"words": weight.words[:-1]}, "keep the fields"),
        (lambda weight: {"words": weight.words.astype(np.int16)}, "32-bit integers"),
        (lambda weight: {"scales": weight.scales[:, :8]}, "keep the fields"),
        (lambda weight: {"minima": weight.minima[:2]}, "keep the fields"),
        (lambda weight: {"minima": None}, "weight.minima must be"),
        (lambda weight: {"scales": torch.ones(4, 16, requires_grad=True)}, "weight.scales needs a gradient"),
    ],
)
def test_an_int4_weight_whose_parts_do_not_fit_is_refused(change, cause):
    weight = ops.quantize_int4(np.ones((128, 16), np.float32), 32)
    changed = weight._replace(**change(weight))
    for use in changed.dequantize, lambda: ops.matmul_int4(np.ones((1, 128), np.float32), changed):
        with pytest.raises(tg.LaunchError, match=cause):
            use()
