"""Several updates of one array from all blocks, at sizes that get a private copy and sizes that get locks."""

from tests.fuzz.expressions import boxed, tile
from tests.fuzz.program import FLOAT32, INT64, kind, listed


def shared_sums(p, depth):
    name, dtype = p.pick("add", "add", "max", "min"), p.dtype("iuf")
    is_rounded = name == "add" and kind(dtype) == "f"
    dtype = FLOAT32 if is_rounded and dtype.itemsize == 2 else dtype
    width = p.shape[-1] if p.shape else 1
    rows = max(p.pick(12, 200, 600, 3000, 70_000) // width, 3)
    array = p.array(dtype, [rows, width], counts=["0", "0"], written=True, fresh=True)
    for _ in range(p.pick(1, 1, 2, 3)):
        shape = p.pick(p.shape, p.shape, p.shape[-1:], ())
        made = boxed(p, tile(p, dtype, shape, 1))
        is_dense = bool(shape) and p.chance(0.5)
        places = p.let(boxed(p, tile(p, INT64, (*shape[:-1], 1) if is_dense else shape, 1)))
        # The interpreter takes a round for each of a tile's equal places, so they must be few.
        spread = f" + tg.arange({width}) // 3" if shape else ""
        columns = f"tg.arange({width})" if is_dense else f"({places} * 7{spread}) % {array}.shape[1]"
        indices = listed([f"({places} * 37 + b) % {array}.shape[0]", columns])
        mask = f"({columns} < {array}.shape[1]) & ({array}.shape[0] > 0)"
        mask += p.pick("", "", f" & ({places} != 1)", f" & ({columns} % 3 != {p.index()})")
        made = made.small() if is_rounded else made
        p.line(f"tg.atomic_{name}({made}, {array}, indices={indices}, mask={mask})")
