"""What the compiler made of each line of a kernel, for its author."""

from tegula.backends.cpu.explanation.findings import explain
from tegula.backends.cpu.explanation.report import Explanation

__all__ = ["Explanation", "explain"]
