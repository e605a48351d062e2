"""Kernels written as a new user would, beside their peers. `batches` says how the folders are laid out."""
