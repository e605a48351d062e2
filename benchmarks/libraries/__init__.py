"""The libraries that are measured. Only a library's own process imports its module.

A module's `VARIANTS` maps each workload to the ways of doing it, by label. A way is a function of the
inputs and a preallocated output. It does what is not timed, and gives the call to time or a `Run`.
"""

from importlib.util import find_spec
from typing import NamedTuple


class Library(NamedTuple):
    variants: str
    """Where its table of variants is, as "module:name", or whatever else `prepare` takes."""
    package: str = "tegula"
    unset: tuple[str, ...] = ()
    """Environment variables that its process goes without."""
    threads: int | None = None
    prepare: str = "benchmarks.contestant:prepare"
    """What its process calls with `variants` and a case, to choose the way that is timed."""

    @property
    def is_installed(self):
        return find_spec(self.package) is not None


def library(module, package="tegula", table="VARIANTS", **options):
    return Library(f"benchmarks.libraries.{module}:{table}", package, **options)


PEERS = {
    # Some systems set these to hold OpenBLAS to an older core's kernels.
    "numpy": library("numpy_peer", "numpy", unset=("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")),
    "torch": library("torch_peer", "torch"),
    "torch.compile": library("torch_compile_peer", "torch"),
    "jax": library("jax_peer", "jax"),
    "onnxruntime": library("onnx_peer", "onnxruntime"),
    "numba": library("numba_peer", "numba"),
}

SPECIALISTS = ("opencv", "scipy")
"""Peers that have only a few of the everyday kernels."""


def is_peer(name):
    return name in PEERS or name in SPECIALISTS


LIBRARIES = {"tegula": library("tegula_ops"), "plain": library("plain"), "floor": library("floor"), **PEERS}


def select(*names):
    return {name: LIBRARIES[name] for name in names}
