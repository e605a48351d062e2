"""A compiled graph never runs against an operator that behaves otherwise than it was traced."""

import threading

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

import tegula as tg
import tegula.torch as tt
from tegula.torch import graphs

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@tg.jit
def double(out, x):
    tg.store(tg.load(x, 64, tile_id=0) * 2, out, tile_id=0)


@pytest.fixture
def restart():
    """Forgets all that a new process would not know. The caches on disk stay."""

    def restart():
        torch.compiler.reset()
        counters.clear()
        graphs._traced.clear()
        torch._functorch.config.enable_autograd_cache = True
        torch._inductor.config.unsafe_marked_cacheable_functions = {}

    return restart


def test_a_changed_helper_is_noticed_and_an_unchanged_one_is_cached(restart):
    settings = {}

    @tt.op
    def twice(x):
        out = x.new_empty(x.shape, dtype=settings["dtype"])
        double[1](out, x)
        return out

    for settings["dtype"], hits in (torch.float32, 0), (torch.float16, 0), (torch.float32, 1):
        restart()
        assert torch.compile(lambda x: twice(x) + 1, fullgraph=True)(torch.arange(4.0)).tolist() == [
            1,
            3,
            5,
            7,
        ]
        assert counters["inductor"]["fxgraph_cache_hit"] == hits


def gradient(operator):
    x = torch.zeros(2, requires_grad=True)
    result = torch.compile(lambda x: operator(x), fullgraph=True)(x)
    # Torch compiles the backward graph only now, with the settings of that thread.
    thread = threading.Thread(target=result.backward, args=[torch.ones(2)])
    thread.start()
    thread.join()
    return x.grad.tolist()


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_changed_backward_function_is_noticed(restart, monkeypatch, is_forced):
    if is_forced:
        monkeypatch.setattr(torch._functorch.config._config["enable_autograd_cache"], "env_value_force", True)
    for backward in (
        lambda grad, x: grad * x.exp(),
        lambda grad, output: grad * output,
        lambda grad, output: (grad * output).repeat_interleave(2)[::2],
    ):
        restart()
        assert gradient(tt.op(lambda x: x.exp(), name="tegula_tests::exp", backward=backward)) == [1, 1]


def test_a_changed_formula_of_torchs_own_kind_is_noticed(restart):
    operator = tt.op(lambda x: x.clone())
    for formula, slope in (lambda ctx, grad: grad, 1), (lambda ctx, grad: grad.new_zeros(2), 0):
        restart()
        operator.register_autograd(formula)
        assert gradient(operator) == [slope] * 2


def test_ready_operators_are_cached_until_tegula_changes(restart, monkeypatch):
    for digest, hits in ("old", 0), ("old", 1), ("new", 0):
        restart()
        monkeypatch.setattr(graphs, "_package_digest", lambda digest=digest: digest)
        assert gradient(tt.gelu) == [0.5, 0.5]
        assert counters["aot_autograd"]["autograd_cache_hit"] == hits


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_unlike_the_traced_ones_are_refused(dynamic):
    @tt.op
    def sized_by_a_launch(x):
        size = np.ones(1, np.float32)
        double[1](size, x)
        return x.new_zeros(int(size[0]))

    wrongly_faked = tt.op(lambda x: x.double(), fake=lambda x: torch.empty_like(x))
    for operator in sized_by_a_launch, wrongly_faked:
        torch.compiler.reset()
        function = torch.compile(lambda x, f: len(f(x)) + f(x), backend="aot_eager", dynamic=dynamic)
        with pytest.raises(tg.TegulaError, match=r"its compiled graph was made for.*`fake`"):
            function(torch.full([4], 3.0), operator)


def test_a_fake_may_give_a_size_that_depends_on_data():
    positive = tt.op(
        lambda x: x[x > 0], fake=lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size())
    )
    function = torch.compile(lambda x: positive(x) * 2, backend="aot_eager", fullgraph=True)
    assert [function(torch.tensor(x)).tolist() for x in ([1.0, -1.0], [1.0, 2.0])] == [[2], [2, 4]]
