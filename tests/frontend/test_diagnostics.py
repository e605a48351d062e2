"""Mistakes that a new user makes. Each must be underlined, with advice."""

import inspect
import pdb
import random

import numpy as np
import pytest

import tegula as tg
from tests.support import define, kernel_of

PRELUDE = """\
t = tg.load(x, [4], offsets=[0]); m = tg.load(matrix, [2, 3], offsets=[0, 0]); i = t.to(tg.int8)
"""

# The part between « and » must be underlined.
MISTAKES = {
    # Habits from NumPy, torch and Triton
    "«x[:2]» = 1": "tg.store",
    "«x[:2] += 1»": "tg.store",
    "«x[0]» = t": "tg.store",
    "«ints[0]» = 0.5": ".to(tg.int32",
    "y = «x[i]»": "tg.gather",
    "y = «np.exp(t, out=t)»": "assign the result",
    "y = «np.outer(t, t)»": "a[:, None] * b",
    "y = «t.split(3)»": "list the positions",
    "y = «t.split([2, 2])»": "empty part",
    "y = «tg.interleave(t, m)»": "tg.broadcast_to",
    "y = «t.var(ddof=n)»": "ConstExpr",
    "«t[0]» = 1": "tg.where",
    "y = «x + 1»": "read a tile from it with tg.load",
    "y = «-x»": "tg.load",
    "y = «x > 0»": "tg.load",
    "y = «x == 0»": "tg.load",
    "if «x»: pass": "tg.load",
    "y = «x.sum»()": "tg.load",
    "y = «tg.exp(x)»": "tg.load",
    "for v in «x»: pass": "range(x.shape[0])",
    "y = «math.sqrt(n)»": "use tg.sqrt",
    "y = «tg.float32(n)»": ".to(tg.float32)",
    "y = «any(t > 0)»": "tg.any",
    "y = «t + np.ones(4)»": "as an argument",
    "y = «t + [1, 2, 3, 4]»": "build a tile",
    "y = «np.random.rand()»": "tg.rand",
    "y = «random.random()»": "tg.rand",
    "y = «tg.program_id»(0)": "tg.block_idx",
    "y = «tg.dot»(m, m)": "tg.matmul",
    "y = «tg.sum»(t)": "tg.reduce_sum",
    "y = «tg.sofmax»(t)": "did you mean softmax",
    "y = «tg.arange(0, 4)»": "write arange(lanes)",
    "y = «m.sum(1, keepdim=True)»": "use keepdims=",
    "y = «tg.load(x, [4], offsets=[0], mask=t > 0)»": "pad_value=None",
    "y = «tg.zeros(2, 3)»": "put a shape in a list",
    "«t.fill(0)»": "assign it",
    "«t == 1»": "assign it",
    "y = tg.load(«x + tg.arange(4)»)": "not a pointer",
    "y = «x.data_ptr»()": "no pointers",
    "y = «x.stride»(0)": ".strides[axis]",
    "y = «x.size(0)»": "write x.shape[0]",
    "«x.store»(t)": "tg.store(value, x",
    "«ints = i + 1»": "tg.store(value, ints",
    "y = t.to(«x.dtype.element_ty»)": "already",
    "y = «t.to(x)»": "give its .dtype",
    "y = «t.clone»()": "never changes",
    "y = «tg.square»(t)": "t * t",
    "y = «tg.sign(t > 0)»": "bool values have no sign",
    "y = «t.bitwise_count()»": "bitwise_count needs integers",
    "y = «tg.stack(t, t)»": "tg.stack([a, b])",
    "y = «tg.trans»(m)": ".T",
    "y = «tg.empty»([4])": "tg.zeros",
    "y = -«tg.inf»": "`math`",
    "y = t[:, «tg.newaxis»]": "None",
    "y = «tg.math».exp(t)": "such as tg.exp",
    "y = «tg.logical_and»(t > 0, t < 1)": "operators &",
    "y = «tg.block_idx.x»": "block_idx(0)",
    "«tg.static_assert»(True)": "use assert",
    "«tg.debug_barrier»()": "take effect in order",
    "y = «tg.arange(4, dtype=tg.int32)»": ".to(dtype)",
    "y = «tg.load(x, [4], offsets=[0], other=0.0)»": "use pad_value= for other=",
    "y = «tg.load(x, [4], offset=[0])»": "use offsets= for offset=",
    "y = «tg.load(x, [4], tile_id=[0], location='UB')»": "drop location=",
    "«tg.load(x, [4], offsets=[0], mask=t > 0)»": "edges need none",
    "«tg.store(t, x, offsets=[0], mask=t)»": "must hold bools",
    "«tg.store(1.0, x, offsets=[0], mask=t > 0)»": "broadcast_to",
    "«tg.atomic_add(t, x, tile_id=[0])»": "use offsets= for tile_id=",
    "y = «m.sum(dim=1)»": "use axis= for dim=; write sum(",
    "y = «tg.tensor([1.0, 2.0])»": "to make a tile",
    "y = «t.max(t)»": "tg.maximum",
    "y = «t.max(0)[0]»": "drop the index",
    "«y, z» = t.max(0)": "one name",
    "y = «t ^ 2»": "**",
    "y = t < «0 | t» > 1": "parentheses",
    "print(«'%f' % t.sum()»)": "f-string",
    "print(«'{}'.format(n)»)": "f-string",
    "y = «tg.ops.softmax(t)»": "outside the kernel",
    "«pdb.set_trace()»": "breakpoint()",
    "«yield t»": "tg.store",
    # Calls
    "y = «tg.block_idx * 4»": "block_idx()",
    "if «tg.block_idx == 0»: pass": "block_idx()",
    "y = «tg.block_idx[0]»": "parentheses",
    "y = «tg.block_idx(3)»": "use 0, 1 or 2",
    "y = «t.sum» + 1": ".sum()",
    "y = «t.shape()»": "remove the parentheses",
    "y = «plain(t)»": "decorate it with @tg.jit",
    "y = «helper(t, 1, 2)»": "write helper(t, K=1)",
    "y = «helper(t, n)»": "pass a constant",
    "y = «helper(t) + 1»": "a helper returns it",
    "«helper[1]»(t)": "drop the grid",
    "«print(t, end='')»": "write print(",
    # Memory
    "y = «tg.load(x, [4])»": "exactly one of tile_id=",
    "y = «tg.load(x, [4], [0])»": "tile_id=None",
    "y = «tg.load(x, [4], tile_id=[0], offsets=[0])»": "exactly one",
    "y = «tg.load(x, tile_id=[0])»": "needs a tile shape",
    "y = «tg.load(x, [n], offsets=[0])»": "tg.ConstExpr",
    "y = «tg.load(x, x.shape, offsets=[0])»": "known at compile time",
    "y = «tg.load(x, [8 / 2], offsets=[0])»": "use //",
    "y = «tg.load(x, [0], offsets=[0])»": "at least 1",
    "y = «tg.load(x, [2, 2], offsets=[0])»": "more axes than the tensor x",
    "y = «tg.load(matrix, [2, 2], tile_id=[0])»": "one per axis",
    "y = «tg.load(x, [4], offsets=[n / 2])»": "use //",
    "y = «tg.load(x, [4], offsets=[tg.arange(4)])»": "tg.gather",
    "y = «tg.load(t, [4], offsets=[0])»": "needs a tensor",
    "y = «tg.load(ints, [4], offsets=[0], pad_value=-inf)»": "use a whole number",
    "y = «tg.load(x, [2**40], offsets=[0])»": "smaller tiles",
    "«tg.store(x, t, offsets=[0])»": "the value comes first",
    "«tg.atomic_add(x, t, [0])»": "the value comes first",
    "«tg.store(t, ints, offsets=[0])»": ".to(tg.int32",
    "y = «tg.gather(x, [t])»": "must be an integer",
    "«tg.scatter(m, x, [i])»": "do not broadcast",
    "y = «x.shape[1]»": "stay below 1",
    "«a, b» = x.shape": "cannot unpack 1",
    # Shapes and dtypes
    "y = 1 + («t + m») * 2": "[4] and [2, 3] do not broadcast",
    "y = «m @ m»": "transpose",
    "y = «m.reshape(4, 2)»": "keep the 6 elements",
    "y = «m.sum(2)»": "use -2 to 1",
    "y = «m.squeeze(0)»": "extent 1",
    "y = «tg.concat(t, m)»": "must agree",
    "y = «t[:n]»": "constant length",
    "y = «t[n : n + 9]»": "stay inside",
    "y = «t[n * 0.5]»": "must be an integer",
    "y = «m[i, 0]»": "index twice",
    "y = «i.at[n].set(0.5)»": "convert it",
    "y = «t.at[n].set(t)»": "must broadcast",
    "y = «t.at[i].add(1)»": "scalars and slices",
    "y = «tg.take_along_axis(m, i, 0)»": "must have 2 axes",
    "y = «t[t > 0]»": "tg.where(mask, t, 0)",
    "y = «round(t)»": "use tg.round",
    "y = «t.concat»(t)": "use tg.concat",
    "y = «tg.load(matrix, [4], offsets=[0])»": "has 1 entry, but",
    "y = «t[4]»": "stay inside",
    "y = «t[0, 0]»": "too many indices",
    "y = «t.topk(5)»": "use 1 to 4",
    "y = «t & 1»": "needs integers",
    "y = t > «0 & t» < 1": "needs integers",
    "y = «i + 300»": "does not fit int8",
    "y = «i ** -1»": ".to(tg.float32)",
    "y = «t.to('float')»": "use one of",
    "y = «t.to(tg.int8, 'nearest')»": "'rint'",
    "y = «t.bitcast(tg.int8)»": "one width",
    "y = «float(t)»": "needs a scalar",
    # Control flow
    "if «t > 0»: pass": "tg.where",
    "y = «t > 0 and t < 1»": "& | ~",
    "assert «t > 0»": "reduce it first",
    "«assert t.shape[0] == 5, 'too narrow'»": "too narrow",
    "for k in «n»: pass": "range(",
    "for k in «4»: pass": "use a range",
    "for k in «range(n / 2)»: pass": "use //",
    "for k in «range(2.5)»: pass": "use //",
    "for k in «tg.static_range(n)»: pass": "tg.ConstExpr",
    "for k in range(2): y = «[1, 2][k]»": "tg.static_range",
    "for k in range(2): y = «tg.zeros([k])»": "tg.static_range",
    "for k in range(n): t = «t».to(tg.int8)": "one dtype and one shape",
    "for k in range(n): y = 1\nz = «y»": "before the loop",
    "for k in range(n): «y» += 1": "give it a value first",
    "y = None\nfor k in range(n): y = t if «y» is None else y + t": "one form",
    "y = []\nfor k in range(n): «y.append»(t)": "make a new one",
    "if n: y = 1\nz = «y»": "before the `if`",
    "y = «t if n else m»": "one dtype and one shape",
    "«while True: pass»": "add a `break`",
    "«return t»": "tg.store",
    "«with open: pass»": "tg.mask",
    "«tg.mask(2)»": "with tg.mask",
    "«helper»": "add parentheses",
    "with tg.mask(2, other=m): y = «m[0] + 1»": "use a scalar",
    "y = «t.to(np.floating)»": "use one of",
    "y = «tg.mask()»": "count=",
    # Python that kernels lack
    "y = «missing»": "not defined",
    "y = «1 // 0»": "ZeroDivisionError",
    "y = «lambda: 1»": "@tg.jit",
    "«import os»": "import outside",
    "«raise ValueError»": "assert",
    "«def inner(): pass»": "outside",
    "print(f'«{n:.2f}»')": "remove the part after the colon",
}


def plain(t):
    return t


@tg.jit
def helper(t, K: tg.ConstExpr = 1):
    pass


def compile_error(body, **names):
    kernel = kernel_of(["x", "matrix", "ints", "n"], PRELUDE + body, **names)
    with tg.backend("interpreter"), pytest.raises(tg.CompileError) as caught:
        kernel[1](np.zeros(4, np.float32), np.zeros((2, 3)), np.zeros(4, np.int32), 2)
    return caught.value


@pytest.mark.parametrize(("marked", "advice"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_underlined_and_explained(marked, advice):
    before, culprit, after = marked.replace("»", "«").split("«")
    error = compile_error(before + culprit + after, plain=plain, helper=helper, random=random, pdb=pdb)
    assert advice in error.message, marked
    assert error.span.line == 4 + before.count("\n")
    # Before Python 3.12, the parts of an f-string have the position of the whole.
    if "f'" not in marked:
        assert error.span.text[error.span.start : error.span.end] == culprit


def test_the_text_shows_the_chain_of_helper_calls():
    space = define("""
        @tg.jit
        def inner(é):
            return "é" and é.reshape(3)

        @tg.jit
        def outer():
            y = inner(tg.arange(4))
    """)
    with pytest.raises(tg.CompileError) as caught:
        space["outer"][1]()
    file = caught.value.span.file
    assert str(caught.value).splitlines() == [
        "cannot reshape [4] to [3]; keep the 4 elements",
        f"  {file}:7, in outer",
        "    y = inner(tg.arange(4))",
        "        ^^^^^^^^^^^^^^^^^^^",
        f"  {file}:3, in inner",
        '    return "é" and é.reshape(3)',
        "                   ^^^^^^^^^^^^",
    ]


def test_endless_recursion_is_reported():
    recurse = define("@tg.jit\ndef recurse(n): return recurse(n - 1) if n else 0")["recurse"]
    assert "keeps calling itself" in compile_error("y = recurse(n)", recurse=recurse).message


def test_a_fault_of_the_compiler_is_not_blamed_on_the_kernel(monkeypatch):
    monkeypatch.setattr("tegula.language.creation.broadcast_to", None)
    error = compile_error("y = tg.zeros([2])")
    assert "internal error" in error.message
    assert isinstance(error.__cause__, TypeError)


def test_a_run_time_integer_that_does_not_fit_is_a_fault(backend):
    kernel = kernel_of(["x", "n"], "tg.store(tg.load(x, [1], offsets=[0]) + n, x, offsets=[0])")
    with pytest.raises(tg.LaunchError, match="the integer 300 does not fit int8"):
        kernel[1](np.zeros(1, np.int8), 300)


def test_functions_of_the_language_need_a_kernel():
    with pytest.raises(tg.TegulaError, match=r"tg\.exp can only be used inside a kernel"):
        tg.exp(1.0)


def test_a_kernel_without_source_is_refused():
    space = {}
    exec("def kernel(): pass", space)
    with pytest.raises(tg.CompileError, match="cannot find the source"):
        tg.jit(space["kernel"])[1]()


ODD_ARGUMENTS = [
    "t",
    "m",
    "i",
    "x",
    "n",
    "0",
    "-1",
    "2.5",
    "2**70",
    "None",
    "'a'",
    "[]",
    "[n]",
    "[t, t]",
    "int",
]
FUNCTIONS = [
    name
    for name, thing in vars(tg).items()
    if inspect.isfunction(thing) and thing.__module__.startswith("tegula.language")
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_arguments_cause_an_internal_error(name):
    _, *others = inspect.signature(getattr(tg, name)).parameters.values()
    choose = random.Random(name).choice
    for first in ["t", "m", "x", "n", *ODD_ARGUMENTS]:
        words = [first]
        for parameter in others:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                words.append(choose(ODD_ARGUMENTS))
            elif choose([True, False]):
                words.append(f"{parameter.name}={choose(ODD_ARGUMENTS)}")
        call = f"y = tg.{name}({', '.join(words)})"
        assert "internal error" not in compile_error(f"{call}\nassert False").message, call
