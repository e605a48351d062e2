"""Loops that only update the tiles which they carry: the taps of a filter, or the steps of a recurrence."""

from contextlib import ExitStack

from tests.fuzz.expressions import tile
from tests.fuzz.program import Tile, listed

_PADDINGS = [", pad_value=1"] * 3 + [', pad_mode="edge"', ', pad_mode="wrap"', ', pad_mode="reflect"', ""]
_RANGES = ["-1, 2", "3", "-2, 3", "n", "-n, n + 1", "i, 3", "2, -2, -1", "0, 6, 2", "12", "70"]


def _tap(p, image, places, turn):
    if p.chance(0.2):
        view = f"{image}[{':, ' * p.pick(*range(len(places)))}{turn}::{p.pick(1, 2, 3)}]"
        offsets, padding = listed(p.own_offsets(p.shape)), p.pick(*_PADDINGS[2:4], "")
        return f"tg.load({view}, {list(p.shape)}, offsets={offsets}{padding})"
    if p.chance(0.7):
        return f"tg.load({image}, {list(p.shape)}, offsets={listed(places)}{p.pick(*_PADDINGS)})"
    indices = []
    for axis, (place, extent) in enumerate(zip(places, p.shape)):
        x = f"{place} + {p.pick(1, 1, 1, 2)} * tg.arange({extent})[:{', None' * (len(p.shape) - axis - 1)}]"
        indices.append(p.pick(*[f"tg.clamp({x}, 0, {image}.shape[{axis}] - 1)"] * 5, x))
    return f"tg.gather({image}, {listed(indices)})"


def taps(p, depth):
    dtype, total = p.dtype("iuf"), p.name("total")
    image, places = p.array(dtype, p.shape), p.own_offsets(p.shape)
    weights = p.array(dtype, (p.pick(5, 80, 80),), counts=["0"])
    p.line(f"{total} = tg.full({list(p.shape)}, {p.pick(0, 1)}, dtype={image}.dtype)")
    with ExitStack() as loops:
        turns = []
        for _ in range(p.pick(1, 2, 2)):
            turns.append(turn := p.name("k"))
            bounds = p.pick(*_RANGES[: -1 if len(turns) > 1 else None])
            loops.enter_context(p.suite(f"for {turn} in range({bounds}):", turn))
            if bounds == "12":
                places[0] += f" + {turn} // 4"
                turn += " % 4"
            places[p.pick(*range(len(places)))] += (
                p.pick(" + ", " + ", " + ", " - ", " + 2 * ", " + 9 * ") + turn
            )
        if p.chance(0.25):
            tests = f"({' + '.join(turns)}) % 3 != 1", f"{weights}[abs({turns[-1]})] > 0"
            loops.enter_context(p.suite(f"if {p.pick(*tests)}:"))
        tap, weight = _tap(p, image, places, turns[-1]), f"{weights}[abs({p.pick(*turns)})]"
        if p.chance(0.3):
            weight = f"tg.floor(({' + '.join(turns)} + 0.5) % 7.0).to({image}.dtype)"
        steps = f"tg.maximum({total}, {tap})", f"{tap} - {total}", f"tg.minimum({weight}, {total}) + {tap}"
        p.line(f"{total} = {p.pick(*steps)}")
    p.output(Tile(f"{total}.fill(0)", dtype, p.shape))


def window(p, depth):
    """The sum, the least or the greatest of many integers around each place."""
    dtype, total, turns = p.dtype("iu"), p.name("total"), [p.name("k"), p.name("k")]
    image, places = p.array(dtype, p.shape), p.own_offsets(p.shape)
    p.line(f"{total} = tg.full({list(p.shape)}, 1, dtype={image}.dtype)")
    with ExitStack() as loops:
        for turn, axis in zip(turns, p.pick((0, -1), (-1, 0))):
            loops.enter_context(p.suite(f"for {turn} in range({p.pick('-2, 3', '2, -2, -1', 6)}):", turn))
            places[axis] += p.pick(" + ", " - ", " + 2 * ") + turn
        tap = _tap(p, image, places, turns[-1])
        steps = f"tg.maximum({total}, {tap})", f"tg.minimum({tap}, {total})", f"{total} + {tap}"
        p.line(f"{total} = {p.pick(*steps)}")
    p.output(Tile(f"{total}.fill(0)", dtype, p.shape))


def recurrence(p, depth):
    dtype, turn, phase = p.dtype("iuf"), p.name("k"), p.name("phase")
    starts = (tile(p, dtype, p.shape, 0).small() for _ in range(2))
    a, b = (p.let(each.filled() if p.chance(0.6) else each) for each in starts)
    p.line(f"{phase} = i")
    with p.suite(f"for {turn} in range({p.pick('n', 'n + 3', 5)}):", turn):
        p.line(f"{phase} = ({phase} * 3 + {turn}) % 7")
        if p.chance(0.3):
            with p.suite(f"if {p.pick(f'{phase} == 2', f'not ({a} != {b}).fill(False).any()')}:"):
                p.line(p.pick("break", "continue"))
        steps = [f"{b}, {a}", f"{b}, {a} + {b}", f"{a} - {b}, tg.maximum({a}, {b})"]
        p.line(f"{a}, {b} = {p.pick(*steps, f'tg.where({phase} > 2, {b}, {a}), {a} - {b}')}")
    for each in (a, b):
        p.variables.pop(each.text)
        p.output(Tile(f"{each}.fill(0)", dtype, p.shape))
