"""The parts that all operations are written with: values and types."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tegula.pto.syntax import PtoValue
from tegula.pto.text.tokens import Tokens, brief
from tegula.pto.text.type_parser import BadTypeError, parse_type
from tegula.pto.types import Type, agree


class Reader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.types: dict[str, Type] = {}
        """Aliases, and each spelling that has been seen."""
        self.scope: dict[str, PtoValue] = {}

    def new_name(self) -> int:
        """Passes over the name of a value that is about to be defined, and gives its position."""
        if not re.fullmatch(r"%[^#]+", self.tokens.next):
            raise self.tokens.unexpected("a name such as `%x`")
        self.tokens.at += 1
        return self.tokens.at - 1

    def define(self, at: int, values: Sequence[PtoValue]) -> None:
        name = self.tokens.items[at]
        if name in self.scope:
            raise self.tokens.error(f"{brief(name)} is already defined", at)
        self.scope[name], values[0].name = values[0], name[1:]
        if len(values) > 1:
            for number, value in enumerate(values):
                self.scope[f"{name}#{number}"], value.name = value, f"{name[1:]}_{number}"

    def value(self) -> PtoValue:
        token = self.tokens.items[self.tokens.at]
        value = self.scope.get(token) or self.scope.get(token.removesuffix("#0"))
        if not value:
            named = token.startswith("%")
            raise (
                self.tokens.error(f"{brief(token)} is not defined here")
                if named
                else self.tokens.unexpected("a value")
            )
        self.tokens.at += 1
        return value

    def values(self) -> list[PtoValue]:
        """Any number of values. A name that the next operation defines is not one of them."""
        if not self.tokens.next.startswith("%") or self.tokens.items[self.tokens.at + 1] == "=":
            return []
        return self.tokens.listed(self.value)

    def type(self, expected: str | None = None) -> Type:
        token = self.tokens.items[self.tokens.at]
        type = self.types.get(token)
        if not type:
            if not re.match(r"[!<\w]", token):
                raise self.tokens.unexpected("a type")
            try:
                type = parse_type(token, expected)
            except BadTypeError as problem:
                raise self.tokens.error(str(problem)) from None
            if token[0] != "<":
                self.types[token] = type
        self.tokens.at += 1
        return type

    def result_types(self) -> list[Type]:
        return self.tokens.enclosed("(", self.type, ")") if self.tokens.next == "(" else [self.type()]

    def type_of(self, *values: PtoValue) -> Type:
        """Reads one type, which all the values must have."""
        type = self.type(str(values[0].type).partition("<")[0] if self.tokens.next[:1] == "<" else None)
        for value in values:
            if not agree(value.type, type):
                message = f"%{brief(value.name)} has type {value.type}, but here it is given {type}"
                raise self.tokens.error(message, self.tokens.at - 1)
        return type

    def types_of(self, values: Sequence[PtoValue]) -> None:
        """Reads the type of each value, or one type for them all."""
        if values and self.tokens.items[min(self.tokens.at + 1, len(self.tokens.items) - 1)] != ",":
            self.type_of(*values)
            return
        for place, value in enumerate(values):
            if place:
                self.tokens.expect(",")
            self.type_of(value)

    def typed_values(self) -> list[PtoValue]:
        if values := self.values():
            self.tokens.expect(":")
            self.types_of(values)
        return values

    def signature(self, operands: Sequence[PtoValue]) -> list[Type]:
        """Reads `: operand types -> result types`. With no arrow, the result has the first operand's type."""
        self.tokens.expect(":")
        enclosed = self.tokens.accept("(")
        self.types_of(operands)
        if enclosed:
            self.tokens.expect(")")
        return self.result_types() if self.tokens.accept("->") else [value.type for value in operands[:1]]
