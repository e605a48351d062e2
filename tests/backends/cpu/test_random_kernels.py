"""Random tile programs must do on the CPU exactly what they do in the interpreter, and touch nothing else.

TEGULA_TEST_SEEDS=1000:3000 runs other seeds than the usual few.
"""

import ctypes
import math
import mmap
import os
import random

import numpy as np
import pytest

import tegula as tg
from tests.support import kernel_of, small

SEEDS = range(*map(int, os.environ.get("TEGULA_TEST_SEEDS", "0:60").split(":")))


class Program:
    """Two tiles, `a` and `b`, of transposed shapes. All values stay small whole numbers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        rows, columns = self.pick([1, 2, 3, 5, 16, 17, 33]), self.pick([1, 2, 4, 7, 16, 19, 40, 64, 70])
        self.shapes = {"a": [rows, columns], "b": [columns, rows]}
        self.dtype = self.pick(["float32", "float32", "int32", "float64", "int64"])
        lines = [
            f"a = tg.load(x, {self.shapes['a']}, offsets=[i, j])",
            f"b = tg.zeros({self.shapes['b']}, x.dtype)",
        ]
        lines += [*self.block(2), "tg.store(a, p, offsets=[0, 0])", "tg.store(b.fill(-1), q, offsets=[0, 0])"]
        self.source = "\n".join(lines)

    def leaf(self, name, other):
        shape, pad = self.shapes[name], self.pick(["", ", pad_value=1", ", pad_value=1"])
        rows = f"tg.ramp(i, {self.pick([-1, 0, 1, 2])}, {shape[0]})[:, None]"
        columns = f"tg.ramp(j, 1, {shape[1]}) {self.pick(['', '// 3', '% 5', '// n', '% n', '* 2'])}"
        return self.pick(
            [
                name,
                f"{other}.T",
                f"tg.load(x, {shape}, offsets=[i + {self.pick([-2, 0, 1])}, j]{pad})",
                f"tg.load(y, {shape}, offsets=[j, i]{pad})",
                f"tg.arange({math.prod(shape)}).reshape({shape}).to(x.dtype) % 13",
                f"tg.gather(x, [{rows}, {columns}], pad_value=2)",
            ]
        )

    def tile(self, name, depth):
        other = "b" if name == "a" else "a"
        if not depth:
            return f"({self.leaf(name, other)})"
        p, q, turned = (
            self.tile(name, depth - 1),
            self.tile(name, self.random.randrange(depth)),
            self.tile(other, 0),
        )
        shape, axis, reduce = self.shapes[name], self.pick([0, 1]), self.pick(["sum", "max", "min", "argmax"])
        forms = [
            f"{p} + {q}",
            f"{p} - {q}",
            f"{p} * {q} % 7",
            f"tg.maximum({p}, {q})",
            f"tg.where({p} > 1, {q}, 2)",
        ]
        forms += [f"{turned}.T", f"{turned}.reshape({shape})", f"{p}[::-1]", f"{p}[:, ::-1]", f"{p}[0] + {q}"]
        forms += [f"tg.concat({p}, {q}, axis=1)[:, 1 : {shape[1] + 1}]", f"tg.concat({p}, {q})[::2]"]
        forms += [f"{p}.{reduce}({axis}, keep_dims=True).fill(0).clamp(-99, 99).to(x.dtype) + {q}"] * 3
        forms += [f"{p}.cumsum({axis}) % 9", f"{p}.sort({axis})", f"{p}.fill(3)", f"{p}.valid({axis}, n)"]
        forms += [f"(({p} % 3).fill(0) @ ({turned} % 3).fill(1) % 3) @ {q}.fill(0) % 5"] * 2
        return f"({self.pick(forms)})"

    def block(self, depth):
        for _ in range(self.pick([1, 2, 3])):
            name = self.pick("ab")
            simple = [
                f"{name} = {self.tile(name, self.pick([1, 2]))} % 11",
                f"{name} = {name} + {self.tile(name, 1)} % 5",
                f"a, b = {self.tile('a', 0)}, {self.tile('b', 0)}",
                f"tg.store({self.tile(name, 1)} % 11, y, offsets=[j, i])",
            ]
            nested = [
                "if n > i:",
                "if a.fill(0).sum() > 3:",
                "for i in range(n):",
                "for j in range(n, 0, -1):",
            ]
            line = self.pick(simple * 2 + nested * bool(depth))
            yield line
            if line.endswith(":"):
                yield from ("    " + inner for inner in self.block(depth - 1))


def guarded(array, at_end):
    """A copy that touches an unreadable page at one end, so that a stray access kills the test."""
    page, size = mmap.PAGESIZE, tg.ceildiv(array.nbytes, mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def outcome(kernel, backend, arrays, scalars):
    try:
        with tg.backend(backend):
            kernel[1](*arrays, *scalars)
    except tg.LaunchError as error:
        return error.message
    return [array.tolist() for array in arrays]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cpu_agrees_with_the_interpreter(seed):
    program = Program(seed)
    pick, kernel = program.pick, kernel_of("xypqijn", program.source)
    lay_out = pick([lambda x: x, lambda x: x, lambda x: x.T, lambda x: x[::-1, ::-2]])
    for trial in range(4):
        shape = pick([3, 20, 45, 80]), pick([3, 20, 45, 80])
        scalars = pick([0, 0, 1, -1]), pick([0, 0, 2, -1]), pick([0, 1, 2, 3])
        found = []
        for backend in "interpreter", "cpu":
            x, y = (guarded(small(shape, program.dtype, number), trial % 2) for number in (1, 2))
            outputs = np.zeros((2, 70, 70), program.dtype)
            found.append(outcome(kernel, backend, [lay_out(x), y, *outputs], scalars))
        assert found[0] == found[1], program.source
