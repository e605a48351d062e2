"""The text of a `print` or of a failed `check`, the same on every back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tegula.errors import LaunchError
from tegula.ir.nodes import Op


def render(op: Op, values: Sequence[np.ndarray[Any, Any]]) -> str:
    first, *rest = op.attributes["parts"]
    return first + "".join(str(np.asarray(value)[()]) + part for value, part in zip(values, rest))


def printable_ascii(text: str) -> str:
    return "".join(each if " " <= each <= "~" else ascii(each)[1:-1] for each in text)


def name_block(block: tuple[int, int, int]) -> str:
    return f"block {block[0] if block[1:] == (0, 0) else block if block[2] else block[:2]}"


def fault(op: Op, block: tuple[int, int, int], values: Sequence[np.ndarray[Any, Any]]) -> LaunchError:
    return LaunchError(f"{render(op, values)} (in {name_block(block)})", op.span)
