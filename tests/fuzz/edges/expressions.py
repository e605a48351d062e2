"""Random expressions on ragged tiles. A form takes the program, a shape and a depth, and gives text.

Values are small whole numbers in float64, so that every back end and both oracles are exact.
"""

import math

FOLD = "@tg.jit\ndef fold(t):\n    return (t.to(tg.float64).clamp(-999, 999) + 6) % 13 - 6\n"
"""A helper that brings values back to -6 to 6, and unlike a clamp keeps most of them apart."""
TABLE = 5
"""The extent of each axis of a tensor that is gathered from or scattered to."""
_REDUCTIONS = ["sum", "sum", "prod", "max", "min", "mean", "mean", "argmax", "argmin"]


def tile(p, shape, depth):
    with p.node(("tile", shape), depth) as node:
        if not node:
            return p.load(shape, simplest=True)
        if node.depth <= 0:
            return _leaf(p, shape)
        if shape and p.chance(p.wildness):
            return irregular(p, shape, node.depth - 1, p.axis(shape))
        return p.pick(*(_FORMS if shape else _SCALAR_FORMS))(p, shape, node.depth - 1)


def with_extents(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _key(axis, text):
    return f"[{':, ' * axis}{text}]"


def positions(shape, axis):
    rest = len(shape) - axis - 1
    return f"tg.arange({shape[axis]})" + f"[:{', None' * rest}]" * bool(rest)


def made(p, shape, depth=0):
    full = f"tg.full({list(shape)}, {p.pick(0, 1, 2, -3)}, tg.float64)"
    return f"({full} + {positions(shape, p.axis(shape))})" if shape and p.chance(0.5) else full


def _leaf(p, shape):
    known = {name: name for name, its_shape in p.variables.items() if its_shape == shape}
    variable = known and p.member(known)
    if p.chance(0.7) and variable:
        return variable
    return made(p, shape) if p.chance(0.12) else p.load(shape)


def narrowed(p, shape):
    """A shape that broadcasts to this one."""
    return p.pick(shape, shape, shape, tuple(p.pick(1, extent) for extent in shape), shape[1:], ())


def _combined(p, shape, depth):
    a, b = p.random.sample([tile(p, shape, depth), tile(p, narrowed(p, shape), p.pick(0, depth))], 2)
    return p.pick(f"fold({a} {p.pick(*'+-*')} {b})", f"fold({a} + {b})", f"tg.maximum({a}, {b})")


def _outer(p, shape, depth):
    axis = p.axis(shape)
    column = tile(p, with_extents(shape, axis), depth) + _key(axis, None)
    return f"fold({column} + {tile(p, with_extents((1,) * len(shape), axis, shape[axis]), 0)})"


def _chosen(p, shape, depth):
    test, other = (tile(p, narrowed(p, shape), 0) for _ in range(2))
    return f"tg.where({test} > 0, {tile(p, shape, depth)}, {other})"


def _reduction(p, operand, axes, keep_dims):
    name = p.pick(*(each for each in _REDUCTIONS if len(axes) == 1 or not each.startswith("arg")))
    text = f"{operand}.{name}({', '.join(map(str, axes))}{', keep_dims=True' * keep_dims})"
    return f"fold(({text} * 64).round())" if name == "mean" else f"fold({text})"


def _any_along(p, shape, depth, axis):
    return irregular(p, shape, depth, axis) if p.chance(0.4) else tile(p, shape, depth)


def _reduced(p, shape, depth):
    if len(shape) > 2:
        return _spread_reduction(p, shape, depth)
    axis = p.random.randint(0, len(shape))
    extents = p.pick(*[(p.extent(),)] * 2, p.shape if len(shape) + len(p.shape) <= 3 else (p.extent(),))
    operand = _any_along(p, (*shape[:axis], *extents, *shape[axis:]), depth, axis)
    return _reduction(p, operand, range(axis, axis + len(extents)), False)


def _spread_reduction(p, shape, depth):
    axis = p.axis(shape)
    result = _reduction(p, _any_along(p, shape, depth, axis), [axis], True)
    return p.pick(f"{result}.broadcast_to({list(shape)})", f"fold({tile(p, shape, 0)} - {result})")


def _along_axis(p, shape, depth):
    a, axis = tile(p, shape, depth), p.axis(shape)
    running = p.pick(f"{a}.cumsum({axis})", f"tg.associative_scan(tg.add, {a}, {axis}, {p.chance(0.5)})")
    return p.pick(f"fold({running})", f"fold(({a}.softmax({axis}) * 64).round())")


def _sorted(p, shape, depth):
    a, axis = tile(p, shape, depth), p.axis(shape)
    return f"fold({a}.{p.pick('sort', 'argsort')}({axis}, {p.chance(0.5)}))"


def factors(p, shape, depth):
    inner = p.extent()
    left, right = (*shape[:-1], inner), (*shape[:-2], inner, *shape[-1:])
    if len(shape) == 1:
        left, right = p.pick((left, right), ((*shape, inner), (inner,)))
    return tile(p, left, depth), tile(p, right, p.pick(0, depth))


def _product(p, shape, depth):
    return "fold({} @ {})".format(*factors(p, shape, depth))


def _transposed(p, shape, depth):
    order = p.random.sample(range(len(shape)), len(shape))
    source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
    return f"{tile(p, source, depth)}.transpose({order})"


def _trimmed(p, shape, depth):
    axis, (spare, key) = p.axis(shape), p.pick((1, "1:"), (1, ":-1"), (2, "1:-1"), (2, ":-2"), (2, "2:"))
    return tile(p, with_extents(shape, axis, shape[axis] + spare), depth) + _key(axis, key)


def _picked(p, shape, depth):
    if len(shape) > 2:
        return _trimmed(p, shape, depth)
    axis, extent = p.random.randint(0, len(shape)), p.extent()
    index = p.pick(0, -1, -1, p.random.randrange(-extent, extent))
    return _any_along(p, (*shape[:axis], extent, *shape[axis:]), depth, axis) + _key(axis, index)


def _alike(p, shape, depth):
    return p.pick("tg.zeros_like({})", "tg.full_like({}, 2)").format(tile(p, shape, depth))


def _filled(p, shape, depth):
    return f"{_any_along(p, shape, depth, p.axis(shape)) if shape else tile(p, shape, depth)}.fill(5)"


def index(p, shape, depth, spill=0):
    """Indices into a table, of which some lie `spill` past its ends."""
    source = made(p, shape) if p.chance(0.3) else tile(p, shape, depth)
    return f"({source}.to(tg.int64) % {TABLE + 2 * spill} - {spill})"


def _gathered(p, shape, depth):
    spill = p.pick(0, 0, 1)
    indices = [
        index(p, shape, depth, spill),
        *(index(p, narrowed(p, shape), 0) for _ in range(p.pick(0, 0, 1))),
    ]
    return f"tg.gather({p.table(len(indices))}, [{', '.join(indices)}]{', pad_value=4' * spill})"


def irregular(p, shape, depth, axis):
    """A tile whose positions along `axis` are seldom those of a load of the same shape."""
    with p.node(("tile", shape), depth + 1) as node:
        if not node:
            return p.load(shape, simplest=True)
        return p.pick(_sliced, _sliced, _cut, _cut, _reshaped, _concatenated, _top)(p, shape, depth, axis)


def _sliced(p, shape, depth, axis):
    n = shape[axis]
    extent, key = p.pick(
        *[(n, "::-1"), (n + 2, f"-{n}:")] * 2,
        *[(2 * n, step) for step in ("::2", "1::2", "::-2", ":-1:2")],
        *[(n + 2, bounds) for bounds in (f":{n}", f"-{n + 1}:-1", f"{n}:0:-1")],
        (2 * n + 1, f"-{2 * n}::2"),
    )
    return tile(p, with_extents(shape, axis, extent), depth) + _key(axis, key)


def _cut(p, shape, depth, axis):
    text = f"{tile(p, shape, depth)}.valid({axis}, {p.pick('m', 'm', 'n', 1, 2)})"
    return f"fold({text} + {tile(p, shape, 0)})" if p.chance(0.3) else text


def _reshaped(p, shape, depth, axis):
    size, extent = math.prod(shape), shape[axis]
    factor = p.pick(*(each for each in range(1, extent + 1) if extent % each == 0))
    merged = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    sources = [shape[::-1], (size,), merged, *[with_extents(shape, axis, factor, extent // factor)] * 2]
    return f"{tile(p, p.pick(*(each for each in sources if len(each) <= 3)), depth)}.reshape({list(shape)})"


def _concatenated(p, shape, depth, axis):
    first = p.random.randint(1, shape[axis])
    extents = [first, shape[axis] - first] if first < shape[axis] else [first, first]
    parts = [tile(p, with_extents(shape, axis, extent), p.pick(0, depth)) for extent in extents]
    text = f"tg.concat({', '.join(parts)}, axis={axis})"
    return text if first < shape[axis] else text + _key(axis, p.pick("::2", f"1:{first + 1}"))


def _top(p, shape, depth, axis):
    source = tile(p, with_extents(shape, axis, shape[axis] + 2), depth)
    return f"fold({source}.topk({shape[axis]}, {axis})[{p.pick(0, 1)}])"


_SCALAR_FORMS = [*[_reduced] * 5, _picked, _picked, _combined, _combined, _product, _filled]
_FORMS = [
    *[_combined] * 4,
    *[_reduced, _spread_reduction, _along_axis, _product, _trimmed, _filled] * 2,
    *(_outer, _chosen, _sorted, _transposed, _picked, _alike, _gathered),
]
