"""Python functions that are written at run time, where a loop over arguments would cost too much."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any


class Source:
    """The text holds none of a user's values. Every value reaches the function through its closure."""

    def __init__(self) -> None:
        self._values: list[object] = []

    def name(self, value: object) -> str:
        self._values.append(value)
        return f"_tg_{len(self._values) - 1}"

    def function(self, parameters: Iterable[str], lines: Iterable[str]) -> Callable[..., Any]:
        names = ", ".join(f"_tg_{place}" for place in range(len(self._values)))
        body = "".join(f"        {line}\n" for line in lines)
        text = (
            f"def make({names}):\n    def generated({', '.join(parameters)}):\n{body}    return generated\n"
        )
        return _maker(text)(*self._values)


@lru_cache(maxsize=1024)
def _maker(text: str) -> Callable[..., Callable[..., Any]]:
    space: dict[str, Any] = {}
    exec(compile(text, "<tegula>", "exec"), space)
    return space["make"]
