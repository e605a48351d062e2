"""Sends launches on the CPU to AArch64 code under qemu-user.

As a plugin it does so for any tests: pytest -p tests.backends.cpu.emulation -k cpu tests/language
"""

import contextlib
import ctypes
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tegula.backends.cpu import abi
from tegula.backends.cpu.native.reporter import Reporter
from tegula.backends.cpu.native.tables import fill_slots
from tegula.backends.cpu.target import named_target
from tegula.host.arrays import HostArray
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.jit import Launchable

TOOLS = "qemu-aarch64", "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-ld"
HAS_TOOLS = all(map(shutil.which, TOOLS))


class Emulator:
    """Stands in for a kernel's `Launcher`."""

    def __init__(self, folder):
        self._folder, self._libraries, self.launches = folder, {}, 0
        source, server = Path(__file__).with_name("emulation_server.c"), folder / "server"
        subprocess.run(
            [TOOLS[1], "-O1", source, "-Wl,--no-as-needed", "-rdynamic", "-lm", "-ldl", "-o", server],
            check=True,
        )
        libc = subprocess.check_output([TOOLS[1], "-print-file-name=libc.so.6"], text=True).strip()
        # The oldest processor, so that any instruction beyond plain NEON is a fault.
        self._command = [TOOLS[0], "-cpu", "cortex-a53", "-L", Path(libc).resolve().parents[1], server]
        self._process = None

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _library(self, function):
        if function not in self._libraries:
            binary = CompiledKernel(function, named_target("aarch64")).binary
            path = self._folder / f"{len(self._libraries)}.o"
            path.write_bytes(binary.object_code)
            subprocess.run([TOOLS[2], "-shared", path, "-o", path.with_suffix(".so")], check=True)
            self._libraries[function] = len(self._libraries), binary.scratch_bytes
        return self._libraries[function]

    def launch(self, specialisation, grid, arguments):
        function, values = specialisation.function, list(arguments.ir_values())
        library, scratch_bytes = self._library(function)
        reporter = Reporter(function, scratch_bytes)
        arrays = {at: each for at, each in enumerate(values, abi.HEADER_SLOTS) if isinstance(each, HostArray)}
        slots = fill_slots(grid, [each.address if isinstance(each, HostArray) else each for each in values])
        bounds = {
            at: np.lib.array_utils.byte_bounds(each.view) for at, each in arrays.items() if each.view.size
        }
        if reporter.prints or any(high - low > 2**28 for low, high in bounds.values()):
            pytest.skip("printing and huge arrays do not reach the emulator")
        regions = []
        for low, high in sorted(bounds.values()):
            if regions and low < regions[-1][1]:
                low, end = regions.pop()
                high = max(high, end)
            regions.append((low, high))

        pipe = subprocess.PIPE
        self._process = self._process or subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, cwd=self._folder
        )
        send, receive = self._process.stdin.write, self._process.stdout.read
        send(struct.pack("4q", library, scratch_bytes, len(slots), len(regions)) + bytes(slots))
        for low, high in regions:
            users = [at for at, (start, _) in bounds.items() if low <= start < high]
            send(struct.pack(f"{3 + len(users)}q", low, high - low, len(users), *users))
            send(ctypes.string_at(low, high - low))
        self._process.stdin.flush()
        if not (answer := receive(8 + 8 * abi.REPORT_SLOTS)):
            self.close()
            pytest.fail(f"{function.name} crashed under the emulator")
        for low, high in regions:
            if (content := receive(high - low)) != ctypes.string_at(low, high - low):
                ctypes.memmove(low, content, len(content))
        self.launches += 1
        status = ctypes.create_string_buffer(answer)
        if any(answer[:8]):
            reporter.on_failure(ctypes.addressof(status) + 8, ctypes.addressof(slots))

    @contextlib.contextmanager
    def in_use(self):
        def bind(kernel, grid):
            def launch(*args, **kwargs):
                kept = kernel._launcher, kernel._entry
                kernel._launcher, self.entry = self, None
                try:
                    kernel._launch(grid, *args, **kwargs)
                finally:
                    kernel._launcher, kernel._entry = kept

            return launch

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Launchable, "__getitem__", bind)
            yield self


@pytest.fixture(scope="module", autouse=True)
def emulator(tmp_path_factory):
    if not HAS_TOOLS:
        pytest.skip("it needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    with contextlib.closing(Emulator(tmp_path_factory.mktemp("aarch64"))) as made, made.in_use():
        yield made
