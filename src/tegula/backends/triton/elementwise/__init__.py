"""Elementwise operations under our rules, where those of Triton and of the hardware differ."""
