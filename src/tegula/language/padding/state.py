"""The rebuilt form of each value, with what is known of its absent elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tegula.ir.builder import Builder
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.types import Shape, TileType
from tegula.language.padding.flow import Flow
from tegula.language.padding.validity import Axis, Regions, Validity

_ADVICE = "; say what you mean with pad_value=, .valid(axis, n) or .fill(value)"


class Coverage(NamedTuple):
    """The box around everything that limited operands have brought to an accumulator."""

    seen: Value
    """Whether there has been a limited operand."""
    bounds: tuple[Value, ...]
    """A start and a stop for each axis of `all_axes`."""
    axes: frozenset[Axis]
    """The axes that some operand may have limited."""


class State:
    def __init__(self, function: Function, flow: Flow) -> None:
        self.flow = flow
        self.builder = Builder(Region(function.parameters), simplify=True)
        self.regions = Regions(self.builder)
        self.values = {parameter: parameter for parameter in function.parameters}
        self.validities: dict[Value, Validity] = {}
        self.coverages: dict[Value, Coverage] = {}

    def validity(self, value: Value, shape: Shape | None = None) -> Validity:
        """The region of a value of the original function, broadcast to `shape` if given."""
        validity = self.validities.get(value, Validity())
        return validity if shape is None else self.regions.broadcast(validity, value.shape, shape)

    def combined(self, values: Iterable[Value], shape: Shape) -> Validity:
        return self.regions.intersect(*(self.validity(value, shape) for value in values))

    def copy(self, op: Op, operands: Sequence[Value]) -> Value | None:
        """Rebuilds an operation without regions on new operands."""
        builder = self.builder
        if op.definition.elementwise and op.name != "bitcast":
            return builder.apply(op.name, *operands, dtype=op.result.dtype, **op.attributes)
        if op.name == "interval":
            start, stop = operands
            return builder.broadcast(builder.interval(start, stop, op.result.shape, 0), op.result.shape)
        if op.definition.effect is Effect.NONE and isinstance(op.result.type, TileType):
            return builder.pure(op.name, operands, op.result.type, **op.attributes)
        copied = builder.op(op.name, operands, [result.type for result in op.results], **op.attributes)
        return copied.result if copied.results else None

    def refuse(self, condition: Value, culprits: Iterable[Value], problem: str) -> None:
        """Stops the launch where no answer fits every intent."""
        if condition.constant is not False:
            origins = ", ".join(self.flow.origins(culprits))
            self.builder.check(
                self.builder.apply("bitwise_not", condition), f"{problem} (see {origins}){_ADVICE}"
            )

    def require_box(
        self, validity: Validity, axes: Iterable[Axis], culprits: Sequence[Value], verb: str
    ) -> None:
        """Refuses a region that is ragged, or made of regions that differ along one of the axes."""
        if validity.ragged:
            problem = f"a reshape or concat scattered the absent elements of a tile that is {verb} here"
            scattered = self.builder.all([validity.ragged.flag, self.regions.any_present(validity)])
            self.refuse(scattered, culprits, problem)
        for axis in axes:
            if axis is not None and (span := validity.intervals.get(axis)):
                others = self.regions.any_present(validity.without([axis]))
                problem = f"tiles with different valid regions are {verb} along axis {axis}"
                self.refuse(self.builder.all([self.regions.escapes(span, span), others]), culprits, problem)
