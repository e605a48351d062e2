"""The NumPy meaning of each operation that is not elementwise and holds no region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tegula.backends.interpreter.memory import Array, FlatMemory, same_bits, touched
from tegula.ir import semantics, tables
from tegula.ir.folding import identity
from tegula.ir.nodes import Op

REARRANGING = "broadcast", "reshape", "transpose", "slice", "concat"
"""These only move elements, so their rules serve for facts about elements too."""

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def _positions(op: Op) -> Array:
    return np.arange(op.result.shape[0]).reshape(op.result.shape)


def _put(op: Op, a: Array, value: Array, *firsts: Array) -> Array:
    places = [at + step * np.arange(n) for at, step, n in zip(firsts, op.attributes["steps"], value.shape)]
    inside = [(each >= 0) & (each < extent) for each, extent in zip(places, a.shape)]
    result = a.copy()
    result[np.ix_(*map(np.compress, inside, places))] = value[np.ix_(*inside)]
    return result


def _reduce(op: Op, a: Array, mask: Array) -> Array:
    combine, dtype = op.attributes["combine"], op.result.dtype
    kept = np.where(mask, a, semantics.as_array(identity(combine, dtype), dtype))
    axes = op.attributes["axes"]
    # NumPy sums in pairs only along adjacent elements.
    rows = np.ascontiguousarray(np.moveaxis(kept, axes, range(-len(axes), 0)))
    return _UFUNCS[combine].reduce(rows.reshape(*op.result.shape, -1), -1, a.dtype)


def _for_long_sums(a: Array) -> Array:
    """NumPy's scans and products add term after term, which float32 cannot bear for long."""
    return a.astype(np.float64) if a.dtype == np.float32 else a


def accumulated(op: Op, ufunc: np.ufunc, a: Array) -> Array:
    """The running results of `ufunc`, along the axis and in the direction of a scan."""
    axis = op.attributes["axis"]
    flipped = (axis,) if op.attributes["reverse"] else ()
    return np.flip(ufunc.accumulate(np.flip(a, flipped), axis, a.dtype), flipped)


def _scan(op: Op, a: Array) -> Array:
    combine = op.attributes["combine"]
    return accumulated(op, _UFUNCS[combine], _for_long_sums(a) if combine == "add" else a).astype(a.dtype)


def whole_order(op: Op, a: Array, mask: Array) -> Array:
    # NumPy cannot order the NaNs of bfloat16.
    a = a.astype(np.float32) if a.itemsize == 2 else a
    ranks = np.unique(a, return_inverse=True)[1].reshape(a.shape)
    keys = np.where(mask, -ranks if op.attributes["descending"] else ranks, a.size)
    return np.argsort(keys, kind="stable")


def product_slices(bounds: Sequence[Array]) -> list[slice]:
    """The rows, the terms and the columns that a `matmul` covers."""
    return [slice(int(start), int(stop)) for start, stop in zip(bounds[::2], bounds[1::2])]


def _matmul(op: Op, a: Array, b: Array, acc: Array, *bounds: Array) -> Array:
    m, k, n = product_slices(bounds)
    result = np.broadcast_to(acc, op.result.shape).copy()
    left, right = (_for_long_sums(each.astype(acc.dtype)) for each in (a[..., m, k], b[..., k, n]))
    result[..., m, n] += (left @ right).astype(acc.dtype)
    return result


def _load(op: Op, memory: FlatMemory, *operands: Array) -> Array:
    offsets, mask, other = (np.broadcast_to(operand, op.result.shape) for operand in operands)
    result = other.copy()
    result[mask] = memory.read(offsets[mask])
    return result


def _store(op: Op, memory: FlatMemory, *operands: Array) -> None:
    memory.write(*touched(*operands))


def _updated(op: Op, old: Array, value: Array, *expected: Array) -> Array:
    if expected:
        return np.where(same_bits(old, *expected), value, old)
    combine = op.attributes["combine"]
    return value if combine == "exchange" else semantics.evaluate(combine, [old, value], op.result.dtype)


def _atomic(op: Op, memory: FlatMemory, *operands: Array) -> Array:
    offsets, mask, *given = (array.ravel() for array in np.broadcast_arrays(*operands))
    old = np.zeros_like(given[0])
    waiting = np.flatnonzero(mask)
    # Each round serves the first waiting element of each offset, which keeps row-major order.
    while waiting.size:
        places, firsts = np.unique(offsets[waiting], return_index=True)
        served = waiting[firsts]
        old[served] = memory.read(places)
        memory.write(places, _updated(op, old[served], *(each[served] for each in given)))
        waiting = np.delete(waiting, firsts)
    return old.reshape(op.result.shape)


RULES: dict[str, Callable[..., Any]] = {
    "constant": lambda op: np.broadcast_to(
        semantics.as_array(op.attributes["value"], op.result.dtype), op.result.shape
    ),
    "unwritten": lambda op: np.zeros(op.result.shape, op.result.dtype.numpy),
    "speculate": lambda op, condition: np.zeros_like(condition),
    "table": tables.elements_of,
    "iota": _positions,
    "interval": lambda op, start, stop: (start <= _positions(op)) & (_positions(op) < stop),
    "broadcast": lambda op, a: np.broadcast_to(a, op.result.shape),
    "reshape": lambda op, a: np.reshape(a, op.result.shape),
    "transpose": lambda op, a: np.transpose(a, op.attributes["axes"]),
    "slice": lambda op, a: tables.sliced(a, op.result.shape, **op.attributes),
    "concat": lambda op, *tiles: np.concatenate(tiles, op.attributes["axis"]),
    "take": lambda op, a, indices: np.take_along_axis(a, indices, -1),
    "put": _put,
    "reduce": _reduce,
    "scan": _scan,
    "argsort": lambda op, a, mask: whole_order(op, a, mask)[..., : op.result.shape[-1]],
    "matmul": _matmul,
    "no_buffer": lambda op: None,
    "load": _load,
    "store": _store,
    "atomic": _atomic,
}
