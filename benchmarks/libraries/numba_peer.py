"""Numba's loops. Its matrix product is the BLAS that NumPy's entry already measures."""

import math
from functools import partial

import numpy as np

from benchmarks.libraries import numba_kernels
from benchmarks.timing import Unsupported

_ROW_KERNELS = ("bias_gelu", "swiglu", "softmax", "layer_norm", "rms_norm", "cross_entropy")
_OTHER_KERNELS = ("transpose", "add", "row_sum", "column_sum")


def _bind(kernel, *arrays):
    if arrays[0].dtype != np.float32:
        raise Unsupported
    return partial(kernel, *arrays)


_KERNELS = {name: getattr(numba_kernels, name) for name in _ROW_KERNELS + _OTHER_KERNELS} | {
    name: numba_kernels.elementwise(getattr(math, name)) for name in ("exp", "erf", "tanh", "sin", "log")
}

VARIANTS = {workload: {"parallel": partial(_bind, kernel)} for workload, kernel in _KERNELS.items()}
VARIANTS["add"]["serial"] = partial(_bind, numba_kernels.serial_add)
