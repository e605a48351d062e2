"""Kernels on images: stencils whose indices are folded back at the borders, and work across short axes."""

from tests.fuzz.arrays import SMALL
from tests.fuzz.program import Tile, listed, own_region

_FOLDS = [
    "tg.clamp({x}, 0, {n} - 1)",
    "tg.minimum(tg.maximum({x}, 0), {n} - 1)",
    "({x}) % {n}",
    "({x} + {n}) % {n}",
    "tg.where({x} < 0, {x} + {n}, tg.where({x} >= {n}, {x} - {n}, {x}))",
    "tg.where(abs({x}) >= {n}, 2 * {n} - 2 - abs({x}), abs({x}))",
    "{n} - 1 - abs({n} - 1 - abs({x}))",
    "{n} - 1 - abs(abs({x}) - {n} + 1)",
    "tg.minimum(({x}) % (2 * {n}), 2 * {n} - 1 - ({x}) % (2 * {n}))",
    "tg.where({x} == {n} - 1, 0, {x} + 1)",
    "tg.clamp({n} - 1 - ({x}), 0, {n} - 1)",
    "tg.clamp(({x}) // 2, 0, {n} - 1)",
    "tg.clamp(2 * ({x}), i, {n} - 1 - n)",
    "({x}) % (n - i)",
    "({x}) % 40",
    "tg.clamp({x} + i * 2**62, 0, {n} - 1)",
]


def _counts(p):
    return ["r", "c", *["0"] * (len(p.shape) - 2)]


def _patch(p, image, folds, shifts, margin):
    """The block's tile of an image, moved and made larger along the first two axes."""
    indices = []
    for axis, (count, extent) in enumerate(zip(_counts(p), p.shape)):
        x = f"tg.arange({extent + margin * (axis < 2)})[:{', None' * (len(p.shape) - axis - 1)}]"
        if axis < 2:
            x = folds[axis].format(x=f"{count} * {extent} + {x} + {shifts[axis]}", n=f"{image}.shape[{axis}]")
        indices.append(x)
    # Only these never leave an image that has elements.
    is_safe = set(folds) <= set(_FOLDS[:4]) and p.chance(0.7)
    return f"tg.gather({image}, {listed(indices)}{'' if is_safe else ', pad_value=1'})"


def _store(p, tile):
    out = p.array(tile.dtype, tile.shape, counts=_counts(p)[: len(tile.shape)], written=True, fresh=True)
    p.line(f"tg.store({tile}, {out}, tile_id={listed(_counts(p)[: len(tile.shape)])})")


def stencil(p, depth):
    dtype, (height, width, *_) = p.dtype("iuf"), p.shape
    image, folds = p.array(dtype, p.shape, counts=_counts(p)), [p.pick(*_FOLDS[:4], *_FOLDS)] * 2
    folds[0] = p.pick(*folds, *_FOLDS[:4])
    if p.chance(0.5):
        shifts = [(p.pick(-1, 0, 1), p.pick(-2, -1, 0, 1, 3, "i")) for _ in range(p.pick(1, 2, 3))]
        total = " + ".join(_patch(p, image, folds, each, 0) for each in shifts)
    else:
        patch, across = p.name("patch"), p.name("across")
        p.line(f"{patch} = {_patch(p, image, folds, (-1, p.pick(-1, 'i')), 2)}{p.pick('', ' * 2 - 1')}")
        p.line(f"{across} = {patch}[:, :-2] + 2 * {patch}[:, 1:-1] - {patch}[:, 2:]")
        total = f"{across}[:{height}] - {across}[1:-1] + {across}[2:]"
    result = Tile(f"({total})", dtype, p.shape).then(f".to(tg.{dtype.name})")
    if len(p.shape) > 2 and p.chance(0.3):
        result = result.then(".max(2)", shape=(height, width))
    _store(p, result)


def channels(p, depth):
    """Takes the last axis apart, reduces it, or spreads values over it."""
    dtype, count = p.dtype("iuf"), p.shape[-1]
    image = p.array(dtype, p.shape, counts=_counts(p))
    load = f"tg.load({image}, {list(p.shape)}, tile_id={listed(_counts(p))}{p.pick('', ', pad_value=2')})"
    t = p.let(Tile(load, dtype, p.shape, SMALL, own_region(p.shape)))
    planes = [f"{t}[:, :, {p.pick(*range(count))}] * {place}" for place in range(count)]
    text, shape = p.pick(
        (f"tg.stack({listed(planes)}, axis=2)", p.shape),
        (" + ".join(planes), p.shape[:2]),
        (f"({t} * {t}).sum(2)", p.shape[:2]),
        (f"{t} - {t}.min(2, keep_dims=True)", p.shape),
        (f"{t} * tg.arange({count})", p.shape),
        (f"{t} + ({t} * ({t}.max(2) - 1)[:, :, None]).max(1, keep_dims=True)", p.shape),
        (f"tg.concat({t}[:, :, 1:], {t}[:, :, :1] + 1, axis=2)", p.shape),
    )
    _store(p, Tile(f"({text}).fill(0).to(tg.{dtype.name})", dtype, shape))
