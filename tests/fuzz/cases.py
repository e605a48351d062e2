"""A kernel with its launches, and the comparison of back ends on it."""

import contextlib
import io
from collections import Counter
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

import tegula as tg
from tegula.backends.cpu import target
from tegula.backends.cpu.lowering import layouts
from tests.fuzz.arrays import Array, Guarded
from tests.fuzz.isolation import Mismatch
from tests.support import define


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: dict
    """For each parameter a number, an `Array`, or the name of another parameter whose array it shares."""
    seed: int = 0


class Case(NamedTuple):
    source: str
    launches: list[Launch]
    small_cache: bool = False
    """Compile as for a tiny cache, so that small launches take the paths meant for huge ones."""
    turns_tiles: bool = False
    """Turn each tile in scratch that can be turned, whatever that costs."""

    def check(self, backend):
        return Counter(launches=len(self.launches), finished=compare(self, [backend]))

    def simplifications(self):
        return [_without_small_cache, _by_rows, _packed]

    def reproducer(self, backend):
        launches = "".join(f"    {launch!r},\n" for launch in self.launches)
        return (
            "from tests.fuzz.arrays import Array\nfrom tests.fuzz.cases import Case, Launch, compare\n\n"
            f'source = """\n{self.source}"""\nlaunches = [\n{launches}]\n'
            f"compare(Case(source, launches, {self.small_cache}, {self.turns_tiles}), [{backend!r}])\n"
        )


def _by_rows(case):
    return case._replace(turns_tiles=False)


def _without_small_cache(case):
    return case._replace(small_cache=False)


def _packed(case):
    def packed(launch):
        arrays = {name: each for name, each in launch.arguments.items() if hasattr(each, "layout")}
        changed = {name: each._replace(layout="packed") for name, each in arrays.items()}
        return launch._replace(arguments=launch.arguments | changed)

    return case._replace(launches=[packed(launch) for launch in case.launches])


class Outcome(NamedTuple):
    arrays: dict[str, np.ndarray]
    printed: list[str]
    refusal: str | None


def compare(case, backends):
    """Raises `Mismatch` unless each back end does what the interpreter does. Counts launches that finish."""
    kernel, finished = define(case.source)["kernel"], 0
    for launch in case.launches:
        random = np.random.default_rng(launch.seed)
        values = {n: each.values(random) for n, each in launch.arguments.items() if isinstance(each, Array)}
        expected = _run(kernel, "interpreter", launch, values)
        finished += expected.refusal is None
        for backend in backends:
            with _compiling_for(case):
                actual = _run(kernel, backend, launch, values)
            _require_agreement(actual, expected, backend, launch)
    return finished


@contextlib.contextmanager
def _compiling_for(case):
    host = target.host_target()
    host = host._replace(near_caches=(2048, 2048) if case.small_cache else host.near_caches)
    # The spare byte gives each layout its own entry in the compile cache.
    host = host._replace(cache_bytes=(256 if case.small_cache else host.cache_bytes) + case.turns_tiles)
    with (
        mock.patch.object(target, "host_target", return_value=host),
        mock.patch.object(layouts, "_LEAST_GAIN", -1e9 if case.turns_tiles else layouts._LEAST_GAIN),
    ):
        yield


def _run(kernel, backend, launch, values):
    guarded = {name: Guarded(launch.arguments[name], each, launch.seed % 2) for name, each in values.items()}
    arguments = launch.arguments | {name: each.array for name, each in guarded.items()}
    arguments = {name: arguments[each] if isinstance(each, str) else each for name, each in arguments.items()}
    refusal, arrays = None, {}
    with tg.backend(backend), contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            kernel[launch.grid](**arguments)
        except tg.RaceError:
            raise
        except tg.LaunchError as error:
            refusal = error.message
    for name, each in guarded.items():
        arrays[name], is_tidy = each.release()
        if not is_tidy:
            raise Mismatch(f"{backend} wrote outside the elements of {name}")
    return Outcome(arrays, sorted(printed.getvalue().splitlines()), refusal)


def _require_agreement(actual, expected, backend, launch):
    if backend == "triton" and "is not aligned" in (actual.refusal or ""):
        # A GPU has no atomics on such an array.
        return
    # Triton words its own assertions and prints.
    verbatim = backend != "triton"
    if actual.refusal != expected.refusal and (verbatim or None in (actual.refusal, expected.refusal)):
        raise Mismatch(f"{backend} refuses with {actual.refusal!r}, the interpreter {expected.refusal!r}")
    if expected.refusal:
        return
    if verbatim and actual.printed != expected.printed:
        raise Mismatch(f"{backend} prints {actual.printed}, the interpreter {expected.printed}")
    for name, values in actual.arrays.items():
        wrong = np.argwhere(~agrees(values, expected.arrays[name], launch.arguments[name]))
        if len(wrong):
            place = tuple(wrong[0].tolist())
            raise Mismatch(
                f"{backend} leaves {values[place]} in {name}{list(place)}, the interpreter "
                f"{expected.arrays[name][place]}; {len(wrong)} of {values.size} elements differ"
            )


@np.errstate(all="ignore")
def agrees(actual, expected, recipe):
    """Equal as numbers: the sign of a zero and the bits of a NaN may depend on the order of a reduction."""
    equal = (actual == expected) | ((actual != actual) & (expected != expected))
    if not recipe.ulps:
        return equal
    info, actual, expected = ml_dtypes.finfo(actual.dtype), actual.astype(float), expected.astype(float)
    allowed = recipe.ulps * (float(info.eps) * abs(expected) + float(info.smallest_subnormal)) + recipe.floor
    return equal | ((abs(actual - expected) <= allowed) & np.isfinite(expected))
