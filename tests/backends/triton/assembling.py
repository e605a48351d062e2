"""What NVIDIA's assembler makes of PTX for an H100. Triton brings the tools, and no GPU is needed."""

import re
import subprocess
import tempfile
from typing import NamedTuple

from triton import knobs
from triton.backends.nvidia.compiler import get_ptxas


class Assembled(NamedTuple):
    registers: int
    spilled_bytes: int
    is_serialized: bool
    """Each product on tensor cores waits for the one before."""
    instructions: int
    """Those of the kernel itself, without the subroutine to which a division hands rare operands."""
    loop_instructions: int
    """Those of the first loop with a product on tensor cores, or 0."""


def assembled(ptx):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/kernel.ptx", "w", encoding="utf-8") as file:
            file.write(ptx)
        report, listing = (
            subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)
            for command in (
                [get_ptxas(90).path, "-v", "--gpu-name=sm_90a", "kernel.ptx", "-o", "kernel.cubin"],
                [knobs.nvidia.nvdisasm.path, "--print-code", "kernel.cubin"],
            )
        )
    loops = (each[2] for each in re.finditer(r"(?ms)^(\.L_x_\d+):(?=(.*?BRA `\(\1\)))", listing))
    return Assembled(
        int(re.search(r"Used (\d+) registers", report)[1]),
        sum(map(int, re.findall(r"(\d+) bytes spill stores", report))),
        "serialized" in report,
        _count(re.split(r"(?m)^\$__internal", listing)[0]),
        next((_count(loop) for loop in loops if "GMMA" in loop), 0),
    )


def _count(listing):
    return len(re.findall(r"/\*[0-9a-f]{4,}\*/ +(?!NOP)\S", listing))
