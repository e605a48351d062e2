"""Results and gradients of the row, elementwise and product operators, against torch's in float64."""

import math

import pytest
import torch

import tegula as tg
import tegula.torch as tt
from tests.torch.reference import DTYPES, LAYOUTS, check, sample


def check_rows(shape, dtype=torch.float32, layout="packed"):
    x, other = (sample(*shape, dtype=dtype, layout=layout) for _ in range(2))
    weight, bias = (sample(shape[-1], dtype=dtype, layout=layout) for _ in range(2))
    results = [
        check(tt.layer_norm, x, weight, bias, layout=layout),
        check(tt.rms_norm, x, weight, 0.01, other, layout=layout),
        check(tt.gelu, x, bias, layout=layout),
        check(tt.swiglu, x, other, layout=layout),
        check(tt.softmax, x, layout=layout),
    ]
    if shape[-1]:
        results += [check(tt.cross_entropy, x, torch.randint(shape[-1], shape[:-1]), layout=layout)]
    assert {result.dtype for result in results} == {dtype}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(dtype):
    check_rows((3, 47, 100), dtype)


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_layouts(layout):
    check_rows((70, 37), layout=layout)


@pytest.mark.parametrize("shape", [(100,), (2, 5000), (9000, 3), (5, 1), (3, 0, 100), (3, 47, 0)], ids=str)
def test_shapes(shape):
    check_rows(shape)


@pytest.mark.parametrize("shape", [(21, 37), (2, 17000)], ids=str)
def test_on_triton(shape):
    with tg.backend("triton"):
        check_rows(shape)


def test_no_blocks_race():
    with tg.backend("interpreter"):
        check_rows((300, 20))


def test_norms_without_parameters():
    x, weight, bias = sample(47, 100), sample(100), sample(100)
    check(tt.layer_norm, x, None, None, eps=0.5)
    check(tt.layer_norm, x, None, bias)
    check(tt.rms_norm, x, None)
    check(tt.layer_norm, x.detach(), weight, bias.detach())
    check(tt.rms_norm, x.detach(), weight.detach(), 1e-5, sample(47, 100))


def test_a_large_mean_does_not_spoil_the_gradient():
    x = torch.randint(-3, 4, (4, 128)) + 10000.0
    check(tt.layer_norm, x.requires_grad_(), None, None)


def test_constant_rows_have_the_right_gradients():
    x = torch.tensor([[0.1], [1234.567], [-98765.4]]).repeat(1, 1000)
    check(tt.layer_norm, x.requires_grad_(), sample(1000), None)


def test_parameters_may_be_wider_than_activations():
    x, weight, bias = sample(47, 100, dtype=torch.bfloat16), sample(100), sample(100)
    assert check(tt.layer_norm, x, weight, bias).dtype == torch.bfloat16
    assert check(tt.linear, x, sample(20, 100), sample(20)).dtype == torch.float32


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_far_from_zero(approximate):
    check(tt.gelu, sample(47, 100, dtype=torch.float64), approximate=approximate)
    x = torch.tensor([-1e30, -50, 0, 50, 1e30], requires_grad=True)
    tt.gelu(x, approximate=approximate).sum().backward()
    assert x.grad.tolist() == [0, 0, 0.5, 1, 1]


def test_scalars():
    check(tt.gelu, sample())
    check(tt.swiglu, sample(), sample())


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_softmax_along_any_axis(axis):
    check(tt.softmax, sample(5, 7, 9), axis)


def test_hidden_scores_get_no_gradient():
    x = torch.tensor([[1, -math.inf, 2], [-math.inf] * 3], requires_grad=True)
    check(tt.softmax, x)
    check(tt.cross_entropy, x[:1].detach().requires_grad_(), torch.tensor([2], dtype=torch.uint8))


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 100, 50), (50, 37), (37,)],
        [(2, 1, 5, 7), (3, 7, 6), (6,)],
        [(5, 7), (2, 7, 6)],
        [(1, 5, 7), (7, 1)],
        [(7,), (2, 7, 6)],
        [(2, 5, 7), (7,)],
        [(7,), (7,)],
        [(0, 5, 7), (7, 6), (6,)],
        [(0, 5, 7), (1, 7, 6)],
        [(5, 0), (0, 6), (6,)],
    ],
    ids=str,
)
def test_matmul_shapes(shapes):
    check(tt.matmul, *[sample(*shape) for shape in shapes])


@pytest.mark.parametrize("dtype, layout", list(zip(DTYPES, reversed(LAYOUTS))), ids=str)
def test_linear(dtype, layout):
    arguments = [sample(*shape, dtype=dtype, layout=layout) for shape in [(2, 20, 30), (25, 30), (25,)]]
    assert check(tt.linear, *arguments, layout=layout).dtype == dtype


def test_linear_on_triton():
    with tg.backend("triton"):
        check(tt.linear, sample(2, 20, 30), sample(25, 30), sample(25))


def test_shared_gradients_do_not_depend_on_threads():
    x, weight, bias, threads = sample(3000, 100), sample(100), sample(100), tg.get_num_threads()
    found = []
    try:
        for count in 1, 3:
            tg.set_num_threads(count)
            found.append(torch.autograd.grad(tt.layer_norm(x, weight, bias), (weight, bias), x))
    finally:
        tg.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tt.layer_norm(sample(2, 3), sample(4), None), r"weight must be an array of shape \(3,\)"),
        (lambda: tt.gelu(sample(3), approximate="fast"), "approximate is 'fast'"),
        (lambda: tt.softmax(sample(3), 1), "axis is 1"),
        (lambda: tt.cross_entropy(sample(2, 3), torch.tensor([0, 3])), "no class"),
        (lambda: tt.matmul(sample(4, 2, 3), sample(4, 5)), r"shapes \(4, 2, 3\) and \(4, 5\)"),
        (lambda: tt.matmul(sample(4, 2, 3), sample(2, 3, 5)), "cannot multiply"),
        (lambda: tt.matmul(sample(), sample(4, 5)), "cannot multiply"),
        (lambda: tt.matmul(sample(2, 2), torch.ones(2, 2, dtype=torch.int8)), "b must be .* of floats"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tg.LaunchError, match=message):
        call()
