"""Walks a function, learning from each check and branch, and dropping what is then known."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ir.builder import Builder
from tegula.ir.copying import Copier
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.passes.checks.cheapening import emit_check
from tegula.passes.checks.claims import Claim, factors
from tegula.passes.checks.facts import Knowledge


class CheckRewriter:
    def __init__(self, function: Function) -> None:
        self.builder = Builder(Region(function.parameters), simplify=True)
        self.facts = Knowledge()
        self._function = function
        self._copier = Copier(self.builder, self._rule, {each: each for each in function.parameters})
        self._unsteady = _unsteady_tiles(function)
        for parameter in function.parameters:
            self.facts.meet(parameter)

    def rewritten(self) -> Function:
        self._copier.inline(self._function.body)
        return Function(self._function.name, self.builder.region, self._function.names)

    def _rule(self, copier: Copier, op: Op, operands: list[Value]) -> Sequence[Value]:
        results: Sequence[Value] = []
        if op.name == "check":
            self._check(op, *operands)
        elif op.name == "if":
            results = self._if(op, *operands)
        elif op.name in ("load", "store", "atomic"):
            results = copier.copy(op, self._unmasked(op, operands))
        elif op.regions:
            with self.facts.scope():
                results = copier.copy(op, operands)
        else:
            results = copier.copy(op, operands)
        for result in results:
            self.facts.meet(result)
        return results

    def _check(self, op: Op, condition: Value, *shown: Value) -> None:
        required, given = Claim.of(condition)
        if not all(self.facts.holds(each, given) for each in required):
            emit_check(self.builder, op, Claim(required, given), shown)
        if op["condition"] not in self._unsteady:
            self.facts.learn(Claim(required, tuple(given)))

    def _unmasked(self, op: Op, operands: list[Value]) -> list[Value]:
        buffer, offsets, mask, *values = operands
        needed = factors(mask)
        count = len(needed)
        for factor in needed[:]:
            if self.facts.holds(factor, others := [each for each in needed if each is not factor]):
                needed = others
        if len(needed) < count:
            mask = self.builder.broadcast(self.builder.all(needed), mask.shape)
        return [buffer, offsets, mask, *values]

    def _if(self, op: Op, condition: Value) -> Sequence[Value]:
        if condition.constant is not None:
            return self._copier.inline(op.regions[not condition.constant])
        branches = Region(), Region()
        for region, branch, truth in zip(op.regions, branches, (True, False)):
            with self.builder.inside(branch), self.facts.scope():
                self.facts.learn_branch(condition, truth)
                branch.yields = self._copier.inline(region)
        self.builder.span = op.span
        results = self.builder.op("if", [condition], [each.type for each in op.results], branches).results
        for new, old in zip(results, op.results):
            new.bounds = old.bounds
        return results


def _unsteady_tiles(function: Function) -> set[Value]:
    """Tiles that may differ when they are computed again, as the CPU does between a check and an access.

    Another block may write what they read, and scalar and vector code may round differently.
    """
    ops, origins = list(function.body.walk()), function.buffer_origins()
    written = {each for op in ops if op.definition.effect is Effect.WRITE for each in origins[op["buffer"]]}
    found: set[Value] = set()
    for op in ops:
        if op.name == "load" and not written.isdisjoint(origins.get(op["buffer"], ())):
            is_unsteady = True
        elif op.name == "load" or op.definition.elementwise or op.definition.moves:
            rounds = op.definition.approximate and op.name != "multiply_add"
            is_unsteady = rounds or not found.isdisjoint(op.operands)
        else:
            continue
        if is_unsteady and op.result.shape:
            found.add(op.result)
    return found
