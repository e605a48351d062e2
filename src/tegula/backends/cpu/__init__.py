"""Tile IR to threaded vector code, through LLVM."""
