"""Keeps the graphs of `torch.compile` true to the operators that they call.

A graph builds in the shapes, strides and dtypes of an operator's results, and what its backward function
takes. Torch finds a graph on disk by the operator's name alone, and never checks those again. No hash of
source code could follow every helper and setting that they depend on, so the key gets the results themselves.
"""

from __future__ import annotations

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any

import torch

from tegula import TegulaError

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_KEYS_SETTING = "unsafe_marked_cacheable_functions"
"""Despite its name, this is Inductor's place for what else its keys must depend on."""

_traced: dict[str, str] = {}


class Assumptions:
    """What the graphs of this process were told about one operator of a user's."""

    def __init__(self, subject: str, schema: str) -> None:
        self._subject, self._schema = subject, schema
        self._results: defaultdict[object, set[object]] = defaultdict(set)

    def note(self, arguments: Sequence[Any], result: Any) -> None:
        """A compiler has been given `result` for these arguments. Neither has memory."""
        _trace_backward_passes_afresh()
        _add_to_keys(f"{self._schema} {_mapped(arguments, _layout)}", str(_mapped(result, _layout)))
        try:
            given, found = _mapped((arguments, result), _example)
        except _NoExampleError:
            return
        self._results[given].add(found)

    def check(self, arguments: Sequence[Any], result: Any) -> None:
        """Compares a real result with the traced one, if the arguments have the sizes that were traced."""
        # A graph runs without autocast, which may change the results of other calls.
        if self._results and not torch._C._is_any_autocast_enabled():
            traced = self._results.get(_mapped(arguments, _outline))
            if traced and (found := _mapped(result, _outline)) not in traced:
                raise TegulaError(
                    f"{self._subject} gave {found}, but its compiled graph was made for "
                    f"{next(iter(traced))}. Launches are skipped while it is traced, so its shapes cannot "
                    "depend on what they write; give it a `fake` function with the real shapes and dtypes"
                )


def note_ready_operator() -> None:
    """What those do follows from this package alone."""
    _add_to_keys(__package__ or "", _package_digest())


def is_being_compiled() -> bool:
    return torch._guards.TracingContext.try_get() is not None


def _trace_backward_passes_afresh() -> None:
    """AOTAutograd looks in its cache before any backward function has run, and so cannot see a change."""
    from torch._functorch import config

    config.enable_autograd_cache = config.enable_remote_autograd_cache = False
    if config.enable_autograd_cache:
        # An environment variable forces it on, so no other process may share the keys.
        _traced.setdefault("process", uuid.uuid4().hex)


def _add_to_keys(question: str, answer: str) -> None:
    from torch._inductor import config

    _traced[question] = answer
    ours = {"tegula": hashlib.sha256(repr(sorted(_traced.items())).encode()).hexdigest()}
    setattr(config, _KEYS_SETTING, getattr(config, _KEYS_SETTING) | ours)
    # Settings belong to one thread, and a backward graph is compiled in the thread that first runs it.
    config._config[_KEYS_SETTING].default = ours


@cache
def _package_digest() -> str:
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()


class _NoExampleError(Exception):
    """A size depends on data."""


def _mapped(value: Any, describe: Callable[[Any], object]) -> Any:
    if isinstance(value, list | tuple):
        return tuple([_mapped(item, describe) for item in value])
    return describe(value)


def _outline(value: Any) -> object:
    return (tuple(value.shape), value.dtype) if isinstance(value, torch.Tensor) else value


def _layout(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        strides = (value.stride(), value.storage_offset()) if value.layout is torch.strided else value.layout
        return _outline(value), strides, value.device
    return value


def _example(value: Any) -> object:
    """The outline in the call that is being compiled. Unlike `int(size)`, this ties no graph to a size."""
    if isinstance(value, torch.Tensor):
        return _mapped(_outline(value), _example)
    if isinstance(value, _SYMBOLIC) and (value := value.node.hint) is None:
        raise _NoExampleError
    return value
