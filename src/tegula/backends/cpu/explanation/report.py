"""The findings about a kernel, and how they are shown."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tegula.rendering import Rendered, size_text


@dataclass
class Line:
    file: str
    number: int
    text: str
    passes: list[int] = field(default_factory=list)
    """The loops over a tile that do this line's work. Lines that share one are fused."""
    accesses: list[str] = field(default_factory=list)
    scratch: list[str] = field(default_factory=list)


class Cost(NamedTuple):
    """Work that another way of writing the kernel might spare."""

    share: float
    file: str
    line: int
    what: str


@dataclass(repr=False)
class Explanation(Rendered):
    title: str
    lines: list[Line]
    passes: list[str]
    """What each pass is, from number 1 on."""
    shares: list[float]
    """The estimated share of the time of each pass."""
    costs: list[Cost]
    """The largest first."""
    scratch_bytes: int
    cache_sizes: tuple[int, ...]

    def __rich__(self) -> RenderableType:
        table = Table("line", "source", "passes", "memory", box=None, padding=(0, 2, 0, 0))
        for line in self.lines:
            notes = [
                Text(note, "red" if "gathered" in note or "strided" in note else "green")
                for note in line.accesses
            ]
            table.add_row(
                Text(self._place(line.file, line.number), "dim"),
                Text(line.text.strip(), overflow="fold"),
                Text(", ".join(map(str, line.passes))),
                Text("\n").join([*notes, *(Text(note, "yellow") for note in line.scratch)]),
            )
        numbered = enumerate(zip(self.shares, self.passes), 1)
        passes = (Text(f"pass {number}, about {share:.0%}: {text}") for number, (share, text) in numbered)
        costs = [
            Text(f"about {share:.0%}: line {self._place(file, line)} {what}", "red")
            for share, file, line, what in self.costs
        ]
        hurts = [Text("what hurts", "bold"), *costs, Text()] if costs else []
        return Group(
            Text(self.title, "bold"), table, Text(), *passes, Text(), *hurts, Text(self._scratch_text())
        )

    def _place(self, file: str, line: int) -> str:
        return str(line) if file == self.lines[0].file else f"{PurePath(file).name}:{line}"

    def _scratch_text(self) -> str:
        if not self.scratch_bytes:
            return "no scratch: each element goes straight from its loads to its uses"
        text = f"scratch: {size_text(self.scratch_bytes)} a thread, "
        for level, size in enumerate(self.cache_sizes, 1):
            if self.scratch_bytes <= size:
                return f"{text}which fits the level {level} cache ({size_text(size)})"
        return f"{text}more than the last cache ({size_text(self.cache_sizes[-1])}); use smaller tiles"
