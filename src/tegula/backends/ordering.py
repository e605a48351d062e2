"""Which atomics order a block's other accesses, as a counter of finished blocks must.

A block learns of another only from an atomic's old value. So atomics on an array whose old values are never
read order nothing, and may be as cheap as the processor allows.
"""

from __future__ import annotations

from typing import Literal

from tegula.ir.nodes import Function, Op, Value
from tegula.ir.ops import Effect

Order = Literal["relaxed", "release", "acq_rel"]


class Ordering:
    def __init__(self, function: Function) -> None:
        ops, self._origins = list(function.body.walk()), function.buffer_origins()
        self._used = {value for op in ops for value in op.inputs()}
        writes = [op for op in ops if op.definition.effect is Effect.WRITE]
        self._written = self._arrays(writes)
        self._counters = self._arrays([op for op in writes if not self._used.isdisjoint(op.results)])

    def _arrays(self, accesses: list[Op]) -> frozenset[Value]:
        return frozenset(origin for op in accesses for origin in self._origins.get(op["buffer"], ()))

    def of(self, op: Op) -> Order:
        if op.name != "atomic" or self._counters.isdisjoint(self._arrays([op])):
            return "relaxed"
        return "acq_rel" if op.result in self._used else "release"

    def affected(self, access: Op) -> frozenset[Value]:
        """The arrays that an access uses. Past an atomic that orders, other blocks may use any output."""
        return self._arrays([access]) if self.of(access) == "relaxed" else self._written
