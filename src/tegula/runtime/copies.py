"""Copies of a launch's arguments, on which a kernel can run without touching the caller's data."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula.errors import LaunchError
from tegula.host.arrays import Array, HostArray, as_array
from tegula.views.host import TensorView
from tegula.views.recipe import Recipe, take_apart

_PAGE_BYTES = 4096


class Copies:
    """`values` maps each parameter to a stand-in for its argument, so launch with `**copies.values`.

    A copy has the elements, strides, alignment and writability of its original, and shares memory with other
    copies just as that does. So it selects the same compiled kernel, and is refused for the same reasons.
    Copies are NumPy arrays, but those of arrays on a GPU are torch tensors there, unless `on_host`. With
    `only`, the arrays that neither have one of these names nor overlap one that does stay as they are.

    As in `Arguments`, the parts of a `TensorView` called `v` are `v` (its buffer), `v.0`, `v.1` and so on.
    """

    def __init__(
        self, values: Mapping[str, Any], only: Collection[str] | None = None, *, on_host: bool = False
    ) -> None:
        parts: dict[str, Any] = {}
        for name, value in values.items():
            parts |= take_apart(name, value) if isinstance(value, TensorView) else {name: value}
        arrays = {name: array for name, value in parts.items() if (array := as_array(name, value))}
        self._copies: dict[str, _Copy] = {}
        for names in _overlapping(arrays):
            if only is None or any(name in only for name in names):
                group = {name: _new_copy(name, parts[name], arrays[name], on_host) for name in names}
                _allocate(list(group.values()))
                self._copies |= group
        self.reset()
        parts |= {name: each.stand_in() for name, each in self._copies.items()}
        self.values = {name: _stand_in(name, value, parts) for name, value in values.items()}

    def reset(self, names: Collection[str] | None = None) -> None:
        """Gives these copies, or all, the elements of their originals again."""
        for name in self._copies if names is None else names:
            self._copies[name].reset()

    def fill(self, name: str, number: float) -> None:
        each = self._copies[name]
        each.copy[each.distinct] = number

    def elements(self, name: str) -> NDArray[Any]:
        """What a copied array holds now. It is the copy's own memory, unless that is on a GPU."""
        return self._copies[name].elements()


def _stand_in(name: str, value: Any, parts: Mapping[str, Any]) -> Any:
    if not isinstance(value, TensorView):
        return parts[name]
    recipe: Recipe = parts[f"{name}.recipe"]
    buffer, *rest = (parts[part] for part in recipe.parts)
    return recipe.assemble([TensorView(buffer), *rest])


class _Copy(ABC):
    """`original` and `copy` are arrays of one library."""

    copy: Any

    def __init__(self, original: Any, array: Array) -> None:
        self.original, self.array = original, array
        # A broadcast axis may be far longer than any memory.
        self.distinct = (*(slice(None if stride else 1) for stride in array.strides), ...)

    @abstractmethod
    def new_memory(self, size: int) -> tuple[Any, int]:
        """Uninitialised bytes on this array's device, and their address."""

    @abstractmethod
    def place(self, memory: Any, offset: int) -> None:
        """Puts the copy's first element `offset` bytes into `memory`."""

    def reset(self) -> None:
        self.copy[self.distinct] = self.original[self.distinct]

    def stand_in(self) -> Any:
        return self.copy

    def elements(self) -> NDArray[Any]:
        return self.copy


class _HostCopy(_Copy):
    def new_memory(self, size: int) -> tuple[Any, int]:
        memory = np.empty(size, np.uint8)
        return memory, memory.ctypes.data

    def place(self, memory: Any, offset: int) -> None:
        self.copy = np.ndarray(self.array.shape, self.original.dtype, memory, offset, self.array.strides)

    def stand_in(self) -> Any:
        view = self.copy.view()
        view.flags.writeable = not self.array.why_unwritable
        return view


class _DeviceCopy(_Copy):
    def new_memory(self, size: int) -> tuple[Any, int]:
        memory = self.original.new_empty(size, dtype=sys.modules["torch"].uint8)
        return memory, memory.data_ptr()

    def place(self, memory: Any, offset: int) -> None:
        tensor = self.original
        start = offset // tensor.itemsize
        self.copy = tensor.new_empty(0).set_(memory.untyped_storage(), start, tensor.shape, tensor.stride())

    def elements(self) -> NDArray[Any]:
        return _downloaded(self.copy)


def _new_copy(name: str, value: Any, array: Array, on_host: bool) -> _Copy:
    if isinstance(array, HostArray):
        return _HostCopy(array.view, array)
    if min(array.strides, default=0) < 0:
        raise LaunchError(
            f"argument {name!r} has a negative stride, which its copy on {array.device} cannot; "
            "pass an array that is not reversed"
        )
    torch = sys.modules["torch"]
    tensor = value.detach() if isinstance(value, torch.Tensor) else torch.from_dlpack(value)
    return _HostCopy(_downloaded(tensor), array) if on_host else _DeviceCopy(tensor, array)


def _downloaded(tensor: Any) -> NDArray[Any]:
    array: Any = as_array("copy", tensor.cpu())
    return array.view


def _bounds(array: Array) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    below, above = array.reach
    return array.address + below, array.address + above + array.dtype.itemsize * (0 not in array.shape)


def _overlapping(arrays: Mapping[str, Array]) -> Iterator[list[str]]:
    """The names in groups, such that arrays of different groups share no memory."""
    for device in {array.device for array in arrays.values()}:
        here = sorted((*_bounds(array), name) for name, array in arrays.items() if array.device == device)
        group, end = list[str](), 0
        for low, high, name in here:
            if group and low >= end:
                yield group
                group = []
            group.append(name)
            end = max(end, high)
        yield group


def _allocate(group: list[_Copy]) -> None:
    """Places the copies in one new block, as far apart and as far into a page as their originals."""
    lows, highs = zip(*(_bounds(each.array) for each in group))
    low = min(lows)
    memory, address = group[0].new_memory(max(highs) - low + _PAGE_BYTES)
    for each in group:
        each.place(memory, (low - address) % _PAGE_BYTES + each.array.address - low)
