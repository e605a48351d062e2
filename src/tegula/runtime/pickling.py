"""Kernels in pickles: by name where the reader can import them, and otherwise by value.

A kernel by value is a list of nodes: its own, and one for each kernel that it reaches. No machine code
travels. The reader keeps the kernels that it has made, by their content, so that one which arrives with every
task is traced and compiled once.
"""

from __future__ import annotations

import enum
import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, Protocol, runtime_checkable
from weakref import WeakValueDictionary

import cloudpickle

from tegula.errors import TegulaError
from tegula.frontend.guards import fingerprint
from tegula.host.locking import compile_lock


@runtime_checkable
class Restorable(Protocol):
    """A kernel. `restore_state` fills in an object that has not been initialised."""

    def pickled_state(self) -> tuple[Any, ...]: ...

    def restore_state(self, state: tuple[Any, ...]) -> None: ...


Node = tuple[type[Restorable], bytes, tuple[Any, ...]]
"""A class, the pickled state, and what that links to: the places of other nodes, and enums."""

_PYTHON = "{}.{}".format(*sys.version_info)
_MOST_KEPT = 128

_restored: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_kept: OrderedDict[Hashable, Any] = OrderedDict()


def reduce_kernel(kernel: Restorable) -> Any:
    return _importable_name(kernel) or (restore_kernel, (_PYTHON, _nodes(kernel)))


def reduce_wrapper(wrapper: Any, *arguments: Any) -> Any:
    """For an object that stands for a kernel, and that its class makes from `arguments`."""
    return _importable_name(wrapper) or (restore_once, (type(wrapper), *arguments))


def restore_kernel(python: str, nodes: Sequence[Node]) -> Restorable:
    if python != _PYTHON:
        raise TegulaError(f"this kernel was pickled by Python {python}, so Python {_PYTHON} cannot read it")
    return _once(_content(nodes, 0), lambda: _build(nodes))


def restore_once(kind: type, *arguments: Any) -> Any:
    """`kind(*arguments)`, or the object that an earlier pickle made of the same."""
    return _once((kind, fingerprint(arguments)), lambda: kind(*arguments))


def _once(key: Hashable, make: Callable[[], Any]) -> Any:
    if (found := _restored.get(key)) is None:
        with compile_lock:
            if (found := _restored.get(key)) is None:
                found = _restored[key] = make()
    # Each step is atomic. A worker may unpickle on its event loop, which must not wait for a compilation.
    _kept.pop(key, None)
    _kept[key] = found
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return found


def _importable_name(kernel: Any) -> str | None:
    module, name = sys.modules.get(kernel.__module__), getattr(kernel, "__qualname__", None)
    if not name or not getattr(module, "__spec__", None) or kernel.__module__ in ("__main__", "__mp_main__"):
        return None
    by_value = cloudpickle.list_registry_pickle_by_value()
    if any(f"{kernel.__module__}.".startswith(f"{package}.") for package in by_value):
        return None
    try:
        return name if attrgetter(name)(module) is kernel else None
    except AttributeError:
        return None


class _LinkingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out kernels and enums, since one that a kernel captures must equal one that a launch passes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.links: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if not (isinstance(value, enum.EnumType) or _goes_by_value(value)):
            return None
        if value not in self.links:
            self.links.append(value)
        return self.links.index(value)


class _LinkingUnpickler(pickle.Unpickler):
    def __init__(self, state: bytes, links: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(state))
        self._links = links

    def persistent_load(self, place: int) -> Any:
        return self._links[place]


def _goes_by_value(value: object) -> bool:
    return issubclass(type(value), Restorable) and not _importable_name(value)


def _nodes(root: Restorable) -> tuple[Node, ...]:
    kernels, nodes = [root], []
    for kernel in kernels:
        writer = _LinkingPickler(file := io.BytesIO())
        try:
            writer.dump(kernel.pickled_state())
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise pickle.PicklingError(
                f"{kernel!r} captures a value that does not pickle: {error}"
            ) from error
        kernels += [each for each in writer.links if _goes_by_value(each) and each not in kernels]
        links = (kernels.index(each) if each in kernels else each for each in writer.links)
        nodes.append((type(kernel), file.getvalue(), tuple(links)))
    return tuple(nodes)


def _content(nodes: Sequence[Node], start: int) -> Hashable:
    """Equal for equal kernels, whichever other kernel they came with."""
    order, content = [start], list[Any]()
    for place in order:
        kind, state, links = nodes[place]
        order += [each for each in links if isinstance(each, int) and each not in order]
        content.append((kind, state, *(order.index(each) if each in order else each for each in links)))
    return tuple(content)


def _build(nodes: Sequence[Node]) -> Restorable:
    """All kernels exist before any is filled in, since helpers may call each other."""
    keys = [_content(nodes, place) for place in range(len(nodes))]
    known = {key: kernel for key in keys if (kernel := _restored.get(key))}
    new = {key: node for key, node in zip(keys, nodes) if key not in known}
    kernels = known | {key: object.__new__(kind) for key, (kind, _, _) in new.items()}
    for key, (_, state, links) in reversed(new.items()):
        linked = [kernels[keys[each]] if isinstance(each, int) else each for each in links]
        kernels[key].restore_state(_LinkingUnpickler(state, linked).load())
    _restored.update(kernels)
    return kernels[keys[0]]
