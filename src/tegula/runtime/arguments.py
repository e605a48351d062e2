"""The arguments of one call: what the kernel is specialised on, and the values of its IR parameters."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tegula.errors import LaunchError
from tegula.frontend.guards import fingerprint, is_constant
from tegula.host.arrays import Array, DeviceArray, as_array, numpy_dtype
from tegula.host.torch_modes import OPERATOR_ADVICE
from tegula.ir.signature import Argument, ArrayArgument, ConstantArgument, ScalarArgument, Signature
from tegula.ir.types import bool_, complex128, float64, int64
from tegula.views.host import TensorView
from tegula.views.recipe import Recipe, take_apart


class Arguments:
    """`values` has every parameter of the kernel, in order. A `TensorView` becomes several."""

    def __init__(self, values: Mapping[str, Any], constant_names: Collection[str]) -> None:
        self.values: dict[str, Any] = {}
        self.views: dict[str, TensorView] = {}
        for name, value in values.items():
            if isinstance(value, TensorView) and name not in constant_names:
                self.views[name] = value
            self.values |= take_apart(name, value) if name in self.views else {name: value}
        self.arrays: dict[str, Array] = {}
        self.signature: Signature = {}
        for name, value in self.values.items():
            describe = _constant if name in constant_names else self._variable
            self.signature[name] = describe(name, value)
        self.on_gpu = any(isinstance(array, DeviceArray) for array in self.arrays.values())
        if self.on_gpu:
            require_one_device(self.arrays)

    def _variable(self, name: str, value: Any) -> Argument:
        if value is None or isinstance(value, Recipe):
            return ConstantArgument(value)
        if isinstance(value, np.generic) and not isinstance(value, str):
            return ScalarArgument(numpy_dtype(name, value.dtype), weak=False)
        if isinstance(value, int | float | complex):
            return _python_number(name, value)
        earlier = (array for other, array in self.arrays.items() if self.values[other] is value)
        if array := next(earlier, None) or as_array(name, value):
            same_as = next((other for other, known in self.arrays.items() if array.is_same_as(known)), None)
            self.arrays[name] = array
            layout = len(array.shape), array.unit_axis, array.byte_strides
            return ArrayArgument(array.dtype, *layout, same_as, is_huge=array.is_huge)
        if type(value).__module__.startswith("torch.fx."):
            raise LaunchError(f"argument {name!r} is being traced by torch.fx; {OPERATOR_ADVICE}")
        advice = f"; to make it a compile-time constant, annotate it `{name}: tg.ConstExpr`"
        advice = f"; convert it with `np.asarray`, or,{advice[1:]}" if isinstance(value, list) else advice
        raise LaunchError(
            f"argument {name!r} has type {type(value).__name__}, but a kernel takes arrays, numbers and None"
            + (advice if is_constant(value) else "")
        )

    @property
    def cpu_signature(self) -> Signature:
        """The signature with the facts that only the CPU's code is specialised on."""
        return {
            name: replace(argument, packed=packed)
            if isinstance(argument, ArrayArgument) and (packed := self.arrays[name].packed)
            else argument
            for name, argument in self.signature.items()
        }

    def ir_values(self) -> Iterator[Any]:
        """One value per IR parameter: an `Array` for a buffer, else a Python or NumPy number."""
        for name, argument in self.signature.items():
            if isinstance(argument, ArrayArgument):
                array = self.arrays[name]
                step = 1 if argument.byte_strides else array.dtype.itemsize
                yield from (array, *array.shape, *(stride // step for stride in array.strides))
            elif isinstance(argument, ScalarArgument):
                value, dtypes = self.values[name], argument.passed_as
                yield from [value] if dtypes[0] is argument.dtype else np.array([value]).view(dtypes[0].numpy)

    def numbers(self) -> list[Any]:
        """As `ir_values`, with an address for each buffer."""
        return [each.address if isinstance(each, Array) else each for each in self.ir_values()]


def require_one_device(arrays: Mapping[str, Array]) -> None:
    """One of the arrays is on a GPU, so all must be there."""
    first, device = next(
        (name, each.device) for name, each in arrays.items() if isinstance(each, DeviceArray)
    )
    for name, array in arrays.items():
        if array.device != device:
            raise LaunchError(
                f"argument {name!r} is on device {array.device}, but argument {first!r} is on {device}; "
                f"move them to one device, as with `torch.as_tensor(array, device={device!r})`"
            )


def signature_key(signature: Signature) -> Hashable:
    """Equal for two signatures of one kernel only if they compile alike."""
    return tuple(
        fingerprint(argument.value) if isinstance(argument, ConstantArgument) else argument
        for argument in signature.values()
    )


def without_aliases(signature: Signature) -> Signature:
    """The signature of a call in which no array is passed twice."""
    return {
        name: replace(argument, same_as=None) if isinstance(argument, ArrayArgument) else argument
        for name, argument in signature.items()
    }


def _python_number(name: str, value: int | float | complex) -> ScalarArgument:
    if isinstance(value, float | complex):
        return ScalarArgument(float64 if isinstance(value, float) else complex128, weak=True)
    if not int64.limits[0] <= value <= int64.limits[1]:
        raise LaunchError(
            f"argument {name!r} is an integer of {value.bit_length()} bits, which does not fit in int64; "
            "pass a float, or an `np.uint64` if that holds it"
        )
    return ScalarArgument(bool_ if isinstance(value, bool) else int64, weak=True)


def _constant(name: str, value: Any) -> ConstantArgument:
    if not is_constant(value):
        raise LaunchError(
            f"argument {name!r} is annotated ConstExpr but has type {type(value).__name__}; a constant is a "
            "number, a string, None, a dtype, a `tg` or `jit` function, or a list or tuple of them"
        )
    return ConstantArgument(_snapshot(value))


def _snapshot(value: Any) -> Any:
    """The constant, safe from later changes to the caller's lists."""
    if isinstance(value, list):
        return [_snapshot(item) for item in value]
    if isinstance(value, tuple):
        items = [_snapshot(item) for item in value]
        if any(new is not old for new, old in zip(items, value)):
            return tuple.__new__(type(value), items)
    return value
