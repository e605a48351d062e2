"""The files of winners: JSON, one for each name of a kernel and each kind of machine.

People may edit them, and a later release may have written them. So a file that is not understood is never
replaced, and a rewrite keeps every field that it found.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import platformdirs

from tegula.backends.cpu.target import host_target

VERSION = 1

_TURN_SECONDS = 120
_SAVE_SECONDS = 10
_UNWRITABLE = OSError, NotImplementedError
"""The second comes from a file system without locks."""


class Case(NamedTuple):
    """All that a winner holds for. The fields are those of the file."""

    device: str
    threads: int | None
    dtypes: dict[str, str]
    key: dict[str, Any]
    code: str


def winners_folder() -> Path:
    """This machine's folder. Machines of one kind that share a home folder share their winners too."""
    root = os.environ.get("TEGULA_TUNING_DIR") or platformdirs.user_data_path("tegula", False) / "tuning"
    host = host_target()
    hardware = f"{host.triple} {sorted(host.features)} {host.cache_bytes} {os.cpu_count()}"
    digest = hashlib.sha256(hardware.encode()).hexdigest()[:8]
    return Path(os.path.expanduser(root), f"{host.tuned_for or host.cpu}-{digest}")


def winners_path(kernel_name: str) -> Path:
    """Kernels with one name share a file, in which their code tells them apart."""
    return winners_folder() / (re.sub(r"\W", "_", kernel_name)[:60] + ".json")


class WinnersFile:
    """Trouble with the file is a warning, and costs only the time to tune again."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._lock = filelock.FileLock(f"{self._path}.lock")
        self._has_warned = False

    def find(self, case: Case, configs: Sequence[dict[str, Any]]) -> int | None:
        """The place in `configs` of the saved winner."""
        if not (content := self._read()) or not (entry := _entry(content, case)):
            return None
        if entry["config"] in configs:
            return configs.index(entry["config"])
        self._warn(f"it names {json.dumps(entry['config'])}, which is not one of the kernel's configurations")
        return None

    def add(self, case: Case, config: dict[str, Any], trials: Sequence[str]) -> None:
        """Saves a winner, unless the case has one."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock.acquire(_SAVE_SECONDS):
                if (content := self._read()) and not _entry(content, case):
                    content["winners"].append(case._asdict() | {"config": config, "trials": trials})
                    self._write(content)
        except _UNWRITABLE as error:
            self._warn(f"it cannot be written ({error})")

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waits a while for others who use the file. The system frees the lock of a process that dies."""
        with ExitStack() as held:
            with suppress(*_UNWRITABLE):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._lock.acquire(_TURN_SECONDS))
            yield

    def _read(self) -> dict[str, Any] | None:
        try:
            stored = b""
            with suppress(FileNotFoundError):
                stored = self._path.read_bytes()
            return _checked(json.loads(stored)) if stored.strip() else {"version": VERSION, "winners": []}
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            self._warn(f"it is not JSON ({error})")
        except (OSError, ValueError) as error:
            self._warn(str(error))
        return None

    def _write(self, content: dict[str, Any]) -> None:
        """Readers take no lock, and see the old file or the new one, also after a crash."""
        partial = self._path.with_name(f"{self._path.name}.partial")
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.write(json.dumps(content, indent=2) + "\n")
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(self._path, partial)
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._path} is left as it is, and the kernel is tuned again in each process: {cause}",
                RuntimeWarning,
                stacklevel=1,
            )


def _checked(content: Any) -> dict[str, Any]:
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it has version {version}, from a later release; this one reads {VERSION}")
    if version != VERSION or not isinstance(content.get("winners"), list):
        raise ValueError(f'it lacks "version": {VERSION}, or the list "winners"')
    for number, entry in enumerate(content["winners"], 1):
        for field in (*Case._fields, "config"):
            if not isinstance(entry, dict) or field not in entry:
                raise ValueError(f'its winner number {number} lacks "{field}"')
    return content


def _entry(content: dict[str, Any], case: Case) -> dict[str, Any] | None:
    return next((each for each in content["winners"] if tuple(map(each.get, Case._fields)) == case), None)
