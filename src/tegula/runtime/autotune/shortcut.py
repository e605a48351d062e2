"""Repeats a tuned launch as straight-line Python, with no binding and no loop over its arguments.

It only recalls the winner. The plain launch that follows is matched and checked like any other.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tegula.frontend.guards import fingerprint
from tegula.ir.signature import Argument, ArrayArgument
from tegula.runtime.autotune.grids import taken_names
from tegula.runtime.autotune.options import Config
from tegula.runtime.generated import Source
from tegula.runtime.jit import Kernel
from tegula.runtime.settings import chosen_backend, get_num_threads


class Shortcut:
    """Serves the calls that give the parameters in `example` values of those types, and a grid of that form.

    `run(grid, *values)` launches, or returns False if it has not learnt a winner for such values.
    """

    def __init__(
        self,
        kernel: Kernel,
        tuned: Sequence[str],
        key: Collection[str],
        grid: Any,
        example: Mapping[str, Any],
    ) -> None:
        self._tuned = tuned
        self._winners: dict[Hashable, list[Any]] = {}
        source, parameters = Source(), kernel.parameters.parameters
        given = {name: f"a{place}" for place, name in enumerate(example)}
        spelt = {name: source.name(each.default) for name, each in parameters.items()}
        spelt |= given | {name: f"winner[{place}]" for place, name in enumerate(tuned)}

        def as_dict(names: Collection[str]) -> str:
            return f"{{{', '.join(f'{source.name(name)}: {spelt[name]}' for name in names)}}}"

        facts = [f"{source.name(chosen_backend.get)}()", f"{source.name(get_num_threads)}()"]
        signature = kernel.arguments(example).signature
        for name, variable in given.items():
            facts += _facts(source, variable, example[name], signature[name], name in key)
        self._case = source.function(given.values(), [f"return {', '.join(facts)}"])

        extents = "grid"
        if callable(grid):
            names = taken_names(grid, parameters)
            extents = f"grid({as_dict(parameters)})" if names is None else f"grid(**{as_dict(names)})"
        args, kwargs = kernel.as_call(spelt)
        arguments = ", ".join([*args, f"**{as_dict(kwargs)}"] if kwargs else args)
        lines = [
            f"winner = {source.name(self._winners.get)}(({', '.join(facts)}))",
            "if winner is None: return False",
            f"{source.name(kernel)}[{extents}]({arguments})",
            "return True",
        ]
        self.run = source.function(["grid", *given.values()], lines)

    def learn(self, values: Sequence[Any], winner: Config) -> None:
        self._winners[self._case(*values)] = [winner[name] for name in self._tuned]


def _facts(source: Source, variable: str, value: Any, argument: Argument, is_key: bool) -> Iterator[str]:
    """What the choice depends on, in an argument whose type is known."""
    if isinstance(argument, ArrayArgument):
        attributes = ["dtype", *["shape"] * is_key, *["device"] * (type(value) is not np.ndarray)]
        yield from (f"{variable}.{each}" for each in attributes if hasattr(value, each))
    elif is_key:
        yield variable if type(value) in (bool, int, str) else f"{source.name(fingerprint)}({variable})"
