"""`tegula info`: what Tegula finds on this machine."""

from __future__ import annotations

import platform
from collections.abc import Callable

import click

from tegula.cli.cache import describe_usage
from tegula.errors import TegulaError
from tegula.runtime import settings
from tegula.versions import version_of


def _libraries() -> str:
    import llvmlite.binding as llvm

    found = ((name, version_of(name)) for name in ("numpy", "llvmlite", "torch", "triton"))
    versions = [f"{name} {version}" for name, version in found if version]
    return ", ".join([*versions, f"LLVM {'.'.join(map(str, llvm.llvm_version_info))}"])


def _cpu() -> str:
    from tegula.backends.cpu.target import cache_sizes, host_target, launch_target
    from tegula.rendering import size_text

    host, target = host_target(), launch_target()
    held = "" if target == host else f"; TEGULA_CPU holds kernels to {target.cpu}"
    caches = ", ".join(map(size_text, cache_sizes()))
    return f"{host.tuned_for or host.cpu}, {8 * target.vector_bytes}-bit vectors, caches of {caches}{held}"


def _threads() -> str:
    from tegula.host.system import available_cpus, why_no_native_launcher

    reason = why_no_native_launcher()
    slower = f"; launches go through Python: {reason}" if reason else ""
    return f"{settings.get_num_threads()} (the process may use {available_cpus()}){slower}"


def _backends() -> str:
    chosen = settings.current_backend()
    notes = {"triton": "" if version_of("triton") else " (needs tegula[gpu])", chosen: " (default)"}
    return ", ".join(name + notes.get(name, "") for name in settings.BACKENDS)


def _gpus() -> str:
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"unknown without torch ({error})"
    names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    return ", ".join(f"cuda:{index} {name}" for index, name in enumerate(names)) or "none"


def _cache() -> str:
    from tegula.rendering import size_text
    from tegula.runtime.cache import MAX_BYTES, usage

    return f"{settings.cache_folder()}: {describe_usage(usage())} of at most {size_text(MAX_BYTES)}"


def _tuning() -> str:
    from tegula.runtime.autotune.winners import winners_folder

    return str(winners_folder())


_ROWS: dict[str, Callable[[], str | None]] = {
    "Tegula": lambda: version_of("tegula") or "not installed",
    "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
    "libraries": _libraries,
    "CPU": _cpu,
    "threads": _threads,
    "back ends": _backends,
    "GPUs": _gpus,
    "cache": _cache,
    "tuning": _tuning,
}


@click.command()
def info() -> None:
    """Show the CPU, threads, back ends and cache."""
    has_failed = False
    for title, describe in _ROWS.items():
        # People run this when something is wrong, so one bad setting must not hide the rest.
        try:
            text = describe()
        except (OSError, RuntimeError, TegulaError) as error:
            text, has_failed = f"error: {error}", True
        click.echo(f"{title:<10} {text}")
    if has_failed:
        raise SystemExit(1)
