"""A small builder of LLVM IR text. Text is many times faster to make than `llvmlite.ir` objects."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

from tegula.backends.cpu.target import Target
from tegula.ir.types import DType


class Type(NamedTuple):
    """A scalar (one lane) or a vector. `kind` is "i", "u", "f", "b" (bfloat), "p" (pointer) or "v" (void)."""

    kind: str
    bits: int
    lanes: int = 1

    @cache  # noqa: B019 (there are few types)
    def __str__(self) -> str:
        element = _NAMED_TYPES.get(self[:2]) or f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    @cache  # noqa: B019
    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def suffix(self) -> str:
        """The type as the names of overloaded intrinsics spell it."""
        element = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"


_NAMED_TYPES = {
    ("f", 16): "half",
    ("b", 16): "bfloat",
    ("f", 32): "float",
    ("f", 64): "double",
    ("p", 64): "ptr",
    ("v", 0): "void",
}
VOID, PTR, BOOL = Type("v", 0), Type("p", 64), Type("u", 1)
I8, I32, I64 = (Type("i", bits) for bits in (8, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))


@cache
def register_type(dtype: DType, lanes: int = 1) -> Type:
    """How elements of `dtype` are held. 16-bit floats are held as their bits."""
    as_bits = dtype.is_bool or (dtype.is_narrow_float)
    return Type("u" if as_bits else dtype.kind, dtype.bits, lanes)


class Val:
    """An LLVM value. Operators follow its type's signedness, wrap, never fuse, and accept Python numbers.

    `//` and `%` truncate as in C. Comparisons with NaN are false, except for `ne`.
    """

    __slots__ = ("builder", "text", "type")

    def __init__(self, builder: LlvmBuilder, type: Type, text: str) -> None:
        self.builder = builder
        self.type = type
        self.text = text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value has no truth value while code is generated")

    @property
    def is_literal(self) -> bool:
        return not self.text.startswith("%")

    def like(self, other: Operand) -> Val:
        """`other` as a value of this type, if it is a Python number."""
        return other if isinstance(other, Val) else self.builder.const(self.type, other)

    def _binary(self, other: Operand, signed: str, unsigned: str = "", real: str = "") -> Val:
        kind = self.type.kind
        name = real if kind == "f" else signed if kind == "i" else unsigned or signed
        return self.builder.emit(self.type, f"{name} {self}, {self.like(other).text}")

    def _compare(self, other: Operand, signed: str, unsigned: str, real: str) -> Val:
        result = self._binary(other, f"icmp {signed}", f"icmp {unsigned}", f"fcmp {real}")
        result.type = BOOL.times(self.type.lanes)
        return result

    def __add__(self, other: Operand) -> Val:
        return self._binary(other, "add", real="fadd")

    def __sub__(self, other: Operand) -> Val:
        return self._binary(other, "sub", real="fsub")

    def __mul__(self, other: Operand) -> Val:
        return self._binary(other, "mul", real="fmul")

    def __truediv__(self, other: Operand) -> Val:
        return self._binary(other, "", real="fdiv")

    def __floordiv__(self, other: Operand) -> Val:
        return self._binary(other, "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Val:
        return self._binary(other, "srem", "urem")

    def __and__(self, other: Operand) -> Val:
        return self._binary(other, "and")

    def __or__(self, other: Operand) -> Val:
        return self._binary(other, "or")

    def __xor__(self, other: Operand) -> Val:
        return self._binary(other, "xor")

    def __lshift__(self, other: Operand) -> Val:
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> Val:
        return self._binary(other, "ashr", "lshr")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Val:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Val:
        return self.like(other) / self

    def __neg__(self) -> Val:
        return self.builder.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __lt__(self, other: Operand) -> Val:
        return self._compare(other, "slt", "ult", "olt")

    def __le__(self, other: Operand) -> Val:
        return self._compare(other, "sle", "ule", "ole")

    def __gt__(self, other: Operand) -> Val:
        return self._compare(other, "sgt", "ugt", "ogt")

    def __ge__(self, other: Operand) -> Val:
        return self._compare(other, "sge", "uge", "oge")

    def eq(self, other: Operand) -> Val:
        return self._compare(other, "eq", "eq", "oeq")

    def ne(self, other: Operand) -> Val:
        return self._compare(other, "ne", "ne", "une")

    def cast(self, element: Type) -> Val:
        """LLVM's plain conversion of each lane, which is poison for a float that an integer cannot hold."""
        source, result = self.type, element.times(self.type.lanes)
        if (source.kind == "p") != (result.kind == "p"):
            name = "ptrtoint" if source.kind == "p" else "inttoptr"
        elif (source.kind == "f") != (result.kind == "f"):
            sign = "s" if "i" in (source.kind, result.kind) else "u"
            name = f"fpto{sign}i" if source.kind == "f" else f"{sign}itofp"
        elif source.bits == result.bits:
            return Val(self.builder, result, self.text)
        elif source.bits > result.bits:
            name = "fptrunc" if source.kind == "f" else "trunc"
        else:
            name = {"f": "fpext", "i": "sext", "u": "zext"}[source.kind]
        return self.builder.emit(result, f"{name} {self} to {result}")

    def bitcast(self, element: Type) -> Val:
        """The same bits, as however many lanes of `element` they fill."""
        result = element.times(self.type.bits * self.type.lanes // element.bits)
        if str(result) == str(self.type):
            return Val(self.builder, result, self.text)
        return self.builder.emit(result, f"bitcast {self} to {result}")


Operand = Val | int | float


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, builder: LlvmBuilder, type: Type) -> None:
        self.builder = builder
        self.type = type
        self.address = builder.allocate(type)

    def get(self) -> Val:
        return self.builder.emit(self.type, f"load {self.type}, {self.address}")

    def set(self, value: Operand) -> None:
        value = value if isinstance(value, Val) else self.builder.const(self.type, value)
        self.builder.do(f"store {value}, {self.address}")


class LlvmModule:
    """A set of functions and globals for one target. Every function has the given `attributes`."""

    def __init__(self, target: Target, attributes: str = "") -> None:
        self.target = target
        self.attributes = attributes + (f' "tune-cpu"="{target.tuned_for}"' if target.tuned_for else "")
        self.functions: dict[str, LlvmBuilder] = {}
        self.declarations: dict[str, str] = {}

    def function(
        self,
        name: str,
        result: Type,
        parameters: Sequence[Type],
        *,
        exported: bool = False,
        attributes: str = "",
    ) -> LlvmBuilder:
        builder = self.functions[name] = LlvmBuilder(self, name, result, parameters, exported, attributes)
        return builder

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join(
            [f'target triple = "{self.target.triple}"', *declared, *map(str, self.functions.values())]
        )


class LlvmBuilder:
    """Appends instructions to one function."""

    def __init__(
        self,
        module: LlvmModule,
        name: str,
        result: Type,
        parameters: Sequence[Type],
        exported: bool,
        attributes: str,
    ) -> None:
        self.module = module
        self.target = module.target
        self.parameters = [Val(self, type, f"%p{index}") for index, type in enumerate(parameters)]
        width, linkage = self.target.vector_bytes * 8, "" if exported else "internal "
        attributes += module.attributes and f" {module.attributes}"
        self._header = (
            f"define {linkage}{result} @{name}({', '.join(map(str, self.parameters))}) "
            f'nounwind {attributes} "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" {{'
        )
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.block = "entry"

    def __str__(self) -> str:
        return "\n".join([self._header, "entry:", *self._allocations, *self._lines, "}"])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, type: Type, instruction: str) -> Val:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return Val(self, type, name)

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    # Values

    def const(self, type: Type, value: float | Sequence[float]) -> Val:
        """A constant: one number for all lanes, or one for each."""
        is_listed = not isinstance(value, int | float) and isinstance(value, Sequence)
        # As a key, -0.0 would pass for 0.0.
        spell = _constant if type.kind == "f" else _remembered_constant
        return Val(self, type, spell(type, tuple(value) if is_listed else value))  # type: ignore[arg-type]

    def table(self, name: str, element: Type, values: Sequence[float]) -> Val:
        """The address of a constant array."""
        if name not in self.module.declarations:
            items = ", ".join(f"{element} {_literal(element, value)}" for value in values)
            text = f"@{name} = private constant [{len(values)} x {element}] [{items}], align 64"
            self.module.declarations[name] = text
        return Val(self, PTR, f"@{name}")

    def data(self, name: str, contents: bytes) -> Val:
        """The address of constant bytes. As a string they take LLVM no time to read."""
        if name not in self.module.declarations:
            escaped = "\\" + contents.hex("\\")
            text = f'@{name} = private constant [{len(contents)} x i8] c"{escaped}", align 64'
            self.module.declarations[name] = text
        return Val(self, PTR, f"@{name}")

    def select(self, condition: Val, chosen: Operand, otherwise: Operand) -> Val:
        model = chosen if isinstance(chosen, Val) else otherwise
        assert isinstance(model, Val)
        return self.emit(model.type, f"select {condition}, {model.like(chosen)}, {model.like(otherwise)}")

    def minimum(self, a: Val, b: Operand) -> Val:
        """The smaller value; `b` if either is NaN."""
        return self.select(a < b, a, b)

    def maximum(self, a: Val, b: Operand) -> Val:
        """The larger value; `b` if either is NaN."""
        return self.select(a > b, a, b)

    def multiply_add(self, a: Val, b: Operand, c: Operand) -> Val:
        """`a * b + c`, fused where the target can."""
        if a.type.kind == "f" and self.target.has_fma:
            return self.intrinsic("fma", a, a.like(b), a.like(c))
        return a * b + c

    def splat(self, value: Val, lanes: int) -> Val:
        if lanes == value.type.lanes:
            return value
        type = value.type.times(lanes)
        if value.is_literal:
            return Val(self, type, f"splat ({value})")
        first = self.emit(type, f"insertelement {type} poison, {value}, i32 0")
        return self.emit(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, a: Val, b: Val, picks: Sequence[int]) -> Val:
        """The given lanes of `a` followed by `b`."""
        if len(picks) == 1:
            return self.extract((a, b)[picks[0] // a.type.lanes], picks[0] % a.type.lanes)
        order = self.const(I32.times(len(picks)), picks)
        return self.emit(a.type.times(len(picks)), f"shufflevector {a}, {b}, {order}")

    def extract(self, vector: Val, lane: Operand) -> Val:
        if vector.type.lanes == 1:
            return vector
        lane = lane if isinstance(lane, Val) else self.const(I32, lane)
        return self.emit(vector.type.times(1), f"extractelement {vector}, {lane}")

    def insert(self, vector: Val, value: Val, lane: Val) -> Val:
        return (
            value
            if vector.type.lanes == 1
            else self.emit(vector.type, f"insertelement {vector}, {value}, {lane}")
        )

    def call(self, callee: str | Val, result: Type, *arguments: Val) -> Val:
        """Calls a function pointer, or a function by name, which is declared if need be."""
        if isinstance(callee, str) and callee not in self.module.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[callee] = f"declare {result} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.text
        instruction = f"call {result} {name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Val(self, VOID, "")

    def intrinsic(self, name: str, *arguments: Val) -> Val:
        """Calls `llvm.<name>`, overloaded on the first argument's type, which is the result's too."""
        type = arguments[0].type
        return self.call(f"llvm.{name}.{type.suffix}", type, *arguments)

    # Memory. Nothing is assumed about alignment.

    def allocate(self, type: Type, count: int = 1) -> Val:
        name = self._fresh("%a")
        self._allocations.append(f"  {name} = alloca {type}, i32 {count}")
        return Val(self, PTR, name)

    def variable(self, initial: Val) -> Variable:
        variable = Variable(self, initial.type)
        variable.set(initial)
        return variable

    def offset(self, pointer: Val, count: Operand, step: int = 1) -> Val:
        """The address `count * step` bytes on. A vector of counts gives a vector of addresses."""
        count = count if isinstance(count, Val) else self.const(I64, count)
        return self.emit(PTR.times(count.type.lanes), f"getelementptr [{step} x i8], {pointer}, {count}")

    def load(self, type: Type, pointer: Val) -> Val:
        return self.emit(type, f"load {type}, {pointer}, align 1")

    def store(self, value: Val, pointer: Val) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    # Control flow

    def label(self) -> str:
        return self._fresh("b")

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """Ends this block. What follows is unreachable until the next `start`."""
        self.do(f"br label %{label}")
        self.start(self.label())

    def fall_into(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    def leave_unless(self, condition: Val, label: str) -> None:
        """Goes to `label` if the condition is false."""
        onward = self.label()
        self.do(f"br {condition}, label %{onward}, label %{label}")
        self.start(onward)

    def return_(self, value: Val | None = None) -> None:
        self.do("ret void" if value is None else f"ret {value}")
        self.start(self.label())

    def finish(self, value: Val | None = None) -> None:
        """Ends the function."""
        self.do("ret void" if value is None else f"ret {value}")

    @contextmanager
    def if_(self, condition: Val, *, rare: bool = False) -> Iterator[None]:
        done = self.label()
        if rare:
            self.module.declarations["!0"] = '!0 = !{!"branch_weights", i32 1, i32 2000}'
        body = self.label()
        self.do(f"br {condition}, label %{body}, label %{done}{', !prof !0' if rare else ''}")
        self.start(body)
        yield
        self.fall_into(done)

    def if_else(self, condition: Val) -> Iterator[bool]:
        """Iterate to write both branches: gives True inside the first and False inside the second."""
        otherwise, done = self.label(), self.label()
        self.leave_unless(condition, otherwise)
        yield True
        self.do(f"br label %{done}")
        self.start(otherwise)
        yield False
        self.fall_into(done)

    @contextmanager
    def loop(self) -> Iterator[str]:
        """An endless loop. Gives the label after it, for `jump` and `leave_unless`."""
        head, done = self.label(), self.label()
        self.fall_into(head)
        yield done
        self.do(f"br label %{head}")
        self.start(done)

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Val]:
        """A loop over int64 values, upward."""
        zero = self.const(I64, 0)
        counter = self.variable(zero.like(start))
        body, done = self.label(), self.label()
        self.do(f"br {zero.like(start) < stop}, label %{body}, label %{done}")
        self.start(body)
        index = counter.get()
        yield index
        following = index + step
        counter.set(following)
        self.do(f"br {following < stop}, label %{body}, label %{done}")
        self.start(done)


def _constant(type: Type, value: float | tuple[float, ...]) -> str:
    element = type.times(1)
    if isinstance(value, tuple):
        items = [_literal(element, item) for item in value]
        return items[0] if type.lanes == 1 else f"<{element} {f', {element} '.join(items)}>"
    text = _literal(element, value)
    return text if type.lanes == 1 else f"splat ({element} {text})"


_remembered_constant = lru_cache(maxsize=4096)(_constant)


def _literal(type: Type, value: float) -> str:
    if type.kind == "p":
        return f"inttoptr (i64 {int(value)} to ptr)" if value else "null"
    if type.kind == "f":
        if type.bits < 64:
            code = ">f" if type.bits == 32 else ">e"
            try:
                (value,) = struct.unpack(code, struct.pack(code, value))
            except OverflowError:
                value = math.copysign(math.inf, value)
        return f"0x{struct.pack('>d', value).hex().upper()}"
    if type.bits == 1:
        return "true" if value else "false"
    half = 1 << type.bits - 1
    return str((int(value) + half) % (2 * half) - half)
