"""Views of arrays outside kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tegula.errors import LaunchError, TegulaError
from tegula.views.adaptor import TensorAdaptor
from tegula.views.arithmetic import Condition, as_length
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

    def __new__(cls, buffer: Any, descriptor: TensorAdaptor | None = None, op: str = "set") -> Any:
        if not isinstance(buffer, View):
            if not (isinstance(buffer, np.ndarray) or hasattr(buffer, "is_contiguous")):
                raise TegulaError(f"TensorView needs a NumPy or torch array, but got {type(buffer).__name__}")
            buffer = _assembled(buffer, TensorAdaptor.identity(tuple(buffer.shape)), op)
        return buffer.laid_out(descriptor, op)

    def __reduce__(self) -> tuple[Any, ...]:
        return _assembled, (self.buffer, self.adaptor, self.op)

    def __repr__(self) -> str:
        names = ", ".join(transform.name for transform in self.adaptor.transforms)
        return f"TensorView(shape={self.shape}, dtype={self.dtype}, op={self.op!r}, transforms=[{names}])"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """`np.asarray(view)` copies the elements, with 0 for padding."""
        if copy is False:
            raise ValueError("the elements of a TensorView can only be copied")
        top = np.indices(self.shape, sparse=True)
        return np.asarray(self._read(self.locate(top, [np.ones(self.shape, bool)]), self.shape, 0), dtype)

    @property
    def dtype(self) -> Any:
        """The element type of the buffer."""
        return self.buffer.dtype

    def _with_adaptor(self, adaptor: TensorAdaptor) -> Self:
        return _assembled(self.buffer, adaptor, self.op)

    def _with_op(self, op: str) -> Self:
        return _assembled(self.buffer, self.adaptor, op)

    def _flat(self) -> Self:
        buffer = self.buffer
        contiguous = buffer.flags.c_contiguous if isinstance(buffer, np.ndarray) else buffer.is_contiguous()
        if buffer.ndim != 1 and not contiguous:
            raise TegulaError(
                f"offsets need a buffer that has one axis or is contiguous, which this one of shape "
                f"{tuple(buffer.shape)} is not; pass a contiguous copy"
            )
        return TensorView(buffer if buffer.ndim == 1 else buffer.reshape(-1), op=self.op)

    def _positions(self, lanes: int) -> Any:
        return np.arange(as_length(lanes, "the number of lanes", 1))

    def _flag(self, flag: Any, shape: tuple[int, ...]) -> Condition:
        if np.asarray(flag).dtype != bool or np.shape(flag) not in ((), (1,), shape):
            raise TegulaError(f"is_valid_element must be one bool or {shape[0]}, but is {flag!r}")
        return np.broadcast_to(flag, shape)

    def _storable(self, values: Any) -> Any:
        values, dtype = np.asarray(values), np.asarray(self.buffer).dtype
        if values.dtype.kind not in "biu" and dtype.kind in "iu":
            raise TegulaError(f"cannot write {values.dtype} to a view of {dtype}; round the values first")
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
        return np.asarray(self.buffer)[None], indices, mask

    def _read(self, elements: Elements, shape: tuple[int, ...], other: Any) -> Any:
        memory, indices, mask = self._selected(elements, shape)
        result = np.full(shape, other, memory.dtype)
        result[mask] = memory[indices]
        return result

    def _write(self, elements: Elements, values: Any, *, distinct: bool) -> None:
        memory, indices, mask = self._selected(elements, (values.size,))
        if not memory.flags.writeable:
            raise LaunchError("the view's buffer is read-only; pass a writable array, such as a copy")
        if self.op == "set":
            memory[indices] = values.reshape(-1)[mask]
        else:
            _COMBINE[self.op].at(memory, indices, values.reshape(-1)[mask])


def _assembled(buffer: Any, adaptor: TensorAdaptor, op: str) -> Any:
    view = object.__new__(TensorView)
    vars(view).update(buffer=buffer, adaptor=adaptor, op=op)
    return view
