"""The table of IR operations. Each is declared here once; back ends keep their own rule tables."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc", "odd")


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
    operands: tuple[str, ...]
    attributes: tuple[str, ...] = ()
    effect: Effect = Effect.NONE
    elementwise: bool = False
    """Operands broadcast as in NumPy, and each result element depends on one element of each."""
    kinds: str = "biuf"
    """The dtype kinds that the operands may have."""
    predicate: bool = False
    commutative: bool = False
    approximate: bool = False
    """Back ends may differ by a few ulp, so it is never folded."""
    padded: bool = False
    """It speaks of absent elements, so it exists only until the edge rules are applied."""
    debugging: bool = False
    """It exists only in the form of a function that the interpreter runs."""


OPS: dict[str, OpDef] = {}


def _declare(names: str, operands: str = "", attributes: str = "", **traits: object) -> None:
    for name in names.split():
        OPS[name] = OpDef(name, tuple(operands.split()), tuple(attributes.split()), **traits)  # type: ignore[arg-type]


# Elementwise operands share one dtype, which a result that is no predicate has too.
_declare("add mul", "a b", elementwise=True, kinds="iuf", commutative=True)
_declare("maximum minimum", "a b", elementwise=True, commutative=True)
# On integers `div` truncates, `floor_divide` floors, and a zero divisor gives 0 in all four.
_declare("sub div floor_divide remainder fmod", "a b", elementwise=True, kinds="iuf")
_declare("pow", "a b", elementwise=True, kinds="iuf", approximate=True)
_declare("prelu", "a b", elementwise=True, kinds="iuf")
_declare("left_shift right_shift", "a b", elementwise=True, kinds="iu")
_declare("bitwise_and bitwise_or bitwise_xor", "a b", elementwise=True, kinds="biu", commutative=True)
_declare("bitwise_not", "a", elementwise=True, kinds="biu")
_declare("equal not_equal", "a b", elementwise=True, predicate=True, commutative=True)
_declare("less less_equal", "a b", elementwise=True, predicate=True)
_declare("abs negative relu", "a", elementwise=True, kinds="iuf")
_declare("ceil floor round sqrt reciprocal", "a", elementwise=True, kinds="f")
_declare(
    "cos cosh erf exp exp2 expm1 log log1p log2 rsqrt sigmoid sin sinh tan tanh",
    "a",
    elementwise=True,
    kinds="f",
    approximate=True,
)
# `a * b + c`, with one rounding or two.
_declare("multiply_add", "a b c", elementwise=True, kinds="f", approximate=True)
_declare("where", "mask a b", elementwise=True)
# The result type names the dtype. `round_mode` is None or one of ROUND_MODES.
_declare("convert", "a", "round_mode", elementwise=True)
_declare("bitcast", "a", elementwise=True, kinds="iuf")

# The condition under which a shortcut is right; or false, on a back end that would rather not try it.
_declare("speculate", "condition")

_declare("constant", "", "value")
_declare("block_idx block_num", "", "axis")
# These two have a shape (n, 1, ..., 1). Element i is `i`, or `start <= i < stop` for bounds in [0, n].
_declare("iota")
_declare("interval", "start stop")

_declare("broadcast reshape", "a")
_declare("transpose", "a", "axes")
_declare("slice", "a", "starts steps")
_declare("concat", "*tiles", "axis")
# Along the last axis, result[..., i] = a[..., indices[..., i]]. Indices are in range.
_declare("take", "a indices")

# `combine` is add, mul, maximum or minimum. Reduced axes stay, with extent 1.
_declare("reduce", "a mask", "combine axes")
_declare("cumsum", "a", "axis")
# The first positions of a stable order of the last axis: NaN is largest, masked-out elements go last.
_declare("argsort", "a mask", "descending")
# `acc` plus the product of a[..., m, k] and b[..., k, n] over the given intervals, in the result's dtype.
_declare("matmul", "a b acc m_start m_stop k_start k_stop n_start n_stop", "precision")

# Stands for a buffer on a path that never uses it.
_declare("no_buffer")
# `size` bytes that belong to the block, with unspecified contents. Each result sees them as its own dtype.
_declare("local_buffer", "", "size")
# Operands after the buffer broadcast together. Only elements under the mask touch memory.
_declare("load", "buffer offsets mask other", effect=Effect.READ)
# `unique` promises that no two elements have one offset. Otherwise the last in row-major order wins.
_declare("store", "buffer offsets mask value", "unique", effect=Effect.WRITE)
# Gives the old values, and 0 where masked out. `combine` is add, maximum or minimum.
_declare("atomic", "buffer offsets mask value", "combine", effect=Effect.WRITE)
# The elements under the mask will be read soon.
_declare("prefetch", "buffer offsets mask", effect=Effect.HINT)

# `parts` holds one more string than there are values; the text alternates between the two.
# A check stops the launch at the first false element, and shows the values at that element.
_declare("check", "condition *values", "parts", effect=Effect.REPORT)
# A check that the user has vouched for, which only the interpreter carries out.
_declare("assume", "condition *values", "parts", effect=Effect.HINT)
_declare("print", "*values", "parts", effect=Effect.REPORT)

# Calls `pause` with the operands, to show them in a debugger.
_declare("breakpoint", "*values", "pause", effect=Effect.HINT, debugging=True)
# Zeros, which stand for elements of `what` that nothing has written.
_declare("unwritten", "", "what", effect=Effect.HINT, debugging=True)

# Two regions without arguments, each yielding the results.
_declare("if", "condition", effect=Effect.NESTED)
# Runs its region up to `count` times, while `proceed` holds.
# The region takes (iteration, *carried) and yields (proceed, *carried); the results are the last carried.
_declare("loop", "count proceed *initial", "unroll", effect=Effect.NESTED)

# The rest exist only until the edge rules are applied. An `origin` names the operation in error messages.
# `a` was loaded, and `ends` has a start and a stop for each axis of the tensor. Beyond them it is absent.
_declare("bounded", "a *ends", "origin", padded=True)
# The same, but beyond them it is padding.
_declare("padded", "a *ends", padded=True)
_declare("valid", "a stop", "axis origin", padded=True)
# `axes` are those along which what an accumulator has not received is filled too.
_declare("fill", "a value", "axes", padded=True)
# False at the positions along `axes` that an accumulator has not received.
_declare("received", "a", "axes", padded=True)
# Whether the positions `rows` (a start and a stop) of the first axis are all there.
_declare("has_rows", "a", "rows", padded=True)
# A scalar that must have a value.
_declare("definite", "a", padded=True)
# The mask of a write: the elements that are inside the tensor, and those that the user chose.
_declare("enabled", "inside chosen", padded=True)
# `total` divided by the number of elements of `a` that count along `axes`.
_declare("average", "a total", "axes", padded=True)
# One position of an axis, which stays with extent 1. A negative index counts from the last present element.
_declare("pick", "a", "axis index", padded=True)
# A reshape that only adds and drops axes of extent 1. `places` pairs old axes with new ones, from the end.
_declare("rerank", "a", "places", padded=True)
# `key` is the start, stop and step of a Python slice with a negative bound.
_declare("slice_from_end", "a", "axis key", padded=True)
# The value of a variable as an unrolled iteration starts, and as it ends.
_declare("carry_in", "a", padded=True)
_declare("carry_out", "a carried_in", padded=True)
