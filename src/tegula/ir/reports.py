"""The text of a `print` or of a failed `check`, the same on every back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula.errors import LaunchError
from tegula.ir.nodes import Op

IMAGINARY = " <plus i times> "
"""The text between the two parts of a complex value."""


def render(op: Op, values: Sequence[np.ndarray[Any, Any]]) -> str:
    text, *rest = op.attributes["parts"]
    pieces = zip(map(np.asarray, values), rest)
    for value, part in pieces:
        if part == IMAGINARY:
            imag, part = next(pieces)
            value = value.astype(np.result_type(value, 1j))
            value.imag = imag
        text += str(value[()]) + part
    return text


def printable_ascii(text: str) -> str:
    return "".join(each if " " <= each <= "~" else ascii(each)[1:-1] for each in text)


def name_block(block: tuple[int, int, int]) -> str:
    return f"block {block[0] if block[1:] == (0, 0) else block if block[2] else block[:2]}"


def fault(op: Op, block: tuple[int, int, int], values: Sequence[np.ndarray[Any, Any]]) -> LaunchError:
    return LaunchError(f"{render(op, values)} (in {name_block(block)})", op.span)
