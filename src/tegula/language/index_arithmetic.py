"""The arithmetic of `tegula.views` on run-time values: it emits IR where the host's would compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.errors import CompileError
from tegula.ir.builder import MessagePiece
from tegula.ir.types import TileType, broadcast_shapes
from tegula.language import arithmetic
from tegula.language.absence import filled
from tegula.language.operands import Traced, as_tile, index_value, scalar_index, shape_of, to_value, wrap
from tegula.language.tracing import ir
from tegula.views.arithmetic import Arithmetic, Condition, Index, all_of, within
from tegula.views.view import View


class KernelArithmetic(Arithmetic):
    def index(self, value: Any, what: str) -> Index:
        return wrap(index_value(value, what), weak=True)

    def scalar(self, value: Any, what: str) -> Index:
        """Never absent, since a check passes over absent values."""
        scalar = scalar_index(value, what)
        if scalar.constant is not None:
            return scalar.constant
        definite = ir().pure("definite", [scalar], TileType(scalar.dtype))
        definite.bounds = scalar.bounds
        return wrap(definite, weak=True)

    def minimum(self, a: Index, b: Index) -> Index:
        return arithmetic.minimum(a, b)

    def maximum(self, a: Index, b: Index) -> Index:
        return arithmetic.maximum(a, b)

    def table(self, source: Any) -> Any:
        return source if isinstance(source, View) and source.dtype.is_integer else None

    def look_up(self, table: Any, position: Index) -> Index:
        if not isinstance(table, View):
            raise CompileError("Indexing has a captured table; pass the table, or its view, as an argument")
        position = as_tile(position)
        elements = table.locate_for_reading([position], [within(position, table.shape[0])])
        return self.index(table._read(elements, position.shape, 0), "each entry of a table")

    def require(self, holds: Condition, message: Sequence[Any]) -> None:
        ir().check(to_value(holds), *map(_piece, message))

    def require_where(self, accessed: Sequence[Condition], holds: Condition, message: Sequence[Any]) -> None:
        # Axes that `holds` lacks are reduced first, so that each entry is tested once and not per element.
        shape = shape_of(holds)
        wider = [broadcast_shapes(shape, shape_of(condition)) != shape for condition in accessed]
        own = [condition for condition, is_wider in zip(accessed, wider) if not is_wider]
        rest = as_tile(all_of(condition for condition, is_wider in zip(accessed, wider) if is_wider))
        rest = filled(rest, False, unreceived=False) if rest.shape else rest
        spare = [axis for axis in range(-rest.ndim, 0) if (1, *shape)[axis:][0] == 1 < rest.shape[axis]]
        self.require(holds | ~all_of([*own, rest.max(*spare, keep_dims=True) if spare else rest]), message)


def _piece(piece: Any) -> MessagePiece:
    if isinstance(piece, tuple):
        return tuple(map(_piece, piece))
    return piece.value if isinstance(piece, Traced) else str(piece)
