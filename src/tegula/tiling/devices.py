"""What a choice needs to know about where a kernel will run."""

from __future__ import annotations

from typing import Any

import numpy as np

from tegula.runtime.settings import chosen_backend, get_num_threads


def on_gpu(array: Any) -> bool:
    """Whether kernels on this array take a GPU's tiles, as they also do on Triton's interpreter."""
    return (not isinstance(array, np.ndarray) and array.is_cuda) or chosen_backend.get() == "triton"


def threads_for(array: Any) -> int:
    """How many of the CPU's threads share a launch on this array. For a GPU, that is 0."""
    return 0 if on_gpu(array) else get_num_threads()
