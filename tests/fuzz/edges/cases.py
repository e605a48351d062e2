"""A kernel on ragged tiles with its launches, and the comparison of a back end with both oracles."""

import re
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

import tegula as tg
from tests.fuzz.edges.model import OUT_OF_BOUNDS, Model
from tests.fuzz.edges.slices import Slices
from tests.fuzz.edges.states import LEEWAY, STRICTER_THAN_NUMPY, Refused
from tests.fuzz.edges.syntax import NoVerdict
from tests.fuzz.isolation import Mismatch
from tests.support import define


class Launch(NamedTuple):
    scalars: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    seed: int = 0

    def arguments(self):
        def values(name, shape):
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
            return random.integers(-4, 5, shape).astype(float)

        return {name: values(name, shape) for name, shape in self.shapes.items()} | self.scalars


class Outcome(NamedTuple):
    arrays: dict | None = None
    """None if there is a refusal, or no verdict."""
    refusal: str = ""
    doubt: str = ""
    """Why an oracle has no verdict."""


class Case(NamedTuple):
    source: str
    launches: list[Launch]

    def check(self, backend):
        """Raises `Mismatch` unless the back end agrees with both oracles. Counts the verdicts."""
        kernel, counts = define(self.source)["kernel"], Counter()
        text = re.sub(r"^( *).*  #: ", r"\1", self.source, flags=re.MULTILINE)
        code = compile(text, "oracle", "exec")
        for launch in self.launches:
            LEEWAY.clear()
            model, sliced = _predict(code, Model(), launch), _predict(code, Slices(), launch)
            counts.update(_compare(_run(kernel, backend, launch), model, sliced))
        counts.update(f"kernels {judged}" for judged in ("by the model", "by NumPy") if counts[judged])
        return counts

    def simplifications(self):
        return []

    def reproducer(self, backend):
        lines = ["import numpy as np\n\nimport tegula as tg\n\n", re.sub(r"  #: .*", "", self.source), ""]
        for launch in self.launches:
            arguments = {name: each for name, each in launch.arguments().items() if name in self.source}
            for name in launch.shapes.keys() & arguments.keys():
                array = arguments[name]
                lines.append(
                    f"{name} = np.float64({array.ravel().astype(int).tolist()}).reshape({array.shape})"
                )
            call = ", ".join(f"{name}={launch.scalars.get(name, name)}" for name in arguments)
            lines.append(f'with tg.backend("{backend}"):\n    kernel[1]({call})')
            lines += [f'print("{name}", {name})' for name in arguments if name.startswith("out")]
        return "\n".join(lines) + "\n"


def _predict(code, language, launch):
    space, arguments = {"tg": language}, launch.arguments()
    exec(code, space)
    try:
        with np.errstate(all="ignore"):
            space["kernel"](**arguments)
    except Refused as error:
        return Outcome(refusal=str(error))
    except NoVerdict as error:
        return Outcome(doubt=str(error))
    return Outcome(arguments)


def _run(kernel, backend, launch):
    arguments = launch.arguments()
    try:
        with tg.backend(backend):
            kernel[1](**arguments)
    except tg.LaunchError as error:
        return Outcome(refusal=error.message)
    return Outcome(arguments)


def _compare(actual, model, sliced):
    """The things to count about a launch that agrees."""
    yield "launches"
    yield f"no verdict: {model.doubt}" if model.doubt else "by the model"
    if actual.refusal:
        yield "refused"
        if not re.search("pad_value|mask=", actual.refusal) and model.refusal != OUT_OF_BOUNDS:
            raise Mismatch(f"the remedy is missing from: {actual.refusal}")
        if model.refusal:
            return
        if sliced.arrays is not None and not LEEWAY & STRICTER_THAN_NUMPY:
            raise Mismatch(f"the slices run in NumPy, but the kernel is refused: {actual.refusal}")
        if not model.doubt and not LEEWAY:
            raise Mismatch(f"the rules name no error, but the kernel is refused: {actual.refusal}")
        if not model.doubt:
            yield f"refusal allowed: {min(LEEWAY)}"
        return
    if model.refusal:
        raise Mismatch(f"the kernel ran, in spite of {model.refusal}")
    for oracle, expected in ("NumPy", sliced), ("model", model):
        for name, values in (expected.arrays or {}).items():
            if len(wrong := np.argwhere((actual.arrays[name] != values) & ~np.isnan(values))):
                place = tuple(wrong[0].tolist())
                raise Mismatch(
                    f"the {oracle} answer for {name}{list(place)} is {values[place]}, but the kernel left "
                    f"{actual.arrays[name][place]}; {len(wrong)} of {values.size} elements differ"
                )
    if sliced.arrays is not None:
        yield "by NumPy"
