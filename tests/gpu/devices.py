"""The GPU that tests run on: a real one if there is one, or else a simulated one."""

import contextlib
import functools

import torch

HAS_GPU = torch.cuda.is_available()


class RealGpu:
    is_real, cuda = True, torch.cuda

    def put(self, array, index=0):
        return torch.as_tensor(array).to(f"cuda:{index}", copy=True)

    def running(self):
        return contextlib.nullcontext(self)


@functools.cache
def the_gpu():
    """Use it inside `with the_gpu().running()`. There is one, since kernels stay loaded."""
    if HAS_GPU:
        return RealGpu()
    from tests.gpu.simulator import Simulator

    return Simulator()
