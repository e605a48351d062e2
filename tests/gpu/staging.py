"""Runs tests that were written for host arrays on a GPU, by copying the arrays there and back."""

import contextlib
import ctypes
import functools
from unittest import mock

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.native.tables import fill_slots
from tegula.backends.triton.abi import launch_checks
from tegula.host.arrays import DeviceArray, gpu_for, working_on
from tegula.runtime import jit
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.gpu.code import GpuCode
from tests.gpu.devices import the_gpu

_MOST_BYTES = 2**28
_ALIGNMENT = 64
_interpret, _compile_for = jit._interpret, jit.Launchable.compile


@contextlib.contextmanager
def on_device():
    with (
        the_gpu().running(),
        tg.backend("triton"),
        mock.patch.object(jit, "_interpret", _run),
        mock.patch.object(jit.Launchable, "compile", _compile),
    ):
        yield


def _compile(kernel, /, *args, target=None, **kwargs):
    """Tests that name no target read only the stages that need none, and a GPU machine may lack llvmlite."""
    if target:
        return _compile_for(kernel, *args, target=target, **kwargs)
    arguments = kernel._bind(args, kwargs)
    return CompiledKernel(kernel._specialisations.get(arguments.signature).function, None, arguments)


def _run(backend, specialisation, grid, arguments):
    function, arrays = specialisation.function, arguments.arrays
    if backend != "triton" or not arrays:
        return _interpret(backend, specialisation, grid, arguments)
    if any(op.name == "print" for op in function.reports()):
        pytest.skip("a GPU prints in its own time and order")
    if any(array.byte_strides or array.address % array.dtype.itemsize for array in arrays.values()):
        pytest.skip("a GPU takes no unaligned elements")

    stream, staged, copies = the_gpu().cuda.current_stream().cuda_stream, {}, []
    for low, high, names in _stretches(arrays):
        if high - low > _MOST_BYTES:
            pytest.skip("the arrays are too large to copy")
        host = np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(low))
        # The copy is as far off alignment as its original.
        copy = the_gpu().put(np.pad(host, (low % _ALIGNMENT, 1)))[low % _ALIGNMENT : -1]
        for name in names:
            staged[name] = DeviceArray(arrays[name], copy, 0, stream)
            staged[name].address += copy.data_ptr() - low
        if specialisation.written.intersection(names):
            copies.append((host, copy))

    # A failed assertion would ruin the process's use of the GPU, so the interpreter looks for faults first.
    if set(function.reports()) - set(launch_checks(function)):
        _interpret("interpreter", specialisation, grid, arguments)
    arguments.arrays = staged
    slots = bytes(fill_slots(grid, arguments.numbers()))
    _code(specialisation, gpu_for(staged)).start_within(working_on(staged), slots)
    for host, copy in copies:
        host[:] = copy.cpu().numpy()


@functools.cache
def _code(specialisation, gpu):
    return GpuCode(specialisation.function, specialisation.signature, gpu)


def _stretches(arrays):
    """The ranges of addresses that hold the arrays, each with the names of those in it."""
    stretches = []
    for name, array in sorted(arrays.items(), key=lambda item: item[1].address + item[1].reach[0]):
        low, high = (array.address + end for end in array.reach)
        high += 0 if 0 in array.shape else array.dtype.itemsize
        if stretches and low < stretches[-1][1]:
            low, end, names = stretches.pop()
            stretches.append((low, max(end, high), [*names, name]))
        else:
            stretches.append((low, high, [name]))
    return stretches
