"""A PTO program as it is written, at either level or a mixture of the two."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tegula.errors import CompileError, Span
from tegula.pto.errors import PtoError
from tegula.pto.types import INDEX, Scalar, Type

Place = Span | Callable[[], Span] | None
"""A line of a Python kernel, or a way to find a position in PTO text, which is seldom needed."""


def span_of(place: Place) -> Span | None:
    return place() if callable(place) else place


def error_at(place: Place, message: str) -> CompileError:
    return (PtoError if callable(place) else CompileError)(message, span_of(place))


class Verbatim(str):
    """An attribute's value that is printed as it was read, such as `#pto<cmp lt>`."""


@dataclass(eq=False, slots=True)
class PtoValue:
    type: Any
    """A `Type`. Once a program is checked, the place where a value is used says which kind."""
    name: str = ""
    """A hint for the printer, without the `%`."""
    op: PtoOp | None = field(default=None, repr=False)

    @property
    def constant(self) -> Any:
        return self.op.literal if self.op and self.op.name == "arith.constant" else None


Extent = int | PtoValue


def as_extent(value: PtoValue) -> Extent:
    return value if value.constant is None else value.constant


@dataclass(eq=False, slots=True)
class PtoOp:
    name: str
    place: Place
    operands: list[PtoValue] = field(default_factory=list)
    results: list[PtoValue] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: Sequence[PtoBlock] = ()
    literal: Any = None
    """A constant, a predicate, a callee, the keywords of `alloc_tile` or the text of a sync operation."""
    target: PtoValue | None = None
    """At level 2, what `outs` names. A stored window is an operand at both levels."""
    valid: tuple[Extent, ...] = ()
    """At level 1, the rows and columns to work on, and for a matrix product the depth."""
    implied: bool = False
    """`valid` follows from the operands, so it need not be printed."""
    into: PtoValue | None = None
    """At level 1, the tile that gives every element which the operation does not write."""

    @property
    def result(self) -> PtoValue:
        return self.results[0]

    def add_result(self, type: Type, name: str = "") -> PtoValue:
        self.results.append(PtoValue(type, name, self))
        return self.results[-1]

    def inputs(self) -> list[PtoValue]:
        """Every value that the operation itself names."""
        others = (self.target, self.into, *self.valid)
        return self.operands + [value for value in others if isinstance(value, PtoValue)]

    def copy(self, renamed: Callable[[PtoValue], PtoValue]) -> PtoOp:
        """The operation on other values, with new results and as yet no regions."""
        op = replace(
            self,
            operands=list(map(renamed, self.operands)),
            results=[],
            regions=(),
            target=self.target and renamed(self.target),
            valid=tuple(n if isinstance(n, int) else as_extent(renamed(n)) for n in self.valid),
            into=self.into and renamed(self.into),
        )
        for result in self.results:
            op.add_result(result.type, result.name)
        return op


@dataclass(eq=False, slots=True)
class PtoBlock:
    arguments: list[PtoValue] = field(default_factory=list)
    ops: list[PtoOp] = field(default_factory=list)
    yields: list[PtoValue] = field(default_factory=list)

    def walk(self) -> Iterator[PtoOp]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def add(
        self, name: str, place: Place, operands: Sequence[PtoValue], type: Type, **fields: Any
    ) -> PtoValue:
        """Appends an operation with one result."""
        self.ops.append(PtoOp(name, place, list(operands), **fields))
        return self.ops[-1].add_result(type)

    def constant(self, number: Any, type: Scalar = INDEX) -> PtoValue:
        value = self.add("arith.constant", None, (), type, literal=number)
        value.name = f"c{number}" if type is INDEX else "constant"
        return value

    def value_of(self, extent: Extent) -> PtoValue:
        return self.constant(extent) if isinstance(extent, int) else extent


@dataclass(eq=False)
class PtoFunction:
    name: str
    place: Place
    body: PtoBlock
    attributes: dict[str, Any] = field(default_factory=dict)
    private: bool = False


class Run(NamedTuple):
    """The values of a list from `start` on."""

    items: list[PtoValue]
    start: int = 0

    @property
    def values(self) -> list[PtoValue]:
        return self.items[self.start :]


class Channel(NamedTuple):
    """Values that cross the edges of regions: the nth of any source arrives as the nth of the ends."""

    sources: list[Run]
    ends: list[Run]

    def lanes(self) -> Iterator[tuple[tuple[PtoValue, ...], tuple[PtoValue, ...]]]:
        return zip(*(zip(*(run.values for run in runs)) for runs in self))

    def keep(self, wanted: Sequence[bool]) -> None:
        for items, start in (*self.sources, *self.ends):
            items[start:] = [value for value, kept in zip(items[start:], wanted) if kept]


def channels(op: PtoOp) -> list[Channel]:
    match op.name, op.regions:
        case "scf.if", branches:
            return [Channel([Run(branch.yields) for branch in branches], [Run(op.results)])]
        case "scf.for" | "tegula.loop", [body]:
            bounds, flags = (3, 0) if op.name == "scf.for" else (2, 1)
            sources = [Run(op.operands, bounds), Run(body.yields, flags)]
            return [Channel(sources, [Run(body.arguments, 1), Run(op.results)])]
        case "scf.while", [before, after]:
            return [
                Channel([Run(op.operands), Run(after.yields)], [Run(before.arguments)]),
                Channel([Run(before.yields, 1)], [Run(after.arguments), Run(op.results)]),
            ]
    return []


def lanes(op: PtoOp) -> Iterator[tuple[tuple[PtoValue, ...], tuple[PtoValue, ...]]]:
    """The sources and the ends of each value that crosses the edge of a region of `op`."""
    for channel in channels(op):
        yield from channel.lanes()
