"""Copies of a launch's arguments, on which a kernel can run without touching the caller's data."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula.backends.cpu.native.torch_interop import tensor_type
from tegula.ir.types import as_dtype
from tegula.runtime.arrays import as_host_array
from tegula.views.host import TensorView
from tegula.views.recipe import Recipe, take_apart

_PAGE_BYTES = 4096


class Copies:
    """`values` maps each parameter to a stand-in for its argument, so launch with `**copies.values`.

    A copy has the elements, strides, alignment and writability of its original, and shares memory with other
    copies just as that does. So it selects the same compiled kernel, and is refused for the same reasons.
    Copies in the CPU's memory are NumPy arrays. With `only`, the arrays that neither have one of these names
    nor share memory with one that does are passed as they are.

    As in `Arguments`, the parts of a `TensorView` called `v` are `v` (its buffer), `v.0`, `v.1` and so on.
    """

    def __init__(self, values: Mapping[str, Any], only: Collection[str] | None = None) -> None:
        parts: dict[str, Any] = {}
        for name, value in values.items():
            parts |= take_apart(name, value) if isinstance(value, TensorView) else {name: value}
        found = {name: array for name, value in parts.items() if (array := _as_array(name, value))}
        self._arrays: dict[str, _Array] = {}
        for names in _overlapping(found):
            if only is None or any(name in only for name in names):
                _allocate([found[name] for name in names])
                self._arrays |= {name: found[name] for name in names}
        self.reset()
        parts |= {name: array.stand_in() for name, array in self._arrays.items()}
        self.values = {name: _stand_in(name, value, parts) for name, value in values.items()}

    def reset(self) -> None:
        """Gives every copy the elements of its original again."""
        for array in self._arrays.values():
            array.reset()

    def elements(self, name: str) -> NDArray[Any]:
        """What a copied array holds now. It is the copy's own memory, unless that is on a GPU."""
        return self._arrays[name].elements()


def _stand_in(name: str, value: Any, parts: Mapping[str, Any]) -> Any:
    if not isinstance(value, TensorView):
        return parts[name]
    recipe: Recipe = parts[f"{name}.recipe"]
    buffer, *rest = (parts[part] for part in recipe.parts)
    return recipe.assemble([TensorView(buffer), *rest])


class _Array:
    """An argument and its copy. Its elements lie from `low` to `high`, and `strides` count bytes."""

    copy: Any

    def __init__(self, original: Any, device: object, address: int, strides: Iterable[int]) -> None:
        self.original, self.device, self.address, self.strides = original, device, address, tuple(strides)
        reaches = [(extent - 1) * stride for extent, stride in zip(original.shape, self.strides)]
        self.low = self.high = address
        if 0 not in original.shape:
            self.low += sum(reach for reach in reaches if reach < 0)
            self.high += sum(reach for reach in reaches if reach > 0) + original.itemsize
        # A broadcast axis may be far longer than any memory.
        self._distinct = (*(slice(None if stride else 1) for stride in self.strides), ...)

    def new_memory(self, size: int) -> tuple[Any, int]:
        """Uninitialised bytes on this array's device, and their address."""
        raise NotImplementedError

    def place(self, memory: Any, offset: int) -> None:
        """Puts the copy's first element `offset` bytes into `memory`."""
        raise NotImplementedError

    def reset(self) -> None:
        raise NotImplementedError

    def stand_in(self) -> Any:
        return self.copy

    def elements(self) -> NDArray[Any]:
        return self.copy


class _HostArray(_Array):
    def __init__(self, view: NDArray[Any], address: int, is_writable: bool) -> None:
        super().__init__(view, "cpu", address, view.strides)
        self._is_writable = is_writable

    def new_memory(self, size: int) -> tuple[Any, int]:
        memory = np.empty(size, np.uint8)
        return memory, memory.ctypes.data

    def place(self, memory: Any, offset: int) -> None:
        self.copy = np.ndarray(self.original.shape, self.original.dtype, memory, offset, self.strides)

    def reset(self) -> None:
        self.copy[self._distinct] = self.original[self._distinct]

    def stand_in(self) -> Any:
        view = self.copy.view()
        view.flags.writeable = self._is_writable
        return view


class _DeviceArray(_Array):
    def __init__(self, tensor: Any) -> None:
        strides = (stride * tensor.itemsize for stride in tensor.stride())
        super().__init__(tensor.detach(), tensor.device, tensor.data_ptr(), strides)

    def new_memory(self, size: int) -> tuple[Any, int]:
        memory = self.original.new_empty(size, dtype=sys.modules["torch"].uint8)
        return memory, memory.data_ptr()

    def place(self, memory: Any, offset: int) -> None:
        tensor = self.original
        start = offset // tensor.itemsize
        self.copy = tensor.new_empty(0).set_(memory.untyped_storage(), start, tensor.shape, tensor.stride())

    def reset(self) -> None:
        self.copy[self._distinct].copy_(self.original[self._distinct])

    def elements(self) -> NDArray[Any]:
        array = as_host_array("copy", self.copy.cpu())
        assert array
        return array.view


def _as_array(name: str, value: Any) -> _Array | None:
    if isinstance(value, tensor_type()) and value.is_cuda and as_dtype(value.dtype):
        return _DeviceArray(value)
    array = None if isinstance(value, type) else as_host_array(name, value)
    return _HostArray(array.view, array.address, not array.why_unwritable) if array else None


def _overlapping(arrays: Mapping[str, _Array]) -> Iterator[list[str]]:
    """The names in groups, such that arrays of different groups share no memory."""
    for device in {array.device for array in arrays.values()}:
        here = [name for name, array in arrays.items() if array.device == device]
        group: list[str] = []
        for name in sorted(here, key=lambda name: arrays[name].low):
            if group and arrays[name].low >= max(arrays[member].high for member in group):
                yield group
                group = []
            group.append(name)
        yield group


def _allocate(group: list[_Array]) -> None:
    """Places the copies in one new block, as far apart and as far into a page as their originals."""
    low, high = min(array.low for array in group), max(array.high for array in group)
    memory, address = group[0].new_memory(high - low + _PAGE_BYTES)
    for array in group:
        array.place(memory, (low - address) % _PAGE_BYTES + array.address - low)
