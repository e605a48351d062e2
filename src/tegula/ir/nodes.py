"""The tile IR: SSA values, operations with nested regions, and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from tegula.errors import Span
from tegula.ir.bounds import Bounds
from tegula.ir.ops import OPS, Effect
from tegula.ir.types import BufferType, DType, Number, Shape, TileType, broadcast_shapes

_Node = TypeVar("_Node")


class Value:
    """The result of an operation, or the argument of a region."""

    __slots__ = ("bounds", "constant", "dtype", "op", "shape", "type")

    def __init__(
        self, type: TileType | BufferType, op: Op | None = None, bounds: Bounds | None = None
    ) -> None:
        self.type = type
        self.dtype: DType = type.dtype
        self.shape: Shape = type.shape if isinstance(type, TileType) else ()
        self.op = op
        # The number that every element holds, if that is known.
        self.constant: Number | None = op.attributes.get("value") if op and op.name == "constant" else None
        # The least and greatest value that any integer element can have.
        self.bounds: Bounds = bounds or type.dtype.limits

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.type, BufferType)

    @property
    def tile_type(self) -> TileType:
        return TileType(self.dtype, self.shape)

    def made_by(self, *names: str) -> Op | None:
        return self.op if self.op and self.op.name in names else None


class Op:
    __slots__ = ("attributes", "definition", "name", "operands", "product_span", "regions", "results", "span")

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TileType | BufferType],
        attributes: dict[str, Any],
        regions: Sequence[Region] = (),
        span: Span | None = None,
    ) -> None:
        self.name = name
        self.definition = OPS[name]
        self.operands = list(operands)
        self.attributes = attributes
        self.results = [Value(type, self) for type in types]
        self.regions = list(regions)
        self.span = span
        # Where the product stood, in a sum that has absorbed one.
        self.product_span: Span | None = None

    def __getitem__(self, name: str) -> Value:
        """The operand of this name."""
        return self.operands[self.definition.operands.index(name)]

    def named(self, *names: str) -> list[Value]:
        return [self[name] for name in names]

    @property
    def rest(self) -> list[Value]:
        """The last operand, which repeats."""
        return self.operands[len(self.definition.operands) - 1 :]

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def joint_shape(self) -> Shape:
        """What the operands of an access or a check broadcast to, along with its results."""
        shape = broadcast_shapes(*(value.shape for value in self.operands + self.results))
        assert shape is not None
        return shape

    def add_result(self, type: TileType | BufferType) -> Value:
        self.results.append(Value(type, self))
        return self.results[-1]

    def inputs(self) -> Iterator[Value]:
        """The operands, and what the regions yield."""
        yield from self.operands
        for region in self.regions:
            yield from region.yields

    def walk(self) -> Iterator[Op]:
        """This operation and all inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()


class Region:
    """A straight run of operations. It sees every value defined before it in the regions around it."""

    __slots__ = ("arguments", "ops", "yields")

    def __init__(self, arguments: Sequence[Value] = ()) -> None:
        self.arguments = list(arguments)
        self.ops: list[Op] = []
        self.yields: list[Value] = []

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            if op.regions:
                yield from op.walk()
            else:
                yield op


class Function:
    """What one block of a kernel does. `names` gives the Python parameter behind each IR parameter."""

    def __init__(self, name: str, body: Region, names: Sequence[str]) -> None:
        self.name = name
        self.body = body
        self.names = list(names)
        self.breakpoints: tuple[Span, ...] = ()
        self.debugging_form: Callable[[], Function] | None = None
        self.general_form: Callable[[], Function] | None = None
        self.masked_form: Function | None = None
        self.modest_arrays: frozenset[str] = frozenset()
        """The names of the arrays that are known not to be huge."""
        self.backstops: set[Op] = set()
        """The checks that run only after a test of scalars has failed."""

    def with_masks(self) -> Function:
        """The same function, before its accesses came to rely on its checks."""
        return self.masked_form or self

    def for_any_size(self) -> Function:
        """The same function, without relying on packed axes or on modest arrays."""
        general = copy(self.general_form() if self.general_form else self)
        general.modest_arrays = frozenset()
        return general

    def for_interpreter(self) -> Function:
        """The same function, with the `debugging` operations that other back ends never see."""
        return self.debugging_form() if self.debugging_form else self.with_masks()

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments

    def add_parameter(self, name: str, value: Value) -> Value:
        self.parameters.append(value)
        self.names.append(name)
        return value

    def reports(self) -> list[Op]:
        """Every `check` and `print`. A running kernel names one by its place in this list."""
        return [op for op in self.body.walk() if op.definition.effect is Effect.REPORT]

    def buffer_origins(self) -> dict[Value, set[Value]]:
        """For each buffer value, the parameters and local buffers that it may be."""
        origins = {parameter: {parameter} for parameter in self.parameters if parameter.is_buffer}
        for op in self.body.walk():
            if op.name == "local_buffer":
                origins |= {view: {op.result} for view in op.results}
        flows = [flow for op in self.body.walk() for flow in region_flows(op) if flow[1].is_buffer]
        growing = True
        while growing:
            growing = False
            for source, destination in flows:
                known = origins.setdefault(destination, set())
                if arriving := origins.get(source, known) - known:
                    known |= arriving
                    growing = True
        return origins

    def written_names(self) -> set[str]:
        """The Python parameters whose arrays may be written."""
        return self._names_reached(lambda op: op.definition.effect is Effect.WRITE)

    def read_names(self) -> set[str]:
        """The Python parameters whose arrays may be read."""
        return self._names_reached(lambda op: op.name in ("load", "atomic"))

    def _names_reached(self, is_access: Callable[[Op], bool]) -> set[str]:
        origins = self.buffer_origins()
        touched = {origin for op in filter(is_access, self.body.walk()) for origin in origins[op["buffer"]]}
        return {name for name, parameter in zip(self.names, self.parameters) if parameter in touched}


def reached(
    starts: Iterable[_Node],
    neighbours: Mapping[_Node, Sequence[_Node]],
    passes: Callable[[_Node], bool] = lambda _: True,
) -> set[_Node]:
    """The starts, and all that follows from them through nodes that `passes` accepts."""
    pending = list(starts)
    found = set(pending)
    while pending:
        for node in neighbours.get(pending.pop(), ()):
            if node not in found and passes(node):
                found.add(node)
                pending.append(node)
    return found


def region_flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each (source, destination) pair by which a value enters or leaves a region of `op`."""
    if op.name == "if":
        for region in op.regions:
            yield from zip(region.yields, op.results)
    elif op.name == "loop":
        body = op.regions[0]
        for sources in (op.rest, body.yields[1:]):
            yield from zip(sources, body.arguments[1:])
            yield from zip(sources, op.results)


def conjuncts(mask: Value) -> list[Value]:
    """Masks that all hold exactly where this one does. Each broadcasts to its shape."""
    found: dict[Value, bool] = {}
    waiting = [mask]
    while waiting:
        if (value := waiting.pop()) not in found:
            op = value.made_by("bitwise_and", "broadcast") if value.shape else None
            found[value] = not op
            waiting += op.operands if op else ()
    return [value for value, is_leaf in found.items() if is_leaf]
