"""The traces of one kernel: one for each signature and each state of the values that it captures."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

from tegula.frontend.guards import Guards
from tegula.host.gpus import Gpu
from tegula.host.locking import compiling
from tegula.ir.nodes import Function
from tegula.ir.signature import Signature
from tegula.runtime.arguments import signature_key

if TYPE_CHECKING:
    from tegula.backends.cpu.native.tables import Variant

# A captured value may switch back and forth, but one that keeps changing must not pile up traces.
_TRACES_PER_SIGNATURE = 8

Tracer = Callable[[Signature], tuple[Function, Guards]]


class Specialisation:
    def __init__(self, trace: Tracer, signature: Signature) -> None:
        self.signature = signature
        self.function, self.guards = trace(signature)
        self.written = self.function.written_names()
        self.variants: dict[Gpu | None, Variant] = {}
        """Its code for each GPU, and under None for the CPU."""


class Specialisations:
    def __init__(self, trace: Tracer) -> None:
        self._trace = trace
        self._by_signature: dict[Hashable, list[Specialisation]] = {}

    def __iter__(self) -> Iterator[Specialisation]:
        return (each for traces in self._by_signature.values() for each in traces)

    def get(self, signature: Signature) -> Specialisation:
        """The trace that is valid now, which is made if there is none."""
        key = signature_key(signature)
        if found := self._find(key):
            return found
        with compiling():
            if not (found := self._find(key)):
                found = Specialisation(self._trace, signature)
                self._by_signature[key] = [found, *self._by_signature.get(key, ())][:_TRACES_PER_SIGNATURE]
            return found

    def _find(self, key: Hashable) -> Specialisation | None:
        return next((each for each in self._by_signature.get(key, ()) if each.guards.hold()), None)
