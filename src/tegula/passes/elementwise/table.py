"""The table of expansions, and how a target replaces one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from tegula.passes.elementwise.lanes import Lanes

P = ParamSpec("P")
R = TypeVar("R")


class Replaceable(Generic[P, R]):
    """A function that gives way to the one in its first operand's `replacements`, if there is one."""

    def __init__(self, general: Callable[Concatenate[Lanes, P], R]) -> None:
        self.general = general

    def __call__(self, x: Lanes, /, *rest: P.args, **named: P.kwargs) -> R:
        return x.replacements.get(self, self.general)(x, *rest, **named)


class Expansion(NamedTuple):
    write: Callable[..., Lanes]
    cost: int = 1
    """Roughly the vector instructions for float32 on AVX-512."""
    moves: bool = False
    """It takes 16-bit floats as they are, and the result's dtype after its operands."""


EXPANSIONS: dict[str, Expansion] = {}


def expands(
    name: str, cost: int = 1, *, moves: bool = False
) -> Callable[[Callable[Concatenate[Lanes, P], Lanes]], Replaceable[P, Lanes]]:
    """Enters a function as the expansion of an op, and makes it replaceable."""

    def enter(general: Callable[Concatenate[Lanes, P], Lanes]) -> Replaceable[P, Lanes]:
        function = Replaceable(general)
        EXPANSIONS[name] = Expansion(function, cost, moves)
        return function

    return enter
