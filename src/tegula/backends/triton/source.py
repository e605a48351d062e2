"""Writes Triton source, one assignment a line. Python's operators on a `GpuVal` write Triton's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tegula.ir import types
from tegula.ir.folding import exact_number
from tegula.ir.types import DType, Number, Shape, bfloat16, bool_, broadcast_shapes, float32, int32, int64

_NAME = re.compile(r"\bv[0-9]+\b")


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype.is_bool else f"tl.{dtype}"


def unsigned(dtype: DType) -> DType:
    return types.DTYPES[f"uint{dtype.bits}"]


def signed(dtype: DType) -> DType:
    return types.DTYPES[f"int{dtype.bits}"]


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[GpuVal, GpuVal | Number], GpuVal]:
    def write(self: GpuVal, other: GpuVal | Number) -> GpuVal:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        compares = symbol in ("<", "<=", ">", ">=", "==", "!=")
        return self.code.elementwise(f"{a} {symbol} {b}", bool_ if compares else self.dtype, a, b)

    return write


@dataclass(frozen=True, eq=False)
class GpuVal:
    """A Triton tensor, whose extents are powers of two. A pointer has the dtype that it points at.

    Operands must have one dtype, so that Triton's promotion never applies. `//` and `%` are C's.
    """

    code: Code
    name: str
    dtype: DType
    shape: Shape = ()
    constant: Number | None = None

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a Val has no value until the kernel runs")

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __or__, __xor__, _and = _operator("|"), _operator("^"), _operator("&")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    eq, ne = _operator("=="), _operator("!=")

    def __and__(self, other: GpuVal | Number) -> GpuVal:
        other = self.like(other)
        if self.constant is True or other.constant is True:
            return other if self.constant is True else self
        return self._and(other)

    def __invert__(self) -> GpuVal:
        return self ^ (True if self.dtype.is_bool else -1)

    def __neg__(self) -> GpuVal:
        # Triton 3.6 subtracts from 0, which loses the sign of a zero.
        return self * -1 if self.dtype.is_float else 0 - self

    def __truediv__(self, other: GpuVal | Number) -> GpuVal:
        # Triton's `/` is approximate on float32.
        other = self.like(other)
        text = f"tl.div_rn({self}, {other})" if self.dtype is float32 else f"{self} / {other}"
        return self.code.elementwise(text, self.dtype, self, other)

    def like(self, other: GpuVal | Number) -> GpuVal:
        if not isinstance(other, GpuVal):
            return self.code.constant(other, self.dtype)
        assert other.dtype is self.dtype, (self.dtype, other.dtype)
        return other

    def call(self, function: str, *others: GpuVal | Number) -> GpuVal:
        """An elementwise function of `triton.language`."""
        operands = [self, *map(self.like, others)]
        return self.code.elementwise(f"tl.{function}({listed(operands)})", self.dtype, *operands)

    def assembly(self, text: str, register: str, *, pure: bool = True) -> GpuVal:
        """PTX that reads each lane as `$1` and writes `$0`."""
        operands = f"'={register},{register}', [{self}], {type_name(self.dtype)}"
        call = f"tl.inline_asm_elementwise({text!r}, {operands}, {pure}, 1)"
        return (self.code.value if pure else self.code.effect)(call, self.dtype, self.shape)

    def to(self, dtype: DType) -> GpuVal:
        """Triton's cast: it wraps integers, rounds to nearest, and is undefined out of an integer's range."""
        if dtype is self.dtype:
            return self
        if self.constant is not None and not self.dtype.is_float:
            return self.code.constant(self.constant, dtype)
        return self.code.value(f"{self}.to({type_name(dtype)})", dtype, self.shape)

    def bitcast(self, dtype: DType) -> GpuVal:
        text = f"{self}.to({type_name(dtype)}, bitcast=True)"
        return self if dtype is self.dtype else self.code.value(text, dtype, self.shape)

    def broadcast(self, shape: Shape) -> GpuVal:
        if self.shape == shape:
            return self
        ranked = self.with_rank(len(shape)) if self.shape else self
        if ranked.shape == shape:
            return ranked
        return self.code.value(f"tl.broadcast_to({ranked}, {shape})", self.dtype, shape)

    def with_rank(self, rank: int) -> GpuVal:
        return self.expand(range(rank - len(self.shape)))

    def expand(self, axes: Sequence[int]) -> GpuVal:
        """With new axes of extent 1. Unlike a reshape, this keeps what Triton knows of contiguity."""
        shape = list(self.shape)
        for axis in axes:
            shape.insert(axis, 1)
        text = f"tl.expand_dims({self}, {tuple(axes)})"
        return self.code.value(text, self.dtype, tuple(shape)) if axes else self


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def where(mask: GpuVal, a: GpuVal | Number, b: GpuVal | Number) -> GpuVal:
    """One of `a` and `b` must be a Val."""
    peer = a if isinstance(a, GpuVal) else b
    assert isinstance(peer, GpuVal)
    a, b = peer.like(a), peer.like(b)
    if mask.constant is not None:
        return a if mask.constant else b
    return mask.code.elementwise(f"tl.where({mask}, {a}, {b})", peer.dtype, mask, a, b)


def common_shape(*values: GpuVal) -> Shape:
    shape = broadcast_shapes(*(value.shape for value in values))
    assert shape is not None, [value.shape for value in values]
    return shape


class GpuVariable:
    """A name that branches and loops assign to. Triton requires that its shape never changes."""

    def __init__(self, code: Code, dtype: DType, shape: Shape) -> None:
        self._current = GpuVal(code, code.new_name("carried"), dtype, shape)

    def __str__(self) -> str:
        return self._current.name

    def get(self) -> GpuVal:
        current = self._current
        return current.code.value(current.name, current.dtype, current.shape, shared=False)

    def set(self, value: GpuVal) -> None:
        self._current.code.statement(f"{self} = {self._current.like(value).broadcast(self._current.shape)}")


class _Line(NamedTuple):
    depth: int
    text: str
    defines: str | None
    """The line is dropped if nothing reads this name."""


class Code:
    """The body of a kernel. Equal expressions are written once, and unused ones not at all."""

    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.helpers: dict[str, str] = {}
        self.largest_shape: Shape = ()
        self._lines: list[_Line] = []
        self._known: dict[str, GpuVal] = {}
        self._depth = 1
        self._names = 0

    def new_name(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def statement(self, text: str) -> None:
        self._lines.append(_Line(self._depth, text, None))

    def value(
        self, text: str, dtype: DType, shape: Shape, *, shared: bool = True, constant: Number | None = None
    ) -> GpuVal:
        """The value of an expression without effects. It is not `shared` if it may differ the next time."""
        if shared and text in self._known:
            return self._known[text]
        result = GpuVal(self, self.new_name(), dtype, shape, constant)
        self._lines.append(_Line(self._depth, f"{result} = {text}", result.name))
        if shared:
            self._known[text] = result
        if math.prod(shape) > math.prod(self.largest_shape):
            self.largest_shape = shape
        return result

    def effect(self, text: str, dtype: DType, shape: Shape) -> GpuVal:
        """The value of an expression that must be evaluated even if nothing reads it."""
        result = GpuVal(self, self.new_name(), dtype, shape)
        self.statement(f"{result} = {text}")
        return result

    def elementwise(self, text: str, dtype: DType, *operands: GpuVal) -> GpuVal:
        return self.value(text, dtype, common_shape(*operands))

    def constant(self, number: Number, dtype: DType) -> GpuVal:
        number = exact_number(number, dtype)
        if dtype is bfloat16:
            text = f"{self.constant(number, float32)}.to(tl.bfloat16)"
        elif number == 0 and math.copysign(1, number) < 0:
            # Triton 3.6 reads -0.0 as 0.
            bits = self.constant(1 << dtype.bits - 1, unsigned(dtype))
            text = f"{bits}.to({type_name(dtype)}, bitcast=True)"
        else:
            literal = repr(number) if math.isfinite(number) else f'float("{number}")'
            text = f"tl.full((), {literal}, {type_name(dtype)})"
        return self.value(text, dtype, (), constant=number)

    def positions(self, shape: Shape, axis: int) -> GpuVal:
        """Each int32 position along `axis`, shaped to broadcast against `shape`."""
        along = self.value(f"tl.arange(0, {shape[axis]})", int32, (shape[axis],))
        return along.expand(range(1, len(shape[axis:])))

    def variable(self, initial: GpuVal, shape: Shape | None = None) -> GpuVariable:
        variable = GpuVariable(self, initial.dtype, initial.shape if shape is None else shape)
        variable.set(initial)
        return variable

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Writes under `if ...`, `else` or `while ...` for a while."""
        self.statement(f"{header}:")
        self._depth, size = self._depth + 1, len(self._known)
        yield
        self._depth -= 1
        while len(self._known) > size:
            self._known.popitem()

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Shares no expression with earlier lines for a while, so that they go if nothing else reads them."""
        known, self._known = self._known, {}
        yield
        self._known = known

    @contextmanager
    def repeat(self, count: GpuVal | int, unroll: int = 1) -> Iterator[GpuVal]:
        """A loop that counts from 0, in int32 unless `count` is an int64."""
        dtype = int64 if isinstance(count, GpuVal) and count.dtype is int64 else int32
        counter, hint = self.new_name("i"), f", loop_unroll_factor={unroll}" if unroll > 1 else ""
        with self.block(f"for {counter} in tl.range(0, {count}{hint})"):
            # The interpreter counts in Python's integers.
            yield self.value(f"tl.full((), {counter}, {type_name(dtype)})", dtype, ())

    def lines(self) -> list[str]:
        read: set[str] = set()
        kept, depth_below = [], 0
        for line in reversed(self._lines):
            if line.defines is None or line.defines in read:
                if line.text.endswith(":") and depth_below <= line.depth:
                    kept.append("    " * (line.depth + 1) + "pass")
                read.update(_NAME.findall(line.text))
                kept.append("    " * line.depth + line.text)
                depth_below = line.depth
        return kept[::-1] or ["    pass"]
