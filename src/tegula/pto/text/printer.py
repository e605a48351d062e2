"""Prints PTO text. Reading it and printing again gives the same text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tegula.pto.arith import ARITH, CASTS, QUERIES, SECTIONS, SYNCS
from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.native import NATIVE
from tegula.pto.syntax import Extent, PtoBlock, PtoFunction, PtoOp, PtoValue
from tegula.pto.text.literals import show_attributes, show_constant, show_name
from tegula.pto.types import INDEX, Buffer


def print_module(functions: Iterable[PtoFunction], attributes: Mapping[str, Any]) -> str:
    body = "".join(_Printer().function(function) for function in functions)
    return f"module{_keyword_attributes(attributes)} {{\n{body}}}\n"


def _keyword_attributes(attributes: Mapping[str, Any]) -> str:
    return f" attributes{show_attributes(attributes)}" if attributes else ""


def _types(values: Iterable[PtoValue]) -> str:
    return ", ".join(str(value.type) for value in values)


def _type_list(values: Sequence[PtoValue]) -> str:
    return _types(values) if len(values) == 1 else f"({_types(values)})"


def _arrow(values: Sequence[PtoValue]) -> str:
    return f" -> ({_types(values)})" if values else ""


class _Printer:
    """Each method that takes an operation gives the text after its name."""

    def __init__(self) -> None:
        self._names: dict[PtoValue, str] = {}
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._indent = "  "

    def _name(self, value: Extent) -> str:
        if isinstance(value, int):
            return str(value)
        if value not in self._names:
            hint = re.sub(r"[^\w.$-]", "_", value.name, flags=re.ASCII)
            name = hint if hint.isdigit() or not hint[:1].isdigit() else f"v{hint}"
            stem = "" if name.isdigit() or not name else f"{name}_"
            while not name or name in self._taken:
                name = f"{stem}{self._repeats[stem]}"
                self._repeats[stem] += 1
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return self._names[value]

    def _list(self, values: Iterable[Extent]) -> str:
        return ", ".join(map(self._name, values))

    def _typed(self, values: Sequence[PtoValue]) -> str:
        return f" {self._list(values)} : {_types(values)}" if values else ""

    def _arguments(self, values: Iterable[PtoValue]) -> str:
        return f"({', '.join(f'{self._name(value)}: {value.type}' for value in values)})"

    def _bindings(self, arguments: Iterable[PtoValue], initial: Iterable[PtoValue]) -> str:
        return f"({', '.join(f'{self._name(a)} = {self._name(b)}' for a, b in zip(arguments, initial))})"

    def function(self, function: PtoFunction) -> str:
        body = function.body
        head = f"@{show_name(function.name)}{self._arguments(body.arguments)}{_arrow(body.yields)}"
        head += _keyword_attributes(function.attributes)
        return f"  func.func {'private ' * function.private}{head}{self._block(body, 'return')}\n"

    def _block(self, block: PtoBlock, ending: str = "scf.yield", labelled: bool = False) -> str:
        outer = self._indent
        self._indent += "  "
        label = f"{outer}^bb0{self._arguments(block.arguments)}:\n" if labelled and block.arguments else ""
        lines = [self._op(op) for op in block.ops]
        if ending == "scf.condition":
            lines.append(f"{ending}({self._name(block.yields[0])}){self._typed(block.yields[1:])}")
        elif block.yields or labelled or ending == "return":
            lines.append(ending + self._typed(block.yields))
        text = "".join(f"{self._indent}{line}\n" for line in lines)
        self._indent = outer
        return f" {{\n{label}{text}{outer}}}"

    def _op(self, op: PtoOp) -> str:
        results = f"{self._list(op.results)} = " if op.results else ""
        return results + op.name + _RULES[op.name](self, op)

    def instruction(self, op: PtoOp) -> str:
        attributes = show_attributes(op.attributes)
        if op.target:
            sources = (
                f"{self._list(op.operands)}{attributes * (op.name != 'pto.tmov')} : {_types(op.operands)}"
            )
            after = attributes * (op.name == "pto.tmov")
            return f" ins({sources}) outs({self._typed([op.target])[1:]}){after}"
        if isinstance(op.operands[0].type, Buffer):
            source, window = (self._typed([operand])[1:] for operand in op.operands)
            return f" ins({source}) outs({window}){attributes}"
        valid = f" valid = [{self._list(op.valid)}]" if op.valid and not op.implied else ""
        return self.generic(op, valid + (f" into {self._name(op.into)}" if op.into else ""))

    def generic(self, op: PtoOp, clauses: str = "") -> str:
        head = f" {self._list(op.operands)}".rstrip() + clauses + show_attributes(op.attributes)
        body = "".join(self._block(region, labelled=True) for region in op.regions)
        return f"{head} : {_type_list(op.operands)} -> {_type_list(op.results)}{body}"

    def arithmetic(self, op: PtoOp) -> str:
        predicate = f" {op.literal}," if op.literal else ""
        cast = f" to {op.result.type}" if op.name in CASTS else ""
        return f"{predicate} {self._list(op.operands)} : {op.operands[-1].type}{cast}"

    def view(self, op: PtoOp) -> str:
        source, *entries = op.operands
        first, second = (
            self._list(half) for half in (entries[: len(entries) // 2], entries[len(entries) // 2 :])
        )
        head, attributes = self._name(source), show_attributes(op.attributes)
        if op.name == "pto.make_tensor_view":
            return f" {head}, shape = [{first}], strides = [{second}]{attributes} : {op.result.type}"
        types = f"{source.type} -> {op.result.type}"
        return f" {head}, offsets = [{first}], sizes = [{second}]{attributes} : {types}"

    def alloc(self, op: PtoOp) -> str:
        given = "".join(
            f" {keyword} = {self._name(value)}" for keyword, value in zip(op.literal, op.operands)
        )
        return f"{given}{show_attributes(op.attributes)} : {op.result.type}"

    def typed_by_first(self, op: PtoOp) -> str:
        arrow = f" -> {op.result.type}" if op.results else ""
        return f" {self._list(op.operands)} : {op.operands[0].type}{arrow}"

    def call(self, op: PtoOp) -> str:
        signature = f"({_types(op.operands)}) -> {_type_list(op.results)}"
        return f" @{show_name(op.literal)}({self._list(op.operands)}) : {signature}"

    def for_(self, op: PtoOp) -> str:
        (counter, *carried), (start, stop, step, *initial) = op.regions[0].arguments, op.operands
        text = f" {self._name(counter)} = {self._name(start)} to {self._name(stop)} step {self._name(step)}"
        if carried:
            text += f" iter_args{self._bindings(carried, initial)}{_arrow(op.results)}"
        if counter.type is not INDEX:
            text += f" : {counter.type}"
        return text + self._block(op.regions[0]) + show_attributes(op.attributes)

    def if_(self, op: PtoOp) -> str:
        then, otherwise = op.regions
        text = f" {self._list(op.operands)}{_arrow(op.results)}{self._block(then)}"
        return f"{text} else{self._block(otherwise)}" if otherwise.ops or otherwise.yields else text

    def while_(self, op: PtoOp) -> str:
        before, after = op.regions
        types = f"({_types(op.operands)}) -> ({_types(op.results)})"
        head = f" {self._bindings(before.arguments, op.operands)} : {types}"
        return f"{head}{self._block(before, 'scf.condition')} do{self._block(after, labelled=True)}"


_RULES: dict[str, Callable[[_Printer, PtoOp], str]] = {
    **dict.fromkeys(INSTRUCTIONS, _Printer.instruction),
    **dict.fromkeys(NATIVE, _Printer.generic),
    **dict.fromkeys((*ARITH, *CASTS, "arith.cmpi", "arith.select"), _Printer.arithmetic),
    **dict.fromkeys((*QUERIES, *SYNCS), lambda _, op: op.literal or ""),
    **dict.fromkeys(SECTIONS, lambda printer, op: printer._block(op.regions[0])),
    **dict.fromkeys(("pto.make_tensor_view", "pto.partition_view"), _Printer.view),
    **dict.fromkeys(
        ("pto.treshape", "pto.set_validshape", "pto.get_tensor_view_dim"), _Printer.typed_by_first
    ),
    "arith.constant": lambda _, op: f" {show_constant(op.literal, op.result.type)}",
    "pto.alloc_tile": _Printer.alloc,
    "func.call": _Printer.call,
    "scf.for": _Printer.for_,
    "scf.if": _Printer.if_,
    "scf.while": _Printer.while_,
}
