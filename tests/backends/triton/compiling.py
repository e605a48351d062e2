"""Compiles the kernels that tests launch, since Triton's interpreter takes much that its compiler refuses."""

import contextlib
from unittest import mock

from tegula.backends.triton import interpreting
from tegula.backends.triton.abi import named_target
from tegula.backends.triton.compiler import compile_kernel

TARGETS = "cuda:sm_90", "hip:gfx942"


@contextlib.contextmanager
def compiling_too():
    """Gives the list of what has been compiled."""
    run_kernel, seen, kernels, running = interpreting.run_kernel, set(), [], []

    def compile_and_run(function, facts, *rest):
        # Triton cannot compile while its interpreter runs, as it does for a launch from inside a `print`.
        if function not in seen and not running:
            seen.add(function)
            kernels.extend(compile_kernel(function, facts, named_target(name)) for name in TARGETS)
        running.append(function)
        try:
            run_kernel(function, facts, *rest)
        finally:
            running.pop()

    with mock.patch.object(interpreting, "run_kernel", compile_and_run):
        yield kernels
