"""What torch's tracers, dispatch modes and profiler get to know of a launch, which is no operator of theirs.

Everything here but `profiled` needs torch to be imported.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from tegula.errors import LaunchError
from tegula.host.locking import compile_lock

OPERATOR_ADVICE = (
    "make the launch inside an operator, with `tegula.torch.op`, or call a ready one of `tegula.torch`"
)
WATCHING_KEYS = "Python", "PreDispatch", "Tracer"
"""While a mode or a tracer watches a thread, the dispatcher has one of these keys switched on for it."""
PROFILER_MODULE, PROFILER_FLAG = "torch.autograd.profiler", "_is_profiler_enabled"

_TRACING_MODES = {"PROXY": "make_fx", "FAKE": "FakeTensorMode", "FUNCTIONAL": "FunctionalTensorMode"}
_is_announcing = ContextVar("is_announcing", default=False)


def is_watched() -> bool:
    """Whether a dispatch mode or a tracer expects to see each operator of this thread."""
    core = sys.modules["torch"]._C
    return bool(
        core._len_torch_dispatch_stack()
        or core._is_tracing()
        # Asking for a key is slow, and tracing before the dispatcher always comes with a function mode.
        or (
            core._is_torch_function_mode_enabled()
            and core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
        )
    )


def active_tracer() -> str | None:
    """Which of torch's own tracers follows this thread."""
    if not is_watched():
        return None
    torch = sys.modules["torch"]
    if torch._C._is_tracing():
        return "torch.jit.trace"
    for kind, name in _TRACING_MODES.items():
        key = getattr(torch._C._TorchDispatchModeKey, kind)
        if torch._C._get_dispatch_mode(key) or (
            kind == "PROXY" and torch._ops._get_dispatch_mode_pre_dispatch(key)
        ):
            return "torch.export" if torch.compiler.is_exporting() else name
    return None


def announce(kernel: str, written: Sequence[Any], read: Sequence[Any]) -> None:
    """Shows a launch on these tensors to other dispatch modes, as an operator that refuses to be replayed.

    So a mode that only counts or logs goes on working, and one that records cannot lose the launch.
    """
    with compile_lock:
        operator = _launch_operator()
    token = _is_announcing.set(True)
    try:
        with sys.modules["torch"]._C._AutoDispatchBelowAutograd():
            operator(kernel, written, read)
    finally:
        _is_announcing.reset(token)


@cache
def _launch_operator() -> Any:
    torch = sys.modules["torch"]
    torch.library.define("tegula::launch", "(str kernel, Tensor(a!)[] written, Tensor[] read) -> ()")
    torch.library.impl("tegula::launch", "default", _refuse_replay)
    return torch.ops.tegula.launch.default


def _refuse_replay(kernel: str, written: Sequence[Any], read: Sequence[Any]) -> None:
    if not _is_announcing.get():
        raise LaunchError(f"a recorded launch of {kernel} cannot be replayed; {OPERATOR_ADVICE}")


def profiled(name: str, inputs: Sequence[Any] = ()) -> AbstractContextManager[None]:
    """An event for `torch.profiler`, if that is running."""
    if not getattr(sys.modules.get(PROFILER_MODULE), PROFILER_FLAG, False):
        return nullcontext()
    return sys.modules["torch"]._C._profiler._RecordFunctionFast(name, inputs)


def start_event(name: str) -> object:
    """An event that ends when its last reference is dropped."""
    event = profiled(name)
    event.__enter__()
    return event
