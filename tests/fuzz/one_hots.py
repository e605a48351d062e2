"""Rows and elements that one-hot masks pick and replace."""

from tests.fuzz.expressions import boxed, tile
from tests.fuzz.program import FLOAT32, INT32, Tile


def _marks(p, axis):
    """A comparison that holds at one position of the axis, and the operands of a `where` in its order."""
    positions = f"tg.arange({p.shape[axis]}){p.pick('', '', '.to(tg.int32)', '[::-1]')}"
    index = f"{p.index()} + {p.pick(0, 0, 2, p.shape[axis] - 1)}"
    if p.chance(0.4):
        labels = tile(p, p.dtype("iu"), (p.shape[1 - axis],), 0).small().filled()
        index = f"{labels}{'[:, None]' * axis}"
    name, order = p.pick(("==", 1), ("==", 1), ("!=", -1))
    return f"{positions}{'[:, None]' * (1 - axis)} {name} {index}", order


def _chosen(p, axis, marked, other):
    test, order = _marks(p, axis)
    return f"tg.where({test}, {', '.join(map(str, [marked, other][::order]))})"


def one_hots(p, depth):
    dtype, k = p.pick(FLOAT32, FLOAT32, INT32), p.name("k")
    start = boxed(p, tile(p, dtype, p.shape, p.pick(0, 1))).small()
    t = p.let(start.filled() if p.chance(0.5) else start)
    with p.suite(f"for {k} in range(n):", k):
        axis = p.pick(0, 1)
        line = f"{_chosen(p, axis, t, 0)}.sum({axis}, keep_dims=True).fill(0).to({t}.dtype)"
        p.line(f"{t} = {_chosen(p, axis, p.pick(f'{line} + 1', f'-{t}', f'{t} - {line}'), t)}")
    p.variables.pop(t.text)
    p.output(t.filled())
    axis, combine = p.pick(0, 1), p.pick("sum", "sum", "max")
    nothing = "-inf" if combine == "max" and dtype is FLOAT32 else 0
    picked = f"{_chosen(p, axis, t, nothing)}.{combine}({p.pick(axis, axis, 1 - axis)}, keep_dims=True)"
    p.output(Tile(f"({t} * 0 + {picked}).fill(0).to({t}.dtype)", dtype, p.shape))
