"""Reports that show themselves as text, in a terminal and in Jupyter."""

from __future__ import annotations

import io
import shutil

from rich.console import Console, RenderableType

_HTML = '<pre style="white-space: pre; line-height: 1.3">{code}</pre>'
_HTML_COLUMNS = 120
_UNITS = "bytes", "KiB", "MiB", "GiB"


class Rendered:
    """`print` gives plain text. `rich.print` and Jupyter add colour."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def __repr__(self) -> str:
        text = self._printed(shutil.get_terminal_size((_HTML_COLUMNS, 0)).columns).export_text()
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _repr_html_(self) -> str:
        return self._printed(_HTML_COLUMNS).export_html(inline_styles=True, code_format=_HTML)

    def _printed(self, columns: int) -> Console:
        console = Console(file=io.StringIO(), width=columns, record=True, force_jupyter=False)
        console.print(self)
        return console


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{round(size / 1024**power, 1):g} {_UNITS[power]}"
