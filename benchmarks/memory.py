"""The memory that a launch takes beyond its arguments. These run in a new process, on Linux."""

from pathlib import Path

import numpy as np

from benchmarks.libraries import plain
from benchmarks.workloads import WORKLOADS

_RESET_PEAK = "5"


def _peak_bytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def _peak_growth(call):
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    before = _peak_bytes()
    call()
    return max(0, _peak_bytes() - before)


def _arrays(workload, shape):
    """The inputs and an output like the first, all of them resident."""
    inputs = WORKLOADS[workload].inputs(np.random.default_rng(0), *shape)
    return [*inputs, inputs[0].copy()]


def of_plain_kernel(case):
    """The bytes of the arguments, of each thread's scratch, and by which the peak resident set grows."""
    arrays = _arrays(case.workload, case.shape)
    launch = plain.LAUNCHES[case.workload](*arrays)
    # An empty grid compiles the kernel, so that the compiler's own memory does not count.
    launch.kernel[0](*launch.arguments)
    scratch = launch.kernel.compile(*launch.arguments).scratch_bytes
    return sum(array.nbytes for array in arrays), scratch, _peak_growth(launch.call)


def of_attention(case):
    from tegula import ops

    def attend(q, k, v, out):
        ops.attention(q, k, v, causal=True, out=out)

    heads, _, dim = case.shape
    attend(*_arrays(case.workload, (heads, 1024, dim)))
    arrays = _arrays(case.workload, case.shape)
    return sum(array.nbytes for array in arrays), None, _peak_growth(lambda: attend(*arrays))
