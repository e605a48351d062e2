"""Random statements on the dtypes that the passes lower: 8-bit floats and complex numbers."""

import numpy as np

from tegula.ir.type_rules import ROUND_MODES
from tests.fuzz import reads
from tests.fuzz.expressions import boxed, tile
from tests.fuzz.program import ANY, FLOAT32, Tile, joined, spelled
from tests.support import COMPLEXES, FLOAT8S


def _read(p, dtype):
    return p.pick(reads.own_tile, reads.own_tile, reads.anywhere, reads.gathered)(p, dtype, p.shape, 0)


def _moved(p, a, b):
    """A variable that holds elements of two tiles, some of which have been through a branch or a loop."""
    made = p.let(a._replace(region=joined(a, b)), f"tg.where(tg.arange({p.shape[-1]}) < n, {a}, {b})")
    del p.variables[made.text]
    with p.suite(p.pick(f"if {p.index()} > 0:", "for _ in range(n):")):
        p.line(f"{made} = {p.pick('{0}.T.T', '{0}.fill(1)[::-1]', 'tg.where(i > 0, {0}, 2)').format(made)}")
    return made


def float8(p, depth):
    dtype = p.pick(*FLOAT8S)
    source = tile(p, None, p.shape, 1)
    narrowed = source.then(f".to({spelled(dtype)}, {p.pick(None, *ROUND_MODES)!r})", dtype=dtype)
    made = _moved(p, _read(p, dtype), narrowed)
    p.output(made)
    p.output(made.then(f".to({spelled(wider := p.dtype())})", dtype=wider))
    p.let(Tile(f"({made} - 1)", FLOAT32, p.shape, ANY, made.region))


def complex_numbers(p, depth):
    """Their parts are small whole numbers, so that sums and products are exact."""
    dtype = p.pick(*COMPLEXES)
    part = np.finfo(dtype).dtype
    real, imag = (tile(p, part, p.shape, level).small() for level in (1, 0))
    built = Tile(f"tg.complex({real}, {imag})", dtype, p.shape, region=joined(real, imag))
    array = p.array(dtype, p.shape, written=p.chance(0.5))
    loaded = Tile(f"tg.load({array}, {list(p.shape)}, {p.own_tile(p.shape)}, pad_value=1j)", dtype, p.shape)
    z = boxed(p, _moved(p, built, loaded))
    p.output(_moved(p, _read(p, dtype), z))

    axis = p.random.randrange(len(p.shape))
    forms = ["{z} * {w} - 2j", "-{z} + {z}.real * {w}", "{z} ** 2 / 2j", "{z}.cumsum({axis})"]
    forms += [
        "{z} - {z}.sum({axis}, keep_dims=True)",
        "{z} + ({w} == {z})",
        "{z} * (tg.angle({z} + 0.5) > 0)",
    ]
    if len(p.shape) == 2 and p.shape[0] * p.shape[1] < 5000:
        forms += ["{z} @ ({z}.T @ {w})"]
    text = p.pick(*forms).format(z=z, w=f"tg.conj({loaded})", axis=axis)
    p.output(z._replace(text=f"({text})"))
    p.let(Tile(f"(tg.real({z}) - tg.imag({z}))", part, p.shape, ANY, z.region))
    if p.parameters[p.aliases.get(array, array)].written:
        p.line(f"tg.store({loaded} * 1j, {array}, {p.own_tile(p.shape)})")
