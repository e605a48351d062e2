"""Chooses, for each tile in scratch, the axis along which its elements are adjacent.

Tiles start out row-major. A nest is quick when all that it touches is dense along one axis, so one tile
seldom gains by turning alone. A trial therefore turns a tile and all that must follow it, and stands if the
nests and products around them then cost less.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tegula.backends.cpu.loops import (
    Address,
    Memory,
    Multiply,
    Nest,
    Program,
    Read,
    Statement,
    all_bodies,
    inputs_of,
    places_of,
    reads,
    used_by,
    with_inputs,
)
from tegula.backends.cpu.lowering.estimates import TERM, Place, product_cost, product_places, weighted
from tegula.backends.cpu.lowering.plans import Motion, Planner
from tegula.backends.cpu.target import Target
from tegula.ir.index import Expr, substitute, walk
from tegula.ir.index.polynomials import from_terms, terms_of

Turns = Mapping[Memory, int | None]
"""The axis that each tile has innermost. With None, or if it is not there, it is row-major."""
_LEAST_GAIN = 0.02


def choose_layouts(program: Program, target: Target) -> None:
    statements = list(weighted(program.body))
    users = [_User(each, weight, target) for each, weight in statements if _is_user(each)]
    search = _Search(users, [statement for statement, _ in statements])
    if turns := {memory: axis for memory, axis in search.run().items() if axis is not None}:
        for body in all_bodies(program.body):
            body[:] = [_with_turns(statement, turns) for statement in body]


def _is_user(statement: Statement) -> bool:
    return isinstance(statement, Multiply) or (isinstance(statement, Nest) and bool(statement.axes))


def _turned(memory: Memory, offset: Expr, axis: int | None) -> Expr | None:
    """Where an element lies once an axis is innermost, if its offset shows its position on that axis."""
    if axis is None:
        return offset
    length, inner = memory.shape[axis], math.prod(memory.shape[axis + 1 :])
    parts: list[Expr] = []
    for size in inner, length:
        terms = terms_of(offset)
        low = from_terms((product, c) for product, c in terms.items() if product and c % size)
        low += (terms.get((), 0) + low.bounds[0]) % size - low.bounds[0]
        if size == length and len(parts) == 1 and length * inner == memory.count:
            low = offset
        elif low.bounds[0] < 0 or low.bounds[1] >= size:
            return None
        parts.append(low)
        offset = from_terms((product, c // size) for product, c in terms_of(offset - low).items())
    return (offset * inner + parts[0]) * length + parts[1]


class _User:
    """A nest or a product."""

    def __init__(self, statement: Statement, weight: float, target: Target) -> None:
        self.statement, self.weight, self.target = statement, weight, target
        self.memories = [memory for memory, _ in places_of(statement) if len(memory.shape) > 1]
        self._planner: Planner | None = None
        self._accesses: dict[tuple[int, int | None], Motion] = {}
        self._costs: dict[tuple[int | None, ...], float] = {}
        self._places: list[Place] = []

    def places(self) -> list[Place]:
        statement = self.statement
        if isinstance(statement, Nest) and not self._planner:
            self._planner = Planner(statement, self.target)
            self._places = [(memory, at, statement.axes, w) for memory, at, w in self._planner.places]
        elif isinstance(statement, Multiply) and not self._places:
            self._places = product_places(statement)
        return self._places

    def access(self, number: int, axis: int | None) -> Motion:
        if (number, axis) not in self._accesses:
            memory, offset, axes, is_write = self.places()[number]
            turned = _turned(memory, offset, axis)
            assert turned is not None
            self._accesses[number, axis] = Motion.of(memory, turned, axes, is_write)
        return self._accesses[number, axis]

    def cost(self, turns: Turns) -> float:
        key = tuple(turns.get(memory) for memory, *_ in self.places())
        if key not in self._costs:
            accesses = [self.access(*each) for each in enumerate(key)]
            if isinstance(self.statement, Multiply):
                self._costs[key] = product_cost(self.statement, accesses, self.target)
            elif self._planner:
                self._costs[key] = self._planner.best(accesses).cost
        return self.weight * self._costs[key]

    def followers(
        self, memory: Memory, axis: int | None, choices: Mapping[Memory, list[int | None]]
    ) -> Iterator[tuple[Memory, int | None]]:
        """The turns that make other tiles dense along the same loop as this one."""
        places = self.places()
        own = (self.access(number, axis) for number, place in enumerate(places) if place[0] is memory)
        dense = {
            each for access in own for each, step in access.steps.items() if step == 1 and each.name != TERM
        }
        for number, (other, *_) in enumerate(places):
            for choice in choices.get(other, ()):
                if any(self.access(number, choice).steps.get(each) == 1 for each in dense):
                    yield other, choice
                    break


class _Search:
    def __init__(self, users: Sequence[_User], statements: Sequence[Statement]) -> None:
        self.users: dict[Memory, list[_User]] = defaultdict(list)
        for user in users:
            for memory in dict.fromkeys(user.memories):
                self.users[memory].append(user)
        self.choices: dict[Memory, list[int | None]] = {
            memory: [None, *[axis for axis, n in enumerate(memory.shape) if n > 1][:-1]]
            for memory in self.users
        }
        self.choices = {memory: axes for memory, axes in self.choices.items() if len(axes) > 1}
        for statement in statements if self.choices else ():
            self._rule_out(statement)
        self.turns: dict[Memory, int | None] = {}

    def _rule_out(self, statement: Statement) -> None:
        for node in walk(inputs_of(statement), lambda node: node.memories):
            if isinstance(node, Address):
                self.choices.pop(node.memory, None)
        for effect in statement.effects if isinstance(statement, Nest) else ():
            if effect.result:
                self.choices.pop(effect.result.memory, None)
        for memory, offset in places_of(statement):
            if axes := self.choices.get(memory):
                axes[:] = [axis for axis in axes if _turned(memory, offset, axis) is not None]

    def run(self) -> Turns:
        tried: set[tuple[Memory, int | None]] = set()
        for memory, axes in self.choices.items():
            for axis in axes[1:]:
                if (memory, axis) not in tried:
                    group = self._group(memory, axis)
                    tried |= group.items()
                    self._try(group)
        for memory, axes in self.choices.items():
            for axis in axes:
                self._try({memory: axis})
        return self.turns

    def _group(self, memory: Memory, axis: int | None) -> Turns:
        group, pending = {memory: axis}, [memory]
        for each in pending:
            for user in self.users[each]:
                for other, choice in user.followers(each, group[each], self.choices):
                    if other not in group:
                        group[other] = choice
                        pending.append(other)
        return group

    def _try(self, change: Turns) -> None:
        moved = [memory for memory, axis in change.items() if axis != self.turns.get(memory)]
        users = dict.fromkeys(user for memory in moved for user in self.users[memory])
        trial = {**self.turns, **change}
        if users and _total(users, trial) < (1 - _LEAST_GAIN) * _total(users, self.turns):
            self.turns = trial


def _total(users: Iterable[_User], turns: Turns) -> float:
    return sum(user.cost(turns) for user in users)


def _with_turns(statement: Statement, turns: Turns) -> Statement:
    if turns.keys().isdisjoint(used_by(statement)):
        return statement
    moved: dict[Expr, Expr] = {}
    rewrite = partial(substitute, replacements=moved, memo={})

    def place(memory: Memory, offset: Expr) -> Expr:
        return _turned(memory, offset, turns.get(memory)) or offset

    for read in sorted(reads(inputs_of(statement)), key=lambda read: read.depth):
        if read.memory in turns:
            moved[read] = Read(read.memory, *map(rewrite, (place(read.memory, read.offset), *read.args[1:])))
    if isinstance(statement, Multiply):
        statement = replace(statement, offset=place(statement.memory, statement.offset))
    if isinstance(statement, Nest):
        effects = [each._replace(offset=place(each.memory, each.offset)) for each in statement.effects]
        statement = replace(statement, effects=effects)
    return with_inputs(statement, rewrite)
