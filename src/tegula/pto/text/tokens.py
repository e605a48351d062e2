"""Splits PTO text into tokens, and finds the position of one when it is asked for."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

from tegula.errors import Span
from tegula.pto.errors import PtoError
from tegula.pto.syntax import Place

# An unclosed string is one token too, or a line of quotes would take quadratic time.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_ANGLED = r"<(?:[^<>]++|<[^<>]*+>)*+>"
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*")
# A whole type is one token, so that each spelling is parsed once.
_TOKEN = re.compile(
    rf"""%[\w.$-]++(?:\#[0-9]++)? | [(),:=] | [!\#][\w.$]++(?:\s*+{_ANGLED})? | [@^]?[^\W\d][\w.$]*+ | ->
    | -?[0-9]\w*+(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?)? | -inf | @?{_STRING} | {_ANGLED} | \S""",
    re.VERBOSE,
)
END = ""
T = TypeVar("T")


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.function = ""
        self.at = 0
        self._text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
        # Blanking comments keeps every position, and lets one sit inside a type.
        code = _COMMENT.sub(lambda match: match[1] or " " * len(match[0]), self._text)
        self.items: list[str] = [*_TOKEN.findall(code), END]
        self._matches = _TOKEN.finditer(code)
        self._starts: list[int] = []
        self._lines: dict[int, str] = {}

    @property
    def next(self) -> str:
        return self.items[self.at]

    def take(self) -> str:
        token = self.items[self.at]
        if token == END:
            raise self.error("the text ends too early")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.items[self.at] == token
        self.at += found
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if self.items[self.at] != token:
                raise self.unexpected(f"`{token}`")
            self.at += 1

    def listed(self, read: Callable[[], T]) -> list[T]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def enclosed(self, opening: str, read: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = [] if self.next == closing else self.listed(read)
        self.expect(closing)
        return items

    def unexpected(self, wanted: str) -> PtoError:
        found = f"`{brief(self.next)}`" if self.next else "the end of the text"
        return self.error(f"expected {wanted}, but found {found}")

    def error(self, message: str, at: int | None = None) -> PtoError:
        return PtoError(message, self._span(self.at if at is None else at, self.function))

    def place(self, at: int | None = None) -> Place:
        return partial(self._span, self.at if at is None else at, self.function)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._text))]

    def _span(self, at: int, function: str) -> Span:
        self._starts += (match.start() for match in islice(self._matches, max(0, at + 1 - len(self._starts))))
        offset = self._starts[at] if at < len(self._starts) else len(self._text.rstrip())
        line = bisect_right(self._line_starts, offset)
        start = offset - self._line_starts[line - 1]
        return Span(self.file, line, start, start + len(self.items[at]), self._line(line), function)

    def _line(self, number: int) -> str:
        if number not in self._lines:
            start, stop = [*self._line_starts[number - 1 : number + 1], None][:2]
            # One character for one keeps the caret in place, and control codes off the terminal.
            self._lines[number] = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", self._text[start:stop])
        return self._lines[number]


def brief(text: str) -> str:
    """Text from the input, fit to be quoted in a message."""
    shown = "".join(
        each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(text[:200].split())
    )
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
