"""Finds the winner for a launch: in memory, in the machine's file, or by trials."""

from __future__ import annotations

import hashlib
import json
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tegula.ir.printer import print_function
from tegula.runtime.autotune.options import Config, label, readable
from tegula.runtime.autotune.trials import Trials
from tegula.runtime.autotune.winners import Case, WinnersFile, winners_path
from tegula.runtime.settings import current_backend, get_num_threads
from tegula.views.host import TensorView


def choose(trials: Trials, key: dict[str, Any], known: dict[str, Config]) -> Config | None:
    """None if there is nothing to learn from this launch. `known` holds the kernel's winners so far."""
    configs = trials.options.configs
    if len(trials.functions) == 1:
        return configs[min(trials.functions)]
    if trials.is_empty:
        return None
    # An interpreter's speed says nothing, and a kernel that prints would fill the screen.
    is_timed = (trials.arguments.on_gpu or current_backend() == "cpu") and not trials.prints
    case = _case(trials, key, is_timed)
    if (name := json.dumps(case)) not in known:
        with _on_device(trials):
            known[name] = configs[_saved_or_timed(trials, case) if is_timed else min(trials.run(False))]
    return known[name]


def _saved_or_timed(trials: Trials, case: Case) -> int:
    file = WinnersFile(winners_path(trials.kernel.name))
    spellings = _spellings(trials.options.configs)
    if (place := file.find(case, spellings)) is not None:
        return place
    # Workers that start together would spoil each other's timings. One tunes, and the rest take its winner.
    with file.turn():
        if (place := file.find(case, spellings)) is None:
            seconds = trials.run(True)
            place = min(seconds, key=seconds.__getitem__)
            outcomes = {each: f"{1e6 * time:.2f} us" for each, time in seconds.items()}
            outcomes |= {each: f"skipped: {error.message}" for each, error in trials.failures.items()}
            notes = [f"{label(trials.options.configs[each])} {outcomes[each]}" for each in sorted(outcomes)]
            file.add(case, spellings[place], notes)
    return place


def _spellings(configs: tuple[Config, ...]) -> list[Config]:
    """Each configuration as the file has it. Two that read alike, as closures may, are numbered."""
    plain = [readable(config) for config in configs]
    return [each | {"#": place} if plain.index(each) < place else each for place, each in enumerate(plain)]


def _case(trials: Trials, key: dict[str, Any], is_timed: bool) -> Case:
    arrays, options = trials.arguments.arrays, trials.options
    # The IR shows every change that matters: to the kernel, its helpers, what they capture, and the layouts.
    digest = hashlib.sha256(json.dumps(readable(options)).encode())
    for function in trials.functions.values():
        digest.update(print_function(function).encode(errors="backslashreplace"))
    shapes = {name: array.shape for name, array in arrays.items()}
    shapes |= {name: value.shape for name, value in key.items() if isinstance(value, TensorView)}
    return Case(
        device=_device_name(trials) if is_timed else current_backend(),
        threads=None if trials.arguments.on_gpu else get_num_threads(),
        dtypes={name: array.dtype.name for name, array in arrays.items()},
        key={name: readable(shapes.get(name, value)) for name, value in key.items()},
        code=digest.hexdigest()[:16],
    )


def _gpu(trials: Trials) -> str:
    return next(iter(trials.arguments.arrays.values())).device


def _device_name(trials: Trials) -> str:
    if trials.arguments.on_gpu:
        return sys.modules["torch"].cuda.get_device_name(_gpu(trials))
    from tegula.backends.cpu.target import launch_target

    return launch_target().cpu


def _on_device(trials: Trials) -> AbstractContextManager[object]:
    """The stopwatch waits for the current GPU."""
    return sys.modules["torch"].cuda.device(_gpu(trials)) if trials.arguments.on_gpu else nullcontext()
