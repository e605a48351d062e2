"""From a seed to a kernel on ragged tiles, and its launches."""

import random
import re
from contextlib import contextmanager
from typing import NamedTuple

from tests.fuzz.choices import Choices
from tests.fuzz.edges.cases import Case, Launch
from tests.fuzz.edges.expressions import FOLD, TABLE
from tests.fuzz.edges.statements import accumulation, branch, effect, plain, recurrence, statement

_LAUNCHES = 4
_EXTENTS = [1, 2, 3, 4, 4, 4, 6, 8]


class Dimension(NamedTuple):
    """How long an axis of a tensor is."""

    role: str
    """Under a tile of this extent: "alike" to the others, "larger", "smaller" or "chunks".
    Otherwise "rows" for a dropped axis, or "fixed" for a table."""
    extent: int = 0


class Program(Choices):
    """Kernels know the offset `i`, the number of turns `n`, and a length `m`."""

    def __init__(self, seed, edits):
        super().__init__(seed, edits)
        self.lines, self.tensors, self.variables, self.counters = [], {}, {}, []
        self.depth = 0
        self.shape = tuple(self.pick(*_EXTENTS) for _ in range(self.pick(1, 1, 1, 2, 2, 2, 3)))
        self.wildness = self.pick(0, 0, 0.1, 0.3)
        """How often tiles that meet are not alike. NumPy can run most kernels that have none of this."""

    def line(self, text):
        self.lines.append("    " * (self.depth + 1) + text)

    @contextmanager
    def suite(self, header, counter=None):
        self.line(header)
        outer, length = (dict(self.variables), self.counters, self.depth), len(self.lines)
        self.counters, self.depth = [*self.counters, *[counter] * bool(counter)], self.depth + 1
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.variables, self.counters, self.depth = outer

    def name(self, prefix):
        name = f"{prefix}{self.random.randrange(10, 100)}"
        while name in self.tensors or any(name in line for line in self.lines):
            name += "_"
        return name

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def extent(self):
        return self.pick(*self.shape * 4, *_EXTENTS)

    def _tensor(self, prefix, dimensions):
        name = self.name(prefix)
        self.tensors[name] = dimensions
        return name

    def table(self, rank, prefix="table"):
        return self._tensor(prefix, [Dimension("fixed", TABLE)] * rank)

    def _placed(self, shape, role):
        return [Dimension(role, extent) for extent in shape], ["i" if extent > 1 else "0" for extent in shape]

    def load(self, shape, simplest=False):
        dimensions, offsets = self._placed(shape, "alike")
        is_padded = not shape or (not simplest and self.chance(0.12))
        k = self.pick(*self.counters) if self.counters and not simplest else None
        if shape and not simplest and self.chance(self.wildness / 2):
            offsets[self.axis(shape)] += self.pick(" - 1", " + 1", " + 2")
        if shape and k and self.chance(0.5):
            axis = self.axis(shape)
            if self.chance(0.3):
                offsets[axis] += f" - {k}"
            else:
                offsets[axis] += f" + {k} * {shape[axis]}"
                dimensions[axis] = Dimension("chunks", shape[axis])
        elif not shape or (not simplest and self.chance(0.7 if k else 0.15)):
            dimensions, offsets = [Dimension("rows"), *dimensions], [k or self.pick("0", "n - 1"), *offsets]
        place = f"{list(shape)}, offsets=[{', '.join(offsets)}]"
        return f"tg.load({self._tensor('x', dimensions)}, {place}{', pad_value=2' * is_padded})"

    def output(self, shape, keyword, role=None):
        """The tensor and the offsets of a write."""
        dimensions, offsets = self._placed(shape, role or self.pick(*["alike"] * 8, "smaller", "larger"))
        if not shape or self.chance(0.1):
            dimensions, offsets = [Dimension("rows"), *dimensions], [self.pick("0", *self.counters), *offsets]
        return f"{self._tensor('out', dimensions)}, {keyword}[{', '.join(offsets)}]"


def _launch(seed, tensors):
    choose = random.Random(seed).choice
    scalars = {
        "i": choose([0, 0, 0, 0, 0, 2, -1, -2]),
        "n": choose([0, 1, 2, 2, 2, 3, 3]),
        "m": choose(range(6)),
    }
    shortfall, variety = choose([0, 1, 1, 1, 2, 2, 3, 5, 99]), choose([0, 0, 0, 0.1, 0.3])

    def size(name, axis, role, extent):
        own = random.Random(f"{seed} {name} {axis}")
        is_odd = own.random() < variety
        if role == "fixed":
            return extent
        if role == "rows":
            return own.choice([0, 1, 2]) if is_odd else 3
        found = extent - shortfall + scalars["i"] if extent > 1 else 1
        spare = {"larger": shortfall + 1, "smaller": -1, "chunks": extent * max(scalars["n"] - 1, 0)}.get(
            role, 0
        )
        return min(max(found + spare + is_odd * own.choice([-2, -1, -1, 1, 2, -99]), 0), 4 * extent + 2)

    shapes = {
        name: tuple(size(name, axis, *dimension) for axis, dimension in enumerate(dimensions))
        for name, dimensions in tensors.items()
    }
    return Launch(scalars, shapes, seed)


def generate(seed, edits=None):
    """The case, and the program that wrote it."""
    p = Program(seed, edits)
    for _ in range(p.pick(0, 1, 1, 1, 2, 2, 3)):
        statement(p, plain, plain, branch, accumulation, accumulation, accumulation, recurrence)
    for _ in range(p.pick(1, 2, 2, 3)):
        statement(p, effect)
    body = "\n".join(p.lines) or "    pass"
    used = set(re.findall(r"\w+", body))
    tensors = {name: dimensions for name, dimensions in p.tensors.items() if name in used}
    source = f"{FOLD}\n\n@tg.jit\ndef kernel({', '.join([*tensors, 'i', 'n', 'm'])}):\n{body}\n"
    return Case(source, [_launch(seed * _LAUNCHES + number, tensors) for number in range(_LAUNCHES)]), p
