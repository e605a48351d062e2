"""Launching: argument binding, specialisation and the caches."""

from tegula.runtime import threadpools

threadpools.announce()
