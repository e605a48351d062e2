"""A small loop gets a second version, for when tests before it show that nothing unusual happens in it.

That version lacks the checks, masks and clamps that the tests stand for. The other one has them all, so a
fault still comes after the same writes.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.builder import DeferringBuilder
from tegula.ir.nodes import Op, Value
from tegula.ir.ops import Effect
from tegula.passes.checks.claims import Claim
from tegula.passes.checks.facts import LARGE, Knowledge
from tegula.passes.checks.linear import Linear, added
from tegula.passes.checks.ranges import RangeTests

# Two versions take twice as long to compile.
_MAX_OPS = 250
_MAX_TILE_OPS = 64
_MAX_PASSES = 4
_COUNT_DEPTH = 12


def deserves_versions(loop: Op) -> bool:
    """Scalars dominate a loop without tiles, and one over a ragged row, which is mostly short."""
    ops = list(loop.regions[0].walk())
    if len(ops) > _MAX_OPS or any(op.name in ("loop", "matmul", "associative_scan", "print") for op in ops):
        return False
    tiles = [op.name for op in ops if any(value.shape for value in (*op.operands, *op.results))]
    passes = sum(name in ("reduce", "scan", "argsort", "concat", "put", "store", "atomic") for name in tiles)
    return not tiles or (
        len(tiles) <= _MAX_TILE_OPS and passes <= _MAX_PASSES and _comes_from(loop["count"], "load")
    )


def _comes_from(scalar: Value, name: str) -> bool:
    ops = {scalar.op}
    for _ in range(_COUNT_DEPTH):
        if any(op and op.name == name for op in ops):
            return True
        ops = {each.op for op in ops if op and op.definition.elementwise for each in op.operands}
    return False


class Guesses:
    """What the usual version of a loop takes for granted. It is made just before that version is."""

    def __init__(self, facts: Knowledge, loop: Op, count: Value) -> None:
        self.later = DeferringBuilder()
        self.tests: list[Value] = []
        self.margins: list[Linear] = []
        """Those of the loop's own range, and of the branches that are open in it."""
        self._facts = facts
        self._first_rank = facts.next_rank
        self._ranges = RangeTests(facts, self.later, self._before_the_loop)
        self._hoisted: dict[Value, Value | None] = {}
        self._has_tiles = any(value.shape for op in loop.regions[0].walk() for value in op.results)
        self.has_one_turn = (
            self._has_tiles and bool(loop["proceed"].constant) and _comes_from(count, "floor_divide")
        )
        """Most ragged rows fit in one tile. The others have enough work to hide their scalars."""
        if self.has_one_turn:
            self.tests.append(self.later.apply("equal", count, 1))

    def confines(self, scalar: Value) -> bool:
        """Whether no back end can compute it where the tests have failed, or the loop has no turn."""
        return _comes_from(scalar, "load") if self.has_one_turn else not self._before_the_loop(scalar)

    def _before_the_loop(self, value: Value) -> Value | None:
        if value.shape or self._facts.rank(value) < self._first_rank:
            return None if value.shape else value
        if value not in self._hoisted:
            self._hoisted[value] = None
            op = value.op
            if op and op.definition.effect is Effect.NONE and len(op.results) == 1:
                operands = [found for each in op.operands if (found := self._before_the_loop(each))]
                if len(operands) == len(op.operands):
                    [self._hoisted[value]] = self.later.copy(op, operands)
        return self._hoisted[value]

    def grants(self, condition: Value, given: Sequence[Value] = ()) -> bool:
        """Takes a scalar condition for granted if a test can stand for it."""
        if condition.shape or condition.constant is not None:
            return False
        if (margin := self._facts.margin(condition)) is not None:
            tests = self._ranges.sufficient(margin, [*self._facts.margins_of(given), *self.margins])
        else:
            tests = [fixed] if (fixed := self._before_the_loop(condition)) else None
        if tests is not None:
            self.tests += tests
            self._facts.learn(Claim([condition], tuple(given)))
        return tests is not None

    def grants_order(self, lesser: Value, greater: Value) -> bool:
        return self._grants_margin(added(self._facts.form(greater), self._facts.form(lesser), -1))

    def grants_sign(self, index: Value) -> bool:
        return self._grants_margin(self._facts.form(index))

    def _grants_margin(self, margin: Linear) -> bool:
        if (tests := self._ranges.sufficient(margin, self.margins)) is not None:
            self.tests += tests
            self._facts.learn_margin(margin)
        return tests is not None

    def usual_choice(self, name: str, value: Value, limit: Value) -> Value | None:
        """Which operand a minimum or a maximum is taken to give, if it is a clamp that seldom acts."""
        if not self._has_tiles:
            return None
        if name == "maximum" and limit.constant == 0 and value.made_by("negative"):
            # The tile starts inside its tensor.
            return limit if self.grants_order(value, limit) else None
        if name == "maximum":
            is_floor = limit.constant is not None and (limit.constant == 0 or limit.constant < -LARGE)
            return value if is_floor and self.grants_sign(value) else None
        is_far = (limit.constant or 0) > LARGE
        ends_slice = limit.op is None and limit.bounds[0] == 0 and _comes_from(value, "load")
        return value if (is_far or ends_slice) and self.grants_order(value, limit) else None
