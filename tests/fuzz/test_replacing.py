"""Random loops that replace rows, against NumPy. The CPU replaces in place, so any other use is a hazard."""

import random

import numpy as np
import pytest

from tests.support import define, small

SIZE = 6


class Rows(np.ndarray):
    """An array that makes changed copies, as a tile's `at` does."""

    def changed(self, key, value, scale):
        result = self.copy()
        result[key] = scale * result[key] + value
        return result


def program(seed):
    """The statements of a kernel, and the same in NumPy."""
    pick = random.Random(seed).choice

    def key():
        index = f"({pick(['i', 'n', 'i + n', '2 * i'])} + {pick(range(SIZE))}) % {SIZE}"
        return pick([index, f":, {index}", f"-1 - {index}"])

    def row():
        return pick(["r", "s", f"{pick('ab')}[{key()}]", f"({pick('ab')}[{key()}] - r)", "a.max(0)"])

    def statements(indent, depth):
        for _ in range(pick([2, 3, 4])):
            target, source, form = (
                pick("ab"),
                pick("aab"),
                pick(["set", "set", "add", "pick", "pick", "whole", "nest"]),
            )
            if form in ("set", "add"):
                at, value, source = key(), row(), pick([target, target, source])
                yield (
                    f"{indent}{target} = {source}.at[{at}].{form}({value} % 7)",
                    f"{indent}{target} = {source}.changed(np.s_[{at}], {value} % 7, {int(form == 'add')})",
                )
            elif form == "pick":
                yield (f"{indent}{pick('rs')} = {row()}",) * 2
            elif form == "whole":
                yield (f"{indent}{target} = {pick([source, f'{source}.T', f'({source} + r) % 7'])}",) * 2
            elif depth:
                yield (indent + pick(["if (i + n) % 2:", "if i < 2:", "for _ in range(n):"]),) * 2
                yield from statements(indent + "    ", depth - 1)
        yield (f"{indent}pass",) * 2

    return map("\n".join, zip(*statements(" " * 8, 2)))


@pytest.mark.parametrize("seed", range(25))
def test_replacing_agrees_with_numpy(seed):
    kernel, model = program(seed)
    loop = "\n    r, s = a[0], b[1]\n    for i in range(4):\n"
    space = define(
        "@tg.jit\ndef kernel(x, out, n):\n"
        f"    a, b = tg.load(x, [2, {SIZE}, {SIZE}], offsets=[0, 0, 0]){loop}{kernel}\n"
        "    tg.store(tg.concat(a, b, r[None], s[None]), out, offsets=[0, 0])\n"
        f"def model(a, b, n):{loop}{model}\n    return np.vstack([a, b, r, s])"
    )
    x, out = small((2, SIZE, SIZE), np.int32, seed), np.zeros((2 * SIZE + 2, SIZE), np.int32)
    for n in 1, 2:
        space["kernel"][1](x, out, n)
        assert np.array_equal(out, space["model"](*x.view(Rows), n)), kernel
