"""Random statements. A block writes only its own tiles, but for atomics whose order cannot matter."""

from tests.fuzz import reads
from tests.fuzz.arrays import SMALL
from tests.fuzz.expressions import ELEMENTARY, OF_TWO, boxed, condition, tile
from tests.fuzz.lowered_dtypes import complex_numbers, float8
from tests.fuzz.program import ANY, FLOAT32, FLOAT64, INT64, MIXED, Tile, joined, kind, listed, spelled
from tests.fuzz.sums import shared_sums

UNDERFLOW = 2.0**-100
"""Softmax may lose weights below this."""


def statements(p, count, depth):
    for _ in range(count):
        statement(p, depth)


def statement(p, depth, form=None):
    with p.node("statement", depth) as node:
        if node:
            chosen = p.pick(*SIMPLE, *NESTED * (node.depth > 0), *[_leave] * 3 * bool(p.counters))
            (form or chosen)(p, node.depth - 1)


def value(p, dtype=None, shape=None):
    usual = p.pick(*[p.shape] * 8, p.shape[::-1], (*p.shape[:-1], 1), p.shape[-1:], ())
    return tile(p, dtype, usual if shape is None else shape, p.pick(0, 1, 1, 1, 2, 2))


def _fitting(p, variable, new):
    """`new`, with all that the generator knows of `variable` still true."""
    new = new.small(variable.bound) if variable.bound < ANY else new
    return new if new.region == variable.region else new.filled(p.pick(0, 1))


def define(p, depth=0):
    made = value(p)
    p.let(made._replace(bound=p.pick(max(made.bound, SMALL), ANY)))


def _assignable(p):
    return {name: each for name, each in p.variables.items() if each.bound >= SMALL}


def _assign(p, depth):
    if not (variables := _assignable(p)):
        return define(p)
    targets = list(dict.fromkeys(p.member(variables) for _ in range(p.pick(1, 1, 2, 3))))
    news = [_fitting(p, each, tile(p, each.dtype, each.shape, p.pick(0, 1, 2))) for each in targets]
    p.line(f"{listed(targets)[1:-1]} = {listed(news)[1:-1]}")


def _update(p, depth):
    """A step of an accumulation. Each is one rounding, so any values will do."""
    if not (variables := {name: each for name, each in p.variables.items() if each.bound == ANY}):
        return define(p)
    total = p.member(variables)
    step = boxed(p, _fitting(p, total, value(p, total.dtype, total.shape)))
    forms = ["{0} = tg.maximum({0}, {1})", "{0} = tg.minimum({1}, {0})"]
    p.line(p.pick(*forms, *["{0} += {1}", "{0} -= {1}"] * (kind(total.dtype) != "b")).format(total, step))


def _masked(p, depth):
    a = p.let(value(p, p.dtype("iuf"), p.shape))
    bits = p.pick("(n, -1 - i)", f"({p.random.getrandbits(64)}, {p.random.getrandbits(64)})")
    enabled = p.pick(f"count={p.index()} + {p.shape[-1] // 2}", f"bits={bits}", f"count=n * 9, bits={bits}")
    with p.suite(f"with tg.mask({enabled}, other={p.pick(0, 1)}):"):
        made = p.let(a._replace(bound=ANY), p.pick(f"{a} + 1", f"tg.maximum({a}, 2) - {a}", f"abs({a})"))
    p.variables[made.text] = made


def _output(p, depth):
    p.output(value(p))


def _writable(p, made, **options):
    """An array that loads may read too, and `made` as it may be stored there."""
    contents = p.pick("small", "any")
    array = p.array(made.dtype, made.shape, contents, written=True, **options)
    return array, made.small() if contents == "small" else made


def _store(p, depth):
    array, made = _writable(p, value(p))
    offsets = p.own_offsets(made.shape)
    if not p.grid_rank:
        offsets = [p.pick(0, 1, -2, p.index()) for _ in offsets]
    p.store(made, array, f"offsets={listed(offsets)}")


def _store_converting(p, depth):
    made = value(p)
    array = p.array(p.dtype("f" if kind(made.dtype) == "f" else "iuf"), made.shape, "any", written=True)
    p.store(made, array)


def _private_view(p, dtype, shape):
    """A view of memory that only this block uses."""
    apply, under = reads.view(p, shape)
    array = p.array(dtype, (1, *under), counts=["b", *["0"] * len(under)], written=True, fresh=True)
    return apply(f"{array}.pad({[(0, 3)] + [0] * len(under)})[b]")


def _store_through_view(p, depth):
    made = value(p, shape=p.shape)
    tensor = _private_view(p, made.dtype, made.shape)
    p.store(made, tensor, f"offsets={listed(p.pick(0, 0, p.index()) for _ in made.shape)}")


def _interleave(p, depth):
    """Stores with a small constant stride."""
    dtype, ways = p.dtype(), p.pick(2, 2, 3, 4)
    array = p.array(dtype, (*p.shape[:-1], p.shape[-1] * ways), written=True, fresh=True)
    for way in p.random.sample(range(ways), p.pick(1, ways)):
        p.store(value(p, dtype, p.shape), f"{array}[..., {way}::{ways}]", p.own_tile(p.shape))


def _chain(p, depth):
    """One very deep expression."""
    dtype, k = p.dtype("iu"), p.name("k")
    step, total = (
        p.let(value(p, dtype, p.shape).filled()),
        p.let(value(p, dtype, p.shape)._replace(bound=ANY)),
    )
    with p.suite(f"for {k} in tg.static_range({p.pick(5, 30, 120)}):"):
        p.line(f"{total} = {p.pick(f'({total} ^ {k}) * 3', f'{total} // 3', total)} + ({step} ^ {k})")


def _store_vector(p, depth):
    made, name = value(p, p.dtype("iuf"), p.shape[-1:]).small().filled(), p.name("v")
    op = p.pick("set", "add", "atomic_add", "atomic_max")
    array = p.array(made.dtype, (1, *made.shape), counts=["b", "0"], written=True, fresh=True)
    p.line(f"{name} = tg.views.TensorView({array}, op={op!r})")
    place = f"tg.views.make_tensor_adaptor_coordinate({name}.descriptor, [b, {p.index()}])"
    p.line(f"{name}.{p.pick('set', 'update', 'update')}_vectorized_elements({place}, {made})")


def _scatter(p, depth):
    array, made = _writable(p, value(p, shape=p.shape))
    pieces = zip(p.own_offsets(made.shape), reads.index_tiles(p, made.shape), made.shape)
    indices = [f"{own} + ({index}) % {extent}" for own, index, extent in pieces]
    widths = [(0, 2 * extent) for extent in made.shape]
    made, mask = p.masked(made)
    p.line(f"tg.scatter({made}, {array}.pad({widths}), {listed(indices)}{mask})")


def _atomic(p, depth):
    """On the block's own tile, so that the old values are certain."""
    name = p.pick("add", "max", "min", "exchange", "cas")
    made = boxed(p, value(p, p.dtype("iuf")))
    array = p.array(made.dtype, made.shape, "any", written=True)
    offsets = p.own_offsets(made.shape)
    place, expected = listed(offsets), ""
    if name == "cas":
        # The bits of a computed zero or NaN may differ between back ends.
        expected = p.pick("1, ", f"tg.load({array}, {list(made.shape)}, offsets={place}, pad_value=1), ")
    place += p.mask(made.shape)
    if made.shape and p.chance(0.4):
        ramps = (
            f"tg.arange({n})[::-1][:{', None' * (len(made.shape) - 1 - a)}]" for a, n in enumerate(made.shape)
        )
        indices = [f"({own} + {ramp})" for own, ramp in zip(offsets, ramps)]
        inside = " & ".join(f"({index} < {array}.shape[{axis}])" for axis, index in enumerate(indices))
        place = f"indices={listed(indices)}, mask={inside}"
    old = f"tg.atomic_{name}({expected}{made}, {array}, {place})"
    p.let(made._replace(text=old, bound=ANY, region=MIXED))


def _shared_atomic(p, depth):
    """From all blocks. A sum is of integers, or of floats that stay whole."""
    name = p.pick("atomic_add", "atomic_max", "atomic_min", "scatter_add")
    dtype = p.dtype("iuf")
    dtype = FLOAT32 if "add" in name and kind(dtype) == "f" and dtype.itemsize == 2 else dtype
    made = boxed(p, value(p, dtype, p.shape))
    made = made.small() if "add" in name and kind(dtype) == "f" else made
    if name == "scatter_add":
        array = p.array(dtype, [20], counts=["0"], written=True, fresh=True)
        place = [f"{boxed(p, value(p, INT64, made.shape))} % {array}.shape[0]"]
    else:
        array = p.array(dtype, made.shape, counts=["0"] * len(made.shape), written=True, fresh=True)
        place = [p.pick(0, p.index()) for _ in made.shape]
    p.line(f"tg.{name}({made}, {array}, {listed(place)}{p.mask(made.shape)})")


def _inexact(p, depth):
    name, dtype = p.pick(*ELEMENTARY, *OF_TWO), p.dtype("f")
    operands = [value(p, dtype, p.shape) for _ in range(1 + (name in OF_TWO))]
    text = f"tg.{name}({', '.join(f'{each} + 0' for each in operands)})"
    # NumPy's float64 functions are allowed as much error as ours.
    p.output(Tile(text, dtype, p.shape, region=joined(*operands)), ulps={2: 1, 4: 5, 8: 8}[dtype.itemsize])


def softmax(p, depth):
    dtype, axis = p.pick(FLOAT32, FLOAT32, FLOAT64), p.pick(-1, -1, -1, 0)
    scores = boxed(p, value(p, dtype, p.shape)).small()
    text = f"tg.softmax({scores} * {p.pick(1, 1, 8, 32)}, {axis})"
    p.output(Tile(text, dtype, p.shape, region=scores.region), ulps=16 + p.shape[axis], floor=UNDERFLOW)


def _normal(p, depth):
    offsets = value(p, p.dtype("iu"), p.shape)
    p.output(Tile(f"tg.randn(n, {offsets})", FLOAT32, p.shape, region=offsets.region), ulps=16)


def _report(p, depth):
    shown = boxed(p, value(p, p.dtype("iu"), p.pick((), (3,))))
    holds = f"{shown}.min() != {p.pick(5, 9, 100)}"
    p.line(p.pick(f'print("block", b, {shown})', f"assert {holds}", f'assert {holds}, f"in block {{b}}"'))


def _leave(p, depth):
    with p.suite(f"if {condition(p)}:"):
        p.line(p.pick("break", "break", "continue", "continue", "return"))


def _branch(p, depth):
    # A view may need lines of its own, which cannot stand between `if` and `elif`.
    headers = [f"if {condition(p)}:", *[f"elif {condition(p)}:"] * p.pick(0, 0, 1), *["else:"] * p.pick(0, 1)]
    for header in headers:
        with p.suite(header):
            statements(p, p.pick(1, 1, 2), depth)


def _loop_header(p, counter):
    unrolled = ["tg.static_range(2)", "tg.static_range(2)", "(2, 0)"] * (not p.counters)
    ranges = ["range(n)", "range(n)", "range(n, 0, -1)", "range(i, 3, 2)", "range(3)", *unrolled]
    return f"for {counter} in {p.pick(*ranges, 'tg.range(n, unroll_factor=2)')}:"


def _loop(p, depth):
    counter = p.name("k")
    header = _loop_header(p, counter)
    if is_while := p.chance(0.2):
        p.line(f"{counter} = 0")
    with p.suite(f"while {counter} < n:" if is_while else header, counter):
        if is_while:
            p.line(f"{counter} += 1")
        forms = [p.pick(_assign, _update), *[None] * p.pick(0, 1, 2), *[_leave] * p.chance(0.4)]
        for form in p.random.sample(forms, len(forms)):
            statement(p, depth, form)


def _accumulation(p, depth):
    """An accumulator that starts as a literal or a tile, and leaves absent elements out."""
    dtype, total, counter = p.dtype("iuf"), p.name("t"), p.name("k")
    p.line(f"{total} = {p.pick(0, f'tg.full({list(p.shape)}, 1, {spelled(dtype)})')}")
    with p.suite(_loop_header(p, counter), counter):
        step = boxed(p, value(p, dtype, p.shape))
        p.line(p.pick("{0} += {1}", "{0} = {1} + {0}", "{0} = tg.maximum({0}, {1})").format(total, step))
    p.variables[total] = Tile(total, dtype, p.shape, ANY, joined(step) and MIXED)


SIMPLE = [
    *[define, _assign, _store] * 4,
    *[_update, _output] * 2,
    *(_masked, _store_converting, _store_through_view, _store_vector, _scatter, _atomic, _shared_atomic),
    *(_inexact, _inexact, softmax, _normal, _report, _interleave, _chain, float8, complex_numbers),
    shared_sums,
]
NESTED = [*[_branch] * 6, *[_loop] * 10, *[_accumulation] * 3]
