"""Level 1 to the tile IR that Python kernels become."""

from tegula.pto.lifting.function import lift

__all__ = ["lift"]
