"""Runs tile IR with NumPy, one block after another. It is the reference, and the debugger."""

from tegula.backends.interpreter.launch import Examination, examining, run

__all__ = ["Examination", "examining", "run"]
