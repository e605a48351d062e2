"""Known ranges of integer values, for tile values and index expressions alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tegula.ir.types import DType

Bounds = tuple[int, int]


def _corners(combine: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    values = combine(a[0], b[0]), combine(a[0], b[1]), combine(a[1], b[0]), combine(a[1], b[1])
    return min(values), max(values)


def hull(ranges: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*ranges)
    return min(lows), max(highs)


def multiply(a: Bounds, b: Bounds) -> Bounds:
    return _corners(int.__mul__, a, b)


def _floor_divide(a: Bounds, b: Bounds) -> Bounds | None:
    if b[0] > 0:
        return _corners(int.__floordiv__, a, b)
    return (min(a[0], 0), max(a[1], 0)) if b[0] == 0 else None


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    largest = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(largest, a[1]) if a[0] >= 0 else largest


def _magnitude(a: Bounds) -> Bounds:
    return max(0, a[0], -a[1]), max(-a[0], a[1])


def _div(a: Bounds, b: Bounds) -> Bounds | None:
    floored = _floor_divide(a, b)
    return floored and (floored[0], floored[1] + (floored[1] < 0))


def _fmod(a: Bounds, b: Bounds) -> Bounds:
    largest = max(_magnitude(b)[1] - 1, 0)
    return max(min(a[0], 0), -largest), min(max(a[1], 0), largest)


def _left_shift(a: Bounds, count: Bounds) -> Bounds | None:
    return _corners(int.__lshift__, a, count) if count[0] >= 0 and count[1] < 64 else None


def _right_shift(a: Bounds, count: Bounds) -> Bounds:
    """A negative count shifts everything out."""
    return _corners(int.__rshift__, a, (min(count[0], 64), min(count[1], 64)) if count[0] >= 0 else (0, 64))


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]


def _not_equal(a: Bounds, b: Bounds) -> Bounds:
    always, sometimes = _equal(a, b)
    return not sometimes, not always


def _bitwise_and(a: Bounds, b: Bounds) -> Bounds:
    caps = [high for low, high in (a, b) if low >= 0]
    return (0, min(caps)) if caps else _bitwise_mix(a, b)


def _bitwise_mix(a: Bounds, b: Bounds) -> Bounds:
    """The bits above those of every end are copies of the sign."""
    limit = 1 << max(max(end, ~end) for end in (*a, *b)).bit_length()
    return 0 if min(a[0], b[0]) >= 0 else -limit, limit - 1


_RULES: dict[str, Callable[..., Bounds | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": multiply,
    "negative": lambda a: (-a[1], -a[0]),
    "abs": _magnitude,
    "relu": lambda a: (max(a[0], 0), max(a[1], 0)),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "div": _div,
    "fmod": _fmod,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "bitwise_count": lambda a: (0, _magnitude(a)[1].bit_length()),
    "bitwise_not": lambda a: (~a[1], ~a[0]),
    "bitwise_and": _bitwise_and,
    "bitwise_or": _bitwise_mix,
    "bitwise_xor": _bitwise_mix,
    "less": lambda a, b: (a[1] < b[0], a[0] < b[1]),
    "less_equal": lambda a, b: (a[1] <= b[0], a[0] <= b[1]),
    "equal": _equal,
    "not_equal": _not_equal,
    "where": lambda mask, a, b: hull([a, b]),
    **dict.fromkeys(("convert", "bitcast", "broadcast", "reshape", "transpose", "slice"), lambda a: a),
}


def fits(bounds: Bounds, dtype: DType) -> bool:
    return dtype.limits[0] <= bounds[0] and bounds[1] <= dtype.limits[1]


def result_bounds(name: str, operands: Sequence[Bounds], dtype: DType) -> Bounds:
    """The range of an operation on integers or bools. One that may wrap can give anything."""
    found = _RULES[name](*operands) if name in _RULES else None
    return found if found and fits(found, dtype) else dtype.limits
