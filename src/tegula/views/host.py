"""Views of arrays outside kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tegula.errors import LaunchError, TegulaError
from tegula.host.arrays import HostArray, as_host_array
from tegula.host.arrays import as_array as as_launch_array
from tegula.host.dynamo import untraced
from tegula.host.torch_interop import mark_written, tensor_type
from tegula.ir.types import as_dtype
from tegula.views.adaptor import TensorAdaptor
from tegula.views.arithmetic import Condition, as_array, as_length
from tegula.views.view import BROKEN_PROMISE, Elements, View

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "atomic_add": np.add, "atomic_max": np.maximum}


@dataclass(frozen=True, init=False, eq=False, repr=False)
class TensorView(View):
    """An array seen through a layout: `TensorView(buffer, descriptor, op="set")`.

    A descriptor counts the elements of a buffer that has one axis or is contiguous, and must not reach past
    it. An adaptor instead goes on top of the buffer's own axes, and None leaves them as they are. `op` is
    what `update_vectorized_elements` does: "set", "add", "atomic_add" or "atomic_max".

    In a kernel this makes a `Tensor`. A view made outside arrives as one when it is passed as an argument.
    """

    buffer: Any
    adaptor: TensorAdaptor
    op: str

    @untraced
    def __new__(cls, buffer: Any, descriptor: TensorAdaptor | None = None, op: str = "set") -> Any:
        if not isinstance(buffer, View):
            buffer = _as_buffer(buffer)
            buffer = _assembled(buffer, TensorAdaptor.identity(tuple(buffer.shape)), op)
        return buffer.laid_out(descriptor, op)

    def __reduce__(self) -> tuple[Any, ...]:
        return _assembled, (self.buffer, self.adaptor, self.op)

    def __repr__(self) -> str:
        names = ", ".join(transform.name for transform in self.adaptor.transforms)
        return f"TensorView(shape={self.shape}, dtype={self.dtype}, op={self.op!r}, transforms=[{names}])"

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a view without axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """`np.asarray(view)` copies the elements, with 0 for constant padding."""
        if copy is False:
            raise ValueError("the elements of a TensorView can only be copied")
        top = np.indices(self.shape, sparse=True)
        return np.asarray(
            self._read(self.locate_for_reading(top, [np.ones(self.shape, bool)]), self.shape, 0), dtype
        )

    @property
    def dtype(self) -> Any:
        """The element type of the buffer."""
        return self.buffer.dtype

    @property
    def _memory(self) -> HostArray:
        """The buffer as a launch would see it, which NumPy alone cannot do for every torch tensor."""
        array = as_host_array("buffer", self.buffer)
        assert array
        return array

    def _with_adaptor(self, adaptor: TensorAdaptor) -> Self:
        return _assembled(self.buffer, adaptor, self.op)

    def _with_op(self, op: str) -> Self:
        return _assembled(self.buffer, self.adaptor, op)

    def _flat(self) -> Self:
        buffer = self.buffer
        if buffer.ndim != 1 and not _is_contiguous(buffer):
            raise TegulaError(
                f"offsets need a buffer that has one axis or is contiguous, which this one of shape "
                f"{tuple(buffer.shape)} is not; pass a contiguous copy"
            )
        return TensorView(buffer if buffer.ndim == 1 else buffer.reshape(-1), op=self.op)

    def _positions(self, lanes: int) -> Any:
        return np.arange(as_length(lanes, "the number of lanes", 1))

    def _flag(self, flag: Any, shape: tuple[int, ...]) -> Condition:
        if as_array(flag).dtype != bool or np.shape(flag) not in ((), (1,), shape):
            raise TegulaError(f"is_valid_element must be one bool or {shape[0]}, but is {flag!r}")
        return np.broadcast_to(flag, shape)

    def _storable(self, values: Any) -> Any:
        dtype = self._memory.view.dtype
        values = _numbers(values, "values", dtype)
        if values.dtype.kind not in "biu" and dtype.kind in "iu":
            raise TegulaError(f"cannot write {values.dtype} to a view of {dtype}; round the values first")
        with np.errstate(over="ignore"):
            return values.astype(dtype)

    def _assume(self, holds: Condition) -> None:
        if not np.all(holds):
            raise LaunchError(BROKEN_PROMISE)

    def _prefetch(self, elements: Elements) -> None:
        """Nothing overlaps on the host."""

    def _selected(self, elements: Elements, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
        """The memory, the indices in it of the accessed elements, and the mask that picks those."""
        mask = np.broadcast_to(elements.mask, shape)
        # The extra axis lets an array without axes be indexed like any other.
        indices = tuple(np.broadcast_to(index, shape)[mask] for index in (0, *elements.indices))
        return self._memory.view[None], indices, mask

    def _read(self, elements: Elements, shape: tuple[int, ...], other: Any) -> Any:
        memory, indices, mask = self._selected(elements, shape)
        result = _filled(shape, other, memory.dtype)
        result[mask] = memory[indices]
        return result

    def _write(self, elements: Elements, values: Any, *, distinct: bool) -> None:
        memory, indices, mask = self._selected(elements, (values.size,))
        if reason := self._memory.why_unwritable:
            raise LaunchError(f"cannot write to the view's buffer: {reason}")
        mark_written([self.buffer])
        if self.op == "set":
            memory[indices] = values.reshape(-1)[mask]
        else:
            _COMBINE[self.op].at(memory, indices, values.reshape(-1)[mask])


def _as_buffer(buffer: Any) -> Any:
    """Any other library's array becomes a NumPy view of its memory, unless that is on a GPU."""
    if isinstance(buffer, (np.ndarray, tensor_type())):
        return buffer
    array = as_launch_array("buffer", buffer)
    if isinstance(array, HostArray):
        return array.view
    if not array or not hasattr(buffer, "reshape"):
        raise TegulaError(
            f"TensorView needs a NumPy or torch array, or one like them, but got {type(buffer).__name__}"
        )
    return buffer


def _is_contiguous(buffer: Any) -> bool:
    if isinstance(buffer, tensor_type()):
        return bool(buffer.is_contiguous())
    # JAX's arrays have no flags, and are always contiguous.
    return not hasattr(buffer, "flags") or bool(buffer.flags.c_contiguous)


def _numbers(given: Any, what: str, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    array = as_host_array(what, given)
    numbers = array.view if array else as_array(given)
    if not as_dtype(numbers.dtype) or (numbers.dtype.kind == "c" and dtype.kind != "c"):
        raise TegulaError(f"{what} must be a real number of at most 64 bits, or a vector, but got {given!r}")
    return numbers


def _filled(shape: tuple[int, ...], other: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """As in a kernel, the filler may be rounded to a float, but is otherwise held exactly or refused."""
    given = _numbers(other, "other", dtype)
    if given.shape not in ((), (1,), shape):
        raise TegulaError(f"other has shape {list(given.shape)}, which does not fit {list(shape)}")
    with np.errstate(all="ignore"):
        held = given.astype(dtype)
    if np.any(held != given if dtype.kind in "biu" else np.isfinite(held) != np.isfinite(given)):
        raise TegulaError(f"other is {other}, which {dtype} cannot hold")
    return np.full(shape, held)


def _assembled(buffer: Any, adaptor: TensorAdaptor, op: str) -> Any:
    view = object.__new__(TensorView)
    vars(view).update(buffer=buffer, adaptor=adaptor, op=op)
    return view
