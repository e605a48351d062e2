"""Follows suspect elements, NaNs or never-written ones, from where they arise to where they are stored.

An element that is absent, masked out or not selected goes nowhere, and so is never reported.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tegula.backends.interpreter.memory import Array, FlatMemory, same_bits, touched
from tegula.backends.interpreter.observer import Point, Shadow
from tegula.backends.interpreter.rules import REARRANGING, RULES, accumulated, product_slices
from tegula.errors import CheckError, LaunchError, Span, TegulaError
from tegula.ir.nodes import Op
from tegula.ir.reports import name_block

# Each element has a tag. Tags count up from the least, so the minimum of several is the earliest origin.
_FIRST_TAG = np.iinfo(np.int32).min
_CLEAN = np.zeros((), np.int32)


class Provenance(NamedTuple):
    what: str
    span: Span | None
    hidden: bool = False
    """It is a NaN that has been converted to an integer, so values no longer show where it goes."""


class _Origins(Shadow[Array]):
    def __init__(self) -> None:
        super().__init__()
        self._tags: dict[Provenance, int] = {}
        self._bytes: dict[FlatMemory, Array] = {}
        """The tag of each byte of a local buffer."""

    def start(self, block: Point) -> None:
        super().start(block)
        self._tags, self._bytes = {}, {}

    def tag(self, origin: Provenance) -> np.int32:
        return np.int32(self._tags.setdefault(origin, _FIRST_TAG + len(self._tags)))

    def origin(self, tag: int) -> Provenance:
        return list(self._tags)[int(tag) - _FIRST_TAG]

    def revised(self, tags: Array, change: Callable[[Provenance], Provenance]) -> Array:
        for tag in np.unique(tags[tags != 0]):
            tags = np.where(tags == tag, self.tag(change(self.origin(tag))), tags)
        return tags

    def fresh_bytes(self, op: Op) -> Any:
        """The tag that a local buffer starts with."""
        return _CLEAN

    def revise(self, op: Op, operands: Sequence[Any], result: Array, tags: Array) -> Array:
        """The tags of a result, given those that it inherits."""
        raise NotImplementedError

    def error(self, origin: Provenance, element: str, store: Op) -> TegulaError:
        raise NotImplementedError

    def follow(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if op.name == "local_buffer":
            shared = np.full(op.attributes["size"], self.fresh_bytes(op), np.int32)
            self._bytes |= dict.fromkeys(results, shared)
            return
        known = [self.facts.get(operand) for operand in op.operands]
        tags = [_CLEAN if each is None else each for each in known]
        if op.name == "atomic" and op.rest:
            # A swap that fails writes nothing.
            tags[3] = np.where(same_bits(results[0], operands[4]), tags[3], _CLEAN)
        if op.name in ("store", "atomic"):
            self._write(op, operands, tags[3])
        if not op.results or op.result.is_buffer:
            return
        inherited = _CLEAN
        if op.name in ("load", "atomic"):
            inherited = self._read(op, operands, tags[3])
        elif any(each is not None for each in known):
            whole = [np.broadcast_to(each, value.shape) for each, value in zip(tags, op.operands)]
            inherited = np.asarray(_inherited(op, operands, whole))
        revised = self.revise(op, operands, results[0], inherited)
        self.facts[op.result] = revised if revised.any() else None

    def _write(self, op: Op, operands: Sequence[Any], tags: Array) -> None:
        memory = operands[0]
        offsets, tags = touched(*operands[1:3], tags)
        if memory in self._bytes:
            places = _bytes_of(memory, offsets)
            kept = self._bytes[memory][places] if op.name == "atomic" else _CLEAN
            self._bytes[memory][places] = np.minimum(tags[:, None], kept)
        elif tags.any():
            first = tags.argmin()
            raise self.error(self.origin(tags[first]), memory.name_element(offsets[first]), op)

    def _read(self, op: Op, operands: Sequence[Any], other: Array) -> Array:
        memory = operands[0]
        offsets, mask = (np.broadcast_to(each, op.result.shape) for each in operands[1:3])
        tags = np.where(mask, _CLEAN, other)
        if memory in self._bytes:
            tags[mask] = self._bytes[memory][_bytes_of(memory, offsets[mask])].min(1)
        return tags


def _bytes_of(memory: FlatMemory, offsets: Array) -> Array:
    return offsets[:, None] + np.arange(memory.array.itemsize)


def _inherited(op: Op, operands: Sequence[Array], tags: Sequence[Array]) -> Any:
    """For each element of a result, the earliest tag among the elements that it depends on."""
    if op.name in REARRANGING:
        return RULES[op.name](op, *tags)
    match op.name:
        case "where":
            return np.minimum(tags[0], np.where(operands[0], tags[1], tags[2]))
        case "bitwise_and":
            zeroed = [(value == 0) & (tag == 0) for value, tag in zip(operands, tags)]
            return np.where(zeroed[0] | zeroed[1], _CLEAN, np.minimum(*tags))
        case "take":
            return np.minimum(RULES["take"](op, tags[0], operands[1]), tags[1])
        case "put":
            return reduce(np.minimum, tags[2:], RULES["put"](op, *tags[:2], *operands[2:]))
        case "reduce" | "argsort":
            return np.where(operands[1], tags[0], _CLEAN).min(op.attributes.get("axes", -1), keepdims=True)
        case "scan":
            return accumulated(op, np.minimum, tags[0])
        case "matmul":
            m, k, n = product_slices(operands[3:])
            rows = tags[0][..., m, k].min(-1, keepdims=True, initial=0)
            columns = tags[1][..., k, n].min(-2, keepdims=True, initial=0)
            result = np.broadcast_to(tags[2], op.result.shape).copy()
            result[..., m, n] = np.minimum(result[..., m, n], np.minimum(rows, columns))
            return result
    return reduce(np.minimum, tags)


class UnwrittenOrigins(_Origins):
    """Elements of PTO tiles that nothing has written. An origin's span is the first computation on them."""

    def fresh_bytes(self, op: Op) -> Any:
        return self.tag(Provenance("a buffer that shares its memory", None))

    def revise(self, op: Op, operands: Sequence[Any], result: Array, tags: Array) -> Array:
        if op.name == "unwritten":
            return np.asarray(self.tag(Provenance(op.attributes["what"], None)))
        if op.name in (*REARRANGING, "where", "take", "load"):
            return tags
        return self.revised(tags, lambda origin: origin._replace(span=origin.span or op.span))

    def error(self, origin: Provenance, element: str, store: Op) -> TegulaError:
        return LaunchError(
            f"this reads elements of {origin.what} that were never written, and the result reaches {element} "
            f"at {store.span}; write them first, or narrow the valid shape (in {name_block(self.block)})",
            origin.span or store.span,
        )


class NanOrigins(_Origins):
    """NaNs, and integers that were made of them. A comparison is taken to be a test for them."""

    def follow(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        super().follow(op, operands, results)
        if op.name in ("store", "atomic") and op["buffer"].dtype.is_float and operands[0].name:
            # What gets past the tags is a scalar argument, or the outcome of an atomic.
            offsets, *_ = touched(*operands[1:])
            if (found := np.isnan(operands[0].read(offsets))).any():
                element = operands[0].name_element(offsets[found.argmax()])
                raise self.error(Provenance("", op.span), element, op)

    def revise(self, op: Op, operands: Sequence[Any], result: Array, tags: Array) -> Array:
        if op.result.dtype.is_bool or op.name == "argsort":
            return _CLEAN
        if not op.result.dtype.is_float:
            return (
                self.revised(tags, lambda origin: origin._replace(hidden=True))
                if op.name == "convert"
                else tags
            )
        is_nan = np.isnan(result)
        hidden = [tag for origin, tag in self._tags.items() if origin.hidden]
        tags = np.where(is_nan | np.isin(tags, hidden), tags, _CLEAN)
        if (new := is_nan & (tags == 0)).any():
            if op.name == "multiply_add":
                early = new & np.isnan(operands[0] * operands[1])
                tags[early] = self.tag(Provenance("", op.product_span))
                new = new & ~early
            what = ""
            if op.name == "load" and operands[0].name:
                offsets = touched(operands[1], operands[2] & new)[0]
                what = f", in {operands[0].name}" * bool(offsets.size)
                what = f", in {operands[0].name_element(offsets[0])}" if offsets.size == 1 else what
            tags[new] = self.tag(Provenance(what, (op.name == "matmul" and op.product_span) or op.span))
        return tags

    def error(self, origin: Provenance, element: str, store: Op) -> TegulaError:
        return CheckError(
            f"a NaN first appears at {origin.span}{origin.what}, and reaches {element} at {store.span}"
            f"{' after conversion to an integer' * origin.hidden} (in {name_block(self.block)})",
            origin.span,
        )
