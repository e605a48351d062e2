"""Generates the runtime's machine code. It is imported only when the disk cache lacks that code."""
