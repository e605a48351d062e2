"""Random nests of the CPU's loop IR, against NumPy: `python -m tests.fuzz.nests FIRST LAST`.

Each array ends where its accesses do, next to an unreadable page.
"""

import ctypes
import functools
import math
import random
import sys

import numpy as np

from tegula.backends.cpu import abi
from tegula.backends.cpu.emit.kernel import emit_kernel
from tegula.backends.cpu.llvm.machine import emit_object
from tegula.backends.cpu.loops import Memory, Nest, Program, Read, Update, extent
from tegula.backends.cpu.lowering.indices import inside
from tegula.backends.cpu.native.loader import LoadedCode
from tegula.backends.cpu.target import Target, host_target, named_target
from tegula.ir import types
from tegula.ir.index import TRUE, Const, Sum, Var, apply, nonnegative
from tests.fuzz.arrays import Array, Guarded

_DTYPES = [types.uint8, types.uint8, types.int16, types.int32, types.float32, types.float64, types.int64]
_WIDTHS = [2, 3, 4, 5, 8, 13, 16, 24, 32, 33, 40, 64, 130, 300, 1100]
_FUNCTIONS = {"mul": np.multiply, "nonnegative": lambda x: x >= 0}
_FUNCTIONS["every"] = lambda *parts: functools.reduce(np.logical_and, parts)


class _AsIfAvx512(Target):
    """The code for AVX-512, which LLVM then fits to this machine."""

    has_avx512 = True
    vector_bytes = 16


def _targets():
    host = host_target()
    return (
        [host, host, named_target("x86-64"), _AsIfAvx512(*named_target("x86-64"))] if host.is_x86 else [host]
    )


class Case:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        pick = self.pick = lambda *choices: self.random.choice(choices)
        self.target, self.dtype = pick(*_targets()), pick(*_DTYPES)
        self.row = Var("i1", bounds=(0, pick(2, 3, 9, 20, 70) - 1))
        self.column = Var("i0", bounds=(0, pick(*_WIDTHS) - 1))
        self.values = dict(zip((self.row, self.column), np.ogrid[: extent(self.row), : extent(self.column)]))
        self.parameters, self.contents, self.before, self.after = {}, {}, [], []
        self.arrays = {}
        terms = [term for _ in range(pick(1, 1, 2)) for term in pick(*[self._strided] * 3, self._gathered)()]
        effects = pick(self._writes, self._writes, self._sums, self._scatter)(terms)
        self.nest = Nest((self.row, self.column), effects, effects[0].offset.memories != frozenset())
        self.nest.is_scalar = pick(*[False] * 11, True)

    def _scalar(self, value, bounds=None):
        variable = Var(f"p{len(self.parameters)}", bounds=bounds)
        self.parameters[variable] = self.values[variable] = value
        return variable

    def _memory(self, count, dtype=None, limit=4):
        dtype, name = dtype or self.dtype, f"m{len(self.contents)}"
        address = self._scalar(0, types.int64.limits)
        array = Memory(name, dtype, dtype.itemsize, address=address, origins=frozenset([name]))
        self.arrays[array] = self.contents[array] = self.numbers.integers(0, limit, count).astype(dtype.numpy)
        if count == 1 or self.pick(True, False):
            return array
        scratch, item = Memory(f"t{name}", dtype, dtype.itemsize, count), Var("i0", bounds=(0, count - 1))
        self.contents[scratch] = self.contents[array]
        self.before.append(Nest((item,), [Update("write", scratch, item, Read(array, item))], is_scalar=True))
        self.after.append(Nest((item,), [Update("write", array, item, Read(scratch, item))], is_scalar=True))
        return scratch

    def _mask(self):
        width, pick, column = extent(self.column), self.pick, self.column
        start = self._scalar(pick(0, 0, 1, self.random.randrange(width)), (0, width))
        stop = self._scalar(pick(width, width, width - 1, self.random.randint(0, width)), (0, width))
        kind = pick("none", "none", "end", "end", "ends", "ends", "rows", "slanted", "data")
        if kind == "data":
            return self._flags(column)
        if kind == "rows":
            return inside(column, Const(0), stop) & self._flags(self.row)
        if kind == "slanted":
            return inside(column + self.row - 1, start, stop)
        return TRUE if kind == "none" else inside(column, start if kind == "ends" else Const(0), stop)

    def _flags(self, axis):
        flags = self._memory(extent(axis), types.int32)
        return nonnegative(apply("convert", Read(flags, axis), dtype=types.int64) - 1)

    def _accesses(self, stride, members, pitch, mask):
        """A memory that holds no more than the mask needs, and the offset of each member."""
        offsets = [self.row * pitch + self.column * stride + member for member in members]
        touched = np.concatenate([self._box(offset)[self._box(mask)] for offset in offsets])
        low, high = (int(touched.min()), int(touched.max())) if len(touched) else (0, 0)
        return self._memory(high - low + 1), [offset - low for offset in offsets]

    def _strided(self):
        stride, mask = self.pick(1, 1, 1, 1, 2, 3, 3, 4, 5, 6, 8, 11, -1, -3, 0), self._mask()
        span = range(self.pick(1, 1, 2) * max(abs(stride), 1))
        members = self.pick(span[: abs(stride) or 1], self.random.sample(span, self.pick(1, len(span))))[:8]
        memory, offsets = self._accesses(stride, members, self.pick(0, 1, 7, 50), mask)
        return [Read(memory, offset, mask, Const(self.pick(0, 2), self.dtype)) for offset in offsets]

    def _index(self, count):
        """An index from data, and a mask that keeps it below `count`."""
        dtype, mask = self.pick(types.uint8, types.int32, types.int64), self._mask()
        axis = self.pick(self.column, self.column, self.row)
        limit = min(self.pick(count, count + 2), 256 if dtype is types.uint8 else 10**6)
        index = apply("convert", Read(self._memory(extent(axis), dtype, limit), axis), dtype=types.int64)
        if limit > count or self.pick(True, False):
            mask &= inside(index, Const(0), self._scalar(count))
        return index, mask

    def _gathered(self):
        count = self.pick(3, 8, 16, 27, 60, 256, 1000)
        (index, mask), memory = self._index(count), self._memory(count)
        return [Read(memory, index, mask, Const(self.pick(0, 2), self.dtype))]

    def _values(self, terms, count):
        mixed = [terms[number % len(terms) :: count] for number in range(count)]
        values = [functools.reduce(lambda a, b: a + a + b, some) for some in mixed]
        return [self.pick(value, value * terms[0]) for value in values]

    def _writes(self, terms):
        stride, mask = self.pick(1, 1, 1, 1, 2, 3, 3, 4, 5, 7, 8, -1, -2), self._mask()
        members = self.random.sample(range(abs(stride)), self.pick(*[abs(stride)] * 3, 1))
        pitch = abs(stride) * extent(self.column) + self.pick(0, 3)
        memory, offsets = self._accesses(stride, members, pitch, mask)
        values = self._values(terms, len(offsets))
        if self.pick(False, False, False, True):
            values = [value + Read(memory, offset, mask) for value, offset in zip(values, offsets[::-1])]
        return [Update("write", memory, offset, value, mask) for offset, value in zip(offsets, values)]

    def _sums(self, terms):
        stride, mask = self.pick(0, 0, 1, 1, 1, 3), self._mask()
        members = self.pick([0], [0], [0], [0, 1, 2], [0, 0])
        memory, offsets = self._accesses(stride, members, self.pick(0, 0, 1, 7), TRUE)
        pairs = zip(offsets, self._values(terms, len(offsets)))
        combine = self.pick("add", "add", "maximum")
        return [Update("accumulate", memory, offset, value, mask, combine) for offset, value in pairs]

    def _scatter(self, terms):
        count = self.pick(5, 200)
        (index, mask), memory = self._index(count), self._memory(count)
        return [Update("write", memory, index, self._values(terms, 1)[0], mask)]

    def _box(self, expr):
        return np.broadcast_to(self._evaluate(expr), (extent(self.row), extent(self.column)))

    def _evaluate(self, expr):
        if expr.constant is not None or isinstance(expr, Var):
            return np.asarray(self.values.get(expr, expr.constant), expr.dtype.numpy)
        args = [self._evaluate(arg) for arg in expr.args]
        if isinstance(expr, Sum):
            known = dict(zip(expr.args, args))
            return sum(math.prod(map(known.get, product), start=c) for product, c in expr.terms.items())
        if isinstance(expr, Read):
            return np.where(args[1], self.contents[expr.memory][np.where(args[1], args[0], 0)], args[2])
        if expr.name == "convert":
            return args[0].astype(expr.dtype.numpy)
        return (_FUNCTIONS.get(expr.name) or getattr(np, expr.name))(*args)

    def expected(self):
        results = {memory: values.copy() for memory, values in self.arrays.items()}
        for effect in self.nest.effects:
            chosen = self._box(effect.mask)
            offsets, values = self._box(effect.offset)[chosen], self._box(effect.value)[chosen]
            result = next(results[m] for m in results if self.contents[m] is self.contents[effect.memory])
            (np.put if effect.kind == "write" else getattr(np, effect.combine).at)(result, offsets, values)
        return results

    def run(self):
        program = Program(
            list(self.parameters),
            tuple(map(Var, ("x", "y", "z"))),
            tuple(map(Var, ("nx", "ny", "nz"))),
            [*self.before, self.nest, *self.after],
        )
        text, scratch_bytes = emit_kernel(program, self.target)
        code = LoadedCode(emit_object(text, Target(*self.target)), [abi.ENTRY])
        run = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 7)(code.addresses[abi.ENTRY])
        for at_end in False, True:
            arrays = {m: _guarded(values, at_end) for m, values in self.arrays.items()}
            scalars = self.parameters | {m.address: each.array.ctypes.data for m, each in arrays.items()}
            slots = np.array([1, 1, 1, 0, *scalars.values()])
            scratch = _guarded(np.full(-(-scratch_bytes // 64) * 64 + 64, 255, np.uint8), at_end)
            assert run(slots.ctypes.data, 0, 1, scratch.array.ctypes.data, 0, 0, 0) == abi.Status.DONE
            yield {memory: each.release() for memory, each in arrays.items()}


def _guarded(values, at_end):
    return Guarded(Array(values.dtype.name, values.shape), values, at_end)


def check(seed):
    case = Case(seed)
    expected = case.expected()
    for results in case.run():
        for memory, (values, is_intact) in results.items():
            assert is_intact, f"seed {seed} writes outside {memory.name}"
            tolerance = 1e-5 * memory.dtype.is_float
            np.testing.assert_allclose(values, expected[memory], tolerance, err_msg=f"seed {seed}")


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end="\r", flush=True)
        check(seed)
