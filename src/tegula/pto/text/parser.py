"""Parses PTO text of either level, by recursive descent. What the operations need is checked afterwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tegula.ir.ops import OPS
from tegula.pto.arith import ARITH, CASTS, PREDICATES, QUERIES, SECTIONS, SYNCS
from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.limits import MAX_NESTING
from tegula.pto.native import NATIVE
from tegula.pto.spelling import SPELLINGS, VERSION, VERSION_ATTRIBUTE
from tegula.pto.syntax import Extent, PtoBlock, PtoFunction, PtoOp, PtoValue, as_extent
from tegula.pto.text.literals import as_number, read_attributes, read_constant, read_string
from tegula.pto.text.reader import Reader
from tegula.pto.text.tokens import END, Tokens, brief
from tegula.pto.types import I1, I64, INDEX, PtoTile, PtoView, Scalar, Type

Argument = tuple[int, Type]
"""The position of its name, and its type."""

_RETURNS = ("return", "func.return")
_TERMINATORS = frozenset({*_RETURNS, "scf.yield", "scf.condition", "}"})


class Parser:
    def __init__(self, text: str, file: str) -> None:
        self.tokens = Tokens(text, file)
        self.read = Reader(self.tokens)
        self._depth = 0

    def module(self) -> tuple[dict[str, PtoFunction], dict[str, Any]]:
        while self.tokens.next.startswith("!"):
            if self.tokens.next in self.read.types or "<" in self.tokens.next:
                raise self.tokens.error(
                    f"`{brief(self.tokens.next)}` is already a type, so it cannot name another"
                )
            alias = self.tokens.take()
            self.tokens.expect("=")
            self.read.types[alias] = self.read.type()
        attributes: dict[str, Any] = {}
        functions: dict[str, PtoFunction] = {}
        if wrapped := self.tokens.accept("module"):
            if self.tokens.next.startswith("@"):
                self._symbol()
            attributes = self._keyword_attributes()
            if (version := attributes.get(VERSION_ATTRIBUTE, 1)) not in range(1, VERSION + 1):
                raise self.tokens.error(
                    f"the text has version {version}, but only 1 to {VERSION} are known; upgrade Tegula"
                )
            self.tokens.expect("{")
        while not functions or self.tokens.next != ("}" if wrapped else END):
            at, function = self.tokens.at, self._function()
            if functions.setdefault(function.name, function) is not function:
                raise self.tokens.error(f"@{brief(function.name)} is already defined", at)
        if wrapped:
            self.tokens.expect("}")
        if self.tokens.next != END:
            raise self.tokens.unexpected("the end of the text")
        return functions, attributes

    def _keyword_attributes(self) -> dict[str, Any]:
        return read_attributes(self.tokens) if self.tokens.accept("attributes") else {}

    def _symbol(self) -> str:
        if self.tokens.next.startswith('@"'):
            return read_string(self.tokens, "@")
        if not self.tokens.next.startswith("@") or self.tokens.next == "@":
            raise self.tokens.unexpected("a name such as `@kernel`")
        return self.tokens.take()[1:]

    def _function(self) -> PtoFunction:
        self.tokens.expect("func.func")
        private = self.tokens.accept("private")
        at = self.tokens.at
        self.tokens.function = name = self._symbol()
        place = self.tokens.place(at)
        parameters = self.tokens.enclosed("(", self._argument, ")")
        results = self.read.result_types() if self.tokens.accept("->") else []
        attributes = self._keyword_attributes()
        body = self._block(parameters, _RETURNS)
        if [value.type for value in body.yields] != results:
            wanted = ", ".join(map(str, results)) or "nothing"
            raise self.tokens.error(f"@{brief(name)} must return {wanted}", self.tokens.at - 1)
        return PtoFunction(name, place, body, attributes, private)

    def _argument(self) -> Argument:
        at = self.read.new_name()
        self.tokens.expect(":")
        type = self.read.type()
        read_attributes(self.tokens)
        return at, type

    def _block(
        self, arguments: Sequence[Argument] | None, endings: Sequence[str] = ("scf.yield",)
    ) -> PtoBlock:
        """Given no arguments, it takes them from a label."""
        if self._depth > MAX_NESTING:
            raise self.tokens.error(f"regions are nested more than {MAX_NESTING} deep")
        self._depth += 1
        self.tokens.expect("{")
        if arguments is None and self.tokens.next.startswith("^"):
            self.tokens.take()
            arguments = self.tokens.enclosed("(", self._argument, ")") if self.tokens.next == "(" else []
            self.tokens.expect(":")
        outer, block = len(self.read.scope), PtoBlock()
        for at, type in arguments or ():
            block.arguments.append(PtoValue(type))
            self.read.define(at, block.arguments[-1:])
        while self.tokens.items[self.tokens.at] not in _TERMINATORS:
            block.ops.append(self._op())
        if self.tokens.next != "}":
            if self.tokens.next not in endings:
                raise self.tokens.unexpected(f"`{endings[0]}`")
            if self.tokens.take() == "scf.condition":
                block.yields += self.tokens.enclosed("(", self.read.value, ")")
            block.yields += self.read.typed_values()
        self.tokens.expect("}")
        while len(self.read.scope) > outer:
            self.read.scope.popitem()
        self._depth -= 1
        return block

    def _result_name(self) -> tuple[int, int]:
        at = self.read.new_name()
        if not self.tokens.accept(":"):
            return at, 1
        if not isinstance(count := as_number(self.tokens.next), int) or count < 1:
            raise self.tokens.unexpected("a number of results")
        self.tokens.take()
        return at, count

    def _op(self) -> PtoOp:
        names = []
        if self.tokens.next.startswith("%"):
            names = self.tokens.listed(self._result_name)
            self.tokens.expect("=")
        at, name = self.tokens.at, self.tokens.next
        if name not in _RULES:
            named = name[:1].isalpha() or name[:1] == '"'
            raise (
                self.tokens.error(f"unsupported operation `{brief(name)}`")
                if named
                else self.tokens.unexpected("an operation")
            )
        op = PtoOp(_SYNONYMS.get(name, name), self.tokens.place())
        self.tokens.at += 1
        for type in _RULES[name](self, op):
            op.add_result(type)
        if names and (given := sum(count for _, count in names)) != len(op.results):
            raise self.tokens.error(f"{name} gives {len(op.results)} results here, not {given}", at)
        first = 0
        for position, count in names:
            self.read.define(position, op.results[first : first + count])
            first += count
        return op

    # Each rule reads what follows the name of an operation, and gives the types of the results.

    def instruction(self, op: PtoOp) -> Sequence[Type]:
        if self.tokens.accept("ins"):
            self._destination_passing(op)
            return ()
        op.operands = self.tokens.listed(self.read.value)
        if self.tokens.accept("valid"):
            self.tokens.expect("=")
            op.valid = tuple(self.tokens.enclosed("[", self._extent, "]"))
        if self.tokens.accept("into"):
            op.into = self.read.value()
        op.attributes = read_attributes(self.tokens)
        types = self.read.signature(op.operands)
        if op.name == "pto.tfillpad" and types and isinstance(types[0], PtoTile) and types[0].pad:
            op.attributes.setdefault("pad", types[0].pad)
        return () if op.name == "pto.tstore" else types

    def _destination_passing(self, op: PtoOp) -> None:
        self.tokens.expect("(")
        op.operands = self.tokens.listed(self.read.value)
        op.attributes = read_attributes(self.tokens)
        self.tokens.expect(":")
        self.read.types_of(op.operands)
        self.tokens.expect(")", "outs", "(")
        op.target = self.read.value()
        self.tokens.expect(":")
        self.read.type_of(op.target)
        self.tokens.expect(")")
        op.attributes |= read_attributes(self.tokens)
        if op.name == "pto.tstore":
            op.operands.append(op.target)
            op.target = None

    def _extent(self) -> Extent:
        if isinstance(number := as_number(self.tokens.next), int) and 0 <= number < 2**63:
            self.tokens.take()
            return number
        if (value := self.read.value()).type is not INDEX:
            raise self.tokens.error(
                f"a valid extent is an index, but this is {value.type}", self.tokens.at - 1
            )
        return as_extent(value)

    def generic(self, op: PtoOp) -> Sequence[Type]:
        op.operands = self.read.values()
        op.attributes = read_attributes(self.tokens)
        types = self.read.signature(op.operands)
        if op.name in SPELLINGS:
            op.regions = [self._block(None) for _ in range(OPS[SPELLINGS[op.name].op].regions)]
        return types

    def constant(self, op: PtoOp) -> Sequence[Type]:
        at, token = self.tokens.at, self.tokens.take()
        type: Type = I1
        if token not in ("true", "false") or self.tokens.next == ":":
            self.tokens.expect(":")
            type = self.read.type()
        op.literal = read_constant(token, type) if isinstance(type, Scalar) else None
        if op.literal is None:
            raise self.tokens.error(f"`{brief(token)}` is not a constant of type {type}", at)
        return [type]

    def arithmetic(self, op: PtoOp) -> Sequence[Type]:
        if op.name == "arith.cmpi":
            if self.tokens.next not in PREDICATES:
                raise self.tokens.unexpected(f"one of {', '.join(PREDICATES)}")
            op.literal = self.tokens.take()
            self.tokens.expect(",")
        op.operands = self.tokens.listed(self.read.value)
        self.tokens.expect(":")
        type = self.read.type_of(*op.operands[op.name == "arith.select" and len(op.operands) > 1 :])
        if op.name in CASTS:
            self.tokens.expect("to")
            return [self.read.type()]
        return [I1 if op.name == "arith.cmpi" else type]

    def query(self, op: PtoOp) -> Sequence[Type]:
        return [I64]

    def sync(self, op: PtoOp) -> Sequence[Type]:
        def item() -> str:
            if not self.tokens.next.endswith(">") or self.tokens.next[0] not in "#<":
                raise self.tokens.unexpected("an item such as `<PIPE_ALL>`")
            return " ".join(self.tokens.take().split())

        op.literal = (
            f"[{', '.join(self.tokens.enclosed('[', item, ']'))}]"
            if self.tokens.next == "["
            else f" {item()}"
        )
        return ()

    def view(self, op: PtoOp) -> Sequence[Type]:
        is_window = op.name == "pto.partition_view"
        op.operands = [self.read.value()]
        lists = []
        for keyword in ("offsets", "sizes") if is_window else ("shape", "strides"):
            self.tokens.accept(",")
            self.tokens.expect(keyword, "=")
            lists.append(self.tokens.enclosed("[", self.read.value, "]"))
        if len(lists[0]) != len(lists[1]):
            raise self.tokens.error(
                f"this list has {len(lists[1])} entries, but the first has {len(lists[0])}",
                self.tokens.at - 1,
            )
        op.operands += lists[0] + lists[1]
        op.attributes = read_attributes(self.tokens)
        self.tokens.expect(":")
        if not is_window:
            return [self.read.type("!pto.tensor_view")]
        whole = self.read.type_of(op.operands[0])
        if self.tokens.accept("->"):
            return [self.read.type("!pto.partition_tensor_view")]
        sizes = (size.constant if size.type is INDEX else None for size in lists[1])
        shape = tuple(size if size is None else max(size, 0) for size in sizes)
        return [PtoView(shape, whole.element, True) if isinstance(whole, PtoView) else whole]

    def alloc(self, op: PtoOp) -> Sequence[Type]:
        op.literal = ()
        for keyword in ("addr", "valid_row", "valid_col"):
            if self.tokens.accept(keyword):
                self.tokens.expect("=")
                op.operands.append(self.read.value())
                op.literal += (keyword,)
        op.attributes = read_attributes(self.tokens)
        self.tokens.expect(":")
        return [self.read.type()]

    def typed_by_first(self, op: PtoOp) -> Sequence[Type]:
        op.operands = self.tokens.listed(self.read.value)
        types = self.read.signature(op.operands[:1])
        return () if op.name == "pto.set_validshape" else types

    def call(self, op: PtoOp) -> Sequence[Type]:
        op.literal = self._symbol()
        op.operands = self.tokens.enclosed("(", self.read.value, ")")
        return self.read.signature(op.operands)

    def section(self, op: PtoOp) -> Sequence[Type]:
        op.regions = [self._block((), ("}",))]
        return ()

    def _carried(self, op: PtoOp) -> list[Argument]:
        def binding() -> Argument:
            at = self.read.new_name()
            self.tokens.expect("=")
            op.operands.append(self.read.value())
            return at, op.operands[-1].type

        return self.tokens.enclosed("(", binding, ")")

    def for_(self, op: PtoOp) -> Sequence[Type]:
        counter = self.read.new_name()
        for keyword in ("=", "to", "step"):
            self.tokens.expect(keyword)
            op.operands.append(self.read.value())
        carried = self._carried(op) if self.tokens.accept("iter_args") else []
        types = self.read.result_types() if self.tokens.accept("->") else []
        if self.tokens.accept(":"):
            self.read.type_of(*op.operands[:3])
        op.regions = [self._block([(counter, op.operands[0].type), *carried])]
        op.attributes = read_attributes(self.tokens)
        return types

    def if_(self, op: PtoOp) -> Sequence[Type]:
        op.operands = [self.read.value()]
        types = self.read.result_types() if self.tokens.accept("->") else []
        op.regions = [self._block(()), self._block(()) if self.tokens.accept("else") else PtoBlock()]
        return types

    def while_(self, op: PtoOp) -> Sequence[Type]:
        carried = self._carried(op) if self.tokens.next == "(" else []
        types = self.read.signature(op.operands)
        before = self._block(carried, ("scf.condition",))
        self.tokens.expect("do")
        op.regions = [before, self._block(None)]
        return types


_SYNONYMS = {"call": "func.call"}
_RULES: dict[str, Callable[[Parser, PtoOp], Sequence[Type]]] = {
    **dict.fromkeys(INSTRUCTIONS, Parser.instruction),
    **dict.fromkeys(NATIVE, Parser.generic),
    **dict.fromkeys((*ARITH, *CASTS, "arith.cmpi", "arith.select"), Parser.arithmetic),
    **dict.fromkeys(QUERIES, Parser.query),
    **dict.fromkeys(SYNCS, Parser.sync),
    **dict.fromkeys(SECTIONS, Parser.section),
    **dict.fromkeys(("pto.make_tensor_view", "pto.partition_view"), Parser.view),
    **dict.fromkeys(("pto.treshape", "pto.set_validshape", "pto.get_tensor_view_dim"), Parser.typed_by_first),
    **dict.fromkeys(("func.call", "call"), Parser.call),
    "arith.constant": Parser.constant,
    "pto.alloc_tile": Parser.alloc,
    "scf.for": Parser.for_,
    "scf.if": Parser.if_,
    "scf.while": Parser.while_,
}
