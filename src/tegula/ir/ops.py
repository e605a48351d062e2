"""The table of IR operations. Each is declared here once; back ends keep their own rule tables."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tegula.ir import type_rules as rules
from tegula.ir.philox import philox


class Effect(Enum):
    NONE = "none"
    READ = "reads its first operand"
    WRITE = "writes its first operand"
    REPORT = "speaks to the user"
    HINT = "changes no result, so a back end may ignore it"
    NESTED = "has the effects of its regions"


class OpDef(NamedTuple):
    """An operation. A last operand that starts with `*` repeats."""

    name: str
    fits: Callable[..., bool]
    """Its type rule, which also holds the signature of its regions."""
    operands: tuple[str, ...]
    attributes: tuple[str, ...] = ()
    effect: Effect = Effect.NONE
    results: int | None = 1
    """None leaves their number to the type rule."""
    regions: int = 0
    elementwise: bool = False
    """Operands broadcast as in NumPy, and each result element depends on one element of each."""
    meaning: Callable[..., Any] | None = None
    """What an elementwise op computes, unless that is the function of its name in NumPy or `math`."""
    kinds: str = "biuf"
    """The dtype kinds that the operands may have."""
    predicate: bool = False
    commutative: bool = False
    approximate: bool = False
    """Back ends may differ by a few ulp, so it is never folded."""
    moves: bool = False
    """Each result element is a copy of an operand's, so the operation means the same for any dtype."""
    early: bool = False
    """The passes expand it, so no back end meets it."""
    debugging: bool = False
    """It exists only in the form of a function that the interpreter runs."""

    def evaluate(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        function = self.meaning or getattr(np, self.name, None)
        return (function or np.vectorize(getattr(math, self.name), otypes=[np.float64]))(*arrays)


OPS: dict[str, OpDef] = {}


def _declare(
    names: str, fits: Callable[..., bool], operands: str = "", attributes: str = "", **traits: Any
) -> None:
    for name in names.split():
        OPS[name] = OpDef(name, fits, tuple(operands.split()), tuple(attributes.split()), **traits)


def _elementwise(names: str, operands: str, **traits: Any) -> None:
    _declare(names, rules.elementwise, operands, elementwise=True, **traits)


def _allow_complex(names: str) -> None:
    for name in names.split():
        OPS[name] = OPS[name]._replace(kinds=OPS[name].kinds + "c")


def _div(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return a / b if a.dtype.kind == "f" else np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def _pow(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    if a.dtype.kind == "f":
        # NumPy takes a lone exponent of 0.5 for a square root, which differs at -0 and -inf.
        return np.where(b == 0.5, np.where(np.isinf(a), np.inf, np.sqrt(a) + 0.0), np.power(a, b))
    power = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, power)


def _multiply_high(a: NDArray[Any], b: NDArray[Any]) -> Any:
    return np.array(a.astype(object) * b.astype(object) >> 8 * a.itemsize, a.dtype)


def _random_pair(place: int) -> Callable[..., Any]:
    return lambda key, counter: philox(key.astype(np.uint64), counter.astype(np.uint64))[place]


def _sigmoid(a: NDArray[Any]) -> NDArray[Any]:
    small = np.exp(-np.abs(a))
    return np.where(a < 0, small, 1) / (1 + small)


# Elementwise operands share one dtype, which a result that is no predicate has too.
_elementwise("add", "a b", kinds="iuf", commutative=True)
_elementwise("mul", "a b", kinds="iuf", commutative=True, meaning=np.multiply)
_elementwise("sub", "a b", kinds="iuf", meaning=np.subtract)
# NumPy's own choice between 0 and -0 depends on the processor.
_elementwise("maximum", "a b", commutative=True, meaning=lambda a, b: np.where((a > b) | (a != a), a, b))
_elementwise("minimum", "a b", commutative=True, meaning=lambda a, b: np.where((a < b) | (a != a), a, b))
# On integers `div` truncates, `floor_divide` floors, and a zero divisor gives 0 in all four.
_elementwise("div", "a b", kinds="iuf", meaning=_div)
_elementwise("floor_divide remainder fmod", "a b", kinds="iuf")
_elementwise("pow", "a b", kinds="iuf", approximate=True, meaning=_pow)
_elementwise("prelu", "a b", kinds="iuf", meaning=lambda a, b: np.where(a > 0, a, np.multiply(a, b)))
_elementwise("left_shift right_shift", "a b", kinds="iu")
_elementwise("bitwise_and bitwise_or bitwise_xor", "a b", kinds="biu", commutative=True)
_elementwise("bitwise_not", "a", kinds="biu")
# The ones in the magnitude.
_elementwise("bitwise_count", "a", kinds="iu")
_elementwise("multiply_high", "a b", kinds="u", commutative=True, meaning=_multiply_high)
# Two of the four random words of 32 bits, with the earlier in the low half.
_elementwise("philox_low", "key counter", kinds="u", meaning=_random_pair(0))
_elementwise("philox_high", "key counter", kinds="u", meaning=_random_pair(1))
_elementwise("equal not_equal", "a b", predicate=True, commutative=True)
_elementwise("less less_equal", "a b", predicate=True)
_elementwise("abs negative", "a", kinds="iuf")
_elementwise("relu", "a", kinds="iuf", meaning=lambda a: np.where(a <= 0, 0, a))
_elementwise("ceil floor round sqrt reciprocal", "a", kinds="f")
_elementwise("erf erfc exp exp2 expm1 log log10 log1p log2", "a", kinds="f", approximate=True)
_elementwise("rsqrt", "a", kinds="f", approximate=True, meaning=lambda a: 1 / np.sqrt(a))
_elementwise("sigmoid", "a", kinds="f", approximate=True, meaning=_sigmoid)
_elementwise("arccos arcsin arctan cos cosh sin sinh tan tanh", "a", kinds="f", approximate=True)
_elementwise("arctan2 hypot", "a b", kinds="f", approximate=True)
# With one rounding or two.
_elementwise("multiply_add", "a b c", kinds="f", approximate=True, meaning=lambda a, b, c: a * b + c)
_elementwise("where", "mask a b", moves=True)
# The result type names the dtype. `round_mode` is None or one of `ROUND_MODES`.
_declare("convert", rules.convert, "a", "round_mode", elementwise=True)
_declare("bitcast", rules.bitcast, "a", elementwise=True, kinds="iuf")
_allow_complex("add sub mul div pow negative reciprocal sqrt exp log equal not_equal where convert")
_declare("real imag", rules.complex_part, "a", elementwise=True, kinds="c", early=True)
_declare("complex", rules.complex_pair, "a b", elementwise=True, kinds="f", early=True)

# The condition under which a shortcut is right; or false, on a back end that would rather not try it.
_declare("speculate", rules.unchanged, "condition")

# A complex one has no imaginary part.
_declare("constant", rules.constant, "", "value")
# A tile of constants, as `tegula.ir.tables` writes them.
_declare("table", rules.table, "", "data")
_declare("block_idx block_num", rules.grid, "", "axis")
# These two have a shape (n, 1, ..., 1). Element i is `i`, or `start <= i < stop` for bounds in [0, n].
_declare("iota", rules.iota)
_declare("interval", rules.interval, "start stop")

_declare("broadcast", rules.broadcast, "a", moves=True)
_declare("reshape", rules.reshape, "a", moves=True)
_declare("transpose", rules.transpose, "a", "axes", moves=True)
_declare("slice", rules.slice, "a", "starts steps", moves=True)
_declare("concat", rules.concat, "*tiles", "axis", moves=True)
# Along the last axis, result[..., i] = a[..., indices[..., i]]. Indices are in range.
_declare("take", rules.take, "a indices", moves=True)
# `a`, with `value` at the positions `first + i * step` of each axis. What falls outside is dropped.
_declare("put", rules.put, "a value *firsts", "steps", moves=True)

# `combine` is add, mul, maximum or minimum. Reduced axes stay, with extent 1.
_declare("reduce", rules.reduce, "a mask", "combine axes")
# The running results of the same, from the first position or else from the last.
_declare("scan", rules.scan, "a", "combine axis reverse")
# A scan of the positions [start, stop), within the axis; the other results are unspecified. Unless `running`,
# only the last is kept. The region takes an element of each tile for the left side and for the right, and
# yields one. It is elementwise, and uses nothing from outside but constants.
_declare(
    "associative_scan",
    rules.associative_scan,
    "start stop *tiles",
    "axis reverse running",
    results=None,
    regions=1,
)
# The first positions of a stable order of the last axis: NaN is largest, masked-out elements go last.
_declare("argsort", rules.argsort, "a mask", "descending")
# `acc` plus the product of a[..., m, k] and b[..., k, n] over the given intervals, in the result's dtype.
_declare("matmul", rules.matmul, "a b acc m_start m_stop k_start k_stop n_start n_stop", "precision")

# Stands for a buffer on a path that never uses it.
_declare("no_buffer", rules.no_buffer, results=None)
# `size` bytes that belong to the block, with unspecified contents. Each result sees them as its own dtype.
_declare("local_buffer", rules.local_buffer, "", "size", results=None)
# Operands after the buffer broadcast together. Only elements under the mask touch memory.
_declare("load", rules.load, "buffer offsets mask other", effect=Effect.READ)
# `unique` promises that no two elements have one offset. Otherwise the last in row-major order wins.
_declare("store", rules.store, "buffer offsets mask value", "unique", effect=Effect.WRITE, results=0)
# Gives the old values, and 0 where masked out. `combine` is add, maximum, minimum or one of `SWAPS`.
# Only "cas" has `expected`, and it writes only where it finds those bits.
_declare("atomic", rules.atomic, "buffer offsets mask value *expected", "combine", effect=Effect.WRITE)
# The elements under the mask will be read soon.
_declare("prefetch", rules.broadcasting, "buffer offsets mask", effect=Effect.HINT, results=0)

# `parts` holds one more string than there are values; the text alternates between the two.
# A check stops the launch at the first false element, and shows the values at that element.
_declare("check", rules.check, "condition *values", "parts", effect=Effect.REPORT, results=0)
# A check that the user has vouched for, which only the interpreter carries out.
_declare("assume", rules.check, "condition *values", "parts", effect=Effect.HINT, results=0)
_declare("print", rules.report, "*values", "parts", effect=Effect.REPORT, results=0)

# Calls `pause` with the operands, to show them in a debugger.
_declare("breakpoint", rules.anything, "*values", "pause", effect=Effect.HINT, debugging=True, results=0)
# Zeros, which stand for elements of `what` that nothing has written.
_declare("unwritten", rules.anything, "", "what", effect=Effect.HINT, debugging=True)

# Two regions without arguments, each yielding the results.
_declare("if", rules.branch, "condition", effect=Effect.NESTED, results=None, regions=2)
# Runs its region up to `count` times, while `proceed` holds.
# The region takes (iteration, *carried) and yields (proceed, *carried); the results are the last carried.
_declare(
    "loop", rules.loop, "count proceed *initial", "unroll", effect=Effect.NESTED, results=None, regions=1
)

# `exp(a)`, scaled to sum to 1 along an axis over the elements under the mask.
_declare("softmax", rules.along_axis, "a mask", "axis", early=True)
# As `associative_scan`, with any pure region. That takes whole rows: tiles of extent 1 along the axis.
_declare(
    "combine_rows",
    rules.combine_rows,
    "start stop *tiles",
    "axis reverse running",
    results=None,
    regions=1,
    early=True,
)

# The rest exist only until the edge rules are applied. An `origin` names the operation in error messages.
# `a` was loaded, and `ends` has a start and a stop for each axis of the tensor. Beyond them it is absent.
_declare("bounded", rules.unchanged, "a *ends", "origin", early=True)
# The same, but beyond them it is padding.
_declare("padded", rules.unchanged, "a *ends", early=True)
_declare("valid", rules.unchanged, "a stop", "axis origin", early=True)
# With `unreceived`, it also fills what an accumulator has not received.
_declare("fill", rules.unchanged, "a value", "unreceived", early=True)
# False at the positions that an accumulator has not received.
_declare("received", rules.truth, "a", early=True)
# Whether the positions `rows` (a start and a stop) of the first axis are all there.
_declare("has_rows", rules.truth, "a", "rows", early=True)
# A scalar that must have a value.
_declare("definite", rules.unchanged, "a", early=True)
# The mask of a write: the elements that are inside the tensor, and those that the user chose.
_declare("enabled", rules.truth, "inside chosen", early=True)
# `total` divided by the number of elements of `a` that count along `axes`, less `ddof` if there are any.
_declare("average", rules.same_dtype, "a total", "axes ddof", early=True)
# Moves the elements that count along `axis` round by `shift` positions.
_declare("roll", rules.unchanged, "a shift", "axis", early=True)
# The position along `axis` that an index names. With `clips`, one before the first element names that.
_declare("position", rules.anything, "a index", "axis clips", early=True)
# One position of an axis, which stays with extent 1.
_declare("pick", rules.same_dtype, "a index", "axis", early=True)
# A slice from `first`. `key` has its step, and its start and stop if one of them is a negative constant.
_declare("window", rules.same_dtype, "a first", "axis key", early=True)
# As `take`, but an index may name an absent element.
_declare("look_up", rules.take, "a indices", early=True)
# As `put`, where `old` is the part that `value` replaces or is added to.
_declare("assign", rules.unchanged, "a old value *firsts", "steps adds", early=True)
# A reshape that only adds and drops axes of extent 1. `places` pairs old axes with new ones, from the end.
_declare("rerank", rules.reshape, "a", "places", early=True)
# The value of a variable as an unrolled iteration starts, and as it ends.
_declare("carry_in", rules.unchanged, "a", early=True)
_declare("carry_out", rules.unchanged, "a carried_in", early=True)
