"""Finds where an index that is clamped or mirrored at its ends is simply affine.

The piece that is taken for the usual one is the one that moves forward with the axis. A wrong choice makes
the interior short, but never wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tegula.ir.index.algebra import apply, every, substitute, where
from tegula.ir.index.nodes import Apply, Const, Expr, Sum, Var
from tegula.ir.index.polynomials import slope, terms_of
from tegula.ir.index.runs import run_quotients
from tegula.ir.types import int64

# Numbers up to these sizes are compared by their difference, which then cannot wrap.
_SMALL, _GENTLE = 2**60, 2**16

Ordered = tuple[Expr, Expr]
"""Two affine expressions, of which the first is at most the second."""


def _taps_of(quotients: Sequence[Apply]) -> set[Expr]:
    """The quotients that differ by a constant from another, as in a periodic stencil. They seldom wrap."""
    alike = defaultdict(list)
    for quotient in quotients:
        dividend, divisor = quotient.args
        alike[dividend - terms_of(dividend).get((), 0), divisor].append(quotient)
    return {quotient for group in alike.values() if len(group) > 1 for quotient in group}


class UsualPieces:
    def __init__(self, offsets: Iterable[Expr], axis: Var, *, seldom_wraps: bool = False) -> None:
        """With `seldom_wraps`, even a remainder by itself is taken to be in its first period."""
        self.axis = axis
        self.affine: dict[Expr, Expr] = {}
        """What each piecewise node equals in the interior."""
        self._needs: dict[Ordered, None] = {}
        self._seen: dict[Expr, Expr] = {}
        offsets = list(offsets)
        quotients = run_quotients(offsets, axis)
        self._taps = set[Expr](quotients) if seldom_wraps else _taps_of(quotients)
        for offset in offsets:
            self._usual(offset, 1, False)

    def interior(self) -> tuple[Expr, Expr]:
        """The start and the stop of the positions at which every node takes its usual piece."""
        end = self.axis.bounds[1] + 1
        start: Expr = Const(0)
        stop: Expr = Const(end)
        for pair in self._needs:
            low, high = (substitute(side, {self.axis: Const(0)}) for side in pair)
            step = self._step(pair[1]) - self._step(pair[0])  # type: ignore[operator]
            if step > 0:
                start = apply("maximum", start, -((high - low) // step))
            else:
                stop = apply("minimum", stop, (high - low) // -step + 1)
            is_small = every(
                apply("less_equal", *e) for x in (low, high) for e in ((-_SMALL, x), (x, _SMALL))
            )
            stop = where(is_small, stop, 0)
        start = apply("minimum", start, end)
        return start, apply("maximum", start, stop)

    def _step(self, index: Expr) -> int | None:
        step = slope(index, self.axis)
        is_gentle = step is not None and step.constant is not None and abs(step.constant) <= _GENTLE
        return int(step.constant) if is_gentle else None  # type: ignore[union-attr, arg-type]

    def _usual(self, node: Expr, sign: int, is_nested: bool) -> Expr:
        """`sign` is that of the node's coefficient."""
        if self.axis not in node.variables or node.dtype is not int64:
            return node
        if node not in self._seen:
            self._seen[node] = self._found(node, sign, is_nested)
        return self._seen[node]

    def _found(self, node: Expr, sign: int, is_nested: bool) -> Expr:
        if isinstance(node, Sum):
            factors = ((f, 1 if c > 0 or is_nested else -1) for p, c in node.terms.items() for f in p)
            found = {factor: self._usual(factor, its_sign, is_nested) for factor, its_sign in factors}
            return substitute(node, {old: new for old, new in found.items() if new is not old})
        if not isinstance(node, Apply) or node.memories:
            return node
        # A remainder by itself may wrap round anywhere, so it is left to `runs`.
        if node.name not in (
            "minimum",
            "maximum",
            "abs",
            "where",
            *["floor_divide"] * (is_nested or node in self._taps),
        ):
            return node
        args = [self._usual(arg, 1, True) for arg in node.args]
        if any(self._step(arg) is None for arg in args[node.name == "where" :]):
            return node
        piece, needs = self._chosen(node.name, args, sign)
        steps = [(self._step(low), self._step(high)) for low, high in needs]
        if not needs or any(None in pair or pair[0] == pair[1] for pair in steps):
            return node
        self._needs |= dict.fromkeys(needs)
        self.affine[node] = piece
        return piece

    def _chosen(self, name: str, args: list[Expr], sign: int) -> tuple[Expr, list[Ordered]]:
        a, b = args[0], args[-1]
        if name == "abs":
            return (a, [(Const(0), a)]) if (self._step(a) or 0) * sign > 0 else (-a, [(a, Const(0))])
        if name == "floor_divide":
            # The algebra writes (x - 1) // 8 as (x + 7) // 8 - 1.
            turns = int(b.constant is not None and 2 * terms_of(a).get((), 0) > b.constant)
            is_period = self._step(b) == 0 and b.bounds[0] > 0 and b.bounds[1] > self.axis.bounds[1]
            return Const(turns), [(turns * b, a), (a + 1, (turns + 1) * b)] * is_period
        usual = max(args[-2:], key=self._preference)
        if name == "where":
            return usual, self._making(a, usual is args[1])
        other = b if usual is a else a
        return usual, [(usual, other) if name == "minimum" else (other, usual)]

    def _preference(self, piece: Expr) -> tuple[bool, bool, int]:
        step = self._step(piece) or 0
        return step > 0, step < 0, -sum(map(bool, terms_of(piece)))

    def _making(self, condition: Expr, truth: bool) -> list[Ordered]:
        """What is enough to give a condition a truth value. Nothing, if that is not known."""
        name = condition.name if isinstance(condition, Apply) else ""
        if name == "bitwise_not":
            return self._making(condition.args[0], not truth)
        if name == ("every" if truth else "bitwise_or"):
            parts = [self._making(part, truth) for part in condition.args]
            return [need for part in parts for need in part] if all(parts) else []
        if name not in ("nonnegative", "less", "less_equal", "not_equal" if truth else "equal"):
            return []
        if condition.args[0].dtype is not int64:
            return []
        *_, a, b = Const(0), *(self._usual(arg, 1, True) for arg in condition.args)
        if name in ("equal", "not_equal"):
            # One position is special: the first if it is a constant, and else the last.
            moving, fixed = (a, b) if self._step(a) else (b, a)
            a, b = (moving, fixed) if fixed.constant is None else (fixed, moving)
            truth = True
        is_strict = (name not in ("nonnegative", "less_equal")) == truth
        low, high = (a, b) if truth else (b, a)
        return [(low + int(is_strict), high)]
