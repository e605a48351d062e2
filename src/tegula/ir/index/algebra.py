"""Builds expressions, simplifying as it goes. Every rule is exact, wrapping included."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any

from tegula.errors import TegulaError
from tegula.ir.bounds import Bounds, fits
from tegula.ir.folding import fold_constants, shortcut
from tegula.ir.index import polynomials
from tegula.ir.index.nodes import FALSE, TRUE, Apply, Broadcast, Const, Expr, Ramp, Sum, Var, as_expr
from tegula.ir.index.polynomials import cannot_wrap, slope
from tegula.ir.index.workspace import current_workspace
from tegula.ir.ops import OPS
from tegula.ir.types import DType, Number, bool_, int64

__all__ = ["apply", "conjuncts", "every", "nonnegative", "slope", "substitute", "throughout", "where"]

# Differences this small can be negated, and stepped by a tile's extent, without wrapping.
_SAFE_DIFFERENCE = 2**62 + 2**61
_SAFE_SLOPE = 2**30
# Substitutions of more nodes seldom recur, and would take long to recognise.
_FEW_REPLACEMENTS = 16
_GAPS = {"less": 1, "less_equal": 0}


def apply(name: str, *operands: Expr | Number, dtype: DType | None = None, **attributes: Any) -> Expr:
    """An elementwise operation. Numbers take the dtype beside them, and scalars spread over vectors."""
    results = current_workspace().results
    for operand in operands:
        # As keys, numbers of other types would be confused: 0.0 with -0.0, and 1 with 1.0.
        if not isinstance(operand, Expr) and type(operand) is not int:
            results = None
    if results is None:
        return _applied(name, operands, dtype, attributes)
    key = name, operands, dtype, *attributes.items()
    if (found := results.get(key)) is None:
        found = results[key] = _applied(name, operands, dtype, attributes)
    return found


def _applied(
    name: str, operands: Sequence[Expr | Number], dtype: DType | None, attributes: dict[str, Any]
) -> Expr:
    source = int64
    for peer in operands[name == "where" :]:
        if isinstance(peer, Expr):
            source = peer.dtype
            break
    args = [each if isinstance(each, Expr) else as_expr(each, source) for each in operands]
    dtype = dtype or (bool_ if OPS[name].predicate else source)
    if name == "convert":
        attributes.setdefault("round_mode", None)
    if name == "bitwise_and" and dtype.is_bool:
        return every(args)
    for arg in args:
        if arg.lanes > 1:
            return _on_vectors(name, args, dtype, attributes)
    if source is int64 and name in _ON_INDICES and (found := _ON_INDICES[name](*args)) is not None:
        return found
    if name == "convert" and (found := _converted(args[0], dtype, attributes["round_mode"])) is not None:
        return found
    known: Expr | Number | None = (
        None if name == "bitcast" else fold_constants(name, args, dtype, **attributes)
    )
    known = shortcut(name, args, dtype) if known is None else known
    return Apply(name, args, dtype, **attributes) if known is None else as_expr(known, dtype)


Expr.simplified = apply


def where(condition: Expr, chosen: Expr | Number, otherwise: Expr | Number) -> Expr:
    return apply("where", condition, chosen, otherwise)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, Apply) and condition.name == "every":
        return condition.args
    return () if condition.constant else (condition,)


def every(conditions: Iterable[Expr]) -> Expr:
    parts = list(dict.fromkeys(part for condition in conditions for part in conjuncts(condition)))
    if any(part.constant is not None for part in parts):
        return FALSE
    if len(parts) < 2:
        return parts[0] if parts else TRUE
    return _over_lanes(parts, every) or Apply(
        "every", sorted(_spread(parts), key=attrgetter("serial")), bool_
    )


def nonnegative(margin: Expr, likely: bool = False) -> Expr:
    """`margin >= 0`, for a margin that is far from wrapping."""
    if margin.bounds[0] >= 0 or margin.bounds[1] < 0:
        return TRUE if margin.bounds[0] >= 0 else FALSE
    uniform = _over_lanes([margin], lambda scalars: nonnegative(scalars[0], likely))
    return uniform or Apply("nonnegative", [margin], bool_, likely=likely)


def _are_close(a: Bounds, b: Bounds) -> bool:
    return max(b[1] - a[0], a[1] - b[0]) <= _SAFE_DIFFERENCE


def _at_least(a: Expr, b: Expr, gap: int) -> Expr | None:
    """`b - a >= gap`."""
    return nonnegative(b - a - gap) if _are_close(a.bounds, b.bounds) else None


def solvable_comparison(name: str, operands: Sequence[Expr], known: Sequence[Bounds]) -> Expr | None:
    """A comparison of indices as a `nonnegative`, given ranges that their normal forms may have lost."""
    if name not in _GAPS or operands[0].dtype is not int64 or not _are_close(*known):
        return None
    margin = operands[1] - operands[0] - _GAPS[name]
    steep = any(abs(c) > _SAFE_SLOPE for product, c in polynomials.terms_of(margin).items() if product)
    return None if steep else nonnegative(margin)


def _quotient(a: Expr, b: Expr) -> Expr | None:
    return polynomials.floor_divide(a, int(b.constant)) if b.constant and b.constant > 0 else None


def _remainder(a: Expr, b: Expr) -> Expr | None:
    """Written with the quotient, so that splitting an index and joining it again cancels."""
    if b.bounds[0] <= 0:
        return None
    remainder = a - b * (a // b)
    if isinstance(remainder, Sum):
        remainder.bounds = max(remainder.bounds[0], 0), min(remainder.bounds[1], b.bounds[1] - 1)
    return remainder


_ON_INDICES: dict[str, Callable[..., Expr | None]] = {
    "add": polynomials.add,
    "sub": lambda a, b: polynomials.add(a, b, -1),
    "negative": lambda a: polynomials.add(Const(0), a, -1),
    "mul": polynomials.multiply,
    "floor_divide": _quotient,
    "remainder": _remainder,
    **{name: partial(_at_least, gap=gap) for name, gap in _GAPS.items()},
}


def _converted(value: Expr, dtype: DType, round_mode: str | None) -> Expr | None:
    """Sees through narrow integer arithmetic that cannot wrap, so that it still makes ramps."""
    if value.dtype is dtype and not (round_mode and dtype.is_float):
        return value
    if dtype is not int64 or not isinstance(value, Apply) or not value.dtype.is_integer:
        return None
    source = value.args[0]
    if value.name == "convert" and source.dtype.is_integer and fits(source.bounds, value.dtype):
        return apply("convert", source, dtype=int64)
    if value.name == "mul" and all(arg.memories for arg in value.args):
        return None  # A product of data makes no ramp, and would only grow if multiplied out.
    if value.name in ("add", "sub", "mul") and cannot_wrap(value) and value.depth < 8:
        return apply(value.name, *(apply("convert", arg, dtype=int64) for arg in value.args))
    return None


# Vectors


def _spread(args: Sequence[Expr]) -> list[Expr]:
    widths = {arg.lanes for arg in args} - {1}
    if len(widths) > 1:
        raise TegulaError(f"cannot combine vectors of {' and '.join(map(str, sorted(widths)))} lanes")
    lanes = max(widths, default=1)
    return [arg if arg.lanes == lanes else Broadcast(arg, lanes) for arg in args]


def _over_lanes(args: Sequence[Expr], on_scalars: Callable[[list[Expr]], Expr]) -> Expr | None:
    """The operation done once, if no operand differs between lanes."""
    lanes = max(arg.lanes for arg in args)
    if lanes == 1 or not all(arg.lanes == 1 or isinstance(arg, Broadcast) for arg in args):
        return None
    return Broadcast(on_scalars([arg.value if isinstance(arg, Broadcast) else arg for arg in args]), lanes)


def _on_vectors(name: str, args: list[Expr], dtype: DType, attributes: dict[str, Any]) -> Expr:
    args = _spread(args)
    if uniform := _over_lanes(args, lambda scalars: apply(name, *scalars, dtype=dtype, **attributes)):
        return uniform
    if name in _ON_RAMPS and all(isinstance(arg, Ramp | Broadcast) for arg in args):
        lines = [arg.args if isinstance(arg, Ramp) else (arg.args[0], Const(0, arg.dtype)) for arg in args]
        if found := _ON_RAMPS[name](name, args, *lines):
            base, stride = found
            span = next(filter(None, (getattr(arg, "span", None) for arg in args)), None)
            lanes = args[0].lanes
            return Broadcast(base, lanes, span) if stride.constant == 0 else Ramp(base, stride, lanes, span)
    known = shortcut(name, args, dtype)
    if known is None:
        return Apply(name, args, dtype, **attributes)
    return known if isinstance(known, Expr) else Broadcast(Const(known, dtype), args[0].lanes)


Line = tuple[Expr, Expr]
"""A base and a stride. A broadcast has stride 0."""


def _linear(name: str, args: list[Expr], *lines: Line) -> Line:
    base, stride = (apply(name, *parts) for parts in zip(*lines))
    return base, stride


def _scaled(name: str, args: list[Expr], a: Line, b: Line) -> Line | None:
    (base, stride), (factor, growth) = (a, b) if b[1].constant == 0 else (b, a)
    return (base * factor, stride * factor) if growth.constant == 0 else None


def _divided(name: str, args: list[Expr], a: Line, b: Line) -> Line | None:
    (base, stride), divisor, zero = a, args[1].constant, Const(0, args[0].dtype)
    if not divisor or not cannot_wrap(args[0]):
        return None
    if stride.constant is not None and stride.constant % divisor == 0:
        return (base // divisor, stride // divisor) if name == "floor_divide" else (base % divisor, zero)
    if base // divisor is (base + stride * (args[0].lanes - 1)) // divisor:
        return (base // divisor, zero) if name == "floor_divide" else (base % divisor, stride)
    return None


def _compared(name: str, args: list[Expr], a: Line, b: Line) -> Line | None:
    parallel = a[1] is b[1] and all(map(cannot_wrap, args))
    return (apply(name, a[0], b[0]), Const(0)) if parallel else None


_ON_RAMPS: dict[str, Callable[..., Line | None]] = {
    "add": _linear,
    "sub": _linear,
    "negative": _linear,
    "mul": _scaled,
    **dict.fromkeys(("floor_divide", "remainder"), _divided),
    **dict.fromkeys(("less", "less_equal", "equal", "not_equal"), _compared),
}


# Rewriting


def substitute(expr: Expr, replacements: Mapping[Any, Expr], memo: dict[Expr, Expr] | None = None) -> Expr:
    """`expr` with the given nodes replaced at once, simplified again. Calls may share a `memo`."""
    if not replacements:
        return expr
    results = current_workspace().results
    if results is None or len(replacements) > _FEW_REPLACEMENTS:
        return _substituted(expr, replacements, {} if memo is None else memo, None)
    key = frozenset(replacements.items())
    if key not in results:
        variables = [node.variables for node in replacements]
        results[key] = {}, frozenset().union(*variables) if all(variables) else None
    return _substituted(expr, replacements, *results[key])


def _substituted(
    node: Expr, replacements: Mapping[Any, Expr], done: dict[Expr, Expr], variables: frozenset[Var] | None
) -> Expr:
    """If there are `variables`, each node to replace has one of them."""
    if variables and variables.isdisjoint(node.variables):
        return node
    if found := replacements.get(node) or done.get(node):
        return found
    args, has_changed = [], False
    for old in node.args:
        args.append(new := _substituted(old, replacements, done, variables))
        has_changed |= new is not old
    found = done[node] = _rebuilt(node, args) if has_changed else node
    return found


def throughout(condition: Expr, box: Mapping[Any, tuple[Expr, Expr]]) -> Expr | None:
    """Whether a condition holds between the first and last value of each variable, if one corner tells."""
    worst = {}
    for variable, (first, last) in box.items():
        if variable in condition.variables:
            linear = isinstance(condition, Apply) and condition.name == "nonnegative"
            step = slope(condition.args[0], variable) if linear else None
            if step is None or step.constant is None:
                return None
            worst[variable] = first if step.constant > 0 else last
    return substitute(condition, worst)


def _rebuilt(node: Expr, args: list[Expr]) -> Expr:
    if isinstance(node, Sum):
        changed = {old: new for old, new in zip(node.args, args) if old is not new}
        parts = [
            polynomials.from_terms(term for term in node.terms.items() if changed.keys().isdisjoint(term[0]))
        ]
        for product, coefficient in node.terms.items():
            if not changed.keys().isdisjoint(product):
                factors = sorted((changed.get(factor, factor) for factor in product), key=attrgetter("lanes"))
                parts.append(reduce(Expr.__mul__, factors, as_expr(coefficient)))
        # Ramps first, so that they merge before a general vector hides them.
        return reduce(
            Expr.__add__, sorted(parts, key=lambda part: part.lanes > 1 and not isinstance(part, Ramp))
        )
    if isinstance(node, Ramp | Broadcast):
        return type(node)(*args, node.lanes, node.span)  # type: ignore[call-arg, arg-type]
    if not isinstance(node, Apply):
        return node.with_args(args)
    if node.name == "every":
        return every(args)
    if node.name == "nonnegative":
        return nonnegative(args[0], **node.attributes)
    return apply(node.name, *args, dtype=node.dtype, **node.attributes)
