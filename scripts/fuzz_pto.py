"""Fuzzes the PTO reader with atheris, which must be installed. Anything but a clean error is a finding.

    python scripts/fuzz_pto.py -max_total_time=300

The options are libFuzzer's. Programs are read, printed, converted and lifted, but never run.
"""

from __future__ import annotations

import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["tegula.pto"]):
    import tegula as tg
    import tegula.pto
    from tegula.pto.instructions import INSTRUCTIONS
    from tegula.pto.native import NATIVE
    from tegula.pto.types import SCALARS, Scalar

SEEDS = Path(__file__).parents[1] / "tests" / "pto" / "golden"
VOCABULARY = [word.encode() for word in (*INSTRUCTIONS, *sorted(NATIVE), *SCALARS, "0", "-1", "9" * 18)]


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Changed bytes seldom get past the parser, so most changes swap a word for a similar one."""
    rng, words = random.Random(seed), re.findall(rb"[%!]?[\w.]+|\s+|.", data)
    if not words or rng.random() < 0.2:
        return atheris.Mutate(data, max_size)
    place = rng.randrange(len(words))
    similar = [word for word in (*words, *VOCABULARY) if word[:1] == words[place][:1]]
    words[place] = rng.choice(similar if rng.random() < 0.8 else [*words, *VOCABULARY])
    return b"".join(words)[:max_size]


def exercise(data: bytes) -> None:
    try:
        module = tegula.pto.parse(data)
    except tegula.pto.PtoError as error:
        assert str(error).startswith("<pto>:")
        return
    for level in (None, 1, 2):
        try:
            text = module.text(level)
        except tegula.pto.PtoError:
            continue
        assert tegula.pto.parse(text).text() == text
    for name in module:
        with suppress(tg.TegulaError):
            types = module.parameters(name).values()
            examples = [
                1 if isinstance(each, Scalar) else np.zeros((2, 2), each.element.dtype) for each in types
            ]
            module[name].compile(*examples)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        atheris.Setup([*sys.argv, corpus, str(SEEDS)], exercise, custom_mutator=mutate)
        atheris.Fuzz()
