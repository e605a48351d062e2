"""The findings about a kernel, and how they are shown."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import PurePath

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


@dataclass(repr=False)
class Explanation(Rendered):
    title: str
    lines: list[Line]
    passes: list[str]
    """What each pass is, from number 1 on."""
    scratch_bytes: int
    cache_sizes: tuple[int, ...]

    def __rich__(self) -> RenderableType:
        table = Table("line", "source", "passes", "memory", box=None, padding=(0, 2, 0, 0))
        for line in self.lines:
            is_local = line.file == self.lines[0].file
            notes = [
                Text(note, "red" if "gathered" in note or "strided" in note else "green")
                for note in line.accesses
            ]
            table.add_row(
                Text(str(line.number) if is_local else f"{PurePath(line.file).name}:{line.number}", "dim"),
                Text(line.text.strip(), overflow="fold"),
                Text(", ".join(map(str, line.passes))),
                Text("\n").join([*notes, *(Text(note, "yellow") for note in line.scratch)]),
            )
        passes = (Text(f"pass {number}: {text}") for number, text in enumerate(self.passes, 1))
        return Group(Text(self.title, "bold"), table, Text(), *passes, Text(), Text(self._scratch_text()))

    def _scratch_text(self) -> str:
        if not self.scratch_bytes:
            return "no scratch: each element goes straight from its loads to its uses"
        text = f"scratch: {size_text(self.scratch_bytes)} a thread, "
        for level, size in enumerate(self.cache_sizes, 1):
            if self.scratch_bytes <= size:
                return f"{text}which fits the level {level} cache ({size_text(size)})"
        return f"{text}more than the last cache ({size_text(self.cache_sizes[-1])}); use smaller tiles"
