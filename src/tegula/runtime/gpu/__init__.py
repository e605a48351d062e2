"""Launching on GPUs, and compiling for them. Importing these modules does not import Triton."""
