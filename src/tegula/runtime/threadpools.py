"""Shows our threads to `threadpoolctl`, whichever of the two is imported first, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tegula.host.system import MAX_THREADS
from tegula.runtime import settings
from tegula.versions import version_of

_MODULE = "threadpoolctl"


def announce() -> None:
    if module := sys.modules.get(_MODULE):
        _register(module)
    else:
        sys.meta_path.insert(0, _Watcher())


class _Watcher:
    """A finder that leaves the finding to the others, and only adds a step after one module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        later = [
            finder
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            if hasattr(finder, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader: Any = _RegisteringLoader(spec)
            spec.loader = loader
        return spec


class _RegisteringLoader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _DefaultCount(int):
    """A limit ends by setting the count that was read before it. A default must then be a default again."""


def _register(threadpoolctl: Any) -> None:
    # Other libraries' controllers came with version 3.2.
    if not hasattr(threadpoolctl, "register"):
        return

    class TegulaController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "tegula"
        # A pool is found by its shared library. Ours has none, so NumPy's stands in.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            count = settings.get_num_threads()
            return count if settings.has_chosen_threads() else _DefaultCount(count)

        def set_num_threads(self, num_threads: int) -> None:
            # A limit is meant for every library in the process, so one that we cannot meet is no mistake.
            count = max(1, min(num_threads, MAX_THREADS))
            settings.set_num_threads(None if isinstance(num_threads, _DefaultCount) else count)

        def get_version(self) -> str | None:
            return version_of("tegula")

    threadpoolctl.register(TegulaController)
