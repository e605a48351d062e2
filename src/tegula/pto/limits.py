"""Limits on a PTO file. Each is far above real use, and turns a hang or a crash into an error."""

MAX_FILE_BYTES = 64 * 2**20
MAX_NESTING = 32
"""Of regions and calls together."""
MAX_INLINED_OPERATIONS = 2_000_000
MAX_TILE_ELEMENTS = 2**26
MAX_TILE_RANK = 16
MAX_VIEW_RANK = 5
MAX_STRIDE = 2**34
"""So that no stride times a tile's extent can wrap."""
MAX_ADDRESS = 2**24
"""A tile with a constant `addr` ends at or below this."""
MAX_COMPUTED_ADDRESS = 2**20
"""A tile whose `addr` is computed at run time ends at or below this."""
