"""Launches on the CPU: compiles and loads what is missing, and hands it to the native launcher."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection
from functools import cache

from tegula.backends.cpu.native.engine import Engine
from tegula.backends.cpu.native.locking import compile_lock
from tegula.backends.cpu.native.tables import Launcher, Variant
from tegula.backends.cpu.target import Target, host_target, launch_target
from tegula.runtime import settings
from tegula.runtime.arguments import Arguments
from tegula.runtime.arrays import HostArray
from tegula.runtime.cache import fetch_code
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.grid import Grid
from tegula.runtime.specialisation import Specialisation, Specialisations


@cache
def _engine() -> Engine:
    settings.get_num_threads()  # A bad setting is refused before anything is loaded for good.
    target = host_target()
    object_code = fetch_code(f"runtime for {sys.version}", target, lambda: _compile_runtime(target))
    engine = Engine(object_code, settings.chosen_backend, "cpu")
    settings.watch_num_threads(engine.set_num_threads)
    return engine


def _compile_runtime(target: Target) -> bytes:
    from tegula.backends.cpu.native.codegen.runtime import compile_runtime

    return compile_runtime(target)


class CpuLauncher:
    """One kernel's side of the CPU back end. It is made while `compile_lock` is held."""

    def __init__(
        self,
        parameters: inspect.Signature,
        constant_names: Collection[str],
        specialisations: Specialisations,
        fallback: Callable[..., None],
    ) -> None:
        self._arity = len(parameters.parameters)
        self._constant_names = constant_names
        self._specialisations = specialisations
        self._launcher = Launcher(_engine(), parameters, constant_names, fallback)
        self.entry = self._launcher.entry

    def launch(self, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
        """Runs a launch that Python has checked, and prepares the native launcher for more like it."""
        variant = specialisation.cpu_variant or self._load(specialisation)
        for name, argument in arguments.signature.items():
            _engine().learn_argument(arguments.values[name], argument)
        variant.launch(
            grid, [each.address if isinstance(each, HostArray) else each for each in arguments.ir_values()]
        )

    def _load(self, specialisation: Specialisation) -> Variant:
        with compile_lock:
            if not specialisation.cpu_variant:
                function = specialisation.function
                binary = CompiledKernel(function, launch_target()).binary
                specialisation.cpu_variant = Variant(
                    _engine(),
                    binary,
                    function,
                    specialisation.signature,
                    self._constant_names,
                    specialisation.guards,
                )
                # Only Python can take a view apart, and its variant has more parameters than the kernel.
                native = (each for each in self._specialisations if len(each.signature) == self._arity)
                self._launcher.offer([each.cpu_variant for each in native if each.cpu_variant])
            return specialisation.cpu_variant
