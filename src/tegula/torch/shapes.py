"""Finding an operator's results without computing them, as `torch.compile` needs to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import torch

from tegula import are_launches_skipped, skipping_launches
from tegula.host.dynamo import untraced

_P = ParamSpec("_P")


def launcher(function: Callable[_P, object]) -> Callable[_P, None]:
    """Marks a function that only fills the tensors that it is given, so that tracing an operator skips it.

    It then always sees real sizes, and may choose tiles from them without tying a graph to those sizes.
    """

    @untraced
    @functools.wraps(function)
    def launch(*args: _P.args, **kwargs: _P.kwargs) -> None:
        if not are_launches_skipped():
            function(*args, **kwargs)

    return launch


def dry_run(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What `function` gives for tensors that have no memory."""
    with skipping_launches():
        try:
            return function(*args, **kwargs)
        except Exception:
            # It may need real sizes, say to hash them. Any other mistake is raised again by the second try.
            args, kwargs = _concrete(args), {name: _concrete(value) for name, value in kwargs.items()}
        return function(*args, **kwargs)


def _concrete(value: Any) -> Any:
    """Reading a symbolic size makes torch compile again when that size changes."""
    if isinstance(value, torch.Tensor):
        return value.new_empty_strided(_concrete(tuple(value.shape)), _concrete(value.stride()))
    if isinstance(value, list | tuple):
        return type(value)(map(_concrete, value))
    return int(value) if isinstance(value, torch.SymInt) else value
