"""Results and gradients for very long rows and sums, huge numbers, and hidden keys that are not finite."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import tegula as tg
import tegula.torch as tt
from tegula import ops

pytestmark = pytest.mark.parametrize("backend", ["cpu", "triton"], indirect=True)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gradients(function, *tensors, grad=None):
    tensors = [each.detach().requires_grad_() for each in tensors]
    result = function(*tensors)
    grad = normal(*result.shape, seed=9) + 1 if grad is None else grad
    return [result, *torch.autograd.grad(result, tensors, grad.to(result.dtype))]


def assert_matches(ours, exact, *tensors, tolerance=2e-6):
    """Each row is held to the size of its largest element."""
    found, expected = with_gradients(ours, *tensors), with_gradients(exact, *(t.double() for t in tensors))
    for got, want in zip(found, expected):
        assert ((got - want).abs() <= tolerance * want.abs().amax(-1, keepdim=True)).all()


NORMS = {
    "layer_norm": (lambda x, w: tt.layer_norm(x, w, None), lambda x, w: F.layer_norm(x, w.shape, w)),
    "rms_norm": (tt.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)),
}
FIRST = torch.zeros(1, dtype=torch.int64)
ROWS = NORMS | {
    "softmax": (lambda x, w: tt.softmax(x * w), lambda x, w: torch.softmax(x * w, -1)),
    "cross_entropy": (
        lambda x, w: tt.cross_entropy(x * w, FIRST),
        lambda x, w: F.cross_entropy(x * w, FIRST, reduction="none"),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_long_rows(backend, name):
    length = 2**20 if backend == "cpu" else 2**17
    assert_matches(*ROWS[name], (normal(1, length) < 0) * 1.1, torch.ones(length))


@pytest.mark.parametrize("length", [16, 20_000])
@pytest.mark.parametrize("name", NORMS)
def test_norms_whose_squares_overflow(backend, name, length):
    x = normal(4, length) * torch.tensor([[1e20], [1], [1e30], [0]]) + torch.tensor(
        [[0], [0], [1e30], [2**120]]
    )
    assert_matches(*NORMS[name], x, normal(length, seed=1), tolerance=1e-5)


def test_float64_squares_that_overflow(backend):
    signs = torch.tensor([1.0, -1] * 8, dtype=torch.float64)
    torch.testing.assert_close(ops.layer_norm(signs * 1e300, None, None), signs)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 20), (20, 20)])
def test_long_products(backend, m, n):
    terms = 2**19 if backend == "cpu" else 5000
    a, b = torch.full((m, terms), 0.1), torch.full((terms, n), 0.1)
    expected = a.double() @ b.double()
    torch.testing.assert_close(ops.matmul(a, b).double(), expected, rtol=1e-6, atol=0)
    convolved = ops.conv2d(a[None, None], b[None, None])[0, 0]
    torch.testing.assert_close(convolved.double(), expected, rtol=1e-6, atol=0)


@contextlib.contextmanager
def threads(count):
    """With more threads than heads, attention's gradient takes its other way."""
    before = tg.get_num_threads()
    tg.set_num_threads(count)
    try:
        yield
    finally:
        tg.set_num_threads(before)


@tg.jit
def hide(scores, head, query_index, key_index):
    return scores + tg.where(query_index == 0, -1e30, tg.where(query_index == 1, -float("inf"), 0.0))


@tg.jit
def slope(scores, head, query_index, key_index):
    return 1.0


def test_attention_of_wholly_masked_queries(backend):
    def attend(q, k, v):
        return tt.attention(q, k, v, score_mod=hide, score_mod_derivative=slope)[:, :, :2]

    q, k, v = (normal(1, 1, 70, 8, seed=seed) for seed in range(3))
    result, dq, _, dv = with_gradients(attend, q, k, v, grad=torch.ones(1, 1, 2, 8))
    torch.testing.assert_close(result[0, 0], torch.stack([v[0, 0].mean(0), torch.zeros(8)]))
    torch.testing.assert_close(dv, torch.full_like(dv, 1 / 70))
    assert not dq[0, 0, 1:].any()


@pytest.mark.parametrize("queries", [1, 10, 70])
def test_attention_with_huge_scores(backend, queries):
    q, k, v = (
        normal(1, 1, queries, 64) * 1e4,
        normal(1, 1, 70, 64, seed=1) * 1e4,
        normal(1, 1, 70, 64, seed=2),
    )
    for count in 1, 8:
        with threads(count):
            assert_matches(tt.attention, lambda q, k, v: torch.softmax(q @ k.mT / 8, -1) @ v, q, k, v)


def test_hidden_keys_and_values_reach_no_gradient(backend):
    def attend(q, k, v):
        return tt.attention(q, k, v, window=40)

    q, k, v = normal(1, 1, 4, 16), normal(1, 1, 100, 16, seed=1), normal(1, 1, 100, 16, seed=2)
    expected = with_gradients(attend, q, k, v)
    k[:, :, 55], v[:, :, 56], k[:, :, 50, 0], v[:, :, 51, 0] = torch.nan, torch.nan, torch.inf, torch.inf
    for count in 1, 8:
        with threads(count):
            torch.testing.assert_close(with_gradients(attend, q, k, v), expected)
