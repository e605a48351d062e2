"""The torch operators on a GPU's own tensors: results and gradients, autocast and `torch.compile`."""

import functools

import pytest
import torch

import tegula.torch as tt
from tests.gpu.devices import HAS_GPU
from tests.torch.reference import DTYPES, assert_close, check, sample
from tests.torch.test_attention import inputs
from tests.torch.test_autocast import PAIRS

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")


def on_gpu(operator):
    @functools.wraps(operator)
    def call(*args, **options):
        result = operator(*(each.cuda() if torch.is_tensor(each) else each for each in args), **options)
        assert result.is_cuda
        return result.cpu()

    return call


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(3, 47, 100), (1500, 1024), (5, 17000)], ids=str)
def test_rows(shape, dtype):
    x, other, weight, bias = (sample(*each, dtype=dtype) for each in (shape, shape, shape[-1:], shape[-1:]))
    check(on_gpu(tt.layer_norm), x, weight, bias)
    check(on_gpu(tt.rms_norm), x, weight, 0.01, other)
    check(on_gpu(tt.gelu), x, bias)
    check(on_gpu(tt.swiglu), x, other)
    check(on_gpu(tt.softmax), x)
    check(on_gpu(tt.cross_entropy), x, torch.randint(shape[-1], shape[:-1]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("m", "k", "n"), [(20, 30, 25), (1000, 512, 2048)])
def test_linear(m, k, n, dtype):
    check(on_gpu(tt.linear), *(sample(*shape, dtype=dtype) for shape in [(2, m, k), (n, k), (n,)]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 100}], ids=str)
@pytest.mark.parametrize(("queries", "keys", "dim"), [(70, 150, 12), (512, 512, 64), (300, 601, 128)])
def test_attention(queries, keys, dim, options, dtype):
    check(on_gpu(tt.attention), *inputs(queries, keys, dim=dim, value_dim=dim, dtype=dtype), **options)


@pytest.mark.parametrize("name", PAIRS)
def test_autocast(name):
    ours, theirs, shapes = PAIRS[name]
    arguments = [sample(*shape).cuda() for shape in shapes]
    with torch.autocast("cuda", torch.bfloat16):
        found, expected = ours(*arguments), theirs(*arguments)
    assert found.dtype == expected.dtype
    assert_close(found, expected.double(), found.dtype)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled(mode):
    def loss(x, weight):
        return tt.softmax(tt.gelu(tt.linear(x + 1, weight))).square().sum()

    compiled = torch.compile(loss, mode=mode, fullgraph=True)
    for _ in range(4):
        x, weight = sample(48, 64).cuda(), sample(32, 64).cuda()
        found, expected = (torch.autograd.grad(each(x, weight), weight)[0] for each in (compiled, loss))
        assert_close(found, expected.double(), torch.float32)
