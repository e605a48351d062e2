"""Triton's interpreter, corrected where it does not do what a GPU does or is too slow to use."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter as triton_interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from tegula.ir.types import bfloat16

_builder = triton_interpreter.interpreter_builder
_INSTRUCTIONS: dict[str, Callable[[Any], Any]] = {
    "ex2": np.exp2,
    "rcp": np.reciprocal,
    "cvt": lambda x: np.fmin(np.fmax(x, 0), 1),
}


def scalar(number: Any, type: str) -> Any:
    """An argument of the kernel, given Triton's name for its type."""
    dtype = tl.str_to_ty(type, None)
    return tl.tensor(TensorHandle(np.array([number], triton_interpreter._get_np_dtype(dtype)), dtype), dtype)


@contextmanager
def interpreter(kernel: Callable[..., None]) -> Iterator[Any]:
    """Makes `triton.language` compute at once, and gives the object that knows which block is running."""
    patches = triton_interpreter._patch_lang(kernel)
    try:
        patches.set_attr(_builder, "options", dataclasses.replace(_builder.options, sanitize_overflow=False))
        patches.set_attr(_builder, "cast_impl", _cast)
        patches.set_attr(_builder, "create_dot", _dot)
        patches.set_attr(_builder, "create_fma", _multiply_add)
        patches.set_attr(_builder, "create_atomic_rmw", _atomic)
        patches.set_attr(_builder, "create_splat", _splat)
        patches.set_attr(tl, "inline_asm_elementwise", _assembly)
        patches.set_attr(tl, "reduce", _reduce)
        patches.set_attr(tl, "associative_scan", _scan)
        # Triton 3.6 converts an array of one element, which NumPy 2.4 refuses.
        patches.set_attr(tl.tensor, "__index__", lambda self: self.handle.data.item())
        yield _builder
    finally:
        patches.restore()


def _splat(type: Any, x: Any) -> Any:
    """The interpreter would give the result of a comparison the dtype of its operands."""
    return TensorHandle(np.full(type.shape, x.data), type.scalar)


# The interpreter keeps bfloat16 as its bits. It truncates to them, and multiplies and adds them as integers.
def _numbers(x: Any) -> Any:
    return x.data.view(bfloat16.numpy).astype(np.float32) if x.dtype.scalar == tl.bfloat16 else x.data


def _rounded(numbers: Any) -> Any:
    return TensorHandle(numbers.astype(bfloat16.numpy).view(np.uint16), tl.bfloat16)


def _cast(x: Any, type: Any) -> Any:
    if type.scalar == tl.bfloat16:
        return _rounded(x.data)
    return TensorHandle(_numbers(x).astype(triton_interpreter._get_np_dtype(type)), type.scalar)


def _dot(a: Any, b: Any, acc: Any, *_: Any) -> Any:
    dtype = acc.data.dtype
    return TensorHandle(_numbers(a).astype(dtype) @ _numbers(b).astype(dtype) + acc.data, acc.dtype.scalar)


def _atomic(operation: Any, pointers: Any, values: Any, mask: Any, *ordering: Any) -> Any:
    if values.dtype.scalar != tl.bfloat16:
        return InterpreterBuilder.create_atomic_rmw(_builder, operation, pointers, values, mask, *ordering)
    old, addends = np.zeros(values.data.shape, np.uint16), _numbers(values)
    native = triton_interpreter._interpreter
    for lane in zip(*np.nonzero(mask.data)):
        address, present = np.array([pointers.data[lane]]), np.ones(1, bool)
        bits = native.load(address, present, np.zeros(1, np.uint16), old.dtype)
        native.store(
            address, _rounded(bits.view(bfloat16.numpy).astype(np.float32) + addends[lane]).data, present
        )
        old[lane] = bits[0]
    return TensorHandle(old, tl.bfloat16)


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Triton 3.6 rounds the product, which float64 holds exactly."""
    if c.data.dtype == np.float64:
        return InterpreterBuilder.create_fma(_builder, a, b, c)
    return TensorHandle((a.data.astype(np.float64) * b.data + c.data).astype(np.float32), tl.float32)


@functools.cache
def _table(text: str) -> Any:
    """It lasts as long as the process, as a loaded module's does."""
    return np.array([int(word, 16) for word in re.findall("0x[0-9a-f]+", text)], np.uint64)


def _assembly(text: str, constraints: str, operands: list[Any], *_: Any) -> Any:
    if ".global" in text:
        return scalar(_table(text).ctypes.data, "i64")
    name, *modifiers = text.split()[0].split(".")
    results = _INSTRUCTIONS[name](operands[0].handle.data)
    if "ftz" in modifiers:
        results = results * ~(abs(results) < np.finfo(np.float32).tiny)
    return tl.tensor(TensorHandle(results, tl.float32), operands[0].type)


# The interpreter would call `combine` once for each element. These call it on whole arrays.
def _tensor(data: Any, dtype: Any) -> Any:
    type = tl.block_type(dtype, list(data.shape)) if data.shape else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), type)


def _combined(combine: Callable[..., Any], a: Any, b: Any, dtype: Any) -> Any:
    return combine(_tensor(a, dtype), _tensor(b, dtype)).handle.data


def _reduce(x: Any, axis: int, combine: Callable[..., Any]) -> Any:
    data = x.handle.data
    while data.shape[axis] > 1:
        first, second = np.split(data, 2, axis)
        data = _combined(combine, first, second, x.dtype)
    return _tensor(data.squeeze(axis), x.dtype)


def _scan(x: Any, axis: int, combine: Callable[..., Any]) -> Any:
    if not isinstance(x, tuple):
        return _scan((x,), axis, lambda a, b: [combine(a, b)])[0]
    distance, dtypes = 1, [each.dtype for each in x]
    arrays = [np.moveaxis(each.handle.data, axis, 0) for each in x]
    while distance < len(arrays[0]):
        sides = *(np.roll(each, distance, 0) for each in arrays), *arrays
        totals = combine(*map(_tensor, sides, dtypes * 2))
        arrays = [
            np.concatenate([each[:distance], np.broadcast_to(total.handle.data, each.shape)[distance:]])
            for each, total in zip(arrays, totals)
        ]
        distance *= 2
    return [_tensor(np.moveaxis(each, 0, axis), dtype) for each, dtype in zip(arrays, dtypes)]
