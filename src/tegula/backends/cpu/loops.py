"""The loop IR: what one block does, as statements over expressions of the index algebra."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tegula.backends.ordering import Order
from tegula.ir.index import FALSE, TRUE, Broadcast, Const, Expr, Var, walk
from tegula.ir.nodes import Op, Value
from tegula.ir.signature import MAX_BLOCKS
from tegula.ir.types import DType, Shape, bool_, int64


@dataclass(eq=False)
class Memory:
    """An argument's elements, constants, or scratch. The element at offset `n` is `n * step` bytes on."""

    name: str
    dtype: DType
    step: int
    count: int = 0
    """The number of elements of scratch. A single one lives in a register."""
    address: Expr | None = None
    """Where memory that is not scratch starts."""
    origins: frozenset[Hashable] = frozenset()
    """The buffers that such memory may be."""
    contents: bytes = b""
    """The elements of constant memory."""
    shape: Shape = ()
    """That of the tile which scratch was made for."""
    in_registers: bool = False
    """It is a few vectors of scratch, which are only ever read and written whole."""

    def overlaps(self, other: Memory) -> bool:
        return self is other or not self.origins.isdisjoint(other.origins)


class Read(Expr):
    """The element at `offset`; or `other`, with no access, where `mask` is false."""

    memory: Memory

    def __new__(cls, memory: Memory, offset: Expr, mask: Expr = TRUE, other: Expr | None = None) -> Expr:  # type: ignore[misc]
        other = Const(0, memory.dtype) if other is None or mask.constant else other
        if mask.constant is False:
            return other
        node, new = cls._shared(memory, (offset, mask, other), memory.dtype)
        if new:
            node.memory, node.memories = memory, node.memories | {memory}
        return node

    @property
    def offset(self) -> Expr:
        return self.args[0]

    @property
    def mask(self) -> Expr:
        return self.args[1]

    def with_args(self, args: Sequence[Expr]) -> Expr:
        if all(arg.lanes == 1 or isinstance(arg, Broadcast) for arg in args):
            uniform = Read(self.memory, *(arg.value if isinstance(arg, Broadcast) else arg for arg in args))
            lanes = max(arg.lanes for arg in args)
            return uniform if lanes == 1 else Broadcast(uniform, lanes)
        return Read(self.memory, *args)

    def show(self, args: Sequence[str]) -> str:
        element = f"{self.memory.name}[{args[0]}]"
        return element if self.mask.constant else f"({element} if {args[1]} else {args[2]})"


class Address(Expr):
    """Where a memory starts, in bytes."""

    memory: Memory

    def __new__(cls, memory: Memory) -> Address:
        node, _ = cls._shared(memory, (), int64)
        node.memory, node.memories = memory, frozenset([memory])
        return node

    def show(self, args: Sequence[str]) -> str:
        return f"&{self.memory.name}"


def reads(roots: Iterable[Expr]) -> Iterator[Read]:
    return (node for node in walk(roots, lambda node: node.memories) if isinstance(node, Read))


class SourceWork(NamedTuple):
    """The work of the tile IR that a statement does, for explanations."""

    op: Op
    values: Sequence[Value]
    """What it evaluates, as far back as values that were stored before."""
    stores_before: int


Guard = Literal["", "copy", "batch", "rows"]
"""What lets an atomic use plain instructions. Each goes to a private copy of a small array. For a large one,
"batch" takes the array's lock for the whole nest, "rows" locks each row, and "copy" does not run.
"""


class Update(NamedTuple):
    """What a nest does to `memory[offset]` at each index where `mask` holds.

    "write" stores the value. "accumulate" combines it into the element, and "atomic" does so atomically,
    leaving the old element in `result`. "scan" stores the running result along the innermost axis.
    """

    kind: Literal["write", "accumulate", "atomic", "scan"]
    memory: Memory
    offset: Expr
    value: Expr
    mask: Expr = TRUE
    combine: str = ""
    result: Read | None = None
    order: Order = "relaxed"
    streaming: Expr = FALSE
    """A scalar: whether so much is written that it had better bypass the caches."""
    source: SourceWork | None = None
    expected: tuple[Expr, ...] = ()
    """What a compare-and-swap must find."""
    guard: Guard = ""

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.offset, self.value, self.mask, *self.expected

    @property
    def sums_floats(self) -> bool:
        return self.kind == "accumulate" and self.combine == "add" and self.memory.dtype.is_float

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> Update:
        offset, value, mask, *expected = map(rewrite, self.inputs)
        return self._replace(offset=offset, value=value, mask=mask, expected=tuple(expected))


class Hint(NamedTuple):
    """Elements that will be used soon after a nest, if a scalar condition holds. They need not be valid."""

    memory: Memory
    offset: Expr
    condition: Expr = TRUE


def extent(axis: Expr) -> int:
    return axis.bounds[1] + 1


@dataclass
class Nest:
    """Effects at every index of a box. At each index, all values are read before any effect.

    Each axis runs over its variable's bounds, outermost first, and the last is the vector axis.
    """

    axes: tuple[Var, ...]
    effects: list[Update]
    ordered: bool = False
    """The indices must be visited in row-major order."""
    transposing: bool = False
    """The reads are dense along the last axis but one, so square blocks are transposed in registers."""
    is_scalar: bool = False
    """It goes an element at a time, as suits a thin border."""
    is_one_step: bool = False
    """Its only axis is a power of two, and goes as one vector of that many lanes."""
    is_minor: bool = False
    """It takes so little of the time that its code had better be short than quick."""
    is_prefetched: bool = False
    """Something else already prefetches what it reads."""
    prefetches: Sequence[Hint] = ()
    rider: Update | None = None
    """Another block's write, which goes first in each step of the interior that starts under its mask."""

    @property
    def inputs(self) -> list[Expr]:
        return [expr for effect in self.effects for expr in effect.inputs]

    def masked(self, mask: Expr) -> Nest:
        return replace(self, effects=[each._replace(mask=each.mask & mask) for each in self.effects])

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> Nest:
        effects = [effect.mapped(rewrite) for effect in self.effects]
        prefetches = [hint._replace(offset=rewrite(hint.offset)) for hint in self.prefetches]
        rider = self.rider and self.rider.mapped(rewrite)
        return replace(self, effects=effects, prefetches=prefetches, rider=rider)


@dataclass
class Let:
    variable: Var
    value: Expr


@dataclass
class If:
    condition: Expr
    then: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)


@dataclass
class For:
    """Runs the body for start, start + step, ... below stop, while `proceed` holds before each turn."""

    variable: Var
    start: Expr
    stop: Expr
    step: Expr
    proceed: Expr = TRUE
    body: list[Statement] = field(default_factory=list)


@dataclass
class RoutineCall:
    """A call of a generated routine, such as the matmul micro-kernel. `routine` describes which."""

    routine: Hashable
    arguments: list[Expr]
    source: SourceWork | None = None


@dataclass
class Multiply:
    """Adds the matrix product `a @ b` to `memory[offset]`, or writes it there if `fresh`.

    `a`, `b` and `offset` are each an expression of the index of its own shape. Each matrix of the result lies
    whole, by rows or by columns. `expand_products` replaces the statement with packing and routines.
    """

    a: Expr
    b: Expr
    memory: Memory
    offset: Expr
    shapes: tuple[Shape, Shape, Shape]
    """Those of `a`, `b` and the result."""
    ranges: list[tuple[Expr, Expr]]
    """The rows, terms and columns that take part."""
    fresh: Expr
    source: SourceWork | None = None
    continues: bool = False
    """The next turn of a loop takes the terms that follow these."""

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> Multiply:
        a, b, offset, fresh = map(rewrite, (self.a, self.b, self.offset, self.fresh))
        ranges = [(rewrite(start), rewrite(stop)) for start, stop in self.ranges]
        return replace(self, a=a, b=b, offset=offset, ranges=ranges, fresh=fresh)


@dataclass
class Report:
    """A print, or a failed check, which ends the launch. `site` is its place in `Function.reports()`."""

    site: int
    values: list[Expr]
    fatal: bool


Statement = Nest | Let | If | For | RoutineCall | Multiply | Report


def inputs_of(statement: Statement) -> list[Expr]:
    """The expressions of the statement itself, without those of statements inside it."""
    match statement:
        case Nest():
            return statement.inputs
        case Let():
            return [statement.value]
        case If():
            return [statement.condition]
        case For():
            return [statement.start, statement.stop, statement.step, statement.proceed]
        case RoutineCall():
            return statement.arguments
        case Multiply(a, b, _, offset, _, ranges, fresh):
            return [a, b, offset, fresh, *(end for ends in ranges for end in ends)]
        case Report():
            return statement.values


def with_inputs(statement: Statement, rewrite: Callable[[Expr], Expr]) -> Statement:
    """The statement with its own expressions rewritten. It shares the lists of statements inside it."""
    match statement:
        case Nest() | Multiply():
            return statement.mapped(rewrite)
        case Let():
            return replace(statement, value=rewrite(statement.value))
        case If():
            return replace(statement, condition=rewrite(statement.condition))
        case For():
            start, stop, step, proceed = map(rewrite, inputs_of(statement))
            return replace(statement, start=start, stop=stop, step=step, proceed=proceed)
        case RoutineCall():
            return replace(statement, arguments=list(map(rewrite, statement.arguments)))
        case Report():
            return replace(statement, values=list(map(rewrite, statement.values)))


def read_by(statement: Statement) -> set[Memory]:
    return {memory for expr in inputs_of(statement) for memory in expr.memories}


def written_by(statement: Statement) -> set[Memory]:
    """What a nest or a product writes. A routine is known only by the addresses that it reads."""
    if isinstance(statement, Multiply):
        return {statement.memory}
    effects = statement.effects if isinstance(statement, Nest) else []
    return {effect.memory for effect in effects} | {
        effect.result.memory for effect in effects if effect.result
    }


def used_by(statement: Statement) -> set[Memory]:
    return read_by(statement) | written_by(statement)


def places_of(statement: Statement) -> list[tuple[Memory, Expr]]:
    """The memory and the offset of each read, and then of each write."""
    found = [(read.memory, read.offset) for read in reads(inputs_of(statement))]
    if isinstance(statement, Multiply):
        found.append((statement.memory, statement.offset))
    for effect in statement.effects if isinstance(statement, Nest) else ():
        found.append((effect.memory, effect.offset))
    return found


def is_check(statement: Statement) -> bool:
    """Whether it does nothing but stop the block on some condition."""
    match statement:
        case If(_, [*steps, last], []) | For(body=[*steps, last]):
            is_fault = isinstance(last, Report) and last.fatal
            return (is_fault or is_check(last)) and all(
                _serves_check(each) or is_check(each) for each in steps
            )
    return False


def _serves_check(statement: Statement) -> bool:
    if isinstance(statement, Nest):
        return all(
            e.memory.count == 1 and e.source and e.source.op.name == "check" for e in statement.effects
        )
    return isinstance(statement, Let)


def bodies_of(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, If):
        return [statement.then, statement.otherwise]
    return [statement.body] if isinstance(statement, For) else []


def within(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, before those inside it."""
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from within(inner)


def mentions_in(body: Sequence[Statement]) -> Counter[Memory]:
    """How many statements use each memory."""
    return Counter(memory for each in within(body) for memory in used_by(each))


def all_bodies(body: list[Statement]) -> Iterator[list[Statement]]:
    """Each list of statements, after those inside it. A pass may change the list that it is given."""
    for statement in body:
        for inner in bodies_of(statement):
            yield from all_bodies(inner)
    yield body


@dataclass
class Program:
    parameters: list[Var]
    """One for each slot of the kernel's arguments; a buffer's is its address."""
    block_index: tuple[Var, ...]
    grid: tuple[Var, ...]
    body: list[Statement]
    has_next_block: Var = field(default_factory=lambda: Var("has_next_block", bool_))
    """Whether this thread goes straight on to another block."""
    setup: list[Statement] = field(default_factory=list)
    """Runs once, before a thread's share of the blocks."""
    blocks_left: Var = field(default_factory=lambda: Var("blocks_left", bounds=(1, MAX_BLOCKS)))
    """How many the thread expects to run in this launch, from this one on."""
    resumes: Var = field(default_factory=lambda: Var("resumes", bool_))
    """Whether the thread's last share put off the ending. Scratch that setup and ending use is unchanged."""
    ending: list[Statement] = field(default_factory=list)
    """Runs after a thread's last share, even if a block failed or was stopped."""
