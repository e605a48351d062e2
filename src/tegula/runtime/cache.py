"""Compiled code on disk. A cache that cannot be read, written or trusted costs only time."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import llvmlite

from tegula.runtime.settings import cache_folder

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    from tegula.backends.cpu.target import Target

MAX_BYTES = 256 * 2**20

# Each shard keeps to its part of the bound, so that a write lists only a few entries.
_SHARDS = 64
# The user may keep other things in the folder, so only files with such a name are ever removed.
_OUR_FILES = r"[0-9a-f]{64}\.tegula(\.\w+\.partial)?"
_COMPILER_FOLDERS = ("ir", "host", "passes", "backends")
_UNRELATED_FOLDERS = ("__pycache__", "interpreter", "triton")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Usage(NamedTuple):
    entries: int
    size: int
    """In bytes."""


def fetch_code(description: str, target: Target, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which must follow from the description, the target and the compiler alone.

    It is built and stored if its entry is missing or damaged.
    """
    if (content := stored_code(description, target)) is not None:
        return content
    content = build()
    with suppress(OSError):
        key = _key(description, target)
        entry = _checksum(key, content) + content
        if len(entry) <= MAX_BYTES // _SHARDS:
            _write(_path(key), entry)
            _trim(os.path.dirname(_path(key)))
    return content


def stored_code(description: str, target: Target) -> bytes | None:
    """What `fetch_code` would give without building anything."""
    with suppress(OSError):
        return _read(_key(description, target))
    return None


def usage() -> Usage:
    """What the cache holds."""
    sizes = [status.st_size for shard in _shards() for _, status in _files(shard)]
    return Usage(len(sizes), sum(sizes))


def clear() -> Usage:
    """Removes every entry and nothing else, and tells what went. Raises `OSError` if one cannot go."""
    sizes = []
    for shard in _shards():
        files = _files(shard)
        for path, status in files:
            with suppress(FileNotFoundError):
                os.unlink(path)
                sizes.append(status.st_size)
        if files:
            with suppress(OSError):
                os.rmdir(shard)
    return Usage(len(sizes), sum(sizes))


def _key(description: str, target: Target) -> str:
    parts = (description, str(target), llvmlite.__version__, _compiler_digest())
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


@cache
def _compiler_digest() -> str:
    """A hash of the source of all that comes after the front end. Raises `OSError` if that cannot be read."""
    package: Traversable = Path(_PACKAGE)
    if not package.is_dir():
        # This finds the files in a zip file too, but takes milliseconds to import.
        from importlib.resources import files

        package = files("tegula")
    digest = hashlib.sha256()
    for name in _COMPILER_FOLDERS:
        if not (modules := list(_modules_in(package / name))):
            raise FileNotFoundError(f"no module of tegula.{name} can be read")
        for module in modules:
            digest.update(b"%b\0%b\0" % (os.fsencode(module.name), module.read_bytes()))
    return digest.hexdigest()


def _modules_in(folder: Traversable) -> Iterator[Traversable]:
    for each in sorted(folder.iterdir() if folder.is_dir() else (), key=attrgetter("name")):
        if each.name.endswith((".py", ".pyc")):
            yield each
        elif each.name not in _UNRELATED_FOLDERS:
            yield from _modules_in(each)


def _shard(number: int) -> str:
    return os.path.join(cache_folder(), f"{number % _SHARDS:02x}")


def _shards() -> list[str]:
    return [_shard(number) for number in range(_SHARDS)]


def _path(key: str) -> str:
    return os.path.join(_shard(int(key, 16)), f"{key}.tegula")


def _files(shard: str) -> list[tuple[str, os.stat_result]]:
    """A shard's entries, and what killed writers left. Other processes may be removing them."""
    files = []
    with suppress(OSError), os.scandir(shard) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if re.fullmatch(_OUR_FILES, entry.name) and entry.is_file(follow_symlinks=False):
                    files.append((entry.path, entry.stat()))
    return files


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(key: str) -> bytes | None:
    path = _path(key)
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
    shard = os.path.dirname(path)
    for folder in (os.path.dirname(shard), shard):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    # Importing `tempfile` for this would add milliseconds to a first call.
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def _trim(shard: str) -> None:
    """Removes the files that were used longest ago, to fit the bound."""
    total = 0
    for path, status in sorted(_files(shard), key=lambda file: file[1].st_mtime_ns, reverse=True):
        total += status.st_size
        if total > MAX_BYTES // _SHARDS:
            with suppress(FileNotFoundError):
                os.unlink(path)
