"""Finds kernels. A batch is a topic's folder, or a folder of topics, anywhere on disk.

In a topic, `problems.py` has a public function for each kernel. It takes a NumPy generator, and gives a list
of input arrays and the expected output, or a tuple of them. An optional `CHECKS` maps a kernel's name to
what replaces `checks.agree`.

Each other module holds one library's forms, so that a process imports no other library: `natural.py`,
`contorted.py`, `with_numba.py`, `with_torch.py`, `with_opencv.py` and `with_scipy.py`. Any may be missing. A
form has its kernel's name. It is a function that takes the inputs, then allocates and returns the outputs, or
a dict of such functions by label. Torch's forms take tensors, and run both eagerly and under `torch.compile`,
unless their label begins with "eager", or with "compiled" for one that does its own compiling.

A topic outside the project is imported by its folder's name, which must not be that of another module.
"""

import inspect
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.everyday.checks import agree, as_tuple, check_outputs

OWN_BATCH = Path(__file__).resolve().parent


class Problem(NamedTuple):
    name: str
    folder: str

    def _module(self, stem):
        folder = Path(self.folder)
        if folder.parent == OWN_BATCH:
            return import_module(f"{__package__}.{folder.name}.{stem}")
        if str(folder.parent) not in sys.path:
            sys.path.append(str(folder.parent))
        return import_module(f"{folder.name}.{stem}")

    def draw(self, **options):
        """The inputs, and a tuple of the expected outputs."""
        inputs, expected = getattr(self._module("problems"), self.name)(np.random.default_rng(0), **options)
        return inputs, as_tuple(expected)

    def forms(self, stem):
        """The functions in one library's module, by label."""
        if not Path(self.folder, f"{stem}.py").exists():
            return {}
        found = getattr(self._module(stem), self.name, {})
        return found if isinstance(found, dict) else {stem.removeprefix("with_"): found}

    def check(self, results, expected):
        compare = getattr(self._module("problems"), "CHECKS", {}).get(self.name, agree)
        check_outputs(compare, results, expected)


def find_problems(batch=OWN_BATCH):
    problems, batch = [], Path(batch).resolve()
    for path in sorted([*batch.glob("problems.py"), *batch.glob("*/problems.py")]):
        module = Problem("", str(path.parent))._module("problems")
        problems += [
            Problem(name, str(path.parent))
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
        ]
    return problems
