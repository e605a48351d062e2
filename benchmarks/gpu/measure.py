"""Times each workload beside its peer, and writes results.json. A wrong result gets no time."""

import json
import traceback
from functools import partial
from pathlib import Path
from time import perf_counter

import click
import torch
import triton
import triton.testing
from rich.console import Console
from rich.table import Table

from benchmarks.gpu import deadline
from benchmarks.gpu.instructions import MOST_OVER_BY_HAND, choices
from benchmarks.gpu.launch import launch_seconds
from benchmarks.gpu.workloads import workloads
from tests.gpu.devices import the_gpu

# Two roundings to bfloat16 differ by less than this, as a share of the result's norm.
_TOLERANCE = 1.5e-2
_LEAST_SHARE_OF_COPY = 0.9


class _Bench:
    """On a simulated GPU, peers run on the CPU, and everything runs once."""

    def __init__(self, gpu):
        self.gpu, self.device = gpu, "cuda" if gpu.is_real else "cpu"
        source = torch.randn(2**28 if gpu.is_real else 2**10, device=self.device)
        target = torch.empty_like(source)
        self.copy_rate = 2 * source.nbytes / self.seconds(lambda: target.copy_(source))

    def seconds(self, call):
        if self.gpu.is_real:
            # It times with events, and empties the cache before each call.
            return triton.testing.do_bench(call, warmup=50, rep=300, return_mode="median") / 1000
        start = perf_counter()
        call()
        return perf_counter() - start

    def launch(self):
        x, y, out = (self.gpu.put(torch.randn(1024)) for _ in range(3))
        ours, peer = launch_seconds(
            x, y, out, self.gpu.cuda.synchronize, *((15, 500) if self.gpu.is_real else (1, 2))
        )
        _check(out, (x + y).cpu())
        return _compared(ours, peer, "Triton", 2)

    def workload(self, workload):
        inputs = workload.inputs()
        placed = inputs if self.gpu.is_real else [*map(self.gpu.put, inputs)]
        result = workload.ours(*placed)
        error = _check(result, workload.peer(*inputs))
        ours, peer = (
            self.seconds(lambda: workload.ours(*placed)),
            self.seconds(lambda: workload.peer(*inputs)),
        )
        row = {"error": error, **_compared(ours, peer, workload.peer_name, workload.least_speedup)}
        if workload.by_hand and self.gpu.is_real:
            row["by_hand_seconds"] = theirs = self.by_hand(workload, inputs, result)
            row["missed"] += [f"{MOST_OVER_BY_HAND}x by hand"] * (ours > MOST_OVER_BY_HAND * theirs)
        if workload.operations:
            return row | {"rate": f"{workload.operations / ours / 1e12:.0f} TFLOP/s"}
        share = sum(each.nbytes for each in (*inputs, result)) / ours / self.copy_rate
        row["missed"] += [f"{_LEAST_SHARE_OF_COPY:.0%} of copy"] * (share < _LEAST_SHARE_OF_COPY)
        return row | {"rate": f"{share:.0%} of copy"}

    def by_hand(self, workload, inputs, result):
        """The time of a kernel written in Triton, with the tile, warps and stages that Tegula chose."""
        _, tile, options = choices(workload, inputs)
        kernel, grid, arguments = workload.by_hand(*inputs, tile)
        kernel[grid](*arguments, **options)
        _check(arguments[0], result)
        return self.seconds(lambda: kernel[grid](*arguments, **options))


def _check(found, expected):
    found, expected = (found if expected.is_cuda else found.cpu()).float(), expected.float()
    error = float((found - expected).norm() / expected.norm())
    if not error < _TOLERANCE:
        raise ValueError(f"the result is wrong by {error:.2g} of its norm")
    return error


def _compared(ours, peer, peer_name, least_speedup):
    missed = [f"{least_speedup}x"] if least_speedup and peer / ours < least_speedup else []
    return {"seconds": ours, "peer_seconds": peer, "peer": peer_name, "missed": missed}


def _table(title, rows):
    table = Table(
        "workload", "µs", "peer", "its µs", "speed-up", "rate", "µs by hand", "missed", title=title, box=None
    )
    for name, row in rows.items():
        if "failure" in row:
            table.add_row(name, *[""] * 6, row["failure"].splitlines()[0][:50])
            continue
        ours, peer = row["seconds"], row["peer_seconds"]
        times = f"{ours * 1e6:.1f}", row["peer"], f"{peer * 1e6:.1f}", f"{peer / ours:.2f}x"
        by_hand = f"{row['by_hand_seconds'] * 1e6:.1f}" if "by_hand_seconds" in row else ""
        table.add_row(name, *times, row.get("rate", ""), by_hand, ", ".join(row["missed"]))
    return table


@click.command()
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--rehearse", is_flag=True, help="Allow a simulated GPU.")
@click.option("--only", default="", help="Measure only the workloads with this in their names.")
def main(output, rehearse, only):
    if not (the_gpu().is_real or rehearse):
        raise click.ClickException("torch sees no GPU here; --rehearse runs without one")
    output.mkdir(parents=True, exist_ok=True)
    with the_gpu().running() as gpu, torch.no_grad():
        bench, rows = _Bench(gpu), {}
        device = torch.cuda.get_device_name() if gpu.is_real else "a simulated GPU, so times mean nothing"
        title = f"{device}; torch {torch.__version__}, Triton {triton.__version__}"
        jobs = {"launch": bench.launch}
        jobs |= {
            each.name: partial(bench.workload, each) for each in workloads(bench.device, not gpu.is_real)
        }
        for name in (name for name in jobs if only in name):
            try:
                rows[name] = {"failure": "out of time"} if deadline.has_passed() else jobs[name]()
            except Exception as error:
                traceback.print_exc()
                rows[name] = {"failure": f"{type(error).__name__}: {error}"}
            print(name, rows[name])
            results = {"machine": title, "copy_bytes_per_second": bench.copy_rate, "workloads": rows}
            (output / "results.json").write_text(json.dumps(results, indent=1), "utf-8")
    Console(markup=False).print(_table(f"{title}; copy {bench.copy_rate / 1e9:.0f} GB/s", rows))
    raise SystemExit(int(any("failure" in row for row in rows.values())))


if __name__ == "__main__":
    main()
