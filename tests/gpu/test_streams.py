"""Which device and stream a launch goes to, as the stub of the driver sees it."""

import contextlib
import gc
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import tegula as tg
from tegula import ops
from tegula.host import gpus
from tests.gpu.kernels import axpy

RAMP = np.arange(64, dtype=np.float32)
CUPY_STREAM = 4096


class Foreign:
    """Another library's array on a GPU. It notes the streams that it is asked to be ready for."""

    def __init__(self, tensor):
        self.tensor, self.asked = tensor, []

    def __dlpack_device__(self):
        return 2, self.tensor.get_device()

    def __dlpack__(self, *, stream, max_version=None):
        self.asked.append(stream)
        host = self.tensor.as_subclass(torch.Tensor).numpy()
        self.exported = weakref.ref(host)
        return host.__dlpack__(max_version=max_version)


class Unversioned(Foreign):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


CupyArray = type("ndarray", (Unversioned,), {"__module__": "cupy"})
JaxArray = type("ArrayImpl", (Unversioned,), {"__module__": "jaxlib._jax"})


@pytest.fixture
def cupy(monkeypatch):
    cuda = SimpleNamespace(
        Device=contextlib.nullcontext, get_current_stream=lambda: SimpleNamespace(ptr=CUPY_STREAM)
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, from_dlpack=CupyArray))
    monkeypatch.setattr(torch, "from_dlpack", lambda producer: producer.tensor)


def three(simulator, index=0):
    return [simulator.put(RAMP, index) for _ in range(3)]


def test_launches_follow_the_current_stream_and_never_wait(simulator):
    arrays, stream, waits = three(simulator), simulator.cuda.Stream(), simulator.host_waits
    for _ in range(2):
        with simulator.cuda.stream(stream):
            axpy[1](*arrays)
        axpy[1](*arrays)
    assert simulator.log == 2 * [(0, stream.cuda_stream, (1, 1, 1)), (0, 0, (1, 1, 1))]
    assert simulator.host_waits == waits


def test_launches_go_to_the_arrays_device(simulator):
    for index in 0, 1, 1, 0:
        for current in 0, 1:
            arrays = three(simulator, index)
            with simulator.cuda.device(current):
                axpy[1](*arrays)
                assert simulator.cuda.current_device() == current
            assert simulator.log[-1].device == index and arrays[2].tolist() == (3 * RAMP).tolist()
    with pytest.raises(tg.LaunchError, match="'out' is on device cuda:1, but argument 'x' is on cuda:0"):
        axpy[1](*arrays[:2], simulator.put(RAMP, 1))


def test_a_machine_with_one_gpu(simulator):
    with mock.patch.object(gpus, "_GPUS", simulator.machine(1)):
        x, _, out = three(simulator)
        for _ in range(2):
            axpy[1](x, out, out, 1.0, BLOCK=32)
        assert out[:32].tolist() == (3 * RAMP[:32]).tolist()
        with pytest.raises(tg.LaunchError, match=r"'x' is on device cuda:1, which torch .* does not see"):
            tg.jit(axpy.function)[1](*three(simulator, 1))


def test_dlpack_producers_are_told_the_stream(simulator):
    x, y, out = map(Foreign, three(simulator))
    stream = simulator.cuda.Stream()
    axpy[1](x, y, out)
    with simulator.cuda.stream(stream):
        axpy[1](x, y, out)
    assert x.asked == out.asked == [1, stream.cuda_stream]
    assert [launch.stream for launch in simulator.log] == [0, stream.cuda_stream]
    assert out.tensor.tolist() == (3 * RAMP).tolist()


def test_borrowed_memory_is_kept_until_the_kernel_has_finished(simulator):
    x, y, out = three(simulator)
    first = JaxArray(x)
    axpy[1](first, y, out)
    axpy[1](JaxArray(x), y, out)
    gc.collect()
    assert first.exported() is not None
    simulator.cuda.synchronize()
    axpy[1](JaxArray(x), y, out)
    assert first.exported() is None


def test_jax_arrays_are_not_written(simulator):
    x, y, out = three(simulator)
    for write in lambda: axpy[1](x, y, JaxArray(out)), lambda: ops.gelu(x, out=JaxArray(out)):
        with pytest.raises(tg.LaunchError, match="immutable"):
            write()
    assert not simulator.log


def test_cupy_arrays_use_cupys_stream_in_order_with_torchs(simulator, cupy):
    x, y, out = three(simulator)
    axpy[1](*map(CupyArray, (x, y, out)))
    assert simulator.log == [(0, CUPY_STREAM, (1, 1, 1))]
    simulator.log.clear()
    axpy[1](x, y, CupyArray(out))
    assert simulator.log == [(0, "waits for", CUPY_STREAM), (0, 0, (1, 1, 1)), (CUPY_STREAM, "waits for", 0)]


def test_ops_give_cupy_arrays_on_cupys_stream(simulator, cupy):
    found = ops.transpose(CupyArray(simulator.put(RAMP)))
    assert isinstance(found, CupyArray) and found.tensor.tolist() == RAMP.tolist()
    assert [launch.stream for launch in simulator.log] == [CUPY_STREAM]
    with pytest.raises(tg.LaunchError, match="'up' is on device cpu, but argument 'gate' is on cuda:0"):
        ops.swiglu(found, RAMP)
