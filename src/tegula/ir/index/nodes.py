"""The nodes of the index algebra. They are immutable, and equal exactly when their structure is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from tegula.errors import Span, TegulaError
from tegula.ir.bounds import Bounds, fits, multiply
from tegula.ir.folding import exact_number, known_bounds
from tegula.ir.index.workspace import current_workspace
from tegula.ir.types import DType, Number, bool_, int32, int64

_NOTHING: frozenset[Any] = frozenset()
_serials = itertools.count()


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def operate(left: Expr, right: Any) -> Expr:
        return Expr.simplified(name, right, left) if reflected else Expr.simplified(name, left, right)

    return operate


class Expr:
    """A scalar, or a vector of `lanes` elements. Its operators simplify, and `//` and `%` round down."""

    args: tuple[Expr, ...]
    dtype: DType
    bounds: Bounds
    lanes: int
    variables: frozenset[Var]
    memories: frozenset[Any]
    """What the expression reads."""
    depth: int
    serial: int
    constant: Number | None = None
    simplified: ClassVar[Callable[..., Expr]]
    """What the operators call. The algebra, which is written in terms of these nodes, provides it."""

    @classmethod
    def _shared(cls, data: Hashable, args: tuple[Expr, ...], dtype: DType) -> tuple[Self, bool]:
        """The one node with this structure, and whether it is new."""
        nodes, key = current_workspace().nodes, (cls, data, args, dtype.name)
        found = nodes.get(key)
        if found is not None:
            return found, False
        node = nodes[key] = object.__new__(cls)
        node._set(args, dtype)
        return node, True

    def _set(self, args: tuple[Expr, ...], dtype: DType) -> None:
        self.args, self.dtype, self.bounds, self.serial = args, dtype, dtype.limits, next(_serials)
        lanes, depth, variables, memories = 1, 0, _NOTHING, _NOTHING
        for arg in args:
            if arg.lanes > lanes:
                lanes = arg.lanes
            if arg.depth >= depth:
                depth = arg.depth + 1
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
            if arg.memories:
                memories = memories | arg.memories if memories else arg.memories
        self.lanes, self.depth, self.variables, self.memories = lanes, depth, variables, memories

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """For nodes that a back end defines: the same node on other operands."""
        raise NotImplementedError

    def show(self, args: Sequence[str]) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.show([repr(arg) for arg in self.args])

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)

    def __neg__(self) -> Expr:
        return 0 - self


class Const(Expr):
    constant: Number

    def __new__(cls, value: Number, dtype: DType = int64) -> Const:
        value = exact_number(value, dtype)
        node, new = cls._shared(repr(value) if dtype.is_float else value, (), dtype)
        if new:
            node.constant = value
            node.bounds = dtype.limits if dtype.is_float else (int(value), int(value))
        return node

    def show(self, args: Sequence[str]) -> str:
        return repr(self.constant)


TRUE, FALSE = Const(True, bool_), Const(False, bool_)


def as_expr(value: Expr | Number, dtype: DType = int64) -> Expr:
    if isinstance(value, Expr):
        return value
    if type(value) is not int and not isinstance(value, Real if dtype.is_float else Integral):
        raise TegulaError(f"an index expression of {dtype} is made from integers, but got {value!r}")
    return Const(value, dtype)


class Var(Expr):
    """A named scalar within `bounds`. By default it is an int64 that int32 could hold."""

    name: str

    def __new__(cls, name: str, dtype: DType = int64, bounds: Bounds | None = None) -> Var:
        bounds = bounds or (int32 if dtype is int64 else dtype).limits
        node, new = cls._shared((name, bounds), (), dtype)
        if new:
            node.name, node.bounds, node.variables = name, bounds, frozenset([node])
        return node

    def show(self, args: Sequence[str]) -> str:
        return self.name


Terms = dict[tuple[Expr, ...], int]
"""The coefficient of each product of factors. The empty product holds the constant."""


class Sum(Expr):
    """An int64 polynomial in normal form. Wrapping is exact for it, since it only adds and multiplies."""

    terms: Terms
    may_wrap: bool
    """Whether its terms may add up past int64. A remainder has narrow bounds even so."""

    def __new__(cls, terms: Terms) -> Sum:
        node, new = cls._shared(frozenset(terms.items()), (), int64)
        if new:
            ordered = sorted(terms.items(), key=lambda term: [each.serial for each in term[0]] or [math.inf])
            node._set(tuple({factor: None for product, _ in ordered for factor in product}), int64)
            node.terms = dict(ordered)
            low = high = 0
            for product, coefficient in ordered:
                bounds = coefficient, coefficient
                for factor in product:
                    bounds = multiply(bounds, factor.bounds)
                low, high = low + bounds[0], high + bounds[1]
            node.may_wrap = not fits((low, high), int64)
            node.bounds = int64.limits if node.may_wrap else (low, high)
        return node

    def show(self, args: Sequence[str]) -> str:
        names = dict(zip(self.args, args))
        words = [
            "*".join([str(coefficient)] * (coefficient != 1 or not product) + [names[f] for f in product])
            for product, coefficient in self.terms.items()
        ]
        return f"({' + '.join(words)})".replace("+ -1*", "- ").replace("+ -", "- ")


class Apply(Expr):
    """An elementwise IR operation, or one of two more.

    `every` is the conjunction of its operands. `nonnegative` tests an int64 whose true value cannot have
    wrapped, and so can be solved for a loop's bounds; its `likely` marks a test for the inside of a tile.
    """

    name: str
    attributes: dict[str, Any]

    def __new__(cls, name: str, args: Sequence[Expr], dtype: DType, **attributes: Any) -> Apply:
        node, new = cls._shared((name, *attributes.items()), tuple(args), dtype)
        if new:
            node.name, node.attributes, node.bounds = name, attributes, known_bounds(name, args, dtype)
        return node

    def show(self, args: Sequence[str]) -> str:
        if self.name == "every":
            return " & ".join(args)
        if self.name == "nonnegative":
            return f"{args[0]} >= 0"
        return f"{self.dtype if self.name == 'convert' else self.name}({', '.join(args)})"


class _Vector(Expr):
    """These carry a source position, which equality ignores, so equal ones need not be one object."""

    span: Span | None

    def _begin(self, args: tuple[Expr, ...], lanes: int, span: Span | None) -> None:
        name = type(self).__name__
        self._set(args, args[0].dtype)
        if self.lanes != 1:
            raise TegulaError(f"{name} is made from scalars, but got {', '.join(map(repr, args))}")
        if not isinstance(lanes, int) or lanes < 2:
            raise TegulaError(f"{name} needs a constant number of lanes above 1, but got {lanes!r}")
        self.lanes, self.span, self._hash = lanes, span, hash((args, lanes))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Vector) and (self.args, self.lanes) == (other.args, other.lanes)

    def show(self, args: Sequence[str]) -> str:
        return f"{type(self).__name__}({', '.join(args)}, {self.lanes})"


class Ramp(_Vector):
    """The integers `base + i * stride` for `i` in `range(lanes)`. The stride takes the base's dtype."""

    def __init__(self, base: Expr | int, stride: Expr | int, lanes: int, span: Span | None = None) -> None:
        if any(
            isinstance(part, float) or getattr(part, "dtype", int64).kind not in "iu"
            for part in (base, stride)
        ):
            raise TegulaError(f"Ramp is made from integers, but got {base!r} and {stride!r}")
        self.base = as_expr(base)
        self.stride = as_expr(stride, self.base.dtype)
        if self.stride.dtype is not self.base.dtype:
            self.stride = _convert(self.stride, self.base.dtype)
        self._begin((self.base, self.stride), lanes, span)
        reach = multiply(self.stride.bounds, (0, lanes - 1))
        bounds = self.base.bounds[0] + reach[0], self.base.bounds[1] + reach[1]
        self.bounds = bounds if fits(bounds, self.dtype) else self.dtype.limits


def _convert(value: Expr, dtype: DType) -> Expr:
    if value.constant is not None:
        return Const(value.constant, dtype)
    return Apply("convert", [value], dtype, round_mode=None)


class Broadcast(_Vector):
    """One scalar in every lane."""

    def __init__(self, value: Expr | int, lanes: int, span: Span | None = None) -> None:
        self.value = as_expr(value, bool_ if isinstance(value, bool) else int64)
        self._begin((self.value,), lanes, span)
        self.bounds, self.constant = self.value.bounds, self.value.constant


def walk(roots: Iterable[Expr], enter: Callable[[Expr], object] = lambda _: True) -> Iterator[Expr]:
    """Each distinct node once, parents first, going below only those that `enter` accepts."""
    pending, seen = list(roots)[::-1], set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if enter(node):
                pending += node.args[::-1]
