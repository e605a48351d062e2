"""Launching: argument binding, specialisation and the caches."""
