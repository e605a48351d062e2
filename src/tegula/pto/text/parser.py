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
from tegula.pto.text.tokens import END, brief
from tegula.pto.types import I1, I64, INDEX, PtoTile, PtoView, Scalar, Type

Argument = tuple[int, Type]
"""The position of its name, and its type."""

_RETURNS = ("return", "func.return")
_TERMINATORS = frozenset({*_RETURNS, "scf.yield", "scf.condition", "}"})


class Parser(Reader):
    _depth = 0

    def module(self) -> tuple[dict[str, PtoFunction], dict[str, Any]]:
        while self.next.startswith("!"):
            if self.next in self.types or "<" in self.next:
                raise self.error(f"`{brief(self.next)}` is already a type, so it cannot name another")
            alias = self.take()
            self.expect("=")
            self.types[alias] = self.type()
        attributes: dict[str, Any] = {}
        functions: dict[str, PtoFunction] = {}
        if wrapped := self.accept("module"):
            if self.next.startswith("@"):
                self._symbol()
            attributes = self._keyword_attributes()
            if (version := attributes.get(VERSION_ATTRIBUTE, 1)) not in range(1, VERSION + 1):
                raise self.error(
                    f"the text has version {version}, but only 1 to {VERSION} are known; upgrade Tegula"
                )
            self.expect("{")
        while not functions or self.next != ("}" if wrapped else END):
            at, function = self.at, self._function()
            if functions.setdefault(function.name, function) is not function:
                raise self.error(f"@{brief(function.name)} is already defined", at)
        if wrapped:
            self.expect("}")
        if self.next != END:
            raise self.unexpected("the end of the text")
        return functions, attributes

    def _keyword_attributes(self) -> dict[str, Any]:
        return read_attributes(self) if self.accept("attributes") else {}

    def _symbol(self) -> str:
        if self.next.startswith('@"'):
            return read_string(self, "@")
        if not self.next.startswith("@") or self.next == "@":
            raise self.unexpected("a name such as `@kernel`")
        return self.take()[1:]

    def _function(self) -> PtoFunction:
        self.expect("func.func")
        private = self.accept("private")
        at = self.at
        self.function = name = self._symbol()
        place = self.place(at)
        parameters = self.enclosed("(", self._argument, ")")
        results = self.result_types() if self.accept("->") else []
        attributes = self._keyword_attributes()
        body = self._block(parameters, _RETURNS)
        if [value.type for value in body.yields] != results:
            wanted = ", ".join(map(str, results)) or "nothing"
            raise self.error(f"@{brief(name)} must return {wanted}", self.at - 1)
        return PtoFunction(name, place, body, attributes, private)

    def _argument(self) -> Argument:
        at = self.new_name()
        self.expect(":")
        type = self.type()
        read_attributes(self)
        return at, type

    def _block(
        self, arguments: Sequence[Argument] | None, endings: Sequence[str] = ("scf.yield",)
    ) -> PtoBlock:
        """Given no arguments, it takes them from a label."""
        if self._depth > MAX_NESTING:
            raise self.error(f"regions are nested more than {MAX_NESTING} deep")
        self._depth += 1
        self.expect("{")
        if arguments is None and self.next.startswith("^"):
            self.take()
            arguments = self.enclosed("(", self._argument, ")") if self.next == "(" else []
            self.expect(":")
        outer, block = len(self.scope), PtoBlock()
        for at, type in arguments or ():
            block.arguments.append(PtoValue(type))
            self.define(at, block.arguments[-1:])
        while self.items[self.at] not in _TERMINATORS:
            block.ops.append(self._op())
        if self.next != "}":
            if self.next not in endings:
                raise self.unexpected(f"`{endings[0]}`")
            if self.take() == "scf.condition":
                block.yields += self.enclosed("(", self.value, ")")
            block.yields += self.typed_values()
        self.expect("}")
        while len(self.scope) > outer:
            self.scope.popitem()
        self._depth -= 1
        return block

    def _result_name(self) -> tuple[int, int]:
        at = self.new_name()
        if not self.accept(":"):
            return at, 1
        if not isinstance(count := as_number(self.next), int) or count < 1:
            raise self.unexpected("a number of results")
        self.take()
        return at, count

    def _op(self) -> PtoOp:
        names = []
        if self.next.startswith("%"):
            names = self.listed(self._result_name)
            self.expect("=")
        at, name = self.at, self.next
        if name not in _RULES:
            named = name[:1].isalpha() or name[:1] == '"'
            raise (
                self.error(f"unsupported operation `{brief(name)}`")
                if named
                else self.unexpected("an operation")
            )
        op = PtoOp(_SYNONYMS.get(name, name), self.place())
        self.at += 1
        for type in _RULES[name](self, op):
            op.add_result(type)
        if names and (given := sum(count for _, count in names)) != len(op.results):
            raise self.error(f"{name} gives {len(op.results)} results here, not {given}", at)
        first = 0
        for position, count in names:
            self.define(position, op.results[first : first + count])
            first += count
        return op

    # Each rule reads what follows the name of an operation, and gives the types of the results.

    def instruction(self, op: PtoOp) -> Sequence[Type]:
        if self.accept("ins"):
            self._destination_passing(op)
            return ()
        op.operands = self.listed(self.value)
        if self.accept("valid"):
            self.expect("=")
            op.valid = tuple(self.enclosed("[", self._extent, "]"))
        if self.accept("into"):
            op.into = self.value()
        op.attributes = read_attributes(self)
        types = self.signature(op.operands)
        if op.name == "pto.tfillpad" and types and isinstance(types[0], PtoTile) and types[0].pad:
            op.attributes.setdefault("pad", types[0].pad)
        return () if op.name == "pto.tstore" else types

    def _destination_passing(self, op: PtoOp) -> None:
        self.expect("(")
        op.operands = self.listed(self.value)
        op.attributes = read_attributes(self)
        self.expect(":")
        self.types_of(op.operands)
        self.expect(")", "outs", "(")
        op.target = self.value()
        self.expect(":")
        self.type_of(op.target)
        self.expect(")")
        op.attributes |= read_attributes(self)
        if op.name == "pto.tstore":
            op.operands.append(op.target)
            op.target = None

    def _extent(self) -> Extent:
        if isinstance(number := as_number(self.next), int) and 0 <= number < 2**63:
            self.take()
            return number
        if (value := self.value()).type is not INDEX:
            raise self.error(f"a valid extent is an index, but this is {value.type}", self.at - 1)
        return as_extent(value)

    def generic(self, op: PtoOp) -> Sequence[Type]:
        op.operands = self.values()
        op.attributes = read_attributes(self)
        types = self.signature(op.operands)
        if op.name in SPELLINGS:
            op.regions = [self._block(None) for _ in range(OPS[SPELLINGS[op.name].op].regions)]
        return types

    def constant(self, op: PtoOp) -> Sequence[Type]:
        at, token = self.at, self.take()
        type: Type = I1
        if token not in ("true", "false") or self.next == ":":
            self.expect(":")
            type = self.type()
        op.literal = read_constant(token, type) if isinstance(type, Scalar) else None
        if op.literal is None:
            raise self.error(f"`{brief(token)}` is not a constant of type {type}", at)
        return [type]

    def arithmetic(self, op: PtoOp) -> Sequence[Type]:
        if op.name == "arith.cmpi":
            if self.next not in PREDICATES:
                raise self.unexpected(f"one of {', '.join(PREDICATES)}")
            op.literal = self.take()
            self.expect(",")
        op.operands = self.listed(self.value)
        self.expect(":")
        type = self.type_of(*op.operands[op.name == "arith.select" and len(op.operands) > 1 :])
        if op.name in CASTS:
            self.expect("to")
            return [self.type()]
        return [I1 if op.name == "arith.cmpi" else type]

    def query(self, op: PtoOp) -> Sequence[Type]:
        return [I64]

    def sync(self, op: PtoOp) -> Sequence[Type]:
        def item() -> str:
            if not self.next.endswith(">") or self.next[0] not in "#<":
                raise self.unexpected("an item such as `<PIPE_ALL>`")
            return " ".join(self.take().split())

        op.literal = f"[{', '.join(self.enclosed('[', item, ']'))}]" if self.next == "[" else f" {item()}"
        return ()

    def view(self, op: PtoOp) -> Sequence[Type]:
        is_window = op.name == "pto.partition_view"
        op.operands = [self.value()]
        lists = []
        for keyword in ("offsets", "sizes") if is_window else ("shape", "strides"):
            self.accept(",")
            self.expect(keyword, "=")
            lists.append(self.enclosed("[", self.value, "]"))
        if len(lists[0]) != len(lists[1]):
            raise self.error(
                f"this list has {len(lists[1])} entries, but the first has {len(lists[0])}", self.at - 1
            )
        op.operands += lists[0] + lists[1]
        op.attributes = read_attributes(self)
        self.expect(":")
        if not is_window:
            return [self.type("!pto.tensor_view")]
        whole = self.type_of(op.operands[0])
        if self.accept("->"):
            return [self.type("!pto.partition_tensor_view")]
        sizes = (size.constant if size.type is INDEX else None for size in lists[1])
        shape = tuple(size if size is None else max(size, 0) for size in sizes)
        return [PtoView(shape, whole.element, True) if isinstance(whole, PtoView) else whole]

    def alloc(self, op: PtoOp) -> Sequence[Type]:
        op.literal = ()
        for keyword in ("addr", "valid_row", "valid_col"):
            if self.accept(keyword):
                self.expect("=")
                op.operands.append(self.value())
                op.literal += (keyword,)
        op.attributes = read_attributes(self)
        self.expect(":")
        return [self.type()]

    def typed_by_first(self, op: PtoOp) -> Sequence[Type]:
        op.operands = self.listed(self.value)
        types = self.signature(op.operands[:1])
        return () if op.name == "pto.set_validshape" else types

    def call(self, op: PtoOp) -> Sequence[Type]:
        op.literal = self._symbol()
        op.operands = self.enclosed("(", self.value, ")")
        return self.signature(op.operands)

    def section(self, op: PtoOp) -> Sequence[Type]:
        op.regions = [self._block((), ("}",))]
        return ()

    def _carried(self, op: PtoOp) -> list[Argument]:
        def binding() -> Argument:
            at = self.new_name()
            self.expect("=")
            op.operands.append(self.value())
            return at, op.operands[-1].type

        return self.enclosed("(", binding, ")")

    def for_(self, op: PtoOp) -> Sequence[Type]:
        counter = self.new_name()
        for keyword in ("=", "to", "step"):
            self.expect(keyword)
            op.operands.append(self.value())
        carried = self._carried(op) if self.accept("iter_args") else []
        types = self.result_types() if self.accept("->") else []
        if self.accept(":"):
            self.type_of(*op.operands[:3])
        op.regions = [self._block([(counter, op.operands[0].type), *carried])]
        op.attributes = read_attributes(self)
        return types

    def if_(self, op: PtoOp) -> Sequence[Type]:
        op.operands = [self.value()]
        types = self.result_types() if self.accept("->") else []
        op.regions = [self._block(()), self._block(()) if self.accept("else") else PtoBlock()]
        return types

    def while_(self, op: PtoOp) -> Sequence[Type]:
        carried = self._carried(op) if self.next == "(" else []
        types = self.signature(op.operands)
        before = self._block(carried, ("scf.condition",))
        self.expect("do")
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
