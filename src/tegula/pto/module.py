"""A checked PTO module, whose functions launch like any kernel."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from tegula.errors import LaunchError, TegulaError
from tegula.host.dynamo import untraced
from tegula.pto.checker import check_module
from tegula.pto.errors import PtoError
from tegula.pto.levels import is_at_level, to_values
from tegula.pto.levels.allocation import allocate
from tegula.pto.lifting import lift
from tegula.pto.lifting.parameters import launch_parameters
from tegula.pto.limits import MAX_FILE_BYTES
from tegula.pto.syntax import PtoFunction, error_at
from tegula.pto.text.parser import Parser
from tegula.pto.text.printer import print_module
from tegula.pto.text.tokens import brief
from tegula.pto.types import Buffer, PtoTile, Type
from tegula.runtime.jit import Launchable, from_ir
from tegula.runtime.stopwatch import collector_paused


class Module:
    """`module["name"][grid](*arrays_and_scalars)` launches a function. Iterating gives the names."""

    def __init__(self, source: str, file: str) -> None:
        # Parsing leaves no garbage, and searching a large program for some would take a third of the time.
        with collector_paused():
            functions, attributes = Parser(source, file).module()
            check_module(functions)
        self._source, self._file = source, file
        self._functions = functions
        self._attributes = attributes
        self._kernels: dict[str, Launchable] = {}
        self._at_level_1: dict[str, PtoFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        from tegula.runtime.pickling import restore_once

        return restore_once, (Module, self._source, self._file)

    def __repr__(self) -> str:
        return f"<PTO module of {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str) -> Launchable:
        if name not in self._kernels:
            parameters = self.parameters(name)
            self._in_values(name)
            self._kernels[name] = from_ir(name, parameters, partial(self._lift, name))
        return self._kernels[name]

    def _in_values(self, name: str) -> PtoFunction:
        if name not in self._at_level_1:
            self._at_level_1[name] = to_values(self._functions[name], self._functions)
        return self._at_level_1[name]

    def _lift(self, name: str, signature: Any) -> Any:
        """A method, so that a kernel pickles as its module's text."""
        return lift(self._in_values(name), signature)

    @property
    def entries(self) -> list[str]:
        """The functions marked `pto.entry`, or else all that are not private and that nothing calls."""
        functions = self._functions.values()
        called = {op.literal for each in functions for op in each.body.walk() if op.name == "func.call"}
        marked = [each.name for each in functions if "pto.entry" in each.attributes]
        return marked or [each.name for each in functions if not each.private and each.name not in called]

    def parameters(self, name: str) -> dict[str, Type]:
        """The name and the type of each argument that a launch of a function takes."""
        if name not in self._functions:
            raise LaunchError(f"the module has no function {name!r}; it has {', '.join(self)}")
        return {name: value.type for name, value in launch_parameters(self._functions[name]).items()}

    def text(self, level: int | None = None) -> str:
        """The module at level 1 or 2, or as it was read. Converting inlines calls and drops syncs."""
        if level not in (None, 1, 2):
            raise TegulaError(f"PTO has levels 1 and 2, not {level!r}")
        functions = list(self._functions.values())
        if level and not all(is_at_level(function, level) for function in functions):
            kept = [function for function in functions if not _passes_tiles(function)]
            if not kept:
                raise error_at(
                    functions[0].place, "a function that passes tiles converts only inside its callers"
                )
            functions = [to_values(function, self._functions) for function in kept]
            for function in functions if level == 2 else ():
                allocate(function)
        return print_module(functions, self._attributes)


def _passes_tiles(function: PtoFunction) -> bool:
    return any(
        isinstance(value.type, PtoTile | Buffer) for value in function.body.arguments + function.body.yields
    )


@untraced
def parse(text: str | bytes, file: str = "<pto>") -> Module:
    """Reads and checks PTO text of either level. `file` is the name that errors show."""
    if not isinstance(text, str | bytes):
        raise TegulaError(f"parse takes PTO text, not {type(text).__name__}; for a file, use tegula.pto.read")
    if len(text) > MAX_FILE_BYTES:
        raise PtoError(f"{file}: the text is longer than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    # Only comments and strings may hold more than ASCII, so a stray byte cannot change a program.
    source = text if isinstance(text, str) else text.decode("utf-8", errors="replace")
    if "\0" in source[:64]:
        raise PtoError(f"{file}:1:1: this is a binary or UTF-16 file; save it as UTF-8 text")
    return Module(source, file)


def read(path: str | os.PathLike[str]) -> Module:
    """Reads and checks a PTO file."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise TegulaError(f"read takes the path of a file, but got {brief(repr(path))}")
    if "\n" in str(path) and not os.path.exists(path):
        raise TegulaError("read takes the path of a file; for PTO text, use tegula.pto.parse")
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TegulaError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    return parse(content, os.fspath(path))
