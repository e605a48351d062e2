"""PTO tile programs: read, check, run and write both levels."""

from tegula.pto.errors import PtoError
from tegula.pto.module import Module, parse, read

__all__ = ["Module", "PtoError", "parse", "read"]
