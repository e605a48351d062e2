"""The disk cache."""

import errno
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.target import host_target
from tegula.host.system import why_no_native_launcher
from tegula.runtime import cache
from tests.runtime.conftest import PRELUDE
from tests.runtime.kernels import put
from tests.support import kernel_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in a process that has its launcher already."""
    with tg.backend("cpu"):
        put[1](0.0, np.zeros(1))
        monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
        yield tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def launch_anew():
    """Launches a kernel that has nothing in memory."""
    out = np.zeros(1)
    tg.jit(put.function)[1](7.0, out)
    assert out[0] == 7


def test_an_entry_is_reused_and_private(folder, compilations):
    launch_anew()
    launch_anew()
    assert len(compilations) == len(entries(folder)) == 1
    if os.name == "posix":
        assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.rglob("*")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"run", b"ran")),
        lambda path: path.chmod(0o666) if os.name == "posix" else path.unlink(),
    ],
    ids=["emptied", "truncated", "changed", "open to others"],
)
def test_a_damaged_entry_is_compiled_again(folder, compilations, damage):
    launch_anew()
    damage(*entries(folder))
    launch_anew()
    launch_anew()
    assert len(compilations) == 2


@pytest.mark.skipif(not host_target().is_x86, reason="only x86 has several levels")
def test_each_target_and_compiler_has_its_own_entry(folder, compilations, monkeypatch):
    for target in ("avx512", "avx2", "avx512"):
        assert put.compile(1.0, np.zeros(1), target=target).scratch_bytes >= 0
    assert len(compilations) == 2
    monkeypatch.setattr(cache, "_compiler_digest", lambda: "another version")
    assert put.compile(1.0, np.zeros(1), target="avx2").scratch_bytes >= 0
    assert len(compilations) == 3


def test_a_changed_compiler_in_a_zip_file_has_its_own_entries(scripts, tmp_path):
    package, folder = Path(tg.__file__).parent, tmp_path / "cache"
    for number, version in enumerate(["old", "old", "new"]):
        with zipfile.ZipFile(archive := tmp_path / f"{number}.zip", "w") as zipped:
            for file in package.rglob("*.py"):
                change = f"# {version}\n" * (file.name == "machine.py")
                zipped.writestr(
                    file.relative_to(package.parent).as_posix(), file.read_bytes() + change.encode()
                )
        source = "assert '.zip' in tg.__file__\nput.compile(1.0, np.zeros(1)).binary"
        scripts.run(
            source,
            f"import sys; sys.path.insert(0, {str(archive)!r})\n{PRELUDE}",
            TEGULA_CACHE_DIR=str(folder),
        )
        assert len(entries(folder)) == 1 + (version == "new")


def test_a_compiler_whose_files_cannot_be_read_keeps_nothing(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_PACKAGE", str(tmp_path))
    monkeypatch.setattr(cache, "_compiler_digest", cache._compiler_digest.__wrapped__)
    launch_anew()
    assert entries(folder) == []


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    launch_anew()


def test_a_full_disk_costs_only_time_and_leaves_nothing(folder, monkeypatch):
    def fail(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    launch_anew()
    assert entries(folder) == []


def test_the_cache_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    monkeypatch.setattr(cache, "_SHARDS", 1)
    cache.fetch_code("in use", host_target(), lambda: b"kept")
    foreign = entries(folder)[0].with_name("notes.txt")
    foreign.write_text("not ours")
    for number in range(30):
        for path in entries(folder):
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.fetch_code("in use", host_target(), lambda: b"lost") == b"kept"
        cache.fetch_code(str(number), host_target(), lambda: bytes(1000))
    assert sum(path.stat().st_size for path in entries(folder) if path != foreign) <= 10_000
    assert foreign.exists()


def test_a_new_process_reuses_code_only_if_it_captured_the_same(scripts, tmp_path):
    source = """
        GLOBAL, IN_HELPER, enclosed = map(int, os.environ["VALUES"].split())

        @tg.jit
        def helper():
            return IN_HELPER

        def make(enclosed):
            @tg.jit
            def kernel(out):
                tg.store(GLOBAL * 100 + helper() * 10 + enclosed, out, offsets=[0])
            return kernel

        out = np.zeros(1, np.int64)
        make(enclosed)[1](out)
        print(out[0], "tegula.backends.cpu.llvm.builder" in sys.modules)
        """
    results = [
        scripts.run(source, VALUES=values, TEGULA_CACHE_DIR=str(tmp_path / "cache"))
        for values in ("2 2 2", "3 2 2", "2 3 2", "2 2 3", "2 2 2")
    ]
    assert results == ["222 True", "322 True", "232 True", "223 True", "222 False"]


def test_eight_cold_processes_share_one_cache(scripts, tmp_path):
    folder = tmp_path / "cache"
    source = "print(visits_each_block_once(100) and visits_each_block_once(100))"
    processes = [scripts.start(source, TEGULA_CACHE_DIR=str(folder)) for _ in range(8)]
    assert [scripts.finish(process) for process in processes] == ["True"] * 8
    assert len(entries(folder)) == (1 if why_no_native_launcher() else 2)


def test_clearing_removes_our_entries_and_nothing_else(folder):
    assert cache.usage() == cache.clear() == (0, 0)
    for number in range(5):
        cache.fetch_code(str(number), host_target(), lambda: bytes(1000))
    ours = entries(folder)
    ours[0].with_name(f"{ours[0].name}.1a2b.partial").write_bytes(bytes(40))
    foreign = [folder / "notes.txt", ours[0].with_name("0" * 64), ours[0].with_name("notes.tegula")]
    for path in foreign:
        path.write_text("not ours")
    assert cache.usage() == cache.clear() == (6, 5 * 1032 + 40)
    assert sorted(entries(folder)) == sorted(foreign)
    assert cache.usage() == (0, 0)
    launch_anew()


def test_a_kernel_that_moves_keeps_its_key_and_names_its_new_place():
    body, x = "tg.store(tg.load(x, [4], offsets=[1]), x, offsets=[0])", np.ones(4)
    first, moved = kernel_of(["x"], body), kernel_of(["x"], f"pass\n{body}")
    assert first.compile(x).text("tile") == moved.compile(x).text("tile")
    for kernel, line in (first, 3), (moved, 4):
        with pytest.raises(tg.LaunchError, match=rf"load of x at \S+:{line} "):
            kernel[1](x)
