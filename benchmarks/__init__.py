"""Tegula beside its peers. `python -m benchmarks --help` lists the modes."""
