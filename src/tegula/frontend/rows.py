"""A `for` over the rows of tiles, which visits those that are present."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import and_
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.branches import branch, truth
from tegula.frontend.frame import Frame, Unusable
from tegula.frontend.structure import map_leaves
from tegula.language.absence import has_rows, may_have_edges
from tegula.language.operands import Traced, wrap
from tegula.language.tile import Row
from tegula.language.tracing import builtin, ir

Body = Callable[[Any], None]


def over_present_rows(frame: Frame, items: Sequence[Any], body: Body, unroll: Callable[[Body], None]) -> None:
    """Whole tiles get the plain loop, which fuses. Others get a copy with a branch around each iteration."""
    tiles = {row.tile.value: row.tile for item in items for row in _rows_in(item)}
    ragged = [tile for tile in tiles.values() if may_have_edges(tile)]
    if not ragged:
        return unroll(body)

    def guarded(item: Any) -> None:
        def run() -> None:
            body(item)
            assigned.update(frame.path.variables)

        def skip() -> None:
            for name, (value, _) in assigned.items():
                if name not in frame.path.variables or _is_retyped(frame.path.variables[name].value, value):
                    frame.bind(name, map_leaves(_undefined, value))

        assigned: dict[str, Any] = {}
        branch(
            frame,
            _all_present((row.tile, row.position, row.position + 1) for row in _rows_in(item)),
            run,
            skip,
        )

    def unusable() -> set[str]:
        return {name for name, (value, _) in frame.path.variables.items() if isinstance(value, Unusable)}

    def plain() -> None:
        unroll(body)
        spoilt.update(unusable())

    spoilt: set[str] = set()
    is_whole = _all_present((tile, 0, len(tile)) for tile in ragged)
    before, checkpoint = frame.path.copy(), ir().checkpoint()
    try:
        branch(frame, is_whole, plain, partial(unroll, guarded))
        if unusable() <= spoilt:
            return
    except CompileError:
        pass
    # The loop needs to know at compile time which iterations run, as when it builds a list.
    frame.path = before
    ir().roll_back(checkpoint)
    problem = "this loop builds a list or a constant from a tile's rows, so it cannot pass over absent ones"
    ir().check(is_whole.value, f"{problem}; give the tile's load a pad_value=")
    unroll(body)


def _rows_in(item: Any) -> list[Row]:
    """`zip` and `enumerate` put them in tuples."""
    if isinstance(item, tuple):
        return [row for each in item for row in _rows_in(each)]
    return [item] if isinstance(item, Row) else []


def _is_retyped(old: Any, new: Any) -> bool:
    is_typed = isinstance(old, Traced) and isinstance(new, Traced) and not old.weak
    return isinstance(old, Unusable) or (is_typed and old.value.type != new.value.type)


@builtin
def _all_present(runs: Iterable[tuple[Any, int, int]]) -> Any:
    return truth(reduce(and_, (has_rows(*run) for run in runs), True))


@builtin
def _undefined(leaf: Any) -> Any:
    """What a variable holds if the loop that assigns it has had no row."""
    if not isinstance(leaf, Traced):
        return leaf
    nothing = wrap(ir().constant(0, leaf.value.dtype, leaf.value.shape), leaf.weak)
    return nothing[None].valid(0, 0)[0]
