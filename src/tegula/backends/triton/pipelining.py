"""Clears a loop of matrix products of what would keep Triton from pipelining it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from tegula.backends.triton import matmul, reports
from tegula.backends.triton.block import GpuBlock
from tegula.backends.triton.source import GpuVal, where
from tegula.backends.triton.tiles import Carried, padded
from tegula.ir.nodes import Op, Region, Value
from tegula.ir.types import broadcast_shapes, int64

_ITERATIONS_AT_ONCE = 128


def _recipe(body: Region, wanted: Sequence[Value], given: Collection[Value] = ()) -> list[Op] | None:
    """The scalar operations of a loop that compute these values, if they need only `given` and outer ones."""
    needed, ops = set(wanted), []
    for op in reversed(body.ops):
        if not needed.isdisjoint(op.results):
            is_simple = op.definition.elementwise or op.name in ("constant", "block_idx", "block_num")
            if not is_simple or op.result.shape:
                return None
            needed.update(op.operands)
            ops.append(op)
    return ops[::-1] if all(each in given or each not in needed for each in body.arguments) else None


def check_ahead(block: GpuBlock, loop: Op, count: GpuVal) -> None:
    """A loop with an assertion is never pipelined, so checks on the counter go first, many at a time."""
    code, body, counter = block.code, loop.regions[0], loop.regions[0].arguments[0]
    names = {op.name for op in body.walk()}
    if "matmul" not in names or "print" in names:
        return
    checks = [
        op for op in body.ops if op.name == "check" and _recipe(body, op.operands, [counter]) is not None
    ]
    if not checks:
        return
    with code.repeat((count + (_ITERATIONS_AT_ONCE - 1)) // _ITERATIONS_AT_ONCE) as batch:
        iterations = batch * _ITERATIONS_AT_ONCE + code.positions((_ITERATIONS_AT_ONCE,), 0).to(int64)
        with block.rebinding({counter: iterations.call("minimum", count - 1)}):
            block.run(_recipe(body, [value for op in checks for value in op.operands], [counter]) or ())
            for op in checks:
                reports.check(block, op, *(block.values[operand] for operand in op.operands))
    block.checked_earlier.update(checks)


def trap_ahead(block: GpuBlock, arguments: Sequence[GpuVal]) -> None:
    """Checks on the block's place go first, since a branch after the products holds on to registers.

    Traps say nothing, so their order cannot be seen.
    """
    body = block.function.body
    if not reports.traps(block) or any(op.name == "print" for op in body.walk()):
        return
    with block.rebinding(dict(zip(body.arguments, arguments))):
        for op in body.ops:
            if op.name == "check" and (recipe := _recipe(body, op.operands[:1], body.arguments)) is not None:
                block.run(recipe)
                reports.check(block, op, block.values[op.operands[0]])
                block.checked_earlier.add(op)


def unless_empty(block: GpuBlock, loop: Op, count: GpuVal) -> AbstractContextManager[None]:
    """Takes a loop of no iterations past the wait that Triton puts after it.

    If an accumulator's initial value can reach that wait, ptxas may wait after every product.
    """
    has_products = any(op.name == "matmul" for op in loop.regions[0].ops)
    if has_products and reports.traps(block) and block.ranges[loop["count"]][0] <= 0:
        return block.code.block(f"if {count > 0}")
    return nullcontext()


def prepare_operands(block: GpuBlock, loop: Op) -> None:
    """Masks the operands that never change before the loop, where they can stay in shared memory."""
    body = loop.regions[0]
    for op in body.ops:
        if op.name == "matmul" and (recipe := _recipe(body, op.named("k_start", "k_stop"))) is not None:
            with block.rebinding({}):
                block.run(recipe)
                for value, axis in zip(op.operands, (-1, -2)):
                    if value in block.values:
                        block.prepared_operands[op, axis] = matmul.zeroed(
                            block, op, value, axis, block.region_of[loop]
                        )


class Accumulator:
    """A carried tile to which a product adds the same rows and columns in every iteration.

    Keeping the others as they were would take a second copy of the tile. Instead the product writes them all,
    and a stand-in follows what the others should hold. It is a mere column if the tile is only rescaled.
    """

    def __init__(
        self, block: GpuBlock, loop: Op, slot: int, steps: list[Op], product: Op, written: GpuVal
    ) -> None:
        self.slot = slot
        self._block = block
        self._body = loop.regions[0]
        self._steps = steps
        self._product = product
        self._written = written
        own = {self._body.arguments[slot + 1], *(op.result for op in steps)}
        initial = block.values[loop.rest[slot]]
        others = [value for op in steps if op is not product for value in op.operands if value not in own]
        shape = broadcast_shapes(initial.shape, *(padded(value.shape) for value in others))
        self._stand_in = Carried(block.code, initial.dtype, shape or ())
        self._stand_in.set(initial)
        block.unmasked_products.add(product)

    def advance(self) -> None:
        block = self._block
        with block.rebinding({self._body.arguments[self.slot + 1]: self._stand_in.get()}):
            for op in self._steps:
                if op is self._product:
                    block.values[op.result] = block.values[op["acc"]]
                else:
                    block.run([op])
            self._stand_in.set(block.values[self._body.yields[self.slot + 1]])

    def finish(self, result: GpuVal) -> GpuVal:
        return where(self._written, result, self._stand_in.get())


def accumulators(block: GpuBlock, loop: Op) -> list[Accumulator]:
    body, found = loop.regions[0], []
    if all(op.name != "matmul" for op in body.ops):
        return []
    for slot in range(len(loop.results)):
        steps = _steps(block, body, slot)
        products = [op for op in steps if op.name == "matmul"]
        if len(products) != 1:
            continue
        recipe = _recipe(body, products[0].named("m_start", "m_stop", "n_start", "n_stop"))
        if recipe is not None:
            with block.rebinding({}):
                block.run(recipe)
                written = matmul.written_part(block, products[0])
            found.append(Accumulator(block, loop, slot, steps, products[0], written))
    return found


def _steps(block: GpuBlock, body: Region, slot: int) -> list[Op]:
    """What is done to a carried tile, if nothing else sees it and no element affects another."""
    carried = body.arguments[slot + 1]
    own, steps, uses = {carried}, [], 1
    for op in body.ops:
        operands = (
            op.named("acc") if op.name == "matmul" else op.operands if op.definition.elementwise else []
        )
        if (count := sum(operand in own for operand in operands)) and op.result.shape == carried.shape:
            own.add(op.result)
            steps.append(op)
            uses += count
    is_private = body.yields[slot + 1] in own and uses == sum(block.uses[value] for value in own)
    return steps if is_private else []
