"""What watches a running kernel. Each kind of check is an observer, and the machine knows none of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from tegula.ir.nodes import Op, Value

Point = tuple[int, int, int]
T = TypeVar("T")


class Observer:
    block: Point = 0, 0, 0

    def start(self, block: Point) -> None:
        self.block = block

    def follow(self, op: Op, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """An operation without regions has run."""

    def carry(self, sources: Sequence[Value], destinations: Sequence[Value]) -> None:
        """Values enter or leave a region."""

    def decide(self, op: Op, value: Value) -> None:
        """A value steers a branch or a loop."""


class Shadow(Observer, Generic[T]):
    """An observer that keeps a fact beside some of a block's values."""

    def __init__(self) -> None:
        self.facts: dict[Value, T | None] = {}

    def start(self, block: Point) -> None:
        super().start(block)
        self.facts = {}

    def carry(self, sources: Sequence[Value], destinations: Sequence[Value]) -> None:
        self.facts.update(zip(destinations, [self.facts.get(source) for source in sources]))
