"""Runs tile IR with NumPy, one block after another. It is the reference for the other back ends."""

from tegula.backends.interpreter.machine import run

__all__ = ["run"]
