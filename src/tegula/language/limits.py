"""Limits on a kernel's size. Each is far above real use, and turns a hang or a crash into an error."""

MAX_TILE_ELEMENTS = 2**26
MAX_TILE_RANK = 16
MAX_OPERATIONS = 200_000
MAX_UNROLLED_ITERATIONS = 65_536
MAX_HELPER_DEPTH = 24
MAX_SHOWN_VALUES = 100
