"""Random loads and gathers, and the views that reads and writes go through."""

import math

from tests.fuzz.arrays import SMALL
from tests.fuzz.program import ANY, INT32, Tile, listed, own_region


def positions(shape, axis):
    return (
        f"tg.arange({shape[axis]}){'[:' + ', None' * rest + ']' if (rest := len(shape) - axis - 1) else ''}"
    )


_MODES = "edge", "reflect", "symmetric", "wrap"


def _is_shared(p, array):
    parameter = p.parameters.get(p.aliases.get(array, array))
    return p.grid_rank and parameter and parameter.written


def _padding(p, array):
    """Padding that copies reads other blocks' elements, so those must not be written."""
    padding = f"pad_mode={p.pick(*_MODES)!r}" if p.chance(0.3) else None
    return padding if padding and not _is_shared(p, array) else "pad_value=1"


def _source(p, dtype, shape, **options):
    contents = p.pick("small", "any")
    return p.array(dtype, shape, contents, **options), SMALL if contents == "small" else ANY


def _loaded(p, array, place, dtype, shape, bound, region):
    # The index is held inside the array, where it may name another block's element.
    if not shape and p.chance(0.3) and not _is_shared(p, array):
        entries = (
            f"[min(at, n - 1) % max(n, 1) - n for at, n in zip({place.partition('=')[2]}, {array}.shape)]"
        )
        return Tile(
            f"({array}[tuple({entries})] if {array}.size else tg.zeros([], {array}.dtype))",
            dtype,
            shape,
            bound,
        )
    if p.chance(0.3) or not shape:
        extents = f"{list(shape)}, " if shape else ""
        return Tile(f"tg.load({array}, {extents}{place}, {_padding(p, array)})", dtype, shape, bound)
    return Tile(f"tg.load({array}, {list(shape)}, {place})", dtype, shape, bound, region)


def own_tile(p, dtype, shape, simplest=False):
    """The block's tile of an array, which other statements may write."""
    array, bound = _source(p, dtype, shape, written=not simplest and p.chance(0.3))
    place = p.own_tile(shape) if shape else f"offsets={listed(p.own_offsets(shape))}"
    return _loaded(p, array, place, dtype, shape, bound, own_region(shape))


def anywhere(p, dtype, shape, depth=0):
    """A tile that may hang over any edge, or span only the last axes of its array."""
    box = (*[2] * p.pick(0, 0, 1), *shape) or (3,)
    array, bound = _source(p, dtype, box, written=not p.grid_rank and p.chance(0.5))
    offsets = listed(f"{own} + {p.pick(0, 0, 1, -2, p.index(), p.index())}" for own in p.own_offsets(box))
    return _loaded(p, array, f"offsets={offsets}", dtype, shape, bound, f"{box} at {offsets}")


def index_tiles(p, shape):
    """An index for each axis, mostly near the tile's own positions."""
    indices = []
    for axis in range(len(shape)):
        ramp = f"({positions(shape, axis)} * {p.pick(1, 1, 1, 1, -1, 2, 3, 0, 'n')} + {p.index()})"
        other = positions(shape, p.random.randrange(len(shape)))
        indices.append(
            ramp + p.pick(*[""] * 5, " // 2", " % 5", " // n", " % (n + 2)", " ^ 1", f" + {other}")
        )
    return indices


def gathered(p, dtype, shape, depth):
    array, bound = _source(p, dtype, shape, written=not p.grid_rank and p.chance(0.3))
    indices = listed(f"{own} + ({index})" for own, index in zip(p.own_offsets(shape), index_tiles(p, shape)))
    return Tile(f"tg.gather({array}, {indices}, {_padding(p, array)})", dtype, shape, bound)


def view(p, shape):
    """A function that wraps a tensor in a random view of about `shape`, and the shape to give that tensor."""
    steps = []
    for _ in range(p.pick(1, 1, 2, 3, 4)):
        with p.node("view", 1) as node:
            if node:
                step, shape = _view_step(p, list(shape))
                steps.append(step)

    def apply(tensor):
        for step in reversed(steps):
            if "{v}" in step:
                name = p.name("v")
                p.line(f"{name} = {tensor}")
                tensor = name
            tensor += step.format(v=tensor)
        return tensor

    return apply, tuple(shape)


def _view_step(p, shape):
    """The last step of a view of about `shape`, and the shape under it."""
    rank, axis = len(shape), p.random.randrange(len(shape))
    before, extent, after, skipped = shape[:axis], shape[axis], shape[axis + 1 :], ":, " * axis
    order, inner, step = p.random.sample(range(rank), rank), p.pick(2, 3, 4, 16), p.pick(1, 2, -1, -2)
    widths = listed(p.pick(0, 1, (2, 0), "(n, 1)") for _ in shape)
    table = p.array(INT32, [extent], "natural", ["0"]) if p.chance(0.1) and extent > SMALL + 2 else None
    options = [
        (f".permute({order})", [shape[order.index(each)] for each in range(rank)]),
        (f".pad({widths})", shape),
        (f".pad({widths}, {p.pick(*_MODES)!r})", shape),
        (
            f"[{skipped}{p.pick('', 1, 'i', 'n')}:{p.pick('', '', -1)}:{step}]",
            [*before, extent * abs(step), *after],
        ),
        (f".merge({axis}, {axis + 1})", [*before, math.ceil(extent / inner), inner, *after]),
        (f".merge({axis + 1}, {axis})", [*before, inner, math.ceil(extent / inner), *after]),
        (f".windows({axis}, {inner}, {p.pick(1, 2, 'n + 1')}).merge({axis}, {axis + 1})", shape),
        (f".pad({[0] * axis + [1] + [0] * (rank - axis)})[{skipped}1]", [*before, 2, extent, *after]),
        (_transformed(rank, [axis], f"Modulo({{v}}.shape[{axis}], {extent})"), shape),
    ]
    if table:
        return f".take({axis}, {table})", shape
    if after:
        rest, length = after[1:], f"{{v}}.shape[{axis}] // {after[0]} * {after[0]}"
        windows = f".windows({axis}, {after[0]}, {p.pick(1, 2, 'n + 1')}, {p.pick(1, 1, 2)})"
        swizzle = _transformed(rank, [axis, axis + 1], f"Xor({{v}}.shape[{axis}], 16)")
        options += 2 * [
            (f"[{skipped}:{length}].split({axis}, [-1, {after[0]}])", [*before, extent * after[0], *rest]),
            (windows, [*before, extent + after[0], *rest]),
            (f"[{skipped}None]", [*before, *after]),
            (f".pad({[0] * (axis + 1) + [(0, 16)] + [0] * len(rest)})[{skipped}:, :16]{swizzle}", shape),
        ]
    return p.pick(*options)


def _transformed(rank, axes, transform):
    others = [axis for axis in range(rank) if axis not in axes]
    transforms = [f"tg.views.{transform}", *(f"tg.views.PassThrough({{v}}.shape[{axis}])" for axis in others)]
    dims = [axes, *([axis] for axis in others)]
    return f".transform({listed(transforms)}, {dims}, {dims})"


def through_view(p, dtype, shape, depth):
    apply, under = view(p, shape)
    if p.chance(0.2):
        array, bound = _source(p, dtype, [math.prod(under)], counts=["0"], fresh=True, layout="packed")
        rows = f"{array}.shape[0] // {math.prod(under[1:])}"
        array = f"tg.tensor({array}, {listed([rows, *under[1:]])})"
    else:
        array, bound = _source(p, dtype, under, counts=["0"] * len(under))
    tensor, offsets = apply(array), listed(p.pick(0, 0, 0, p.index()) for _ in shape)
    if p.chance(0.15):
        return Tile(f"tg.gather({tensor}, {listed(index_tiles(p, shape))}, pad_value=1)", dtype, shape, bound)
    return _loaded(p, tensor, f"offsets={offsets}", dtype, shape, bound, f"{tensor} at {offsets}")


def coordinate(p, tensor, rank):
    index = listed(p.pick(0, p.index()) for _ in range(rank))
    return f"tg.views.make_tensor_adaptor_coordinate({tensor}.descriptor, {index})"


def vector(way, p, dtype, shape, depth):
    array, bound = _source(p, dtype, (3, shape[-1]), counts=["0", "0"])
    lanes, tensor = shape[-1], f"{array}.pad([0, {p.pick(0, 2)}], {p.pick('constant', p.pick(*_MODES))!r})"
    arguments = f"{coordinate(p, tensor, 2)}, {lanes}, is_valid_element=tg.arange({lanes}) != n"
    text = (
        f"{tensor}.get_vectorized_elements({arguments}, other=1)",
        f"{tensor}.async_get_vectorized_elements({arguments}).wait()",
        f"{tensor}.get_vectorized_elements({coordinate(p, tensor, 2)}, {lanes}, is_valid_element=n < 0, "
        "oob_conditional_check=False)",
    )[way]
    return Tile(f"{text}.broadcast_to({list(shape)})", dtype, shape, bound)
