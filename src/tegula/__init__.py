"""Tegula: a Python language and JIT compiler for tile kernels."""
