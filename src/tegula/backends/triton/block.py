"""The state of translating one function: what stands for each of its values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tegula.backends.ordering import Ordering
from tegula.backends.triton.abi import ALIGNMENT, Facts, GpuTarget, Parameter, launch_checks
from tegula.backends.triton.barriers import accesses_needing_barriers
from tegula.backends.triton.elementwise import elementwise, flushed_exp2
from tegula.backends.triton.flushing import flushed_powers
from tegula.backends.triton.interiors import ragged_ends
from tegula.backends.triton.multiples import misjudged
from tegula.backends.triton.ranges import LaunchRanges
from tegula.backends.triton.source import Code, GpuVal
from tegula.backends.triton.tiles import padded
from tegula.errors import CompileError
from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.ops import Effect
from tegula.ir.types import BufferType, DType, bool_, int32, int64, uint8

Rule = Callable[..., GpuVal | Sequence[GpuVal] | None]
"""It takes the block, the operation and its operands, and gives the results."""

# Code and compile time grow with the lanes of a thread, and beyond this no GPU has the registers.
MAX_LANES = 2**17
# Triton's own limit on a tensor.
MAX_INTERPRETED_LANES = 2**20
# The low 32 bits of these depend only on the low 32 bits of their operands.
_WRAPPING = ("add", "sub", "mul", "negative")


def pointee(type: BufferType) -> DType:
    """What a buffer's pointer points at, so that offsets add to it directly."""
    return type.dtype if type.step == type.dtype.itemsize and not type.dtype.is_bool else uint8


class GpuBlock:
    """A value's GpuVal may have a smaller shape than the padded tile, to which it broadcasts."""

    def __init__(
        self,
        function: Function,
        facts: Facts,
        rules: Mapping[str, Rule],
        target: GpuTarget | None,
        threads: int,
    ) -> None:
        self.function = function
        self.facts = facts
        self.target = target
        self.threads = threads
        # The interpreter runs what NVIDIA's GPUs get.
        self.code = Code(target.platform if target else "cuda")
        self.values: dict[Value, GpuVal] = {}
        self.parameters: dict[str, Parameter] = {}
        self.position: list[GpuVal] = []
        self.grid: list[GpuVal] = []
        self.scratch_offsets: dict[Op, int] = {}
        self.scratch_bytes = 0
        self.checked_earlier = set(launch_checks(function))
        self.ragged_ends = ragged_ends(function, facts)
        self.prepared_operands: dict[tuple[Op, int], GpuVal] = {}
        self.unmasked_products: set[Op] = set()
        self.reported: list[Op] = []
        self.uses = Counter(value for op in function.body.walk() for value in op.inputs())
        self.region_of: dict[Op, Region] = {}
        self.ordering = Ordering(function)
        self.ranges = LaunchRanges(function, facts)
        self._rules = rules
        self._flushed_powers = flushed_powers(function)
        self._max_lanes = MAX_LANES if target else MAX_INTERPRETED_LANES
        self._barriers = accesses_needing_barriers(function, self.ordering)
        self._misjudged = misjudged(function)
        self._origins = function.buffer_origins()
        self._written: set[Value] = set()
        self._low_words: dict[GpuVal, GpuVal] = {}
        for op in function.body.walk():
            if op.definition.effect is Effect.WRITE:
                self._written |= self._origins.get(op["buffer"], set())
            elif op.name == "local_buffer":
                self.scratch_offsets[op] = self.scratch_bytes
                self.scratch_bytes += -(-op.attributes["size"] // ALIGNMENT) * ALIGNMENT

    def parameter(self, source: str, place: int, type: BufferType | DType) -> GpuVal:
        if isinstance(type, BufferType):
            passed = pointee(type)
        else:
            passed = int32 if type is bool_ else type.compute_type
        letters = "bf" if passed.name == "bfloat16" else "fp" if passed.is_float else passed.kind
        name = f"{source}{place}"
        self.parameters[name] = Parameter(
            source, place, f"{'*' * isinstance(type, BufferType)}{letters}{passed.bits}"
        )
        value = GpuVal(self.code, name, passed)
        return value if isinstance(type, BufferType) else value.to(type)

    def region(self, region: Region, arguments: Sequence[GpuVal] = ()) -> list[GpuVal]:
        self.values.update(zip(region.arguments, arguments))
        self.region_of.update(dict.fromkeys(region.ops, region))
        self.run(region.ops)
        return [self.values[value] for value in region.yields]

    def run(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if op in self._barriers:
                self.barrier()
            operands = [self.values[operand] for operand in op.operands]
            if op.definition.elementwise:
                self.values[op.result] = self._elementwise(op, operands)
            else:
                results = self._rules[op.name](self, op, *operands)
                self.values.update(
                    zip(op.results, [results] if isinstance(results, GpuVal) else results or ())
                )
            if math.prod(self.code.largest_shape) > self._max_lanes:
                raise CompileError(
                    f"this needs a tile of shape {list(self.code.largest_shape)} on a GPU, where extents are "
                    f"powers of two, but the limit is {self._max_lanes} elements; use smaller tiles",
                    op.span,
                )

    @contextmanager
    def rebinding(self, values: Mapping[Value, GpuVal]) -> Iterator[None]:
        """For running operations a second time, on other values."""
        before, self.values = self.values, {**self.values, **values}
        yield
        self.values = before

    def _elementwise(self, op: Op, operands: list[GpuVal]) -> GpuVal:
        if op in self._flushed_powers:
            return flushed_exp2(self.values[self._flushed_powers[op]])
        if self.ranges.needs_only_32_bits(op):
            result = self._in_32_bits(op, operands)
            result = self.widen_index(result) if op.result.dtype is int64 else result
        else:
            result = elementwise(op, operands, self.ranges)
            if result.dtype is int64 and result.shape and op.name in _WRAPPING:
                self._low_words[result] = self._in_32_bits(op, operands)
            elif result.dtype is int64 and op.name == "convert" and operands[0].dtype is int32:
                self._low_words[result] = operands[0]
        if op in self._misjudged:
            # Adding a zero of which Triton knows nothing makes it forget divisors. LLVM takes the sum out.
            zero = self.code.value("tl.program_id(0) >> 31", int32, ())
            return self.rearranged(result, lambda each: each + zero.to(each.dtype))
        return result

    def _in_32_bits(self, op: Op, operands: list[GpuVal]) -> GpuVal:
        words = [self.low_word(each) if each.dtype is int64 else each for each in operands]
        return elementwise(op, words, self.ranges, int32 if op.result.dtype is int64 else None)

    def widen_index(self, index: GpuVal) -> GpuVal:
        wide = index.to(int64)
        # A constant may have been written outside the branch that holds `index`.
        if wide is not index and index.constant is None:
            self._low_words[wide] = index
        return wide

    def rearranged(self, x: GpuVal, rearrange: Callable[[GpuVal], GpuVal]) -> GpuVal:
        result = rearrange(x)
        if x in self._low_words:
            self._low_words[result] = rearrange(self._low_words[x])
        return result

    def low_word(self, x: GpuVal) -> GpuVal:
        """An integer wrapped to int32, computed in 32 bits where it can be."""
        return self._low_words[x] if x in self._low_words else x.to(int32)

    def whole(self, value: Value) -> GpuVal:
        """The value with every lane of its padded shape."""
        return self.values[value].broadcast(padded(value.shape))

    def barrier(self) -> None:
        self.code.statement("tl.debug_barrier()")

    def is_read_only(self, buffer: Value) -> bool:
        return self._written.isdisjoint(self._origins.get(buffer, ()))
