"""Keeps Dynamo, the front end of `torch.compile`, from tracing Tegula's own Python."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from tegula.host.torch_modes import OPERATOR_ADVICE

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DYNAMO = "torch._dynamo"

_waiting: dict[int, CodeType] = {}


def untraced(function: _Function) -> _Function:
    """Has Dynamo end its graph at a call of this function, and look at nothing that the call runs.

    `torch.compiler.disable` does the same, but needs torch, and its wrapper costs as much as a launch.
    """
    plain = getattr(function, "__func__", function)
    if code := getattr(plain, "__code__", None):
        vars(plain).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=OPERATOR_ADVICE)
        _waiting[id(code)] = code
        if _DYNAMO in sys.modules:
            _mark_waiting()
    return function


def traced_as(stand_in: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Has Dynamo read `stand_in` where it meets a call of the decorated function."""

    def decorate(function: _Function) -> _Function:
        vars(untraced(function)).update(_torchdynamo_disable=False, _torchdynamo_inline=stand_in)
        return function

    return decorate


def _mark_waiting() -> None:
    hooks = sys.modules["torch"]._C._dynamo.eval_frame
    # Before torch 2.7 there is no such mark.
    while _waiting and hasattr(hooks, "set_code_exec_strategy"):
        skip = hooks._FrameAction.SKIP
        hooks.set_code_exec_strategy(_waiting.popitem()[1], hooks._FrameExecStrategy(skip, skip))


class _ImportWatcher:
    """A finder that finds nothing. It notices the last moment for marks, if torch comes after Tegula."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == _DYNAMO:
            _mark_waiting()


if _DYNAMO not in sys.modules:
    sys.meta_path.insert(0, _ImportWatcher)
