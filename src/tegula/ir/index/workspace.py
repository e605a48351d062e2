"""Where expressions are shared, and where results are remembered while one kernel is compiled."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakValueDictionary


class Workspace(NamedTuple):
    nodes: MutableMapping[Any, Any]
    """The one node of each structure."""
    results: dict[Hashable, Any] | None
    """What the algebra has worked out, unless that would keep nodes alive for ever."""


_LASTING = Workspace(WeakValueDictionary(), None)
_current = ContextVar("workspace", default=_LASTING)
current_workspace = _current.get


@contextmanager
def fresh_workspace() -> Iterator[None]:
    """Keeps every new node until the end, after which none may be used. So import modules beforehand.

    Terms are ordered by the age of their nodes, so the order then owes nothing to earlier kernels.
    """
    token = _current.set(Workspace(dict(_LASTING.nodes.items()), {}))
    try:
        yield
    finally:
        _current.reset(token)
