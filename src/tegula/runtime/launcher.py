"""Launches compiled code: compiles and loads what is missing, and hands it to the native launcher."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection
from functools import cache
from typing import TYPE_CHECKING

from tegula.backends.cpu.native.tables import ANY_VALUE, CpuCode, DeviceCode, NativeEntry, Variant, fill_slots
from tegula.backends.cpu.target import host_target, launch_target
from tegula.host.arrays import gpu_for, working_on
from tegula.host.gpus import Gpu
from tegula.host.locking import compile_lock
from tegula.host.system import why_no_native_launcher
from tegula.ir.nodes import Function
from tegula.ir.signature import ConstantArgument, Signature
from tegula.runtime import settings
from tegula.runtime.arguments import Arguments
from tegula.runtime.cache import fetch_code, stored_code
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.grid import Grid
from tegula.runtime.specialisation import Specialisation, Specialisations
from tegula.views.recipe import native_view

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

            engine = Engine(code, settings.chosen_backend)
            settings.watch_num_threads(engine.set_num_threads)
            _engine = engine
        return _engine


def _compile_runtime() -> bytes:
    from tegula.backends.cpu.native.codegen.runtime import compile_runtime

    return compile_runtime(host_target())


class Launcher:
    """One kernel's side of the native launcher, which passes a call that it does not know to `fallback`."""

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
        self._has_news = False
        self.entry: NativeEntry | None = None

    def launch(self, specialisation: Specialisation, grid: Grid, arguments: Arguments) -> None:
        """Runs a launch that Python has checked, and prepares the native launcher for more like it."""
        gpu = gpu_for(arguments.arrays) if arguments.on_gpu else None
        # The launcher takes as long to compile as a kernel, and only a repeated launch gains from it.
        engine = native_engine(compiling=gpu in specialisation.variants)
        variant = specialisation.variants.get(gpu) or self._load(specialisation, gpu, arguments)
        slots = fill_slots(grid, arguments.numbers())
        if engine:
            if self._has_news:
                self._offer(engine)
            for name, argument in arguments.signature.items():
                engine.learn_argument(arguments.values[name], argument)
            for view in arguments.views.values():
                engine.learn_view(view, native_view)
        if gpu:
            variant.code.start_within(working_on(arguments.arrays), bytes(slots))
        elif engine:
            engine.launch(variant.address, slots)
        else:
            from tegula.backends.cpu.native import portable

            portable.launch(variant.code, slots, settings.get_num_threads(), arguments)

    def _load(self, specialisation: Specialisation, gpu: Gpu | None, arguments: Arguments) -> Variant:
        with compile_lock:
            if gpu not in specialisation.variants:
                function, signature = specialisation.function, specialisation.signature
                code = _code(function, signature, gpu)
                self._has_news = True
                specialisation.variants[gpu] = Variant(
                    code, function, signature, self._identities(signature, arguments), specialisation.guards
                )
            return specialisation.variants[gpu]

    def _identities(self, signature: Signature, arguments: Arguments) -> dict[str, object]:
        identities: dict[str, object] = dict.fromkeys(self._parameters.parameters, ANY_VALUE)
        for name in self._constant_names:
            if isinstance(constant := signature.get(name), ConstantArgument):
                identities[name] = constant.value
        for name, view in arguments.views.items():
            # No later view has a new object for its form, so Python launches those that only it can read.
            identities[name] = native.form if (native := native_view(view)) else object()
        return identities

    def _offer(self, engine: Engine) -> None:
        with compile_lock:
            entry = self.entry or NativeEntry(engine, self._parameters, self._constant_names, self._fallback)
            entry.offer([variant for each in self._specialisations for variant in each.variants.values()])
            self.entry, self._has_news = entry, False


def _code(function: Function, signature: Signature, gpu: Gpu | None) -> CpuCode | DeviceCode:
    if gpu:
        from tegula.runtime.gpu.code import GpuCode

        return GpuCode(function, signature, gpu)
    return CpuCode(CompiledKernel(function, launch_target()).binary, function)
