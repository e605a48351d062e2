"""Rewrites a value so that its integers are computed in the narrowest lanes that give the same result.

Sums, products and bitwise operations need no more bits than their user wants, or than their range takes.
The rest need whole operands. Lanes are never narrower than their data arrives in, since packing costs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

from tegula.backends.cpu.loops import Memory, Nest, Read, reads
from tegula.backends.cpu.lowering.division import divided
from tegula.backends.cpu.lowering.idioms import cheaper_form
from tegula.backends.cpu.lowering.wanted_bits import MODULAR
from tegula.ir.bounds import Bounds, fits, hull, multiply, result_bounds
from tegula.ir.index import Apply, Const, Expr, Sum, apply, slope, substitute, walk, where
from tegula.ir.index.polynomials import cannot_wrap, from_terms
from tegula.ir.index.runs import run_quotients
from tegula.ir.types import DType, int32, int64, integer_type, uint64

_DIVISIONS = {"floor_divide": 0, "remainder": 1, "div": 0, "fmod": 1}
_WHOLE = {"minimum", "maximum", "abs", "relu", "right_shift", "bitwise_count", *_DIVISIONS}
_COMPARISONS = {"less", "less_equal", "equal", "not_equal"}
_INDEX_BITS = 32
# A quotient that stays the same for this long is cheaper to compute once for each run.
_LONG_RUN = 32


def bits_for(bounds: Bounds) -> int:
    widths = (bits for bits in (8, 16, 32) if any(fits(bounds, integer_type(kind, bits)) for kind in "iu"))
    return next(widths, 64)


def type_for(bounds: Bounds, bits: int) -> DType:
    """Signed if that will do, since x86 compares and converts only signed lanes."""
    signed = integer_type("i", bits)
    return signed if bounds[0] < 0 or fits(bounds, signed) else integer_type("u", bits)


class NarrowValues:
    """The values of one nest. What places or masks an access is left as it is, for the index algebra."""

    def __init__(self, nest: Nest, stored: Mapping[Memory, Bounds]) -> None:
        self._axis, self._stored = nest.axes[-1], stored
        placing = [part for read in reads(nest.inputs) for part in read.args[:2]]
        self._kept = set(walk([*placing, *(part for e in nest.effects for part in (e.offset, e.mask))]))
        quotients = run_quotients([effect.value for effect in nest.effects], self._axis)
        self._kept |= {each for each in quotients if each.args[1].bounds[1] >= _LONG_RUN}
        self._forms: dict[Expr, Expr] = {}
        self._ranges: dict[Expr, Bounds] = {}
        self._arrivals: dict[Expr, int] = {}
        self._done: dict[tuple[Expr, DType], Expr] = {}

    def _is_steady(self, node: Expr) -> bool:
        return self._axis not in node.variables

    def _is_leaf(self, node: Expr) -> bool:
        if self._is_steady(node) or node in self._kept or not isinstance(node, Apply | Sum):
            return True
        if isinstance(node, Apply) and node.name == "nonnegative":
            return bool(node.attributes["likely"]) or slope(node.args[0], self._axis) is not None
        return isinstance(node, Sum) and slope(node, self._axis) is not None

    def _form(self, node: Expr) -> Expr:
        """The node, or a cheaper way to the same numbers."""
        if node not in self._forms:
            found = cheaper_form(node) if isinstance(node, Apply) and not self._is_leaf(node) else None
            self._forms[node] = node if found is None else found
        return self._forms[node]

    # Analysis

    def range_of(self, node: Expr) -> Bounds:
        """As `bounds`, but knowing what scratch holds."""
        if node not in self._ranges:
            low, high = self._derived_range(self._form(node)) if node.dtype.is_integer else node.bounds
            self._ranges[node] = max(low, node.bounds[0]), min(high, node.bounds[1])
        return self._ranges[node]

    def _derived_range(self, node: Expr) -> Bounds:
        if isinstance(node, Read) and node.memory in self._stored:
            return hull([self._stored[node.memory], self.range_of(node.args[2])])
        if isinstance(node, Sum) and node.memories:
            terms = [reduce(multiply, map(self.range_of, p), (c, c)) for p, c in node.terms.items()]
            total = sum(low for low, _ in terms), sum(high for _, high in terms)
            return total if fits(total, int64) else node.bounds
        if isinstance(node, Apply) and not any(arg.dtype.is_float for arg in node.args):
            return result_bounds(node.name, [self.range_of(arg) for arg in node.args], node.dtype)
        return node.bounds

    def _joint_range(self, nodes: Iterable[Expr]) -> Bounds:
        return hull(map(self.range_of, nodes))

    def arrival_bits(self, node: Expr) -> int:
        """The width of the widest lanes that the node's data comes through."""
        if node not in self._arrivals:
            self._arrivals[node] = self._derived_arrival(self._form(node))
        return self._arrivals[node]

    def _derived_arrival(self, node: Expr) -> int:
        bits = max(node.dtype.bits, 8)
        if self._is_steady(node):
            return 0
        if node.dtype.is_float or self._is_leaf(node):
            return bits if isinstance(node, Read) or node.dtype.is_float else self._leaf_bits(node)
        name, widest = getattr(node, "name", "add"), max(map(self.arrival_bits, node.args))
        if node.dtype.is_bool:
            return widest
        operands = node.args[name == "where" :]
        if name not in _WHOLE and self.range_of(node) != node.dtype.limits:
            # If all its data is wider than its dtype, one packing of the result serves for every operand.
            bits = max(bits, min(filter(None, map(self.arrival_bits, operands)), default=0))
        if name == "where":
            return min(bits, max(map(self.arrival_bits, operands)) or widest)
        if name in ("convert", "bitcast") and not node.args[0].dtype.is_float:
            is_exact = node.args[0].dtype.is_bool or self._keeps_value(node)
            return widest if is_exact else min(node.dtype.bits, widest)
        if name in ("left_shift", "right_shift") and not self._is_steady(node.args[1]):
            # Narrower lanes cannot each shift by their own count.
            widest = max(widest, 32)
        if name == "mul" and not any(map(self._is_steady, node.args)):
            widest = max(widest, 16)
        if name in _WHOLE:
            return min(bits, max(widest, bits_for(self._joint_range([node, *node.args]))))
        if name == "left_shift":
            return min(bits, max(widest, bits_for(self.range_of(node.args[1]))))
        return min(bits, widest) if name in MODULAR else node.dtype.bits

    def _leaf_bits(self, node: Expr) -> int:
        is_computed_whole = node.memories and node.dtype.is_integer and slope(node, self._axis) is None
        return node.dtype.bits if is_computed_whole else _INDEX_BITS

    def _keeps_value(self, conversion: Expr) -> bool:
        source = conversion.args[0]
        return source.dtype.is_integer and fits(self.range_of(source), conversion.dtype)

    # Rewriting

    def computed_in(self, node: Expr, dtype: DType) -> Expr:
        """The node converted to `dtype`, which is its own unless both are integers."""
        if (node, dtype) not in self._done:
            self._done[node, dtype] = self._converted(self._form(node), dtype, self.range_of(node))
        return self._done[node, dtype]

    def _converted(self, node: Expr, dtype: DType, known: Bounds) -> Expr:
        if self._is_leaf(node):
            is_index = node.dtype is int64 and dtype.bits <= 32 and not self._is_steady(node)
            return _cast(_cast(node, int32) if is_index else node, dtype)
        if not node.dtype.is_integer:
            assert isinstance(node, Apply)
            return self._of_integers(node)
        if isinstance(node, Apply) and node.name in ("convert", "bitcast") and self._keeps_value(node):
            return self.computed_in(node.args[0], dtype)
        bits = max(min(dtype.bits, bits_for(known)), self.arrival_bits(node))
        result = self._in_lanes(node, node.dtype if bits == node.dtype.bits else type_for(known, bits))
        if result.dtype.bits < dtype.bits:
            result = _cast(result, integer_type("i" if known[0] < 0 else "u", result.dtype.bits))
        return _cast(result, dtype)

    def _in_lanes(self, node: Expr, dtype: DType) -> Expr:
        """The node's low bits, in a dtype as wide as this one."""
        if isinstance(node, Sum):
            return self._polynomial(node, dtype)
        assert isinstance(node, Apply)
        name, first = node.name, node.args[0]
        if name in ("convert", "bitcast") and first.dtype.is_integer:
            return self.computed_in(first, dtype)
        if name == "convert" and first.dtype.is_bool:
            return _cast(self.computed_in(first, first.dtype), dtype)
        if name == "where":
            return where(self.computed_in(first, first.dtype), *self._each_in(node.args[1:], dtype))
        if name in MODULAR or name == "left_shift":
            return apply(name, *self._each_in(node.args, dtype))
        if name not in _WHOLE:
            return self._with_operands(node)
        known = self._joint_range([node, *node.args])
        if name == "right_shift" and known[0] >= 0:
            dtype = integer_type("u", dtype.bits)
        elif dtype.bits < node.dtype.bits:
            dtype = type_for(known, dtype.bits)
        operands = self._each_in(node.args, dtype)
        is_floored = name in ("floor_divide", "remainder") or known[0] >= 0
        if name in _DIVISIONS and is_floored and self._is_steady(node.args[1]):
            return divided(operands[0], operands[1], self.range_of(first))[_DIVISIONS[name]]
        return apply(name, *operands)

    def _each_in(self, nodes: Iterable[Expr], dtype: DType) -> list[Expr]:
        return [self.computed_in(node, dtype) for node in nodes]

    def _with_operands(self, node: Expr) -> Expr:
        return substitute(node, {arg: self.computed_in(arg, arg.dtype) for arg in node.args})

    def _polynomial(self, node: Sum, dtype: DType) -> Expr:
        def is_affine(product: tuple[Expr, ...]) -> bool:
            return [factor for factor in product if not self._is_steady(factor)] in ([], [self._axis])

        total = self.computed_in(from_terms(term for term in node.terms.items() if is_affine(term[0])), dtype)
        for product, coefficient in node.terms.items():
            if not is_affine(product):
                term = reduce(Expr.__mul__, self._each_in(product, dtype))
                total = total - term if coefficient == -1 else total + term * Const(coefficient, dtype)
        return total

    def _of_integers(self, node: Apply) -> Expr:
        """A float or a bool, whose operands may be integers."""
        first = node.args[0]
        if node.name == "nonnegative" and isinstance(first, Sum):
            moving = from_terms(t for t in first.terms.items() if not all(map(self._is_steady, t[0])))
            if cannot_wrap(moving) and cannot_wrap(moving - first):
                return self._compared("less_equal", moving - first, moving)
        if node.name == "nonnegative":
            return self._compared("less_equal", Const(0), first)
        if node.name in _COMPARISONS and first.dtype.is_integer:
            return self._compared(node.name, *node.args)
        if node.name == "convert" and first.dtype.is_integer:
            known = self.range_of(first)
            bits = max(bits_for(known), min(self.arrival_bits(first), 32))
            operand = self.computed_in(first, type_for(known, bits))
            return apply("convert", operand, dtype=node.dtype, **node.attributes)
        return self._with_operands(node)

    def _compared(self, name: str, *sides: Expr) -> Expr:
        moving = [side for side in sides if not self._is_steady(side)]
        low, high = known = self._joint_range(moving)
        dtype = type_for(known, max(bits_for(known), *map(self.arrival_bits, moving)))
        if dtype.bits >= sides[0].dtype.bits:
            return apply(name, *self._each_in(sides, sides[0].dtype))
        operands = self._each_in(sides, dtype)
        for place, side in enumerate(sides):
            if not fits(self.range_of(side), dtype):
                # If a scalar is beyond the range of the other side, 0 and 1 stand in for the two.
                is_within = _cast((side >= low) & (side <= high), dtype)
                for each, is_larger in (place, side > high), (1 - place, side < low):
                    operands[each] = operands[each] & -is_within | _cast(is_larger, dtype)
        return apply(name, *operands)


def _cast(value: Expr, dtype: DType) -> Expr:
    if dtype is int64 and isinstance(value, Apply) and value.dtype.is_integer and value.dtype is not int64:
        # The index algebra would see through a conversion, and compute in int64 again.
        return apply("bitcast", apply("convert", value, dtype=uint64), dtype=int64)
    return apply("convert", value, dtype=dtype)
