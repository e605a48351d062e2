"""A random kernel while it is being written: its lines, variables and arrays.

Every value is made so that all back ends must agree on it exactly. Floats may be anything where each step
rounds once. Where the order of a sum or a fused multiply-add could matter, they are whole numbers that are
known to be small enough. What is inexact by nature goes straight to an output of its own, with a tolerance.
"""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.fuzz.arrays import LAYOUTS, SMALL, Array
from tests.fuzz.cases import Launch
from tests.fuzz.choices import Choices
from tests.support import DTYPES, FLOATS

BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ["bool", "int32", "int64", "float32", "float64"])
BYTES = np.dtype("int8"), np.dtype("uint8")
ANY = math.inf
MIXED = "mixed"
"""The region of a tile that may have undefined elements, as when tiles whose regions differ are combined."""


class Tile(NamedTuple):
    text: str
    dtype: np.dtype | None
    """None if the generator leaves it to the rules of promotion."""
    shape: tuple[int, ...]
    bound: float = ANY
    """If finite, every element is a whole number of at most this magnitude."""
    region: str | None = None
    """None if nothing is absent. Tiles with one name here have one valid region."""

    def __str__(self):
        return self.text

    def then(self, suffix, **changes):
        return self._replace(text=self.text + suffix, **changes)

    def moved(self, suffix, shape):
        """After a shape operation that keeps a box a box."""
        region = self.region if self.region in (None, MIXED) else self.region + suffix
        return self.then(suffix, shape=tuple(shape), region=region)

    def to(self, dtype):
        if dtype is self.dtype:
            return self
        wraps = kind(dtype) == "u" and (self.dtype is None or kind(self.dtype) not in "ub")
        bound = ANY if wraps or self.bound > exact_up_to(dtype) else self.bound
        return self.then(f".to({spelled(dtype)})", dtype=dtype, bound=1 if dtype is BOOL else bound)

    def small(self, bound=SMALL):
        if self.bound <= bound:
            return self
        whole, shift = self.to(INT32), "" if kind(self.dtype) == "u" else f" - {SMALL // 2}"
        folded = whole._replace(text=f"({whole} % {SMALL + 1}{shift})")
        return folded.to(self.dtype)._replace(bound=SMALL)

    def filled(self, value=0):
        return self.then(f".fill({value})", region=None, bound=max(self.bound, 1)) if self.region else self


def kind(dtype):
    return "f" if dtype in FLOATS else dtype.kind


def spelled(dtype):
    return "tg.bool_" if dtype is BOOL else f"tg.{dtype.name}"


def exact_up_to(dtype):
    if kind(dtype) == "f":
        return 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
    return 1 if dtype is BOOL else np.iinfo(dtype).max


def joined(*tiles):
    regions = {tile.region for tile in tiles} - {None}
    return MIXED if len(regions) > 1 else next(iter(regions), None)


def own_region(shape):
    """The region of a block's own tile, in any array."""
    return f"own {shape}"


def listed(items):
    return f"[{', '.join(map(str, items))}]"


class Parameter(NamedTuple):
    """An array whose extent on each axis is about that of `array` times one of the launch's counts."""

    array: Array
    counts: tuple[str, ...]
    written: bool = False


class Program(Choices):
    """Kernels know `b`, the block's number, its row and column `r` and `c`, and the scalars `n`, `i`, `f`."""

    def __init__(self, seed, edits=None):
        super().__init__(seed, edits)
        self.lines = []
        self.indent = 1
        self.parameters = {}
        self.aliases = {}
        self.variables = {}
        self.counters = []
        """The variables of the loops around this point."""
        self.dtypes = [self.pick(*DTYPES, *[FLOAT32] * 6) for _ in range(self.pick(1, 1, 2, 3))]
        self.layouts = self.pick(["packed"], ["packed"] * 8 + LAYOUTS, LAYOUTS)
        self.shape = ()
        self.grid_rank = 0
        """0 for a kernel of one block, which may write anywhere."""
        self.favourites = []
        """The forms of expression that this kernel uses more than others."""

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    @contextmanager
    def suite(self, header, counter=None):
        self.line(header)
        variables, counters, length = dict(self.variables), self.counters, len(self.lines)
        self.indent, self.counters = self.indent + 1, [*counters, counter] if counter else counters
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.indent, self.variables, self.counters = self.indent - 1, variables, counters

    def name(self, prefix):
        name = f"{prefix}{self.random.randrange(100)}"
        while name in self.parameters or name in self.aliases or any(name in line for line in self.lines):
            name += "_"
        return name

    def let(self, tile, text=None):
        name = self.name("t")
        self.line(f"{name} = {text or tile}")
        self.variables[name] = tile._replace(text=name)
        return self.variables[name]

    def dtype(self, kinds="biuf", like=None):
        """A dtype of one of these kinds: `like` if it is one, or else mostly one that the kernel favours."""
        fitting = [each for each in self.dtypes if kind(each) in kinds and self.chance(0.9)]
        other = self.pick(*(fitting or [each for each in DTYPES if kind(each) in kinds]))
        return like if like is not None and kind(like) in kinds else other

    def index(self):
        """A small run-time integer, which may be negative."""
        return self.pick("n", "i", "i", "b % 3", "(n - i)", *self.counters * 3)

    def counts(self, rank):
        """How many tiles lie along each axis of an array in which each block has a tile of its own."""
        if self.grid_rank > 1 and rank > 1:
            return ("r", *["0"] * (rank - 2), "c")
        return ("b" if self.grid_rank else "0", *["0"] * (rank - 1))

    def own_tile(self, shape):
        return f"tile_id={listed(self.counts(len(shape)))}"

    def own_offsets(self, shape):
        counts = self.counts(len(shape))
        return [count if count == "0" else f"{count} * {n}" for count, n in zip(counts, shape or [1])]

    def array(self, dtype, shape, contents="small", counts=None, *, written=False, fresh=False, **options):
        """The name of an array of tiles of `shape`. Unless `fresh`, it may be one that is already in use."""
        layouts = [each for each in self.layouts if not (written and each == "broadcast")]
        options = {"layout": self.pick(*layouts)} | options
        array = Array(dtype.name, tuple(shape) or (1,), contents, **options)
        parameter = Parameter(array, tuple(counts or self.counts(len(shape))), written)
        name, reuse = self.name("y" if written else "x"), self.chance(0.8)
        alike = {
            known: known
            for known, other in self.parameters.items()
            if not known.endswith("only") and (other.array[:3], other[1:]) == (array[:3], parameter[1:])
        }
        if fresh or not (alike and reuse):
            name += "_only" * fresh
            self.parameters[name] = parameter
            return name
        original = self.member(alike)
        if self.chance(0.8):
            return original
        self.aliases[name] = original
        return name

    def masked(self, tile, has_own_place=False):
        """The value and the `mask=` of a write. Few would write an absent element, and so be refused."""
        is_safe = tile.region in (None, own_region(tile.shape) if has_own_place else None) or self.chance(
            0.02
        )
        if not is_safe and self.chance(0.5):
            tile, is_safe = tile.filled(1), True
        if is_safe:
            return tile, self.mask(tile.shape)
        # Not a variable that later statements know, since the tile may be inexact.
        name = self.name("w")
        self.line(f"{name} = {tile}")
        return tile._replace(text=name), f", mask=tg.full_like({name}, 1).fill(0) != 0"

    def mask(self, shape):
        if self.chance(0.8):
            return ""
        lanes = f"tg.arange({shape[-1]})" if shape else "b"
        tests = [f"{lanes} % 3 != {self.index()}", f"{lanes} < {self.index()} + {max(shape, default=0) // 2}"]
        return f", mask={self.pick(*tests, f'{self.index()} > 0')}"

    def store(self, tile, tensor, place=None):
        """Without a place, to the block's own tile."""
        tile, mask = self.masked(tile, place is None)
        self.line(f"tg.store({tile}, {tensor}, {place or self.own_tile(tile.shape)}{mask})")

    def output(self, tile, **tolerance):
        """Stores a tile in an array that nothing else touches."""
        self.store(tile, self.array(tile.dtype, tile.shape, written=True, fresh=True, **tolerance))

    def launch(self, seed, most_blocks):
        choose = random.Random(seed).choice
        grid = [choose([1, 2, 2, 3]) for _ in range(self.grid_rank)] or [1]
        if self.grid_rank == 1:
            grid = [choose([2, 3, 5, most_blocks])]
        counts = {
            "0": 1,
            "b": math.prod(grid),
            "r": grid[0],
            "c": math.prod(grid[1:]),
            "k": choose([1, 2, 3]),
        }
        is_ragged = choose([False, True, True])

        def extent(tile, count):
            """The same for all arrays, so that their tiles can have the same regions."""
            choose = random.Random(f"{seed} {tile} {count}").choice
            missing = choose([0, 0, 1, 1, 2, tile // 2, tile - 1, -2, choose([0, 0, 0, tile])]) * is_ragged
            return max(tile * counts[count] - missing, 0)

        arguments = {
            "n": choose([0, 1, 2, 2, 3, 3]),
            "i": choose([0, 0, 1, -1, 2, -3]),
            "f": choose([0.1, -2.5]),
        }
        for name, (array, axes, _) in self.parameters.items():
            arguments[name] = array._replace(shape=tuple(map(extent, array.shape, axes)))
        return Launch(tuple(grid), arguments | self.aliases, seed)
