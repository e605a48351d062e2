"""Vector machine code for each elementwise op. `tegula.ir.semantics` says what it must compute."""

from tegula.backends.cpu.elementwise.rules import cost, emit_elementwise

__all__ = ["cost", "emit_elementwise"]
