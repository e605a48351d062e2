"""Random indices of gathers, scatters and scalar loops, whose checks the compiler proves, hoists or keeps.

    python -m tests.fuzz.indices 0 2000

The interpreter makes every check and keeps every mask, so it says which launches must be refused, and how.
"""

from tests.fuzz.arrays import Array
from tests.fuzz.campaign import command
from tests.fuzz.cases import Case, Launch
from tests.fuzz.choices import Choices

_LAUNCHES = 12
_SCALARS = "a", "b", "n", "(n - 1)", "1", "3", "ids[0]"
_STEPS = (
    *("{0} + {1}", "{0} - {1}", "{0} + {s}", "{s} - {0}", "{0} * 2", "-{0} * 3", "{0} * {s}", "{0} << 1"),
    *("{0} // 2", "{0} // {s}", "{0} >> 2", "{0} % {s}", "{0} & 15", "{0} & {s}", "abs({0})", "-{0}"),
    *("tg.minimum({0}, {1})", "tg.maximum({0}, {1})", "tg.minimum({0}, {s})", "tg.maximum({0}, {s})"),
    *("tg.where({0} < {s}, {0}, {1})", "tg.where(({0} >= 0) & ({0} < n), {0}, {s})"),
    *("({0} + z).to(tg.int32) + 1", "({0} + z).to(tg.int8) * 2", "({0} + z).to(tg.uint8) - 1"),
)
_BORDERS = (
    *("{0}", "{0}", "{0}", "{0} % n", "tg.clamp({0}, 0, n - 1)", "tg.clamp({0}, 0, n)", "{0} & (n - 1)"),
    *("tg.minimum(abs({0}), 2 * n - 2 - abs({0}))", "n - 1 - abs(n - 1 - abs({0}))"),
    "tg.where({0} < 0, {0} + n, tg.where({0} >= n, {0} - n, {0}))",
)
_RANGES = (
    *("n", "a, b", "1, n - 1", "n - 1, -1, -1", "0, n, 2", "b, a, -3", "ids[0], ids[1]", "4"),
    "a, min(a + 8, n)",
)
_TILES = (
    *("tg.arange(8)", "(a + tg.arange(8))", "(a + tg.arange(8))[::-1]", "tg.load(ids, [8], offsets=[0])"),
    *("tg.arange(8).valid(0, b)", "tg.arange(4)[:, None]", "(tg.arange(4) + b)[:, None]"),
)


def _arithmetic(p, leaves, depth):
    with p.node("index", depth) as node:
        if not node or not node.depth or p.chance(0.2):
            return p.pick(*leaves)
        operands = [_arithmetic(p, leaves, node.depth - 1) for _ in range(2)]
        return f"({p.pick(*_STEPS).format(*operands, s=p.pick(*_SCALARS))})"


def _index(p, leaves):
    return p.pick(*_BORDERS).format(_arithmetic(p, leaves, p.pick(0, 1, 1, 2, 3)))


def _tile_access(p):
    index, row = _index(p, [p.pick(*_TILES), p.pick(*_TILES)]), _index(p, _TILES)
    value = p.pick("1", "tg.load(x, [8], offsets=[b])", "tg.arange(8)")
    mask = p.pick("None", "None", "(j >= 0) & (j < b)", "j < n", f"{value} + 0 * j > 0")
    return [
        f"j = {index}",
        p.pick(
            "total += tg.gather(x, [j]).sum()",
            f"total += tg.gather(square, [{row}, j]).sum()",
            f"k = (tg.load(ids, [8], offsets=[0], pad_value=0) + j * {p.pick(0, 1)}).to(tg.int32)\n"
            f"    k, top = k % ids.shape[0], ids.shape[0] - {p.pick(1, 1, 2)}\n"
            "    total += (tg.gather(ids, [k]).to(tg.int64) * 3"
            " - tg.gather(ids, [tg.minimum(k + 1, top)])).sum()",
            "total += tg.gather(square, [tg.load(ids, [8], offsets=[0]), j % 5 + 1], pad_value=3).sum()",
            f"tg.scatter({value}, out, [j], mask={mask})",
            f"tg.scatter_add({value}, out, [j], mask={mask})",
        ),
    ]


def _scalar_access(p):
    index = _index(p, ["i"])
    access = p.pick(
        f"total += x[{index}]",
        f"total += tg.load(x, offsets=[{index}])",
        f"total += tg.load(x, offsets=[{index}], pad_value=7)",
        f"total += square[b, {index}]",
        f"total += tg.load(square, [8], offsets=[ids[{index}], 0], pad_value=3).sum()",
        f"tg.atomic_add(tg.arange(8), out, offsets=[ids[{index}]])",
        f"out[{index}] += 1",
        f"out[i + {p.pick(0, 1)}] = out[i - {p.pick(0, 1, 2, -1)}] * 3 + i",
        f"tg.store(i, out, offsets=[{index}])",
    )
    guard = p.pick(None, None, None, "i > 0", "i + 1 < n", "i >= a and i < b", "i < 1 or i > 5")
    return [f"if {guard}:", f"    {access}"] if guard else [access]


def _scalar_loop(p):
    body = [line for _ in range(p.pick(1, 2, 3)) for line in _scalar_access(p)]
    ends = p.pick(*_RANGES)
    # These ends may be very far apart.
    if "a" in ends or "ids" in ends:
        body += ["turns += 1", "if turns > 50:", "    break"]
    return [f"for i in range({ends}):", *(f"    {line}" for line in body)]


def _ragged_loop(p):
    start, stop = p.pick("ids[0]", "0", "ids[0] - 1"), p.pick("ids[1]", "ids[1] * 4")
    row = p.pick("tg.load(x[:stop], [4], offsets=[i])", "tg.load(square, [4], offsets=[i, a])")
    other = p.pick("1", "tg.load(ids[:stop], [4], offsets=[i])", f"tg.gather(x, [{row}])")
    return [
        f"start, stop = tg.clamp({start} + z, -20, 40), tg.clamp({stop} + z, -20, 40)",
        f"for i in range(start, stop, {p.pick(1, 4)}):",
        f"    total += {p.pick(f'({row} * {other})', f'tg.gather(x, [{row}])')}.sum()",
    ]


def _launch(p, seed, id_dtype):
    def length():
        return p.pick(n, n, n, n, n, n, n + 1, max(n - 1, 0), 300)

    def scalar():
        is_far = p.chance(0.1)
        return (
            p.pick(2**63 - 1, -(2**63), 2**62, 2**31 - 2, 2**32) if is_far else p.pick(-2, 0, 0, 1, 2, 5, 9)
        )

    n = p.pick(0, 1, 8, 9, 16, 17, 32, 40, 300)
    arguments = {
        "sums": Array("int64", (1,)),
        "out": Array("int64", (length(),)),
        "x": Array("int64", (n,), p.pick("natural", "small")),
        "square": Array("int64", (length(), max(length(), 9))),
        "ids": Array(id_dtype, (p.pick(2, 5, 8, 20),), p.pick("natural", "natural", "small", "any")),
    }
    return Launch((1,), arguments | {"a": scalar(), "b": scalar()}, seed)


def generate(seed, edits=None):
    p, lines = Choices(seed, edits), ["n, z, total, turns = x.shape[0], sums[0] * 0, 0, 0"]
    for _ in range(p.pick(1, 1, 2)):
        with p.node("statement", 1) as node:
            lines += p.pick(*[_tile_access] * 4, *[_scalar_loop] * 4, *[_ragged_loop] * 2)(p) if node else []
    body = "".join(f"    {line}\n" for line in (*lines, "sums[0] = total"))
    id_dtype = p.pick("int64", "int32", "int8", "uint8", "uint32")
    launches = [_launch(p, number, id_dtype) for number in range(_LAUNCHES)]
    return Case(f"@tg.jit\ndef kernel(sums, out, x, square, ids, a, b):\n{body}", launches), p


def _summary(totals):
    return [f"{totals['finished']} of {totals['launches']} launches ran to the end"]


if __name__ == "__main__":
    command(generate, ["cpu", "triton"], _summary, __doc__)()
