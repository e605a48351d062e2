"""Copies the patch that a loop's taps read, with its padding, so that no tap meets an edge."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tegula.backends.cpu.loops import Nest, Read, Update, extent
from tegula.backends.cpu.lowering.carried.tile_loops import Pass, TileLoop
from tegula.backends.cpu.lowering.indices import inside, row_major
from tegula.backends.cpu.lowering.writer import Writer
from tegula.backends.cpu.ranges import rewritten
from tegula.ir.index import Const, Expr, Sum, Var, apply, every, substitute, walk

_LEAST_TAPS = 3
_MOST_HALOS = 4
# The room for each loop whose length is known only at run time, when there are one, two or three.
_ROOM = 1024, 64, 16
_MOST_ELEMENTS = 1 << 17


class Halos:
    def __init__(self, loop: TileLoop, writer: Writer) -> None:
        self.copies: list[Nest] = []
        self.tests: list[Expr] = []
        """What must hold for the copies to be made."""
        self._loop, self._writer = loop, writer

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
        # Only a loop that has a turn has checked what it reads.
        self.tests += [count > 0 for count in counts.values() if found]
        return rewritten(nest, found)

    def _copied(self, tap: Expr, nest: Nest, counts: dict[Var, Expr]) -> Expr | None:
        """The read of a copy, if the turns only slide the value along the axes."""
        axes = [axis for axis in nest.axes if axis in tap.variables]
        slides = {turn: next(_slides(tap, turn, axes), None) for turn in counts if turn in tap.variables}
        if not all(slides.values()):
            return None
        room = _ROOM[min(len(slides), len(_ROOM)) - 1]
        most = {turn: int(counts[turn].constant or min(counts[turn].bounds[1], room)) for turn in slides}
        if math.prod(most.values()) < _LEAST_TAPS or min(most.values()) < 1:
            return None
        places, index, moved, mask = [], [], {}, []
        for axis in axes:
            steps = {turn: slide[1] for turn, slide in slides.items() if slide and slide[0] is axis}
            before = sum(max(-step, 0) * (most[turn] - 1) for turn, step in steps.items())
            reach = sum(abs(step) * (most[turn] - 1) for turn, step in steps.items())
            shift = sum((step * turn for turn, step in steps.items()), Const(before))
            places.append(axis + shift)
            index.append(position := Var(axis.name, bounds=(0, extent(axis) + reach - 1)))
            moved[axis] = position - shift
            start, stop = (
                sum(
                    (side(step, 0) * (self._fitted(counts[t], most[t]) - 1) for t, step in steps.items()),
                    Const(end),
                )
                for side, end in ((min, before), (max, before + extent(axis)))
            )
            mask.append(inside(position, start, stop))
        value, shape = substitute(tap, moved), tuple(map(extent, index))
        if not value.variables.isdisjoint(counts) or math.prod(shape) > _MOST_ELEMENTS:
            return None
        source = self._writer.source = nest.effects[0].source
        memory = self._writer.scratch(tap.dtype, shape, "the patch that a loop's taps read")
        copy = Update("write", memory, row_major(index, shape), value, every(mask), source=source)
        self.copies.append(replace(nest, axes=tuple(index), effects=[copy]))
        self.tests += [counts[turn] <= most[turn] for turn in slides]
        return Read(memory, row_major(places, shape))

    @staticmethod
    def _fitted(count: Expr, most: int) -> Expr:
        """The same number where the tests hold, with bounds that keep arithmetic on it from wrapping."""
        return apply("maximum", apply("minimum", count, most), 1)


def _slides(tap: Expr, turn: Var, axes: Sequence[Var]) -> Iterator[tuple[Var, int]]:
    """Guesses at the axis that a turn moves a value along, and how far. Its places must leave no gaps."""
    for node in walk([tap], lambda node: turn in node.variables):
        for product, coefficient in node.terms.items() if isinstance(node, Sum) else ():
            for axis in axes if turn in product else ():
                wanted = {axis if factor is turn else factor for factor in product}
                for other, along in node.terms.items():  # type: ignore[attr-defined]
                    step, spare = divmod(coefficient, along)
                    if set(other) == wanted and not spare and abs(step) <= extent(axis):
                        yield axis, step
