"""The errors that users see, and the source positions they point at."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple


class Span(NamedTuple):
    """An expression in the user's source. Columns count characters of `text`, the line it starts on."""

    file: str
    line: int
    start: int
    end: int
    text: str
    function: str
    caller: Span | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The underlined expression, below the helper calls that led to it."""
        indent = len(self.text) - len(self.text.lstrip())
        margin = " " * _display_width(self.text[indent : self.start])
        underline = "^" * max(1, _display_width(self.text[self.start : self.end]))
        here = f"  {self}, in {self.function}\n    {self.text.strip()}\n    {margin}{underline}"
        return f"{self.caller.excerpt()}\n{here}" if self.caller else here


def _display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


class TegulaError(Exception):
    """The base of every error that Tegula raises."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        return f"{self.message}\n{self.span.excerpt()}" if self.span else self.message


class CompileError(TegulaError):
    """A mistake in a kernel. The text shows the file, the line and the underlined expression."""


class LaunchError(TegulaError):
    """A bad argument, or a fault while a kernel runs."""


class OverlapError(LaunchError):
    """An array that the kernel writes shares memory with another argument. Nothing has run."""


class RaceError(LaunchError):
    """Two blocks used one element, and one of them wrote it. Only the interpreter looks for this."""


class CheckError(TegulaError, AssertionError):
    """What `tg.testing.check` found: a difference between two back ends, or a NaN."""
