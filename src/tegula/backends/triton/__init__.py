"""The GPU back end: tile IR to Triton, which compiles it for NVIDIA and AMD or interprets it."""
