"""`tegula cache`: the compiled code on disk."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tegula.runtime.settings import cache_folder

if TYPE_CHECKING:
    from tegula.runtime.cache import Usage


def describe_usage(usage: Usage) -> str:
    from tegula.rendering import size_text

    return f"{usage.entries} {'entry' if usage.entries == 1 else 'entries'}, {size_text(usage.size)}"


@click.group()
def cache() -> None:
    """Manage the cache of compiled code."""


@cache.command()
def clear() -> None:
    """Remove all compiled code. Tuning results stay."""
    from tegula.runtime import cache

    try:
        removed = cache.clear()
    except OSError as error:
        raise click.ClickException(f"cannot clear {cache_folder()}: {error}") from None
    click.echo(f"Removed {describe_usage(removed)} from {cache_folder()}")
