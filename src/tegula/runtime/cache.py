"""Compiled code on disk. A cache that cannot be read, written or trusted costs only time."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import llvmlite

from tegula.backends.cpu.target import Target
from tegula.runtime.settings import cache_folder

MAX_BYTES = 256 * 2**20

# Each shard keeps to its part of the bound, so that a write lists only a few entries.
_SHARDS = 64
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_COMPILER_FOLDERS = ("ir", "passes", "backends/cpu")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def fetch_code(description: str, target: Target, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which must follow from the description, the target and the compiler alone."""
    parts = (description, str(target), llvmlite.__version__, _compiler_digest())
    return _fetch(hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest(), build)


@cache
def _compiler_digest() -> str:
    """A hash of the source of all that comes after the front end."""
    digest = hashlib.sha256()
    for folder in _COMPILER_FOLDERS:
        for parent, subfolders, files in os.walk(os.path.join(_PACKAGE, folder)):
            subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
            for name in sorted(name for name in files if name.endswith((".py", ".pyc"))):
                with open(os.path.join(parent, name), "rb") as file:
                    digest.update(b"%b\0%b\0" % (os.fsencode(name), file.read()))
    return digest.hexdigest()


def _fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry under `key`, which is built and stored if it is missing or damaged."""
    path = os.path.join(cache_folder(), f"{int(key, 16) % _SHARDS:02x}", key)
    with suppress(OSError):
        if (content := _read(path, key)) is not None:
            return content
    content = build()
    with suppress(OSError):
        _write(path, _checksum(key, content) + content)
        _trim(os.path.dirname(path))
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(path: str, key: str) -> bytes | None:
    with open(path, "rb") as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        checksum, content = file.read(hashlib.sha256().digest_size), file.read()
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)  # Trimming goes by this time.
    return content


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as machine code, so one that another user could have written is not used."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write(path: str, content: bytes) -> None:
    shard, name = os.path.split(path)
    for folder in (os.path.dirname(shard), shard):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", shard)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise


def _trim(shard: str) -> None:
    """Removes the entries that were used longest ago, and what killed writers left, to fit the bound."""
    with os.scandir(shard) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if _OUR_FILES.fullmatch(entry.name)]
    kept_bytes = 0
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns, reverse=True):
        if kept_bytes and kept_bytes + status.st_size > MAX_BYTES // _SHARDS:
            os.unlink(path)
        kept_bytes += status.st_size
