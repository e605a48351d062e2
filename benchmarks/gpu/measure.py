"""Times each workload beside its peer, and writes results.json. A wrong result gets no time."""

import json
import traceback
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest import mock

import click
import torch
import triton
import triton.testing
from rich.console import Console
from rich.table import Table

import tegula as tg
from benchmarks.gpu import deadline
from benchmarks.gpu.launch import launch_seconds
from benchmarks.gpu.workloads import workloads
from tests.backends.triton.assembling import assembled
from tests.gpu.devices import the_gpu

# Two roundings to bfloat16 differ by less than this, as a share of the result's norm.
_TOLERANCE = 1.5e-2
_LEAST_SHARE_OF_COPY = 0.9
_MOST_OVER_BY_HAND = 1.2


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
            row["by_hand"] = self.by_hand(workload, inputs, result)
            row["missed"] += _behind_by_hand(ours, **row["by_hand"])
        if workload.operations:
            return row | {"rate": f"{workload.operations / ours / 1e12:.0f} TFLOP/s"}
        share = sum(each.nbytes for each in (*inputs, result)) / ours / self.copy_rate
        row["missed"] += [f"{_LEAST_SHARE_OF_COPY:.0%} of copy"] * (share < _LEAST_SHARE_OF_COPY)
        return row | {"rate": f"{share:.0%} of copy"}

    def by_hand(self, workload, inputs, result):
        """A kernel written in Triton, with the tile, warps and stages that Tegula chose."""
        launches = []
        with mock.patch.object(tg.Kernel, "__getitem__", lambda kernel, _: partial(_note, launches, kernel)):
            workload.ours(*inputs)
        [(ours, tile)] = launches
        call = partial(workload.by_hand, *inputs, tile, num_warps=ours.warps, num_stages=ours.stages)
        found, theirs = call()
        _check(found, result)
        row = {"seconds": self.seconds(call)}
        if ours.target.architecture == "sm_90":
            codes = [assembled(ptx) for ptx in (ours.text("asm"), theirs.asm["ptx"])]
            row["code"] = {name: [getattr(code, name) for code in codes] for name in codes[0]._fields}
        return row


def _note(launches, kernel, *arguments):
    launches.append((kernel.compile(*arguments), next(each for each in arguments if type(each) is tuple)))


def _behind_by_hand(ours, seconds, code=None):
    ratios = {"time": ours / seconds}
    if code:
        # Attention has a second loop, for values that are not finite, so only its first counts.
        counts = code["instructions"], code["loop_instructions"]
        ratios["instructions"] = min(mine / theirs for mine, theirs in counts if theirs)
    spills = ["no spills"] if code and code["spilled_bytes"][0] else []
    return spills + [f"{name} by hand" for name, ratio in ratios.items() if ratio > _MOST_OVER_BY_HAND]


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
    table = Table("workload", "µs", "peer", "its µs", "speed-up", "rate", "missed", title=title, box=None)
    for name, row in rows.items():
        if "failure" in row:
            table.add_row(name, *[""] * 5, row["failure"].splitlines()[0][:50])
            continue
        ours, peer = row["seconds"], row["peer_seconds"]
        times = f"{ours * 1e6:.1f}", row["peer"], f"{peer * 1e6:.1f}", f"{peer / ours:.2f}x"
        table.add_row(name, *times, row.get("rate", ""), ", ".join(row["missed"]))
    return table


def _by_hand_table(rows):
    columns = "instructions", "loop_instructions", "registers", "spilled_bytes"
    table = Table("workload", "µs", *columns, title="Tegula / Triton by hand", box=None)
    for name, row in rows.items():
        if theirs := row.get("by_hand"):
            counts = ("{} / {}".format(*theirs["code"][each]) for each in columns if "code" in theirs)
            table.add_row(name, f"{row['seconds'] * 1e6:.1f} / {theirs['seconds'] * 1e6:.1f}", *counts)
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
    Console(markup=False).print(
        _table(f"{title}; copy {bench.copy_rate / 1e9:.0f} GB/s", rows), _by_hand_table(rows)
    )
    raise SystemExit(int(any("failure" in row for row in rows.values())))


if __name__ == "__main__":
    main()
