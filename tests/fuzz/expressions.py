"""Random expressions. A form takes the program, a dtype that it may ignore, a shape, and a depth."""

import math
from functools import partial
from itertools import pairwise

from tegula.ir.type_rules import ROUND_MODES
from tests.fuzz import reads
from tests.fuzz.arrays import SMALL
from tests.fuzz.integers import formula
from tests.fuzz.program import (
    ANY,
    BOOL,
    BYTES,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    MIXED,
    Tile,
    exact_up_to,
    joined,
    kind,
    listed,
    spelled,
)
from tests.support import DTYPES, NUMBERS

HELPERS = {
    "choose": "def choose(a, b, n):\n    if n > 1:\n        return a\n    return tg.minimum(a, b)\n",
    "plain": "def plain(a):\n    return tg.where(a.isnan(), 1, a + 0)\n",
    "affine": "def affine(a, b):\n    return a[0] * b[0], a[1] * b[0] + b[1]\n",
    "latest": "def latest(a, b):\n    return tg.where(b > 0, b, a)\n",
    "latest_row": "def latest_row(a, b):\n    return tg.where(b.max() > 0, b, a)\n",
}
ELEMENTARY = "cos cosh erf exp exp2 expm1 log log1p log2 rsqrt sigmoid sin sinh tan tanh".split()  # noqa: SIM905
ELEMENTARY += ["arccos", "arcsin", "arctan", "erfc", "log10"]
OF_TWO = ["arctan2", "hypot", "pow"]
STEPS = 16
"""Elementary functions of small whole numbers are rounded to this many steps a unit. None is near a tie."""

_MOST_ELEMENTS = 20_000


def tile(p, dtype, shape, depth, form=None):
    """An expression of this shape, and of this dtype unless that is None."""
    shape = tuple(shape)
    with p.node(("tile", shape), depth) as node:
        wanted = p.dtype() if dtype is None else dtype
        if not node:
            return reads.own_tile(p, wanted, shape, simplest=True)
        chosen = p.pick(*p.favourites) if p.chance(0.4) else p.pick(*FORMS)
        if not node.depth or math.prod(shape) > _MOST_ELEMENTS:
            made = _leaf(p, wanted, shape)
        else:
            made = ((form or chosen) if shape else p.pick(*SCALAR_FORMS))(p, wanted, shape, node.depth - 1)
        assert made.shape == shape, made
        return made.to(wanted) if dtype is not None or made.dtype is None else made


def condition(p):
    data = tile(p, p.dtype("iuf"), (), p.pick(0, 1)).filled()
    simple = [f"{p.index()} {p.pick('<', '>', '==', '!=', '>=')} {p.pick(0, 1, 2, 'n')}" for _ in range(2)]
    compound = [f"{simple[0]} and {data} > 0", f"not {simple[0]} or {simple[1]}", f"0 <= {p.index()} < n"]
    return p.pick(*simple, f"{data} > 1", p.pick(*compound))


def boxed(p, operand):
    """A tile with nothing undefined. A few are left as they are, since refusals are compared too."""
    return operand.filled(p.pick(0, 1)) if p.chance(0.97) and operand.region == MIXED else operand


def _leaf(p, dtype, shape):
    same = {name: each for name, each in p.variables.items() if each.shape == shape}
    turned = {name: each for name, each in p.variables.items() if each.shape == shape[::-1]}
    if p.chance(0.75) and (same or turned):
        return p.member(same) if same else p.member(turned).moved(".T", shape)
    return p.pick(*[reads.own_tile] * 4, reads.anywhere, _created)(p, dtype, shape)


def _created(p, dtype, shape, depth=0):
    count, type = math.prod(shape), spelled(dtype)
    if count < 3000 and p.chance(0.4):
        numbers = f"np.arange({count}) * 7 % {2 if dtype is BOOL else 5}"
        values = p.pick(numbers, f"({numbers}).tolist()", f"[*({numbers})[1:].tolist(), n % 2]")
        return Tile(f"tg.array({values}, {type}).reshape({list(shape)})", dtype, shape, 4)
    return p.pick(
        Tile(f"tg.zeros({list(shape)}, {type})", dtype, shape, 0),
        Tile(f"tg.full({list(shape)}, 1, {type})", dtype, shape, 1),
        Tile(f"tg.full({list(shape)}, {p.pick('f', '2.5', '-7', p.index())})", None, shape),
        Tile(f"tg.arange({count}).reshape({list(shape)})", INT64, shape, count),
        Tile(f"tg.ramp({p.index()}, {p.pick(-1, 2, 'n')}, {count}).reshape({list(shape)})", None, shape),
    )


def _partner(p, dtype, shape, depth):
    """A second operand, which broadcasts to `shape`."""
    narrowed = tuple(1 if p.chance(0.5) else extent for extent in shape)
    shape = p.pick(shape, shape, shape, shape, narrowed, shape[1:], ())
    if p.chance(0.15) and dtype is not BOOL:
        number = p.pick(0, 1, 2, 3, 4, 7, 8, *[-1, -3] * (kind(dtype) != "u"))
        return Tile(f"({number})", dtype, (), abs(number))
    return tile(p, dtype, shape, p.pick(0, depth))


def _elementwise(templates, kinds, bound, result, p, dtype, shape, depth):
    dtype, template = p.dtype(kinds, dtype), p.pick(*templates)
    a = tile(p, dtype, shape, depth)
    others = {name: _partner(p, dtype, shape, depth) for name in "bc" if f"{{{name}}}" in template}
    operands = [a, *others.values()]
    text = template.format(a=a, **others, n=p.index(), type=spelled(dtype))
    limit = bound(*(each.bound for each in operands)) if bound else ANY
    if result is BOOL:
        limit = 1
    elif not limit <= exact_up_to(dtype) or kind(dtype) == "u":
        limit = ANY
    if bound in (_product, _cube) and kind(dtype) == "f" and limit == ANY:
        # A product that rounds must not reach an addition, with which it might fuse.
        text += ".clamp(max=6e4)"
    return Tile(text, dtype if result == "same" else result, shape, limit, joined(*operands))


def _largest(*bounds):
    return max(1, *bounds)


def _sum(*bounds):
    return sum(bounds)


def _product(*bounds):
    return math.prod(max(bound, 1) for bound in bounds)


def _cube(bound):
    return bound**3


def _form(*templates, kinds="iuf", bound=None, result="same"):
    return partial(_elementwise, templates, kinds, bound, result)


def _binary(name, symbol=None, b="{b}", **traits):
    return _form(f"tg.{name}({{a}}, {b})", *[f"({{a}} {symbol} {b})"] * bool(symbol), **traits)


def _unary(name, *others, **traits):
    return _form(f"tg.{name}({{a}})", f"{{a}}.{name}()", *others, **traits)


# Adding 0 settles the sign of a zero, which a reduction leaves open and a division would show.
_ARITHMETIC = [
    _binary("add", "+", bound=_sum),
    _binary("sub", "-", bound=_sum),
    _binary("mul", "*", bound=_product),
    _binary("maximum", kinds="biuf", bound=_largest),
    _binary("minimum", kinds="biuf", bound=_largest),
    _form("tg.where({a} > {c}, {a}, {b})", "tg.where({a}, {b}, {c}).to({type})", bound=_largest),
]
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_COMPARISONS |= {"greater": ">", "greater_equal": ">="}
_OTHER_ELEMENTWISE = [
    _binary("div", b="{b} + 0"),
    _binary("true_divide", "/", b="({b} + 0)", result=None),
    _binary("floor_divide", "//", b="({b} + 0)"),
    _binary("remainder", "%"),
    _binary("fmod"),
    _binary("prelu"),
    _binary("pow", "**", b="abs({b})", kinds="u"),
    _form("tg.pow({a}, {b} % 5)", kinds="i"),
    _form("({a} ** 2)", "{a}.pow(3)", bound=_cube),
    _form("tg.clamp({a}, {b}, {c})", "max({a}, {b})", "min({a}, {b})", bound=_largest),
    _binary("left_shift", "<<", kinds="iu"),
    _binary("right_shift", ">>", kinds="iu"),
    *(_binary(f"bitwise_{name}", sign, kinds="biu") for name, sign in zip(["and", "or", "xor"], "&|^")),
    *(_binary(name, symbol, kinds="biuf", result=BOOL) for name, symbol in _COMPARISONS.items()),
    _unary("bitwise_not", "(~{a})", kinds="biu"),
    _unary("abs", "abs({a})", bound=_largest),
    _unary("negative", "(-{a})", bound=_largest),
    *(_unary(name, bound=_largest) for name in ("relu", "ceil", "floor", "round", "sign")),
    _unary("sqrt", result=None),
    *(_unary(name, result=BOOL) for name in ("isnan", "isinf", "isfinite")),
    _unary("bitwise_count", kinds="iu", result=None),
    _form("tg.reciprocal({a} + 0)", result=None),
    _form("({a} * f).clamp(-1e4, 1e4)", "({a} - f)", kinds="f"),
    _form("tg.where({n} > 0, {a}, {b}).to({type})", bound=_largest),
    _form("({a} if {n} > 0 else tg.relu({a}))", bound=_largest),
    _form("tg.zeros_like({a})", "tg.full_like({a}, 1)", kinds="biuf", bound=_largest),
]


def _multiply_add(p, dtype, shape, depth):
    dtype = p.pick(FLOAT32, FLOAT64, p.dtype("if", dtype))
    a, b, c = (tile(p, dtype, shape, level).small() for level in (depth, 0, 0))
    return Tile(f"({a} * {b} + {c})", dtype, shape, SMALL * SMALL + SMALL, joined(a, b, c))


def _promoted(p, dtype, shape, depth):
    a, b = tile(p, p.pick(*NUMBERS), shape, depth), tile(p, dtype, shape, 0)
    text = p.pick("({} - {})", "({} + {})", "({} < {})", "({} == {})", "tg.maximum({}, {})").format(a, b)
    return Tile(text, None, shape, ANY, joined(a, b))


def _converted(mode, p, dtype, shape, depth):
    a = tile(p, p.pick(*DTYPES, FLOAT32, FLOAT64), shape, depth)
    return a.then(f".to({spelled(dtype)}, {mode!r})", dtype=dtype, bound=ANY)


def _bitcast(p, dtype, shape, depth):
    dtype = p.dtype("iuf", dtype)
    a = tile(p, p.pick(*(each for each in NUMBERS if each.itemsize == dtype.itemsize)), shape, depth)
    text = f"plain({a})" if kind(a.dtype) == "f" else a
    return Tile(f"{text}.bitcast({spelled(dtype)})", dtype, shape, ANY, a.region)


def _elementary(name, p, dtype, shape, depth):
    dtype = FLOAT64 if dtype is FLOAT64 else FLOAT32
    operands = [tile(p, dtype, shape, depth).small() for _ in range(1 + (name in OF_TWO))]
    call = f"tg.{name}({', '.join(f'{each} + 0' for each in operands)})"
    return Tile(f"tg.round({call} * {STEPS})", dtype, shape, ANY, joined(*operands))


def _chosen_by_helper(p, dtype, shape, depth):
    a, b = tile(p, dtype, shape, depth), tile(p, dtype, shape, 0)
    return Tile(f"choose({a}, {b}, {p.index()})", dtype, shape, max(a.bound, b.bound), joined(a, b))


def _random(p, dtype, shape, depth):
    offsets = tile(p, p.dtype("iu"), shape, depth)
    arguments, word = f"({p.pick(7, 'n', 'i')}, {offsets})", p.pick(0, 1, 2, 3)
    uniforms = f"tg.rand{arguments}", f"tg.rand4{arguments}[{word}]"
    normals = (
        f"tg.where(tg.randn{arguments} < 9, {each}, tg.randn4{arguments}[{word}])" for each in uniforms
    )
    calls = *normals, f"tg.randint4{arguments}[{word}]", f"tg.maximum({', '.join(uniforms)})"
    return Tile(p.pick(*calls), None, shape, ANY, offsets.region)


def _narrow_formula(p, dtype, shape, depth):
    narrow = p.pick(*BYTES, *BYTES, p.dtype("iu"))
    a, b = tile(p, narrow, shape, min(depth, 1)), tile(p, narrow, shape, 0)
    wide = p.pick(INT32, INT64)
    text = formula(p.pick, [a, b], [p.index(), p.index()], spelled(wide), p.pick(1, 2, 3))
    # The formula need not use both, but the region is that of both.
    return Tile(f"(({a} ^ {b}).to(tg.int32) * 0 + {text})", None, shape, ANY, joined(a, b))


def _axis(p, shape):
    return p.pick(*range(len(shape)), len(shape) - 1)


def _with(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _reduce(p, name, operand, axes, keep_dims):
    operand, count = boxed(p, operand), math.prod(operand.shape[axis] for axis in axes)
    dtype, bound = {"max": operand.dtype, "min": operand.dtype}.get(name), ANY
    if name.startswith("arg"):
        dtype, bound = INT64, count
    elif name in ("any", "all"):
        dtype, bound = BOOL, 1
    elif name in ("max", "min"):
        bound = ANY if operand.region else operand.bound
    elif name == "prod" and kind(operand.dtype) == "f":
        operand = operand.small().then(".clamp(-1, 1)" if count > 12 else "")
    elif name == "mean" or kind(operand.dtype) == "f":
        operand = operand.small(2**24 // count)
        bound = operand.bound * count if name == "sum" else ANY
    arguments = ", ".join([*(str(axis - p.pick(0, len(operand.shape))) for axis in axes), f"{keep_dims=}"])
    function = name if name.startswith(("arg", "any", "all")) else f"reduce_{name}"
    text = p.pick(f"{operand}.{name}({arguments})", f"tg.{function}({operand}, {arguments})")
    kept = [1 if axis in axes else n for axis, n in enumerate(operand.shape) if keep_dims or axis not in axes]
    region = operand.region if keep_dims or not operand.region else f"{operand.region} without {axes}"
    return Tile(text, dtype, tuple(kept), bound, region)


def _reduced_and_spread(name, p, dtype, shape, depth):
    """A tile beside its own reduction, as in a norm."""
    dtype, axes = p.dtype("iuf", dtype), sorted({_axis(p, shape) for _ in range(p.pick(1, 1, 1, 3))})
    a, b = _reduce(p, name, tile(p, dtype, shape, depth), axes, True).to(dtype), tile(p, dtype, shape, 0)
    bound = a.bound + b.bound if a.bound + b.bound <= exact_up_to(dtype) and kind(dtype) != "u" else ANY
    return Tile(f"({b} {p.pick('+', '-')} {a})", dtype, shape, bound, joined(a, b))


def _reduced(name, p, dtype, shape, depth):
    axis, extents = p.random.randint(0, len(shape)), [p.pick(1, 2, 3, 5, 16, 19)]
    if not shape:
        extents = p.shape
    operand = tile(p, dtype, (*shape[:axis], *extents, *shape[axis:]), depth)
    return _reduce(p, name, operand, list(range(axis, axis + len(extents))), False)


def _scanned(name, p, dtype, shape, depth):
    a, axis = boxed(p, tile(p, dtype, shape, depth)), _axis(p, shape)
    if kind(dtype) == "f" and name in ("sum", "prod"):
        a = a.small(2**24 // shape[axis]).then(".clamp(-1, 1)" * (name == "prod"))
    text = f"tg.cum{name}({a}, {axis}, reverse={p.chance(0.4)})"
    return a._replace(text=text, dtype=None, bound=a.bound * shape[axis] if name == "sum" else ANY)


def _combined(p, dtype, shape, depth):
    """Each function is exactly associative, and none commutes."""
    name, axis, reduces = p.pick("affine", "latest", "latest_row"), _axis(p, shape), p.chance(0.3)
    dtype = p.dtype("iu", dtype) if name == "affine" else dtype
    source = (*shape[:axis], p.pick(1, 3, 16, 19), *shape[axis:]) if reduces else shape
    a = boxed(p, tile(p, dtype, source, depth))
    tiles = f"({_partner(p, dtype, source, 0).to(dtype).filled()} + {a} * 0, {a})" if name == "affine" else a
    call = "reduce({}, {}, {})" if reduces else f"associative_scan({{}}, {{}}, {{}}, {p.chance(0.4)})"
    text = f"tg.{call.format(name, tiles, axis)}" + f"[{p.pick(0, 1, 1)}]" * (name == "affine")
    return Tile(text, dtype, shape, ANY, a.region and (MIXED if reduces else a.region))


def _sorted(name, p, dtype, shape, depth):
    axis = _axis(p, shape)
    if name == "topk":
        a = boxed(p, tile(p, dtype, _with(shape, axis, shape[axis] + p.pick(0, 1, 20, 150)), depth))
        text = f"tg.topk({a}, {shape[axis]}, {axis})[{(part := p.pick(0, 1))}]"
    else:
        a, part = boxed(p, tile(p, dtype, shape, depth)), name == "argsort"
        text = f"tg.{name}({a}, {axis}, descending={p.chance(0.5)})"
    region = a.region and f"{a.region} sorted {axis}"
    return Tile(text, *((INT64, shape, a.shape[axis]) if part else (dtype, shape, a.bound)), region)


def _matmul(p, dtype, shape, depth):
    inner = p.pick(1, 2, 3, 8, 17, 33, 64, 130, 256, shape[-1])
    batch = shape[:-2]
    left, right = (*shape[:-1], inner), (*p.pick(batch, batch[1:], (1,) * len(batch)), inner, shape[-1])
    if len(shape) == 1:
        left, right = p.pick(((*shape, inner), (inner,)), ((inner,), (inner, *shape)))
    if max(math.prod(left), math.prod(right)) > 4 * _MOST_ELEMENTS:
        return _reduced("sum", p, dtype, shape, depth)
    other = p.pick(dtype, *BYTES) if kind(dtype) in "iu" else dtype
    other = dtype if dtype.itemsize == 8 else other
    a, b = boxed(p, tile(p, dtype, left, depth)), boxed(p, tile(p, other, right, p.pick(0, depth)))
    a, b = p.pick((a.filled(1), b), (a, b.filled(1)))
    if kind(dtype) == "f":
        a, b = a.small(64), b.small(64)
    product = Tile(f"({a} @ {b})", None, shape, a.bound * b.bound * inner, joined(a, b) and MIXED)
    if p.chance(0.6):
        return product
    acc = tile(p, dtype, shape, 0).small()
    return Tile(f"tg.matmul({a}, {b}, {acc})", None, shape, product.bound + SMALL, MIXED)


def _transposed(p, dtype, shape, depth):
    order = p.random.sample(range(len(shape)), len(shape)) if len(shape) > 2 else range(len(shape))[::-1]
    a = tile(p, dtype, [shape[order.index(axis)] for axis in range(len(shape))], depth)
    return a.moved(f".transpose({list(order)})", shape)


def _reshaped(p, dtype, shape, depth):
    size = math.prod(shape)
    factor = p.pick(*(factor for factor in range(1, 20) if size % factor == 0))
    a = tile(p, dtype, p.pick(shape[::-1], [size], [factor, size // factor], [size // factor, factor]), depth)
    return a.moved(f".reshape({list(shape)})", shape)._replace(text=f"tg.reshape({a}, {list(shape)})")


def _sliced(p, dtype, shape, depth):
    axis, step, start, spare = (
        _axis(p, shape),
        p.pick(1, 1, -1, 2, -2, 3),
        p.pick(0, 0, 1, 5),
        p.pick(0, 0, 2),
    )
    reach = (shape[axis] - 1) * abs(step) + 1
    a = tile(p, dtype, _with(shape, axis, start + reach + spare), depth)
    key = f"{start}:{start + reach}:{step}"
    if step < 0:
        key = f"{start + reach - 1}:{start - 1 if start else ''}:{step}"
    return a.moved(f"[{':, ' * axis}{key}]", shape)


def _picked(extent, p, dtype, shape, depth):
    axis = p.random.randint(0, len(shape))
    a = tile(p, dtype, (*shape[:axis], extent, *shape[axis:]), depth)
    if extent == 1:
        return a.moved(f".squeeze({axis})", shape)
    return a.then(f"[{':, ' * axis}{p.pick(0, 1, -1)}]", shape=shape, region=a.region and MIXED)


def _place(p, extent):
    """A run-time index that is inside an axis, from either end."""
    return f"({p.index()}) % {extent} - {p.pick(0, 0, extent)}"


def _picked_at_run_time(p, dtype, shape, depth):
    axis = _axis(p, shape)
    a, lead = tile(p, dtype, _with(shape, axis, shape[axis] + 2), depth).filled(), ":, " * axis
    first = f"({p.index()}) % 3"
    places = f"{reads.positions(shape, axis)} * {p.pick(-1, 2, 3)} % {shape[axis] + 2}"
    indices = f"({places}).broadcast_to({list(shape)})"
    return p.pick(
        a.then(f"[{lead}{first} : {first} + {shape[axis]}]", shape=shape),
        a.then(f"[{lead}{_place(p, shape[axis] + 2)}, None].broadcast_to({list(shape)})", shape=shape),
        a.then(f".take_along_axis({indices}, {axis})", shape=shape),
    )


def _replaced(p, dtype, shape, depth):
    axis = _axis(p, shape)
    a, lead = tile(p, dtype, shape, depth).filled(), ":, " * axis
    length = p.random.randint(1, shape[axis])
    first = f"({p.index()}) % {shape[axis] - length + 1}"
    key, size = p.pick((_place(p, shape[axis]), ()), (f"{first} : {first} + {length}", (length,)))
    part = tile(p, dtype, _with(shape, axis, *size) if size else shape[:axis] + shape[axis + 1 :], 0).filled()
    return a.then(f".at[{lead}{key}].set({part})", bound=max(a.bound, part.bound))


def _stretched(p, dtype, shape, depth):
    axis = _axis(p, shape)
    a = tile(p, dtype, _with(shape, axis), depth)
    lifted = p.pick(f".expand_dims({axis})", f"[{':, ' * axis}None]")
    return a.moved(f"{lifted}.broadcast_to({list(shape)})", shape)


def _concatenated(p, dtype, shape, depth):
    axis = _axis(p, shape)
    cuts = sorted({0, shape[axis], *(p.random.randint(0, shape[axis]) for _ in range(2))})
    parts = [tile(p, dtype, _with(shape, axis, b - a), p.pick(0, depth)) for a, b in pairwise(cuts)]
    text = f"tg.concat({listed(parts)[1:-1]}, axis={axis})"
    region = MIXED if any(part.region == MIXED for part in parts) else joined(*parts) and text
    return Tile(text, dtype, shape, max(part.bound for part in parts), region)


def _turned(name, p, dtype, shape, depth):
    a, axis = boxed(p, tile(p, dtype, shape, depth)), _axis(p, shape)
    if name == "flip":
        return a.moved(f".flip({axis})", shape)
    return a.then(f".roll({p.pick(1, -3, 16, p.index(), p.index())}, {axis})")


def _interleaved(by_stacking, p, dtype, shape, depth):
    axis = _axis(p, shape)
    count = p.pick(*(count for count in (1, 2, 2, 3, 4) if shape[axis] % count == 0))
    parts = [tile(p, dtype, _with(shape, axis, shape[axis] // count), p.pick(0, depth)) for _ in range(count)]
    stacked = f"tg.stack({listed(parts)}, {axis + 1}).reshape({list(shape)})"
    text = stacked if by_stacking else f"tg.interleave({listed(parts)}, axis={axis})"
    return Tile(text, dtype, shape, max(part.bound for part in parts), joined(*parts) and MIXED)


def _halved(p, dtype, shape, depth):
    axis = _axis(p, shape)
    a = tile(p, dtype, _with(shape, axis, 2 * shape[axis]), depth)
    return a.moved(f".split(2, {axis})[{p.pick(0, 1)}]", shape)


def _spread(name, p, dtype, shape, depth):
    """The variance of a pair is exact, in whichever order it is summed."""
    axis = p.random.randint(0, len(shape))
    a = boxed(p, tile(p, dtype, (*shape[:axis], 2, *shape[axis:]), depth)).small()
    text = f"{a}.{name}({axis}, ddof={p.pick(0, 1)})"
    return Tile(text, None, shape, ANY, a.region and MIXED)


def _limited(p, dtype, shape, depth):
    a, axis = tile(p, dtype, shape, depth), _axis(p, shape)
    suffix = f".valid({axis}, {p.index()} + {p.pick(0, shape[axis] // 2, shape[axis] - 2)})"
    return a.then(suffix, region=MIXED if a.region == MIXED else f"{a.region}{suffix}")


def _filled(p, dtype, shape, depth):
    return tile(p, dtype, shape, depth).filled(p.pick(0, 1))


def _banded(p, dtype, shape, depth):
    """A choice by position, as in a causal mask."""
    a, b = tile(p, dtype, shape, depth), tile(p, dtype, shape, 0)
    here, there = (reads.positions(shape, _axis(p, shape)) for _ in range(2))
    test = f"{here} {p.pick('<', '>=', '==')} {p.pick(there, shape[-1] // 2)} + {p.index()}"
    text = f"tg.where({test}, {a}, {b})"
    return Tile(text, dtype, shape, max(a.bound, b.bound), joined(a, b))


def _looked_up(p, dtype, shape, depth):
    """A gather by computed indices, some of which are absent or outside."""
    indices = boxed(p, tile(p, p.dtype("iu"), shape, depth))
    table = p.array(dtype, [p.pick(4, 40)], counts=["0"])
    if p.chance(0.7):
        return Tile(f"tg.gather({table}, [{indices}], pad_value=1)", dtype, shape, SMALL, indices.region)
    text = f"tg.gather({table}, [{indices.to(INT64)} % {table}.shape[0]])"
    return Tile(text, dtype, shape, SMALL, indices.region)


_REDUCTIONS = ["sum", "sum", "prod", "max", "min", "mean", "argmax", "argmin", "any", "all"]
ROW_FORMS = [partial(_reduced_and_spread, name) for name in _REDUCTIONS]
_REDUCING = [partial(_reduced, name) for name in _REDUCTIONS]
_POINTWISE = [*_ARITHMETIC * 3, *_OTHER_ELEMENTWISE, *[_multiply_add] * 3, _promoted, _bitcast]
_POINTWISE += [partial(_converted, mode) for mode in (*ROUND_MODES, None)]
SCALAR_FORMS = [*_POINTWISE, *_REDUCING * 6]
FORMS = [
    *_POINTWISE,
    *(partial(_elementary, name) for name in [*ELEMENTARY, *OF_TWO]),
    *ROW_FORMS * 2,
    *_REDUCING,
    *(partial(_sorted, name) for name in ("sort", "argsort", "topk")),
    *[_matmul, _transposed, _sliced, reads.through_view] * 5,
    *(partial(_scanned, name) for name in ("sum", "prod", "max", "min")),
    *[_reshaped, _stretched, _concatenated, _banded, _limited, _filled, reads.gathered] * 3,
    *[_combined] * 4,
    *[_picked_at_run_time, _replaced] * 3,
    *(partial(_picked, extent) for extent in (1, 1, 2, 4)),
    *(partial(_turned, name) for name in ("flip", "roll")),
    *(partial(_interleaved, by_stacking) for by_stacking in (False, True)),
    *(partial(_spread, name) for name in ("var", "std")),
    _halved,
    *[_narrow_formula] * 8,
    *(_looked_up, _chosen_by_helper, _random, _created, _created, reads.anywhere),
    *(partial(reads.vector, way) for way in range(3)),
]
