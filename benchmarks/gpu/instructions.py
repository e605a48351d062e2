"""Counts an H100's instructions in Tegula's kernels and in those written by hand. It needs no GPU."""

from unittest import mock

import click
import torch
import triton
from rich.console import Console
from rich.table import Table
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import tegula as tg
from benchmarks.gpu.workloads import workloads
from tests.backends.triton.assembling import assembled

MOST_OVER_BY_HAND = 1.2


def choices(workload, inputs, target=None):
    """Tegula's compiled kernel, its tile, and its warps and stages as Triton's options."""
    launches = []

    def intercept(kernel, grid):
        return lambda *arguments: launches.append((kernel, arguments))

    with tg.backend("triton"), mock.patch.object(tg.Kernel, "__getitem__", intercept):
        workload.ours(*inputs)
    [(kernel, arguments)] = launches
    compiled = kernel.compile(*arguments, target=target)
    tile = next(each for each in arguments if type(each) is tuple)
    return compiled, tile, {"num_warps": compiled.warps, "num_stages": compiled.stages}


def _ptx(kernel, arguments, options):
    """As at a launch, for arrays of bfloat16, and addresses and integers that are multiples of 16."""
    signature, constants, hints = {}, {}, {}
    for parameter, value in zip(kernel.params, arguments):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif isinstance(value, float):
            signature[parameter.name] = "fp32"
        else:
            signature[parameter.name] = "i32" if isinstance(value, int) else "*bf16"
            hints[parameter.num,] = [["tt.divisibility", 16]]
    source = ASTSource(kernel, signature, constants, hints)
    return triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["ptx"]


def compared(workload):
    """Tegula's instructions, registers and spilled bytes, each beside the other kernel's."""
    inputs = workload.inputs()
    compiled, tile, options = choices(workload, inputs, "cuda:sm_90")
    kernel, _, arguments = workload.by_hand(*inputs, tile)
    codes = assembled(compiled.text("asm")), assembled(_ptx(kernel, arguments, options))
    if codes[0].is_serialized:
        raise click.ClickException(f"in {workload.name}, each product waits for the one before")
    return {
        "instructions": [
            code.loop_instructions if workload.only_loop else code.instructions for code in codes
        ],
        "registers": [code.registers for code in codes],
        "spilled bytes": [code.spilled_bytes for code in codes],
    }


@click.command()
def main():
    """The exit status is 1 if a kernel spills, or has over 1.2 times the instructions."""
    title = f"Tegula / by hand; sm_90, Triton {triton.__version__}"
    table = Table("workload", "instructions", "registers", "spilled bytes", "ratio", title=title, box=None)
    missed = False
    for workload in workloads("cpu", False, torch.empty):
        if workload.by_hand:
            row = compared(workload)
            ratio = row["instructions"][0] / row["instructions"][1]
            missed |= ratio > MOST_OVER_BY_HAND or row["spilled bytes"][0] > 0
            name = workload.name + ", inner loop" * workload.only_loop
            table.add_row(name, *(f"{ours} / {theirs}" for ours, theirs in row.values()), f"{ratio:.2f}")
    Console(markup=False).print(table)
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
