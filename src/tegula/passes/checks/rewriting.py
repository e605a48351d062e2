"""Walks a function, learning from each check and branch, and dropping what is then known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.ir.builder import Builder
from tegula.ir.copying import Copier
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.passes.checks.cheapening import emit_check
from tegula.passes.checks.claims import Claim, factors
from tegula.passes.checks.facts import Knowledge
from tegula.passes.checks.scalars import is_within, simplified
from tegula.passes.checks.versions import Guesses, deserves_versions


class CheckRewriter:
    def __init__(self, function: Function) -> None:
        self.builder = Builder(Region(function.parameters), simplify=True)
        self.facts = Knowledge()
        self._function = function
        self._copier = Copier(self.builder, self._rule, {each: each for each in function.parameters})
        self._unsteady = _unsteady_tiles(function)
        self._guesses: Guesses | None = None
        self._backstops: set[Op] = set()
        for parameter in function.parameters:
            self.facts.meet(parameter)

    def rewritten(self) -> Function:
        self._copier.inline(self._function.body)
        function = Function(self._function.name, self.builder.region, self._function.names)
        function.backstops = self._backstops
        return function

    def _rule(self, copier: Copier, op: Op, operands: list[Value]) -> Sequence[Value]:
        results: Sequence[Value] = []
        if op.name == "check":
            self._check(op, *operands)
        elif op.name == "if":
            results = self._if(op, *operands)
        elif op.name == "loop":
            results = self._versions(op, operands) if deserves_versions(op) else self._loop(op, operands)
        elif op.name in ("load", "store", "atomic"):
            results = copier.copy(op, self._unmasked(op, operands))
        elif op.definition.elementwise and not op.result.shape:
            results = [self._scalar(op, operands)]
        else:
            results = copier.copy(op, operands)
        for result in results:
            self.facts.meet(result)
        return results

    def _scalar(self, op: Op, operands: list[Value]) -> Value:
        builder, count = self.builder, self.builder.count
        if simpler := simplified(builder, self.facts, self._guesses, op, operands):
            return simpler
        [result] = builder.copy(op, operands)
        is_new = builder.count > count and result.op is builder.region.ops[-1]
        # A clamp that has gone also bounded what came after it. That is true only in the usual version.
        if is_new and result.dtype.is_integer and self._guesses and self._guesses.confines(result):
            low, high = max(result.bounds[0], op.result.bounds[0]), min(result.bounds[1], op.result.bounds[1])
            result.bounds = (low, high) if low <= high else result.bounds
        return result

    def _holds(self, condition: Value, given: Sequence[Value], *, is_usual: bool) -> bool:
        guesses = self._guesses if is_usual else None
        return self.facts.holds(condition, given) or bool(guesses and guesses.grants(condition, given))

    def _check(self, op: Op, condition: Value, *shown: Value) -> None:
        claim = Claim.of(condition)
        if not all(self._holds(each, claim.given, is_usual=True) for each in claim.required):
            count = len(self.builder.region.ops)
            if emit_check(self.builder, self.facts, op, claim, shown):
                emitted = (inner for each in self.builder.region.ops[count:] for inner in each.walk())
                self._backstops.update(each for each in emitted if each.name == "check")
        if op["condition"] not in self._unsteady:
            self.facts.learn(Claim(claim.required, tuple(claim.given)))

    def _unmasked(self, op: Op, operands: list[Value]) -> list[Value]:
        buffer, offsets, mask, *values = operands
        needed = factors(mask)
        count = len(needed)
        for factor in needed[:]:
            others = [each for each in needed if each is not factor]
            # A load with padding is expected to leave its tensor, but a write is not.
            if self.facts.holds(factor, others) or (
                op.name != "load" and is_within(factor) and self._holds(factor, (), is_usual=True)
            ):
                needed = others
        if len(needed) < count:
            mask = self.builder.broadcast(self.builder.all(needed), mask.shape)
        return [buffer, offsets, mask, *values]

    def _if(self, op: Op, condition: Value) -> Sequence[Value]:
        if condition.constant is not None:
            return self._copier.inline(op.regions[not condition.constant])
        branches, guesses = (Region(), Region()), self._guesses
        outer = guesses.margins if guesses else []
        for region, branch, truth in zip(op.regions, branches, (True, False)):
            with self.builder.inside(branch), self.facts.scope():
                if guesses:
                    guesses.margins = [*self.facts.margins(condition, truth), *outer]
                self.facts.learn_branch(condition, truth)
                branch.yields = self._copier.inline(region)
        if guesses:
            guesses.margins = outer
        return self._with_regions(op, "if", [condition], branches)

    def _loop(self, op: Op, operands: list[Value]) -> list[Value]:
        [old] = op.regions
        body = Region([Value(each.type, bounds=each.bounds) for each in old.arguments])
        self._copier.values.update(zip(old.arguments, body.arguments))
        for argument in body.arguments:
            self.facts.meet(argument)
        with self.builder.inside(body), self.facts.scope():
            margin = self.facts.learn_turn({body.arguments[0]: 1}, operands[0])
            if self._guesses:
                self._guesses.margins = [margin]
            body.yields = self._copier.inline(old)
        return self._with_regions(op, "loop", operands, [body], **op.attributes)

    def _single_turn(self, op: Op, operands: list[Value]) -> list[Value]:
        [old], (count, _, *carried) = op.regions, operands
        self._copier.values.update(zip(old.arguments, [self.builder.constant(0), *carried]))
        with self.facts.scope():
            self.facts.learn_turn({}, count)
            return self._copier.inline(old)[1:]

    def _versions(self, op: Op, operands: list[Value]) -> list[Value]:
        builder, usual, general = self.builder, Region(), Region()
        guesses = self._guesses = Guesses(self.facts, op, operands[0])
        with builder.inside(usual):
            usual.yields = (self._single_turn if guesses.has_one_turn else self._loop)(op, operands)
        self._guesses = None
        is_usual = guesses.later.emit(guesses.later.all(guesses.tests), builder)
        if is_usual.constant:
            builder.region.ops += usual.ops
            return usual.yields
        with builder.inside(general):
            general.yields = self._loop(op, operands)
        return self._with_regions(op, "if", [is_usual], [usual, general])

    def _with_regions(
        self, old: Op, name: str, operands: Sequence[Value], regions: Sequence[Region], **attributes: Any
    ) -> list[Value]:
        self.builder.span = old.span
        new = self.builder.op(name, operands, [each.type for each in old.results], regions, **attributes)
        for result, source in zip(new.results, old.results):
            result.bounds = source.bounds
        return new.results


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
