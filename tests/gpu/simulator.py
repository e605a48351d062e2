"""Two simulated H100s in host memory.

Kernels are really compiled, and go through Triton's loader and launcher to a stub of the driver. What arrives
there is recorded, and run on Triton's interpreter. Streams only record what they are told to wait for.
"""

import contextlib
import ctypes
import functools
import itertools
import traceback
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from tegula.backends.triton import compiler, interpreting
from tegula.host import gpus
from tests.gpu import stub_driver

_C_TYPES = {
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    **{"fp32": ctypes.c_float, "fp64": ctypes.c_double},
}


class _Tensor(torch.Tensor):
    """It claims to be on a GPU, as does whatever is computed from it."""

    is_cuda, is_cpu = True, False

    def get_device(self):
        return self.device.index

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()


_TENSORS = [type("DeviceTensor", (_Tensor,), {"device": torch.device("cuda", index)}) for index in (0, 1)]


class Launch(NamedTuple):
    device: int
    stream: int
    grid: tuple[int, int, int]


class Event:
    def __init__(self, simulator):
        self._simulator, self._waits = simulator, simulator.host_waits

    def query(self):
        """Work is unfinished until the host has waited for it."""
        return self._simulator.host_waits > self._waits


class Stream:
    def __init__(self, simulator, stream_ptr, device=None):
        self._simulator, self.cuda_stream = simulator, stream_ptr

    def wait_stream(self, other):
        self._simulator.log.append((self.cuda_stream, "waits for", other.cuda_stream))

    def record_event(self):
        return Event(self._simulator)


class Simulator:
    """`log` has each `Launch`, and each wait of a stream. `cuda` stands in for `torch.cuda`."""

    is_real = False

    def __init__(self):
        self.log, self.host_waits = [], 0
        self._device, self._streams, self._handles = 0, [0, 0], itertools.count(64, 64)
        self._compiled, self._modules = {}, [None]
        self._callbacks = stub_driver.OnLoad(self._load), stub_driver.OnLaunch(self._launch)
        for name, callback in zip(("on_load", "on_launch"), self._callbacks):
            stub_driver.connect(name, callback)
        self.cuda = SimpleNamespace(
            current_device=lambda: self._device,
            device=self._on_device,
            stream=self._on_stream,
            Stream=lambda: Stream(self, next(self._handles)),
            ExternalStream=functools.partial(Stream, self),
            default_stream=lambda index: Stream(self, 0),
            current_stream=lambda: Stream(self, self._streams[self._device]),
            is_current_stream_capturing=lambda: False,
            synchronize=self._synchronize,
        )
        with self._linking():
            self._driver = CudaDriver()
        self._driver.get_current_stream = self._streams.__getitem__
        self._driver.get_current_device = self.cuda.current_device
        self._driver.get_device_capability = lambda index: (9, 0)
        self._gpus = self.machine(2)

    def machine(self, count):
        """What Tegula would find on a machine with so many GPUs."""
        cuda = SimpleNamespace(**vars(self.cuda), device_count=lambda: count)
        library = SimpleNamespace(cuda=cuda, empty=torch.empty, uint8=torch.uint8, autograd=torch.autograd)
        return {index: gpus.Gpu(index, library, self._driver) for index in range(count)}

    def put(self, array, index=0):
        return torch.as_tensor(array).clone().as_subclass(_TENSORS[index])

    @contextlib.contextmanager
    def running(self):
        compile_kernel = functools.partial(self._compile, compiler.compile_kernel)
        with (
            _Placing(),
            self._linking(),
            mock.patch.object(compiler, "compile_kernel", compile_kernel),
            mock.patch.object(gpus, "_GPUS", self._gpus),
            mock.patch.object(triton.runtime.driver, "_active", self._driver),
        ):
            yield self

    def _linking(self):
        return mock.patch.dict("os.environ", TRITON_LIBCUDA_PATH=stub_driver.build()[0].name)

    def _synchronize(self):
        self.host_waits += 1

    @contextlib.contextmanager
    def _on_device(self, index):
        before, self._device = self._device, index
        try:
            yield
        finally:
            self._device = before

    @contextlib.contextmanager
    def _on_stream(self, stream):
        before, self._streams[self._device] = self._streams[self._device], stream.cuda_stream
        try:
            yield
        finally:
            self._streams[self._device] = before

    def _compile(self, compile_kernel, function, facts, target):
        kernel = compile_kernel(function, facts, target)
        image = ctypes.cast(kernel.compiled.kernel, ctypes.c_void_p).value
        self._compiled[image] = function, facts, kernel
        return kernel

    def _load(self, image, module):
        """A module that Tegula did not compile is launched without being run."""
        module[0] = len(self._modules)
        self._modules.append((self._device, self._compiled.get(image)))
        return 0

    def _launch(self, config, handle, pointers):
        """Gives 0, or else an error code, which Triton raises."""
        try:
            loaded_on, ours = self._modules[handle]
            assert loaded_on == self._device, "the kernel was loaded on another device"
            self.log.append(Launch(self._device, config[0].stream or 0, tuple(config[0].grid)))
            if ours:
                _run(*ours, config[0], pointers)
        except Exception:
            traceback.print_exc()
            return 1
        return 0


def _run(function, facts, kernel, config, pointers):
    assert config.block[0] == 32 * kernel.warps and config.shared_bytes == kernel.shared_bytes
    assert max(config.grid[1:]) <= 65535
    values = []
    for place, parameter in enumerate(kernel.parameters):
        kind = ctypes.c_uint64 if parameter.type.startswith("*") else _C_TYPES[parameter.type]
        values.append(kind.from_address(pointers[place]).value)
        if parameter.source == "argument" and parameter.place in facts.aligned:
            assert values[-1] % 16 == 0, "the kernel was compiled for an aligned argument"
    interpreting.run_kernel(function, facts, tuple(config.grid), values)


class _Placing(torch.overrides.TorchFunctionMode):
    """Serves torch's functions when they are given `device="cuda"`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        place = torch.device(kwargs.get("device") or "cpu")
        if place.type != "cuda":
            return function(*args, **kwargs)
        return function(*args, **kwargs | {"device": "cpu"}).as_subclass(_TENSORS[place.index or 0])
