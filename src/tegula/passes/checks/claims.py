"""What a check says, taken apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula.ir.builder import Builder
from tegula.ir.nodes import Value


class Claim(NamedTuple):
    """All of `required` hold wherever all of `given` do."""

    required: Sequence[Value]
    given: Sequence[Value]

    @classmethod
    def of(cls, condition: Value) -> Claim:
        ways = options(condition)
        excuses = [op["a"] for each in ways if (op := each.made_by("bitwise_not"))]
        rest = [each for each in ways if not each.made_by("bitwise_not")]
        if len(rest) != 1:
            return cls([condition], [])
        return cls(factors(rest[0]), [factor for excuse in excuses for factor in factors(excuse)])

    def condition(self, builder: Builder) -> Value:
        return builder.any([builder.all(self.required), builder.invert(builder.all(self.given))])


def factors(condition: Value) -> list[Value]:
    """Conditions that all hold exactly where this one does, in the order in which they were joined."""
    return _leaves(condition, "bitwise_and", True)


def options(condition: Value) -> list[Value]:
    """Conditions of which one holds exactly where this one does."""
    return _leaves(condition, "bitwise_or", False)


def _leaves(condition: Value, joint: str, neutral: bool) -> list[Value]:
    found: dict[Value, bool] = {}
    waiting = [condition]
    while waiting:
        if (value := waiting.pop()) not in found:
            op = value.made_by(joint, "broadcast")
            found[value] = not op and value.constant is not neutral
            waiting += reversed(op.operands) if op else ()
    return [value for value, is_leaf in found.items() if is_leaf]
