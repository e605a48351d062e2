"""The versions of installed packages."""

from __future__ import annotations

from functools import cache


@cache
def version_of(package: str) -> str | None:
    """None if it is not installed."""
    from importlib import metadata

    return next((each.version for each in metadata.distributions(name=package)), None)
