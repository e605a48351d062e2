"""`tegula.torch.op`, and the ready operators as torch's own checks see them."""

import copy
import io
import pickle
from functools import cache, partial

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import tegula as tg
import tegula.torch as tt
from tegula import ops
from tests.support import define
from tests.torch import reference
from tests.torch.reference import check, sample


@tg.jit
def product_kernel(out, x, y, factor):
    tile = tg.load(x, 64, tile_id=tg.block_idx()) * factor
    if y is not None:
        tile *= tg.load(y, 64, tile_id=tg.block_idx())
    tg.store(tile, out, tile_id=tg.block_idx())


def multiply(x, y=None, factor=1.0):
    out = torch.empty_like(x)
    product_kernel[tg.ceildiv(x.shape[0], 64)](out, x, y, factor)
    return out


def multiply_backward(grad, x, y, factor):
    return multiply(grad, y, factor), None if y is None else multiply(grad, x, factor)


product = tt.op(multiply, backward=multiply_backward)


@tt.op(mutates="x")
def scale_in_place(x, factor: float):
    product_kernel[tg.ceildiv(x.shape[0], 64)](x, x, None, factor)


def wide(*shape):
    return sample(*shape, dtype=torch.float64)


def compiled(function, **options):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, backend=counter, fullgraph=True, **options), counter


def test_arguments_go_by_position_name_or_default():
    x, y = sample(100), sample(100)
    check(lambda x, y: product(x, factor=3, y=y), x, y, reference=lambda x, y: 3 * x * y)
    check(lambda x: product(x, factor=0.5), x, reference=lambda x: x / 2)
    check(product, x, reference=lambda x: x)
    with pytest.raises(RuntimeError, match="missing value for argument 'x'"):
        product(y=y)
    with pytest.raises(RuntimeError, match="Expected a value of type 'float' for argument 'factor'"):
        product(x, y, "2")
    with pytest.raises(RuntimeError, match="both as positional and keyword"):
        product(x, x=x)


def test_keyword_only_and_list_parameters():
    @tt.op(backward=lambda grad, factor: multiply(grad, None, factor))
    def scale(x, *, factor=2.0):
        return multiply(x, None, factor)

    @tt.op
    def pairwise(tensors: list[Tensor], *, factor=1.0) -> list[Tensor]:
        return [multiply(x, y, factor) for x, y in zip(tensors[::2], tensors[1::2])]

    check(lambda x: scale(x, factor=3.0) + scale(x), sample(5), reference=lambda x: 5 * x)
    assert pairwise([torch.ones(2), torch.full([2], 3.0)], factor=2)[0].tolist() == [6, 6]


def test_opcheck():
    torch.library.opcheck(product, (sample(100), sample(100), 2.0))
    torch.library.opcheck(product, (sample(100),))
    torch.library.opcheck(scale_in_place, (torch.ones(100), 2.0))


def test_one_graph_serves_every_size():
    function, counter = compiled(lambda x, y: product(x.sin(), y, 2.0).cos(), dynamic=True)
    for size in 5, 64, 200:
        check(function, sample(size), sample(size), reference=lambda x, y: (2 * x.sin() * y).cos())
    assert counter.frame_count == 1


def test_a_function_that_needs_real_sizes_is_compiled_for_each():
    @tt.op
    def padded(x):
        return x.new_zeros(cache(lambda size: -(-size // 8) * 8)(x.shape[0]))

    function, _ = compiled(lambda x: padded(x) + padded(x).shape[0], dynamic=True)
    assert [function(torch.ones(size)).tolist() for size in (3, 12)] == [[8] * 8, [16] * 16]


def test_a_launcher_or_a_fake_keeps_sizes_symbolic():
    @tt.op
    def launched(x):
        out = torch.empty_like(x)
        tt.launcher(ops.softmax)(x, out=out)
        return out

    faked = tt.op(lambda x: ops.softmax(x), fake=lambda x: torch.empty_like(x))
    function, counter = compiled(lambda x: launched(x) + faked(x), dynamic=True)
    for size in 5, 40:
        x = torch.randn(3, size)
        torch.testing.assert_close(function(x), 2 * x.softmax(1))
    assert counter.frame_count == 1


def test_inductor():
    def loss(x, weight, labels, use):
        return use.cross_entropy(use.linear(use.layer_norm(x, None, None), weight), labels)

    function = torch.compile(lambda *args: loss(*args, tt), fullgraph=True, dynamic=True)
    for rows in 5, 70:
        arguments = sample(rows, 30), sample(20, 30), torch.randint(20, [rows])
        check(function, *arguments, reference=lambda *args: loss(*args, reference))


def test_writing_in_place():
    x, weight = torch.ones(100), sample(100)
    function, _ = compiled(lambda x: (scale_in_place(x, 2.0), x + 1)[1])
    assert function(x).tolist() == [3] * 100 and x.tolist() == [2] * 100

    loss = (x * weight).sum()
    scale_in_place(x, 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(tg.TegulaError, match="writes in place"):
        scale_in_place(weight, 2.0)
    with torch.no_grad():
        scale_in_place(weight, 0.0)
    assert not weight.any()


def test_results_never_share_memory():
    @tt.op(backward=lambda first, second: first + second)
    def twice(x) -> tuple[Tensor, Tensor]:
        return x, x.view(-1)

    x = sample(4)
    assert len({each.data_ptr() for each in (x, *twice(x))}) == 3
    check(lambda x: twice(x)[1], x, reference=lambda x: x)
    torch.library.opcheck(twice, (x,))


def test_a_result_that_backward_ignores_cannot_lose_a_gradient():
    @tt.op(backward=lambda grad, output1: multiply(grad, output1))
    def square_and_slope(x) -> tuple[Tensor, Tensor]:
        return multiply(x, x), multiply(x, None, 2.0)

    check(lambda x: square_and_slope(x)[0], sample(4), reference=torch.square)
    with pytest.raises(tg.TegulaError, match="result 1 of square_and_slope has a gradient"):
        sum(square_and_slope(sample(4))).sum().backward()


def test_no_backward_no_gradient():
    with pytest.raises(tg.TegulaError, match="multiply cannot be differentiated"):
        tt.op(multiply)(sample(4)).sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_is_refused():
    x = torch.ones(4)
    with forward_ad.dual_level(), pytest.raises(tg.TegulaError, match="no forward-mode"):
        product(forward_ad.make_dual(x, x))
    with pytest.raises(tg.TegulaError, match="no forward-mode"):
        torch.func.jvp(product, (x,), (x,))
    with pytest.raises(tg.TegulaError, match="no forward-mode"):
        torch.compile(lambda x: torch.func.jvp(product, (x,), (x,)), backend="aot_eager")(x)


def test_tracers_and_transforms_see_the_operator():
    x = torch.randn(3, 5)
    assert "torch.ops.tegula.softmax" in make_fx(lambda x: tt.softmax(x))(x).code
    torch.testing.assert_close(torch.vmap(tt.softmax)(x), x.softmax(1))
    jacobian = partial(torch.autograd.functional.jacobian, inputs=x[0], vectorize=True)
    torch.testing.assert_close(jacobian(tt.softmax), jacobian(reference.softmax))
    assert tt.softmax(x.to("meta")).shape == (3, 5)
    with torch.inference_mode():
        torch.testing.assert_close(tt.softmax(x + 1), x.softmax(1))


BOTH_WAYS = pytest.mark.parametrize(
    "way", [lambda operator: operator, lambda operator: operator._opoverload], ids=["eager", "dispatcher"]
)


@BOTH_WAYS
def test_the_profiler_shows_operators(way):
    x = sample(3, 5)
    with torch.profiler.profile(record_shapes=True) as profile:
        way(tt.softmax)(x).sum().backward()
        way(tt.softmax)(x.detach())
    events = [(each.name, each.input_shapes[0]) for each in profile.events() if "tegula::" in each.name]
    assert events == [(f"tegula::{name}", [3, 5]) for name in ("softmax", "softmax_backward", "softmax")]


@BOTH_WAYS
def test_lazy_views_arrive_resolved(way):
    through_numpy = way(tt.op(lambda x: torch.from_numpy(x.numpy() + 1)))
    assert through_numpy(torch.tensor([2j]).conj()).tolist() == [1 - 2j]
    assert way(tt.softmax)(torch._efficientzerotensor(2)).tolist() == [0.5, 0.5]
    add, total = tt.op(lambda total, x: total.__setitem__(..., total + x), mutates="total"), torch.zeros(2)
    way(add)(total, negated := torch._neg_view(torch.ones(2)))
    assert total.tolist() == [-1, -1]
    with pytest.raises(tg.TegulaError, match="resolve_neg"):
        add(negated, total)


@BOTH_WAYS
def test_a_declared_write_bumps_the_version_however_it_is_made(way):
    clear, x = way(tt.op(lambda x: x.numpy().fill(0), mutates="x")), torch.ones(2)
    clear(x)
    assert x._version == 1
    with torch.inference_mode():
        clear(made := torch.ones(2))
        assert not made.any()


@BOTH_WAYS
def test_autograd_does_not_see_into_the_function(way):
    captured = sample(2)
    for function in lambda x: x * captured, lambda x: product(x, captured):
        assert not way(tt.op(function))(torch.ones(2)).requires_grad


@BOTH_WAYS
def test_a_list_is_saved_as_it_was(way):
    def scale(x, factors: list[int]):
        return x * sum(factors)

    x, factors = sample(2), [1, 2]
    result = way(tt.op(scale, backward=lambda grad, factors: scale(grad, factors)))(x, factors)
    factors.clear()
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [3, 3]


@BOTH_WAYS
def test_a_tangent_is_never_dropped(way):
    x = torch.ones(4)
    with forward_ad.dual_level():
        assert way(product)(x).tolist() == [1] * 4
        with pytest.raises(tg.TegulaError, match="no forward-mode"):
            way(product)(forward_ad.make_dual(x, x))


@BOTH_WAYS
def test_an_undeclared_write_is_refused(way):
    def accumulate(total, x):
        product_kernel[1](total, total, x, 1.0)

    halves = torch.ones(2, 2)
    way(tt.op(accumulate, mutates="total"))(halves[0], halves[1])
    with pytest.raises(tg.TegulaError, match=r"accumulate wrote to its argument 'total'.*mutates='total'"):
        way(tt.op(accumulate, mutates="x"))(torch.ones(2), torch.ones(2))
    doubled = tt.op(lambda x: x * 2, backward=lambda grad: grad.mul_(2))
    with pytest.raises(tg.TegulaError, match=r"the backward pass of .* wrote to its argument 'grad'"):
        way(doubled)(sample(2)).backward(torch.ones(2))


@BOTH_WAYS
def test_an_undeclared_write_to_an_inference_tensor_is_refused(way):
    def accumulate(total, x):
        product_kernel[1](total[1:], total[1:], x[1:], 1.0)

    declared, undeclared = (tt.op(accumulate, mutates=name) for name in ("total", "x"))

    def outer(first, second):
        declared(first, second)

    with torch.inference_mode():
        # Python makes the first launches, and the native launcher the later ones.
        for _ in range(3):
            way(declared)(torch.ones(3), torch.ones(3))
            for operator, name in (undeclared, "total"), (tt.op(outer, mutates="second"), "first"):
                with pytest.raises(tg.TegulaError, match=f"wrote to its argument '{name}'"):
                    way(operator)(torch.ones(3), torch.ones(3))


@BOTH_WAYS
def test_results_have_the_declared_form(way):
    def pair(x) -> tuple[Tensor, Tensor]:
        return [x + 1] * len(x)

    assert type(way(tt.op(pair))(torch.ones(2))) is tuple
    for function in pair, lambda x: (x, x), lambda x: x.numpy():
        with pytest.raises(tg.TegulaError, match="annotate the result"):
            way(tt.op(function))(torch.ones(3))


def test_function_modes_and_subclasses_see_the_operator():
    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class Subclass(Tensor):
        pass

    seen, x = [], torch.ones(2)
    with Recorder():
        tt.softmax(x)
    assert seen == [torch.ops.tegula.softmax.default]
    assert type(tt.softmax(x.as_subclass(Subclass))) is Subclass


def test_plain_calls_go_around_the_dispatcher(monkeypatch):
    monkeypatch.setattr(product, "_opoverload", None)
    x = torch.ones(2)
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        with mode():
            assert product(x + 1, torch.nn.Parameter(x), factor=2.0).tolist() == [4, 4]


def test_a_model_that_holds_an_operator_can_be_copied_and_pickled():
    model = torch.nn.Module()
    model.activation = tt.gelu
    assert copy.deepcopy(model).activation is pickle.loads(pickle.dumps(model)).activation is tt.gelu


def test_an_exported_program_loads_again():
    class Model(torch.nn.Module):
        def forward(self, x):
            return tt.rms_norm(x, None)

    file, x = io.BytesIO(), torch.randn(3, 5)
    torch.export.save(torch.export.export(Model(), (x,)), file)
    file.seek(0)
    assert torch.equal(torch.export.load(file).module()(x), tt.rms_norm(x, None))


def test_what_torch_registers_holds_for_eager_calls():
    operator = tt.op(multiply, backward=multiply_backward)
    operator.register_autograd(lambda ctx, grad: (grad * 7, None, None))
    operator.register_kernel("cpu", lambda x, y=None, factor=1.0: x + 5)
    check(operator, sample(4), reference=lambda x: 7 * x - 6 * x.detach() + 5)


@pytest.mark.parametrize("name", [None, "tegula_tests::cell"])
def test_a_cell_can_run_again(name):
    cell = """
        @tt.op(name, backward=lambda grad: multiply(grad, None, FACTOR))
        def scale(x):
            return multiply(x, None, FACTOR)
    """
    space = {}
    exec("def model(x): return scale(x)", space)
    function, _ = compiled(space["model"])
    for factor in 2.0, 3.0:
        space["scale"] = define(cell, tt=tt, name=name, multiply=multiply, FACTOR=factor)["scale"]
        for run in function, space["scale"]:
            check(run, sample(5), reference=lambda x, factor=factor: factor * x)


def test_other_code_has_another_name_in_a_saved_program():
    def stem(forward, backward, factor=2.0):
        cell = f"scale = tt.op(lambda x: {forward}, backward=lambda grad: {backward})"
        exec(cell, space := {"tt": tt, "FACTOR": factor})
        return repr(space["scale"]).rpartition("_")[0]

    stems = {stem("x", "grad"), stem("x", "grad"), stem("x[1:]", "grad"), stem("x", "-grad")}
    assert len(stems | {stem("x * FACTOR", "grad", factor) for factor in (2.0, 3.0)}) == 5


def test_operators_from_one_factory_stay_apart():
    double, triple = (tt.op(lambda x, factor=factor: multiply(x, None, factor)) for factor in (2.0, 3.0))
    function, _ = compiled(lambda x: double(x) + triple(x))
    assert function(torch.ones(2)).tolist() == [5, 5]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tt.op(lambda *tensors: None), "name each one"),
        (lambda: tt.op(lambda x, options={}: x), "Parameter options has unsupported type"),
        (lambda: tt.op(multiply, name="scale"), "looks like 'my_library::scale'"),
        (lambda: tt.op(multiply, mutates="out"), "out"),
        (lambda: tt.op(multiply, mutates="x", backward=multiply_backward), "writes in place"),
        (lambda: tt.op(multiply, backward=lambda grad, z: grad), "any of: x, y, factor, output, needs_grad"),
        (lambda: tt.op(multiply, backward=lambda grad: grad)(sample(2)).sum().backward(), "but returned 1"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(tg.TegulaError, match=message):
        call()


READY = {
    "layer_norm": lambda: (wide(3, 5), wide(5), wide(5)),
    "rms_norm": lambda: (wide(3, 5), None, 0.1, wide(3, 5)),
    "gelu": lambda: (wide(3, 5), wide(5), "tanh"),
    "swiglu": lambda: (wide(3, 5), wide(3, 5)),
    "softmax": lambda: (wide(3, 5), 0),
    "cross_entropy": lambda: (wide(3, 5), torch.tensor([4, 0, 2])),
    "matmul": lambda: (wide(2, 3, 5), wide(5, 4), wide(4)),
    "attention": lambda: (wide(1, 2, 3, 4), wide(1, 1, 5, 4), wide(1, 1, 5, 4), True, 3, None),
}


@pytest.mark.parametrize("name", READY)
def test_ready_operators(name):
    function, arguments = getattr(tt, name), READY[name]()
    assert torch.autograd.gradcheck(function, arguments)

    result = function(*arguments)
    [gradient] = torch.autograd.grad(result.sum(), arguments[0], create_graph=True)
    with pytest.raises(tg.TegulaError, match=r"the backward pass of \w+ cannot be differentiated"):
        (gradient + arguments[0]).sum().backward()

    unused = (None, None) if name == "attention" else ()
    torch.library.opcheck(getattr(torch.ops.tegula, name).default, arguments + unused)


def test_ready_operators_share_one_graph_between_sizes():
    def model(x, weight, labels):
        x = tt.layer_norm(tt.rms_norm(x, weight[0]), None, weight[1])
        x = tt.attention(tt.gelu(x, weight[2]), tt.softmax(x), tt.swiglu(x, x), causal=True)
        return tt.cross_entropy(tt.linear(x, weight), labels)

    function, counter = compiled(model, dynamic=True)
    for length in 7, 11:
        arguments = wide(2, 3, length, 5), wide(4, 5), torch.randint(4, [2, 3, length])
        check(function, *arguments, reference=model)
    assert counter.frame_count == 1
