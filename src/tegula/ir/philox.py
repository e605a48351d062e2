"""The random generator Philox-4x32 with ten rounds (Salmon et al., 2011), in any kind of integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(
    key: Any,
    counter: Any,
    word: Callable[[Any], Any] = lambda wide: wide,
    widened: Callable[[Any], Any] = lambda word: word & 0xFFFFFFFF,
) -> tuple[Any, Any]:
    """The four words for the counter `(counter, 0)`, in pairs. All are uint64, with the first word low.

    `word` gives what holds the low half of a uint64, and `widened` gives that half back.
    """
    keys, a, b = (word(key), word(key >> 32)), word(counter), word(counter >> 32)
    c = d = a & 0
    for _ in range(10):
        left, right = widened(a) * _MULTIPLIERS[0], widened(c) * _MULTIPLIERS[1]
        a, b, c, d = (
            word(right >> 32) ^ (b ^ keys[0]),
            word(right),
            word(left >> 32) ^ (d ^ keys[1]),
            word(left),
        )
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    return widened(a) | widened(b) << 32, widened(c) | widened(d) << 32
