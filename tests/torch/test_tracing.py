"""Plain launches, and calls of `tegula.ops`, under torch's tracers, modes, compiler and profiler."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import tegula as tg
import tegula.torch as tt
from tegula import ops
from tegula.views import TensorView
from tests.runtime.conftest import Scripts

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")


@tg.jit
def add_one(out, x, BLOCK: tg.ConstExpr = 8):
    tg.store(tg.load(x, BLOCK, tile_id=tg.block_idx()) + 1, out, tile_id=tg.block_idx())


tuned = tg.autotune(configs=[{"BLOCK": 8}, {"BLOCK": 16}])(add_one)


def plus_one(x, kernel=add_one, wrap=lambda x: x):
    out = torch.empty_like(x)
    kernel[1](out, wrap(x))
    return out


class Subclass(torch.Tensor):
    pass


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def faked(function, x):
    with FakeTensorMode() as mode:
        function(mode.from_tensor(x))
    return function


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "jit": lambda function, x: torch.jit.trace(function, x, check_trace=False),
    "export": lambda function, x: torch.export.export(Model(function), (x,)).module(),
    "fake": faked,
    "fx": lambda function, x: torch.fx.symbolic_trace(Model(function)),
}
CALLS = {
    "launch": lambda x: plus_one(x),
    "tuned": lambda x: plus_one(x, tuned),
    "ops": lambda x: ops.softmax(x),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_launch_is_refused_and_its_operator_recorded(tracer, call):
    function, x = CALLS[call], torch.arange(4.0)
    for _ in range(3):
        function(x)
    with pytest.raises(tg.LaunchError, match=r"being traced by .*tegula\.torch\.(op|softmax)"):
        TRACERS[tracer](function, x)
    operator = tt.op(function)
    traced = TRACERS[tracer](lambda x: operator(x), x)
    assert torch.equal(traced(-x), function(-x))


@pytest.mark.parametrize("tracer", ["make_fx", "before dispatch", "jit"])
@pytest.mark.parametrize("wrap", [TensorView, lambda x: x.as_subclass(Subclass)], ids=["view", "subclass"])
def test_other_forms_of_a_tensor_are_refused_too(tracer, wrap):
    x, out = wrap(torch.zeros(4)), wrap(torch.zeros(4))
    for _ in range(3):
        add_one[1](out, x)
    with pytest.raises(tg.LaunchError, match="being traced"):
        TRACERS[tracer](lambda y: (add_one[1](out, x), y)[1], torch.zeros(4))


def test_numpy_arrays_are_constants_to_a_tracer():
    traced = make_fx(lambda x: x + torch.from_numpy(ops.softmax(np.zeros(4, np.float32))))(torch.zeros(4))
    assert traced(torch.ones(4)).tolist() == [1.25] * 4


def test_a_mode_that_only_looks_goes_on_working():
    x = torch.zeros(4)
    for mode in [FlopCounterMode(display=False), torch.device("cpu")] * 2:
        with mode:
            assert plus_one(x).tolist() == [1] * 4
            assert ops.softmax(x).tolist() == [0.25] * 4


def test_a_recorder_of_the_users_own_cannot_lose_a_launch():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            tape.append((function, args))
            return function(*args, **kwargs or {})

    tape, x, out = [], torch.zeros(4), torch.zeros(4)
    for _ in range(3):
        plus_one(x)
    with Recorder():
        add_one[1](out, x)
    [(function, (name, [written], [read]))] = tape
    assert name == "add_one" and written is out and read is x and out.tolist() == [1] * 4
    with pytest.raises(tg.LaunchError, match=r"cannot be replayed.*tegula\.torch\.op"):
        function(name, [written], [read])


def test_the_profiler_shows_each_launch():
    x = torch.zeros(4)
    kernel = tg.jit(add_one.function)
    with torch.profiler.profile() as profile:
        for _ in range(4):
            plus_one(x, kernel)
    events = [event for event in profile.events() if event.name == "add_one"]
    assert len(events) == 4 and not any(event.cpu_parent for event in events)


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_launch_splits_a_compiled_function():
    torch.compiler.reset()
    x, counter = torch.zeros(4), CompileCounter()
    for _ in range(3):
        plus_one(x)
    function = torch.compile(lambda x: plus_one(x + 1, wrap=TensorView) * 2, backend=counter)
    assert [function(x + step).tolist() for step in range(3)] == [[4] * 4, [6] * 4, [8] * 4]
    assert counter.frame_count == 3


def test_a_whole_graph_needs_an_operator():
    for function in CALLS.values():
        with pytest.raises(torch._dynamo.exc.Unsupported, match=r"tegula\.torch\.op"):
            torch.compile(function, backend=CompileCounter(), fullgraph=True)(torch.zeros(4))


def test_dynamo_traces_none_of_tegula(tmp_path):
    """In a new process, where torch comes after the kernels and nothing has been compiled."""
    source = """
        from tegula import ops

        SHIFTS = [1.0]

        @tg.jit
        def shift(out, x, BLOCK: tg.ConstExpr = 8):
            print("ran")
            tg.store(tg.load(x, BLOCK, tile_id=0) + SHIFTS[0], out, tile_id=0)

        tuned = tg.autotune(configs=[{"BLOCK": 8}, {"BLOCK": 16}])(shift)
        kept = [shift[1], tuned[1]]

        import torch
        from torch._dynamo.convert_frame import input_codes

        torch._dynamo.config.fail_on_recompile_limit_hit = True

        @torch.compile(backend="aot_eager")
        def model(x):
            a, b, c, d = [torch.empty_like(x) for _ in range(4)]
            shift[1](a, x * 2)
            kept[0](b, a)
            kept[1](c, b)
            tuned[1](d, c)
            return ops.transpose(d) * 2

        for step in range(12):
            assert model(torch.full([4], float(step))).tolist() == [4 * step + 8] * 4
            kept[0] = shift[1]
        files = {code().co_filename for code in input_codes.seen}
        print({os.path.basename(file) for file in files if not file.startswith(torch.__path__[0])})
    """
    assert Scripts(tmp_path).run(source).splitlines()[-1] == "{'script1.py'}"
