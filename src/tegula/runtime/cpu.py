"""Launches on the CPU: compiles and loads what is missing, and hands it to the native launcher."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection
from functools import cache
from typing import TYPE_CHECKING, Any

from tegula.backends.cpu.native.tables import Launcher, Variant, fill_slots
from tegula.backends.cpu.target import host_target, launch_target
from tegula.host.arrays import HostArray
from tegula.host.dynamo import untraced
from tegula.host.locking import compile_lock
from tegula.host.system import why_no_native_launcher
from tegula.runtime import settings
from tegula.runtime.arguments import Arguments
from tegula.runtime.cache import fetch_code, stored_code
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.grid import Grid
from tegula.runtime.specialisation import Specialisation, Specialisations

if TYPE_CHECKING:
    from tegula.backends.cpu.native.engine import Engine

_RUNTIME = f"runtime for {sys.version}"

_engine: Engine | None = None
_has_native_launcher = cache(lambda: not why_no_native_launcher())


def native_engine(*, compiling: bool) -> Engine | None:
    """The launcher and pool, if this system has them. Unless `compiling`, only if they are cached."""
    global _engine
    if _engine or not _has_native_launcher():
        return _engine
    settings.get_num_threads()  # A bad setting is refused before anything is loaded for good.
    with compile_lock:
        if _engine:
            return _engine
        target = host_target()
        code = fetch_code(_RUNTIME, target, _compile_runtime) if compiling else stored_code(_RUNTIME, target)
        if code:
            from tegula.backends.cpu.native.engine import Engine

            engine = Engine(code, settings.chosen_backend, "cpu")
            settings.watch_num_threads(engine.set_num_threads)
            _engine = engine
        return _engine


def _compile_runtime() -> bytes:
    from tegula.backends.cpu.native.codegen.runtime import compile_runtime

    return compile_runtime(host_target())


class CpuLauncher:
    """One kernel's side of the CPU back end. `entry` takes a grid and arguments, and may be replaced."""

    def __init__(
        self,
        parameters: inspect.Signature,
        constant_names: Collection[str],
        specialisations: Specialisations,
        fallback: Callable[..., None],
    ) -> None:
        self._parameters = parameters
        self._constant_names = constant_names
        self._specialisations = specialisations
        self._fallback = fallback
        self._launcher: Launcher | None = None
        self._has_news = False
        self.entry: Callable[..., None] = self._enter_cold

    @untraced
    def _enter_cold(self, /, *args: Any, **kwargs: Any) -> None:
        """A caller may have kept this from before there was a native launcher."""
        (self._launcher.entry if self._launcher else self._fallback)(*args, **kwargs)

    def launch(self, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
        """Runs a launch that Python has checked, and prepares the native launcher for more like it."""
        # The launcher takes as long to compile as a kernel, and only a repeated launch gains from it.
        engine = native_engine(compiling=specialisation.cpu_variant is not None)
        variant = specialisation.cpu_variant or self._load(specialisation)
        values = (each.address if isinstance(each, HostArray) else each for each in arguments.ir_values())
        slots = fill_slots(grid, values)
        if not engine:
            from tegula.backends.cpu.native import portable

            portable.launch(variant, slots, settings.get_num_threads(), arguments)
            return
        if self._has_news:
            self._offer(engine)
        for name, argument in arguments.signature.items():
            engine.learn_argument(arguments.values[name], argument)
        engine.launch(variant.address, slots)

    def _load(self, specialisation: Specialisation) -> Variant:
        with compile_lock:
            if not specialisation.cpu_variant:
                function = specialisation.function
                binary = CompiledKernel(function, launch_target()).binary
                self._has_news = True
                specialisation.cpu_variant = Variant(
                    binary, function, specialisation.signature, self._constant_names, specialisation.guards
                )
            return specialisation.cpu_variant

    def _offer(self, engine: Engine) -> None:
        with compile_lock:
            if not self._launcher:
                self._launcher = Launcher(engine, self._parameters, self._constant_names, self._fallback)
            # Only Python can take a view apart, and its variant has more parameters than the kernel.
            arity = len(self._parameters.parameters)
            native = (each for each in self._specialisations if len(each.signature) == arity)
            self._launcher.offer([each.cpu_variant for each in native if each.cpu_variant])
            self.entry, self._has_news = self._launcher.entry, False
