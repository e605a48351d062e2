"""Random nests of branches, loops and exits must agree with plain Python."""

import itertools
import random

import numpy as np
import pytest

import tegula as tg
from tests.support import define, kernel_of


def expression(choose, depth=2):
    if not depth:
        return choose(["a", "b", "c", "i", "-2", "0", "1", "3"])
    forms = ["({} + {})", "({} - {})", "({} * {} % 7)", "({} // 3)", "({} & {})", "({} ^ {})", "abs({})"]
    forms += ["min({}, {})", "max({}, {})", "({} if {} else {})", "({} and {})", "int({} < {})", "{}"]
    return choose(forms).format(*(expression(choose, depth - 1) for _ in range(3)))


def block(choose, depth, in_loop):
    for _ in range(choose([1, 2, 3])):
        kind = choose(["assign", "assign", "exit", *["if", "if", "loop"] * bool(depth)])
        condition = f"{expression(choose, 1)} {choose(['<', '==', '>='])} {expression(choose, 1)}"
        if kind == "assign":
            yield f"{choose('abc')} = {expression(choose)}"
        elif kind == "exit":
            leave = choose([f"return {expression(choose, 1)}", *["break", "continue"] * in_loop])
            yield choose([leave, *[f"if {condition}: {leave}"] * 5])
        else:
            count = f"{expression(choose, 1)} % 4"
            loops = [f"for i in range({count}):", "for i in (0, 2):", f"while (fuel := fuel - 1) > {count}:"]
            for header in [choose(loops)] if kind == "loop" else [f"if {condition}:", "else:"]:
                yield header
                yield from (f"    {line}" for line in block(choose, depth - 1, in_loop or kind == "loop"))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_agrees_with_python(backend, seed):
    lines = [
        "c, i, fuel = 1, 0, 6",
        *block(random.Random(seed).choice, 3, False),
        "return a + 3 * b + 7 * c + i",
    ]
    source = "def program(a, b):\n" + "\n".join(f"    {line}" for line in lines)
    program, out = define(source)["program"], np.zeros((5, 5), np.int64)
    body = "i, j = tg.block_idx(0), tg.block_idx(1); tg.store(program(i - 2, j), out, offsets=[i, j])"
    kernel_of(["out"], body, program=tg.jit(program))[5, 5](out)
    assert out.ravel().tolist() == [program(a - 2, b) for a, b in itertools.product(range(5), repeat=2)], (
        source
    )
