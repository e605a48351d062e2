"""Under autocast, the ready operators give the dtypes that torch's own functions do."""

from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import tegula.torch as tt
from tests.torch.reference import assert_close, sample

# Ours, torch's, and the shapes of the floats.
PAIRS = {
    "layer_norm": (tt.layer_norm, lambda x, w, b: functional.layer_norm(x, [8], w, b), [(3, 8), (8,), (8,)]),
    "rms_norm": (tt.rms_norm, lambda x, w: functional.rms_norm(x, [8], w, 1e-5), [(3, 8), (8,)]),
    "gelu": (tt.gelu, functional.gelu, [(3, 8)]),
    "swiglu": (tt.swiglu, lambda gate, up: functional.silu(gate) * up, [(3, 8), (3, 8)]),
    "softmax": (tt.softmax, partial(torch.softmax, dim=-1), [(3, 8)]),
    "cross_entropy": (
        lambda x: tt.cross_entropy(x, x.new_ones(3, dtype=torch.int64)),
        lambda x: functional.cross_entropy(x, x.new_ones(3, dtype=torch.int64), reduction="none"),
        [(3, 1000)],
    ),
    "matmul": (tt.matmul, torch.matmul, [(3, 8), (8, 2)]),
    "linear": (tt.linear, functional.linear, [(3, 8), (5, 8), (5,)]),
    "attention": (tt.attention, functional.scaled_dot_product_attention, [(1, 2, 3, 8)] * 3),
}


@pytest.mark.parametrize(
    "given, low",
    [
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float16),
        (torch.bfloat16, torch.bfloat16),
        (torch.float64, torch.bfloat16),
    ],
)
@pytest.mark.parametrize("name", PAIRS)
def test_on_the_cpu(name, given, low):
    ours, theirs, shapes = PAIRS[name]
    arguments = [sample(*shape, dtype=given) for shape in shapes]
    with torch.autocast("cpu", low):
        found, expected = ours(*arguments), theirs(*arguments)
    assert found.dtype == expected.dtype
    assert_close(found, expected.double(), found.dtype)
    [gradient], [wanted] = (torch.autograd.grad(each.sum(), arguments[0]) for each in (found, expected))
    assert gradient.dtype == given
    assert_close(gradient, wanted.double(), given if given.itemsize < found.itemsize else found.dtype)
    assert ours(*arguments).dtype == given


@pytest.mark.parametrize("given", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", PAIRS)
def test_on_a_gpu_that_need_not_be_there(name, given):
    ours, theirs, shapes = PAIRS[name]
    with FakeTensorMode():
        arguments = [torch.empty(shape, dtype=given, device="cuda") for shape in shapes]
        # `torch.autocast` would look for a device.
        torch.set_autocast_enabled("cuda", True)
        try:
            assert ours(*arguments).dtype == theirs(*arguments).dtype
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_compiled():
    def loss(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            logits = tt.linear(x, weight)
            return logits, tt.cross_entropy(logits, torch.arange(3))

    x, weight = sample(3, 8), sample(5, 8)
    found, expected = torch.compile(loss, backend="aot_eager", fullgraph=True)(x, weight), loss(x, weight)
    assert [each.dtype for each in found] == [torch.bfloat16, torch.float32]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each[1].sum(), weight) for each in (found, expected)))


def test_an_operator_of_ones_own():
    operator = tt.op(lambda x, *, factor=2.0: x * factor)
    with torch.autocast("cpu", torch.float16):
        for cast, dtype in (torch.bfloat16, torch.bfloat16), (None, torch.float16):
            operator.register_autocast("cpu", cast)
            torch.testing.assert_close(operator(torch.ones(2), factor=3.0), torch.full([2], 3, dtype=dtype))
