"""Launches on device arrays. Each mistake is made after a good launch, which the native launcher knows."""

import ctypes
import math
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tegula as tg
from tegula.backends.triton import abi, interpreting
from tegula.host import dlpack, gpus
from tegula.runtime.launcher import Launcher, native_engine
from tegula.views import TensorView
from tests.gpu.kernels import axpy, put, shifted
from tests.pto.writing import Program
from tests.support import COMPLEXES, FLOAT8S, kernel_of

RAMP = np.arange(256, dtype=np.float32)


@pytest.fixture
def arrays(gpu):
    native_engine(compiling=True)
    x, y, out = gpu.put(RAMP), gpu.put(-RAMP), gpu.put(0 * RAMP)
    axpy[4](x, y, out)
    return x, y, out


@pytest.fixture
def slow_launches():
    """Counts the launches that the native launcher leaves to Python."""
    with mock.patch.object(Launcher, "launch", autospec=True, side_effect=Launcher.launch) as launch:
        yield launch


def test_a_repeated_launch_is_matched_natively(gpu, arrays, slow_launches):
    assert arrays[2].tolist() == RAMP.tolist()
    x, y, out = gpu.put(RAMP + 1), gpu.put(RAMP), gpu.put(RAMP)
    versions = x._version, out._version
    for factor, launch in {
        2: lambda: axpy[4](x, y, out),
        3: lambda: axpy[4, 1](x, y, out, 3.0),
        4: lambda: axpy[[np.int64(4)]](x, factor=4.0, BLOCK=64, out=out, y=y),
    }.items():
        launch()
        assert out.tolist() == (factor * (RAMP + 1) + RAMP).tolist()
    assert not slow_launches.called
    assert (x._version, out._version - 3) == versions


@pytest.mark.parametrize("device_type", [dlpack.CUDA, dlpack.ROCM])
def test_plain_tensors_are_matched_by_the_device_that_dlpack_names(
    simulator, arrays, slow_launches, device_type
):
    """Simulated tensors are of a subclass, but real ones are read through torch's C functions."""
    x, y, out = (torch.tensor(each) for each in (RAMP, RAMP, 0 * RAMP))
    with tg.backend("cpu"):
        axpy[4](x, y, torch.tensor(RAMP))
    axpy[4](*(simulator.put(RAMP, 1) for _ in range(3)))
    state, signature = (
        native_engine(compiling=True)._state,
        ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2),
    )
    original = state.torch_to_dltensor

    @signature
    def on_gpu(tensor, described):
        status, result = signature(original)(tensor, described), dlpack.DLTensor.from_address(described)
        result.device_type, result.device_id = device_type, index
        return status

    slow_launches.reset_mock()
    state.torch_to_dltensor = ctypes.cast(on_gpu, ctypes.c_void_p).value
    try:
        for index in 0, 1, 0:
            simulator.log.clear()
            axpy[4](x, y, out.zero_())
            assert [each.device for each in simulator.log] == [index] and out.tolist() == (3 * RAMP).tolist()
    finally:
        state.torch_to_dltensor = original
    assert not slow_launches.called


def test_other_sizes_and_layouts_are_noticed(gpu, arrays):
    x, y, _ = arrays
    for part in 2 * [np.s_[:128], np.s_[1:129], np.s_[::2], np.s_[:112], np.s_[:0]]:
        out = gpu.put(0 * RAMP)
        axpy[4](x[part], y[part], out[part])
        expected = 0 * RAMP
        expected[part] = RAMP[part]
        assert out.tolist() == expected.tolist()


def test_other_grids_dtypes_and_constants_are_noticed(gpu, arrays):
    x, y, _ = arrays
    for grid, source, block in 2 * [(0, x, 64), (2, x, 64), (2, x, 32), (2, x.double(), 64)]:
        out = gpu.put(0 * RAMP)
        axpy[grid](source, y, out, BLOCK=block)
        assert out.tolist() == np.where(grid * block > RAMP, RAMP, 0).tolist()
    axpy[4](x._neg_view(), y, out)
    assert out.tolist() == (-3 * RAMP).tolist()


def test_a_changed_capture_is_noticed(gpu):
    @tg.jit
    def kernel(out):
        tg.store(number, out, offsets=0)

    out = gpu.put([0])
    for number in 1, 1, 2, 1:
        kernel[1](out)
        assert out.item() == number


def test_equal_constants_of_other_types_are_noticed(gpu):
    @tg.jit
    def kernel(out, PAIR: tg.ConstExpr):
        tg.store(isinstance(PAIR[0], float), out, offsets=0)

    out = gpu.put([9])
    for first in 1, 1, 1.0, 1.0, 1:
        kernel[1](out, (first, 2))
        assert out.item() == isinstance(first, float)


@pytest.mark.parametrize(
    "value",
    [True, -(2**63), 0.1, np.int8(-128), np.uint64(2**64 - 1), np.float16(0.1), ml_dtypes.bfloat16(0.1)],
    ids=lambda value: type(value).__name__,
)
def test_scalars_arrive_exactly(gpu, value):
    dtype = np.asarray(value).dtype
    for _ in range(2):
        out = gpu.put(torch.zeros(1, dtype=getattr(torch, dtype.name)))
        put[1](value, out)
        assert out.cpu().view(torch.uint8).numpy().tobytes() == np.asarray(value).tobytes()


def test_arrays_may_be_the_same_but_not_overlap(gpu, arrays):
    x, y, out = arrays
    for _ in range(2):
        axpy[4](x, y, x)
        axpy[4](x, x, out)
        axpy[4](x, y, out)
    assert x.tolist() == out.tolist() == RAMP.tolist()

    memory = gpu.put(np.zeros(1024, np.float32))
    for start in 256, 512:
        axpy[4](memory[:256], y, memory[start : start + 256])
    for source, target in (0, 252), (252, 0), (0, 4):
        with pytest.raises(tg.OverlapError, match="'out', which shares memory with argument 'x'"):
            axpy[4](memory[source : source + 256], y, memory[target : target + 256])
    axpy[4](memory[:512:2], y, memory[1:513:2])
    axpy[4](memory[:512:2], y, memory[4:516:2].clone())
    with pytest.raises(tg.OverlapError):
        axpy[4](memory[:512:2], y, memory[4:516:2])
    with pytest.raises(tg.LaunchError, match="share memory with each other"):
        axpy[4](x, y, memory[:1].expand(256))
    with pytest.raises(tg.LaunchError, match="lazily negated"):
        axpy[4](x, y, out._neg_view())


def test_a_repeated_launch_is_refused_without_memory_or_under_a_tracer(gpu):
    def tail():
        return gpu.put(np.ones(80, np.float32))[16:]

    x, y, out = tail(), tail(), tail()
    for size in 0, 319:
        axpy[1](x, y, out)
        axpy[1](x, y, out)
        lacking = tail()
        lacking.untyped_storage().resize_(size)
        with pytest.raises(tg.LaunchError, match="'y' has no memory"):
            axpy[1](x, lacking, out)
    for pre_dispatch in False, True:
        with pytest.raises(tg.LaunchError, match="being traced by make_fx"):
            make_fx(lambda: axpy[1](x, y, out), pre_dispatch=pre_dispatch)()


def test_a_fault_in_the_arguments_is_raised_at_the_launch(arrays):
    x, _, out = arrays
    for start in 16, 3, 16:
        shifted[1](x, out, start)
        assert out[:64].tolist() == RAMP[start : start + 64].tolist()
    with pytest.raises(tg.LaunchError, match="start is -16"):
        shifted[1](x, out, -16)


def test_mistaken_calls_are_explained(arrays):
    x, y, out = arrays
    emptied = out.clone()
    emptied.untyped_storage().resize_(0)
    put[1](1, out)
    for launch, message in [
        (lambda: axpy[4](x, RAMP, out), "'y' is on device cpu, but argument 'x' is on cuda:0; move"),
        (lambda: axpy[4](x.cpu(), y, out), "'x' is on device cpu, but argument 'y' is on cuda:0; move"),
        (lambda: axpy[4](x, y, emptied), "'out' has no memory"),
        (lambda: axpy[4.0](x, y, out), "a grid is an integer"),
        (lambda: axpy[4, True](x, y, out), "a grid is an integer"),
        (lambda: axpy[-4](x, y, out), "a grid's extent"),
        (lambda: axpy[4](x, y), "cannot take these arguments"),
        (lambda: axpy[4](x, y, out, 2.0, 64), "cannot take these arguments"),
        (lambda: axpy[4](x, y, out, x=x), "cannot take these arguments"),
        (lambda: put[1](2**64 + 1, out), "does not fit in int64"),
    ]:
        with pytest.raises(tg.LaunchError, match=message):
            launch()
    with tg.backend("interpreter"), pytest.raises(tg.LaunchError, match="the interpreter runs on the cpu"):
        axpy[4](x, y, out)


def test_one_kernel_serves_host_and_device_arrays(arrays):
    x, y, out = arrays
    launch = axpy[4]
    for factor in 3.0, 4.0:
        host = 0 * RAMP
        with tg.backend("interpreter"):
            launch(RAMP, -RAMP, host, factor)
        launch(x, y, out, factor)
        assert out.tolist() == host.tolist() == ((factor - 1) * RAMP).tolist()


def test_a_view_of_a_device_array(arrays):
    x, _, out = arrays
    view = TensorView(x.reshape(16, 16)).permute(1, 0).merge(0, 1)
    shifted[1](view, TensorView(out), 0)
    assert out[:64].tolist() == RAMP.reshape(16, 16).T.ravel()[:64].tolist()
    with pytest.raises(tg.LaunchError, match="on device cuda:0, but is needed on the cpu"):
        np.asarray(view)


def test_a_pto_program_gets_its_scratch_memory(gpu):
    program = Program()
    program.load(RAMP[:32].reshape(4, 8), shape=(4, 8), addr=0)
    program.store(program.tile("i32", (2, 16), (2, 16), addr=0))
    kernel = tg.pto.parse(program.text)["f"]
    for _ in range(2):
        x, out = map(gpu.put, program.arrays)
        kernel[1](x, out)
        assert out.ravel().tolist() == RAMP[:32].view(np.int32).tolist()
    assert kernel.compile(x, out).scratch_bytes >= 128


def test_a_grid_past_the_devices_limits_is_folded(gpu, monkeypatch):
    @tg.jit
    def kernel(out):
        place = [tg.block_idx(axis) for axis in range(3)]
        tg.atomic_add(1 + tg.block_num(1), out, place)

    # The real limits would take the interpreter too long.
    monkeypatch.setattr(abi, "GRID_LIMITS", (4, 4, 4))
    for width, height in 2 * [(2, 3), (1, 5), (2, 7)]:
        out = gpu.put(np.zeros((width, 8, 3), np.int32))
        kernel[width, height, 3](out)
        assert (out[:, :height] == 1 + height).all() and not out[:, height:].any()


def test_a_grid_of_more_blocks_than_an_int_counts(simulator):
    out = simulator.put([0])
    with mock.patch.object(interpreting, "run_kernel"):
        for _ in range(2):
            put[2**16, 2**15](1, out)
    assert sum(math.prod(launch.grid) for launch in simulator.log) == 2 * 2**31


def test_compile_takes_the_target_from_the_arrays(arrays):
    compiled = axpy.compile(*arrays)
    assert compiled.target.platform in ("cuda", "hip") and "axpy" in compiled.text("asm")


def test_a_missing_triton_is_explained(arrays):
    with mock.patch.dict(sys.modules, triton=None), mock.patch.object(gpus, "_GPUS", {}):
        with pytest.raises(tg.LaunchError, match=r"'x' is on device cuda:0.* package triton.*tegula\[gpu\]"):
            tg.jit(axpy.function)[1](*arrays)
        with pytest.raises(tg.TegulaError, match=r"package triton.*tegula\[gpu\]"):
            axpy.compile(RAMP, RAMP, RAMP, target="cuda:sm_90").text("asm")


@pytest.mark.parametrize("dtype", FLOAT8S + COMPLEXES, ids=str)
def test_lowered_dtypes_as_arrays_and_scalars(gpu, dtype):
    kernel = kernel_of(["x", "a", "b"], "tg.store(tg.load(x, [4], offsets=[0]) * a + b, x, offsets=[0])")
    kind, a = getattr(torch, dtype.name), 2j if dtype.kind == "c" else 2
    for _ in range(3):
        x = gpu.put(torch.tensor([1.0, -2, 3]).to(kind))
        kernel[1](x, dtype.type(a), a / 2)
        assert x.cpu().to(torch.complex128).tolist() == [1.5 * a, -1.5 * a, 3.5 * a]
