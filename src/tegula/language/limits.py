"""Limits on a kernel's size. Each is far above real use, and turns a hang or a crash into an error."""

MAX_TILE_ELEMENTS = 2**26
MAX_TILE_RANK = 16
MAX_OPERATIONS = 200_000
MAX_STEPS = 2_000_000
"""Statements and expressions compiled, counting each time."""
MAX_UNROLLED_ITERATIONS = 65_536
MAX_HELPER_DEPTH = 24
MAX_RECURSIVE_SHARE = 0.05
"""The part of MAX_OPERATIONS and MAX_STEPS that calls of a helper by itself may take."""
MAX_RETYPING_LOOPS = 7
"""Nested loops that each give a type to a literal, which doubles the work inside."""
MAX_CONSTANT_BITS = 65_536
MAX_CONSTANT_ITEMS = 2**17
