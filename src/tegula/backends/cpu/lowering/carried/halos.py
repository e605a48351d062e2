"""Copies the patch that a loop's taps read, with its padding, so that no tap meets an edge.

Weights that are worked out from the turn go into a table likewise, since each strip would repeat that work.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tegula.backends.cpu.loops import Memory, Nest, Read, Update, extent
from tegula.backends.cpu.lowering.carried.tile_loops import Pass, TileLoop, costly_scalars
from tegula.backends.cpu.lowering.indices import index_of, inside, row_major, variables
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import rewritten
from tegula.ir.index import Const, Expr, Sum, Var, apply, every, substitute, walk

_LEAST_TAPS = 3
_MOST_HALOS = 4
_MOST_PHASES = 16
# The room for each loop whose length is known only at run time, when there are one, two or three.
_ROOM = 1024, 64, 16
_MOST_ELEMENTS = 1 << 17


class _Slide(NamedTuple):
    """Every so many turns, its phases, move a value by a step along an axis."""

    axis: Var
    step: int
    phases: int


class Halos:
    def __init__(self, loop: TileLoop, wanted: dict[Var, Expr], writer: Writer) -> None:
        self.copies: list[Nest] = []
        self.tests: list[Expr] = []
        """What must hold for the copies to be made."""
        self._loop, self._wanted, self._writer = loop, wanted, writer

    def reading(self, update: Pass) -> Nest:
        """The nest of a pass, with its taps read from copies."""
        nest, loop = update.nest.mapped(self._loop.plain), self._loop
        counts = {each.variable: loop.plain(each.stop) for each in update.loops}
        found: dict[Expr, Expr] = {}

        def has_taps(node: Expr) -> bool:
            return any(memory.origins for memory in node.memories) and not node.variables.isdisjoint(counts)

        # A walk asks whether to enter a node after it has given it.
        for node in walk(nest.inputs, lambda n: has_taps(n) and n not in found and not isinstance(n, Read)):
            is_known = node.variables & loop.defined <= counts.keys() and node.memories.isdisjoint(
                loop.changed
            )
            may_copy = update.is_regular and is_known and len(self.copies) < _MOST_HALOS
            if may_copy and has_taps(node) and (copy := self._copied(node, nest, counts)):
                found[node] = copy
        for node in costly_scalars(nest) if found and update.is_regular else ():
            if node.variables & loop.defined <= counts.keys() and not node.memories:
                found[node] = self._tabulated(node, nest, counts)
        # Only a loop that has a turn has checked what it reads.
        self.tests += [count > 0 for count in counts.values() if found]
        return rewritten(nest, found)

    def _copied(self, tap: Expr, nest: Nest, counts: dict[Var, Expr]) -> Expr | None:
        """The read of a copy, if the turns only slide the value along the axes."""
        axes = [axis for axis in nest.axes if axis in tap.variables]
        most = _room({turn: count for turn, count in counts.items() if turn in tap.variables})
        slides = {turn: slide for turn in most if (slide := _slide(tap, turn, axes))}
        if len(slides) < len(most) or min(most.values()) < 1:
            return None
        tests = [counts[turn] <= most[turn] for turn in most]
        fitted = {turn: self._fitted(counts[turn], most[turn]) for turn in most}
        index: list[Var] = []
        places, moved, mask, rounds = [], {}, [], {}
        for turn, slide in slides.items():
            if (phases := slide.phases) > 1:
                # From here on the turn counts whole rounds of the phases, each of which has its own copy.
                phase = Var(f"phase{len(index)}", bounds=(0, phases - 1))
                tap, rounds[turn] = substitute(tap, {turn: phases * turn + phase}), turn // phases
                index.append(phase)
                places.append(turn % phases)
                mask.append(inside(phase, Const(0), fitted[turn]))
                most[turn], fitted[turn] = -(-most[turn] // phases), (fitted[turn] - phase - 1) // phases + 1
        if math.prod(most.values()) < _LEAST_TAPS:
            return None
        for axis in axes:
            steps = {turn: slide.step for turn, slide in slides.items() if slide.axis is axis}
            before = sum(max(-step, 0) * (most[turn] - 1) for turn, step in steps.items())
            reach = sum(abs(step) * (most[turn] - 1) for turn, step in steps.items())
            shift = sum((step * turn for turn, step in steps.items()), Const(before))
            places.append(axis + substitute(shift, rounds))
            index.append(position := Var(axis.name, bounds=(0, extent(axis) + reach - 1)))
            moved[axis] = position - shift
            # Another bound on the last axis would cost each row more than it saves.
            length = (self._wanted.get(axis) if axis is not nest.axes[-1] else None) or Const(extent(axis))
            start, stop = (
                sum(
                    (side(step, 0) * (fitted[t] - 1) for t, step in steps.items()),
                    end,
                )
                for side, end in ((min, Const(before)), (max, before + length))
            )
            mask.append(inside(position, start, stop))
        value, shape = substitute(tap, moved), tuple(map(extent, index))
        if not value.variables.isdisjoint(counts) or math.prod(shape) > _MOST_ELEMENTS:
            return None
        self.tests += tests
        memory = self._keep(value, index, every(mask), nest, "the patch that a loop's taps read")
        return Read(memory, row_major(places, shape))

    def _tabulated(self, weight: Expr, nest: Nest, counts: dict[Var, Expr]) -> Expr:
        most = _room({turn: count for turn, count in counts.items() if turn in weight.variables})
        shape = tuple(most.values())
        if not shape or min(shape) < 2 or math.prod(shape) > _MOST_ELEMENTS:
            return weight
        index = dict(zip(most, variables(index_of(shape))))
        mask = every(inside(index[turn], Const(0), self._fitted(counts[turn], most[turn])) for turn in most)
        self.tests += [counts[turn] <= most[turn] for turn in most]
        memory = self._keep(substitute(weight, index), [*index.values()], mask, nest, "the weights of taps")
        return Read(memory, row_major([*most], shape))

    def _keep(self, value: Expr, index: Sequence[Var], mask: Expr, user: Nest, reason: str) -> Memory:
        shape, self._writer.source = tuple(map(extent, index)), user.effects[0].source
        memory = self._writer.scratch(value.dtype, shape, reason)
        copy = Update("write", memory, row_major(index, shape), value, mask, source=self._writer.source)
        self.copies.append(Nest(tuple(index), [copy]))
        return memory

    @staticmethod
    def _fitted(count: Expr, most: int) -> Expr:
        """The same number where the tests hold, with bounds that keep arithmetic on it from wrapping."""
        return apply("maximum", apply("minimum", count, most), 1)


def _room(counts: dict[Var, Expr]) -> dict[Var, int]:
    """How many turns of each loop a copy serves."""
    room = _ROOM[min(len(counts), len(_ROOM)) - 1]
    return {turn: int(count.constant or min(count.bounds[1], room)) for turn, count in counts.items()}


def _slide(tap: Expr, turn: Var, axes: Sequence[Var]) -> _Slide | None:
    return min(_slides(tap, turn, axes), key=attrgetter("phases"), default=None)


def _slides(tap: Expr, turn: Var, axes: Sequence[Var]) -> Iterator[_Slide]:
    """Guesses at the axis that a turn moves a value along, and how far. Its places must leave no gaps."""
    for node in walk([tap], lambda node: turn in node.variables):
        for product, coefficient in node.terms.items() if isinstance(node, Sum) else ():
            for axis in axes if turn in product else ():
                wanted = {axis if factor is turn else factor for factor in product}
                for other, along in node.terms.items():  # type: ignore[attr-defined]
                    step, spare = divmod(coefficient, along)
                    if set(other) == wanted and not spare and abs(step) <= extent(axis):
                        yield _Slide(axis, step, 1)
                    phases, spare = divmod(abs(along), abs(coefficient))
                    if set(other) == wanted and not spare and 1 < phases <= _MOST_PHASES:
                        yield _Slide(axis, coefficient * phases // along, phases)
