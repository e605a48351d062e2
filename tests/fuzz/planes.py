"""One block's stores of shared work to parts of arrays, which may meet each other or what was read."""

from tests.fuzz.expressions import tile
from tests.fuzz.program import listed


def planes(p, depth):
    dtype, (rows, columns) = p.dtype("iuf"), p.shape
    arrays = [p.array(dtype, (3, 2 * rows, 2 * columns), written=True) for _ in range(2)]

    def place():
        corner = p.pick(0, 1, 2, 2, "n"), p.pick(0, 0, 0, 1, rows), p.pick(0, 0, 0, 1, columns, "i")
        return f"offsets={listed(corner)}"

    def old():
        return f"tg.load({p.pick(*arrays)}, {list(p.shape)}, {place()}, pad_value=1)"

    new = tile(p, dtype, p.shape, 1).small().filled()
    shared = p.let(new._replace(shape=p.shape), f"tg.maximum({new}, {old()})")
    for number in range(p.pick(2, 3, 5)):
        value = f"tg.minimum({shared}, {old()})" if p.chance(0.15) else f"tg.maximum({shared}, {number})"
        p.line(f"tg.store({value}, {p.pick(*arrays)}, {place()}{p.mask(p.shape)})")
