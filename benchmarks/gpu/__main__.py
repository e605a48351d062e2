"""Runs the GPU benchmark and the GPU tests within a time limit, from a checkout with nothing installed."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[2]
_COMMON_SUITE = (
    *("tests/language", "tests/views", "tests/pto", "tests/ops", "tests/torch", "tests/test_pitfalls.py"),
    *("tests/backends/triton/test_elementwise.py", "tests/backends/triton/test_kernels.py"),
)
# The time that tests in progress get to finish in, after the last has started.
_GRACE_SECONDS = 25
_SHOWN_LINES = 20


@click.command(context_settings={"show_default": True})
@click.option("--seconds", type=click.IntRange(min=120), default=450, help="The limit for the whole run.")
@click.option("--output", type=click.Path(path_type=Path), default=ROOT / "build" / "benchmarks" / "gpu")
@click.option("--workers", type=click.IntRange(min=1), default=min(os.cpu_count(), 16), help="For tests.")
@click.option("--rehearse", is_flag=True, help="Use tiny sizes on a simulated GPU. Its times mean nothing.")
def main(seconds, output, workers, rehearse):
    """Runs the benchmark, tests/gpu, and as much of the common suite on the GPU as there is time for.

    Logs and results.json go to the folder OUTPUT. The exit status is 1 if a test failed, a result was wrong,
    a kernel has too many instructions, or there was no time for all of the benchmark and tests/gpu.
    A missed target of time does not change it.
    """
    output = output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    end = time.time() + seconds
    pytest = [
        "pytest",
        "-q",
        "--no-summary",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-p",
        "benchmarks.gpu.deadline",
    ]
    pytest += ["--continue-on-collection-errors", *(["-n", str(workers)] if workers > 1 else [])]
    # Each step may take this share of the time that is left.
    steps = {
        "benchmark": (0.45, ["benchmarks.gpu.measure", str(output), *["--rehearse"] * rehearse]),
        "instructions": (0.3, ["benchmarks.gpu.instructions"]),
        "gpu-tests": (0.6, [*pytest, "tests/gpu"]),
        "common-suite": (1, [*pytest, *_COMMON_SUITE, "--device", "-k", "triton"]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        environment = _environment(Path(scratch), rehearse)
        probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
        if not rehearse and subprocess.run([sys.executable, "-c", probe], env=environment).returncode:
            raise click.ClickException("torch sees no GPU here; --rehearse runs without one")
        passed = [
            _run(name, arguments, environment, share * (end - time.time()), output / f"{name}.log")
            for name, (share, arguments) in steps.items()
        ]
    click.echo(f"{'passed' if all(passed) else 'FAILED'}; the logs are in {output}")
    raise SystemExit(int(not all(passed)))


def _environment(scratch, rehearse):
    paths = [str(ROOT / "src"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    caches = "TEGULA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
    return {
        **{name: str(scratch / name.lower()) for name in caches},
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "130",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        # Each process that starts JAX would otherwise take three quarters of the GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        **({"CUDA_VISIBLE_DEVICES": ""} if rehearse else {}),
    }


def _run(name, arguments, environment, seconds, log):
    started = time.time()
    with log.open("wb") as sink:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=ROOT,
            env={**environment, "TEGULA_DEADLINE": str(started + seconds - _GRACE_SECONDS)},
            stdout=sink,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            outcome = f"exit status {process.wait(seconds)}"
        except subprocess.TimeoutExpired:
            outcome = "stopped at its time limit"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    text = log.read_text("utf-8", "replace")
    outcomes = Counter(re.findall(r"^\[(passed|failed|skipped|out of time)\] ", text, re.MULTILINE))
    counts = "".join(f", {count} {kind}" for kind, count in outcomes.items())
    click.echo(f"== {name}: {outcome} after {time.time() - started:.0f} s{counts}")
    shown = re.findall(r"^\[failed\] .*", text, re.MULTILINE) if outcomes else text.splitlines()
    for line in shown[-_SHOWN_LINES:]:
        click.echo(line)
    if name == "common-suite":
        return outcomes["passed"] > 0 and not outcomes["failed"]
    return process.wait() == 0 and not outcomes["out of time"]


if __name__ == "__main__":
    main()
