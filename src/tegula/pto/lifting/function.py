"""Walks a level 1 function. Each PTO value becomes a list of tile IR values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from tegula.ir import nodes
from tegula.ir.builder import Builder
from tegula.ir.folding import exact_number
from tegula.ir.ops import OPS, Effect
from tegula.ir.signature import MAX_ARRAY_EXTENT, ArrayArgument, Signature
from tegula.ir.types import DTYPES, BufferType, DType, TileType, bool_, int64
from tegula.ir.verifier import problem_with
from tegula.passes import run_passes
from tegula.pto.arith import ARITH, CASTS, PREDICATES, QUERIES
from tegula.pto.instructions import INSTRUCTIONS
from tegula.pto.levels.storage import Storage, address_of, find_storage
from tegula.pto.lifting import memory
from tegula.pto.lifting.memory import Pointee, Strided, between, total
from tegula.pto.lifting.parameters import bind_array, bind_scalar, launch_parameters
from tegula.pto.lifting.tiles import lift_instruction
from tegula.pto.limits import MAX_COMPUTED_ADDRESS, MAX_INLINED_OPERATIONS
from tegula.pto.spelling import SPELLINGS
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue, error_at, span_of
from tegula.pto.types import Buffer, Pointer, PtoTile, PtoView, Scalar, size_in_bytes, to_ir

Parts = list[nodes.Value]
"""One value for a scalar or a tile; a `Pointee` for a pointer; `Strided.parts`; a buffer's offset."""


def lift(function: PtoFunction, signature: Signature) -> nodes.Function:
    """The tile IR of a function that `to_values` gave, for arguments of this signature."""

    def lifted(debugging: bool) -> nodes.Function:
        return run_passes(_Lifter(function, debugging).run(signature))

    plain = lifted(False)
    plain.debugging_form = cache(lambda: lifted(True))
    return plain


def _part_count(value: PtoValue) -> int:
    return (
        3 + 2 * len(value.type.shape)
        if isinstance(value.type, PtoView)
        else 1 + isinstance(value.type, Pointer)
    )


def _unsigned(ir: Builder, value: nodes.Value) -> nodes.Value:
    return ir.convert(value, DTYPES[f"uint{value.dtype.bits}"]) if value.dtype.kind == "i" else value


class _Lifter:
    """A method named after an operation gives the parts of its results."""

    def __init__(self, function: PtoFunction, debugging: bool) -> None:
        self._function = function
        self._debugging = debugging
        self._lifted = nodes.Function(function.name, nodes.Region(), ())
        self._ir = Builder(self._lifted.body, simplify=True)
        self._parts: dict[PtoValue, Parts] = {}
        self._array_names: dict[nodes.Value, str] = {}
        self._layouts: dict[PtoValue, Sequence[nodes.Value]] = {}
        self._storage = find_storage(function)
        self._local: dict[tuple[Storage, DType], nodes.Value] = {}
        self._bits: dict[nodes.Value, nodes.Value] = {}

    def run(self, signature: Signature) -> nodes.Function:
        ir, body = self._ir, self._function.body
        ir.span = span_of(self._function.place)
        layouts = {op.operands[0]: op for op in body.walk() if op.name == "tegula.layout"}
        parameters = launch_parameters(self._function)
        for name, value in parameters.items():
            argument = signature[name]
            if isinstance(value.type, Scalar):
                self._parts[value] = [bind_scalar(ir, self._lifted, name, value.type, argument)]
                continue
            array, self._layouts[value] = bind_array(
                ir, self._lifted, name, value.type, argument, layouts.get(value)
            )
            self._parts[value], self._array_names[array.buffer] = list(array), name
            if isinstance(argument, ArrayArgument) and (twin := parameters.get(argument.same_as or "")):
                if twin.type != value.type:
                    raise error_at(self._function.place, f"{name} and {argument.same_as} cannot be one array")
                self._parts[value], self._layouts[value] = self._parts[twin], self._layouts[twin]
        for axis, value in enumerate(body.arguments[len(parameters) :]):
            self._parts[value] = [self._grid("block_num", axis)]
        self._declare_local_memory()
        self._block(body)
        return self._lifted

    def _declare_local_memory(self) -> None:
        dtypes: dict[Storage, dict[DType, None]] = defaultdict(dict)
        for buffer, storage in self._storage.items():
            dtypes[storage][buffer.type.element.dtype] = None
        for storage, used in dtypes.items():
            views = self._ir.op(
                "local_buffer", (), [BufferType(dtype, 1) for dtype in used], size=storage.size
            )
            self._local |= {(storage, dtype): view for dtype, view in zip(used, views.results)}

    def _flat(self, values: Iterable[PtoValue]) -> Parts:
        return [part for value in values for part in self._parts[value]]

    def _bind(self, values: Sequence[PtoValue], parts: Iterable[nodes.Value]) -> None:
        remaining = iter(parts)
        for value in values:
            self._parts[value] = list(islice(remaining, _part_count(value)))

    def _block(self, block: PtoBlock, arguments: Iterable[nodes.Value] | None = None) -> Parts:
        if arguments is not None:
            self._bind(block.arguments, arguments)
        for op in block.ops:
            self._ir.span = span_of(op.place) or self._ir.span
            if self._ir.count > MAX_INLINED_OPERATIONS:
                raise error_at(op.place, f"the function grows past {MAX_INLINED_OPERATIONS} operations")
            self._bind(op.results, self._rule(op.name)(op, *self._flat(op.operands)))
        return self._flat(block.yields)

    def _rule(self, name: str) -> Callable[..., Sequence[nodes.Value]]:
        for names, rule in (
            (INSTRUCTIONS, self._instruction),
            (ARITH, self._arithmetic),
            (CASTS, self._cast),
            (QUERIES, self._query),
        ):
            if name in names:
                return rule
        return getattr(self, name.replace(".", "_"), self._native)

    # Scalars

    def arith_constant(self, op: PtoOp) -> Parts:
        return [self._ir.constant(op.literal, op.result.type.dtype)]

    def _arithmetic(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        ir, arith = self._ir, ARITH[op.name]
        result = ir.apply(arith.step, *(_unsigned(ir, each) if arith.unsigned else each for each in operands))
        return [ir.convert(result, op.result.type.dtype)]

    def _cast(self, op: PtoOp, value: nodes.Value) -> Parts:
        ir, unsigned = self._ir, CASTS[op.name].unsigned
        if value.dtype.is_bool and not unsigned:
            value = ir.where(value, -1, 0)
        if op.result.type.dtype.is_bool and not value.dtype.is_bool:
            value = ir.apply("bitwise_and", value, 1)
        return [ir.convert(_unsigned(ir, value) if unsigned else value, op.result.type.dtype)]

    def arith_cmpi(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        step, swapped, unsigned = PREDICATES[op.literal]
        values = [_unsigned(self._ir, operand) if unsigned else operand for operand in operands]
        return [self._ir.apply(step, *values[:: -1 if swapped else 1])]

    def arith_select(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        return [self._ir.where(*operands)]

    def _grid(self, name: str, axis: int) -> nodes.Value:
        return self._ir.pure(name, (), TileType(int64), axis=axis)

    def _query(self, op: PtoOp) -> Parts:
        """PTO counts blocks along one axis, so a grid is flattened, with its first axis fastest."""
        ir, is_count = self._ir, op.name.endswith("num")
        if "subblock" in op.name:
            return [ir.constant(int(is_count))]
        number = ir.constant(int(is_count))
        for axis in (2, 1, 0):
            number = ir.apply("mul", number, self._grid("block_num", axis))
            number = number if is_count else ir.apply("add", number, self._grid("block_idx", axis))
        return [ir.clamp(number, int(is_count), MAX_ARRAY_EXTENT // 2**8)]

    # Views and tiles

    def _name_of(self, buffer: nodes.Value) -> str:
        return self._array_names.get(buffer, "its array")

    def pto_make_tensor_view(
        self, op: PtoOp, buffer: nodes.Value, size: nodes.Value, *entries: nodes.Value
    ) -> Parts:
        rank = len(entries) // 2
        return memory.make_view(
            self._ir, Pointee(buffer, size), entries[:rank], entries[rank:], self._name_of(buffer)
        ).parts

    def pto_partition_view(self, op: PtoOp, *parts: nodes.Value) -> Parts:
        rank = len(op.result.type.shape)
        return memory.partition(
            self._ir, Strided.of(parts[: -2 * rank]), parts[-2 * rank : -rank], parts[-rank:]
        ).parts

    def pto_get_tensor_view_dim(self, op: PtoOp, *parts: nodes.Value) -> Parts:
        return [Strided.of(parts[:-1]).shape[op.operands[1].constant]]

    def _instruction(self, op: PtoOp, *_: nodes.Value) -> Parts:
        ir, lists = self._ir, [self._parts[operand] for operand in op.operands]
        operands = [parts[0] if len(parts) == 1 else Strided.of(parts) for parts in lists]
        extents = [ir.constant(n) if isinstance(n, int) else self._parts[n][0] for n in op.valid]
        old = self._parts[op.into][0] if op.into else None
        if self._debugging and op.results and not old and INSTRUCTIONS[op.name].output:
            [old] = self.tegula_undefined(op)
        result = lift_instruction(ir, op, operands, extents, old, self._bits, self._name_of(lists[-1][0]))
        return [result] if result else []

    def tegula_undefined(self, op: PtoOp) -> Parts:
        type = TileType(op.result.type.element.dtype, op.result.type.shape)
        if not self._debugging:
            return [self._ir.constant(0, type.dtype, type.shape)]
        what = f"%{op.result.name}" if op.result.name else "a tile"
        return self._ir.op("unwritten", (), [type], what=what).results

    def pto_treshape(self, op: PtoOp, source: nodes.Value) -> Parts:
        if isinstance(type := op.result.type, PtoTile):
            return [self._ir.convert(self._ir.reshape(source, type.shape), type.element.dtype)]
        return [source]

    def pto_alloc_tile(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        ir, origin = self._ir, self._storage[op.result].origins[op.result]
        address = ir.convert(operands[0], int64) if operands else ir.constant(0)
        if (given := address_of(op)) and given.constant is None:
            last = max(MAX_COMPUTED_ADDRESS - size_in_bytes(op.result.type), 0)
            ir.check(between(ir, 0, address, last), "addr is ", address, f", but must be from 0 to {last}")
        return [ir.apply("add", address, origin)]

    def _place_of(self, buffer: PtoValue, start: nodes.Value) -> Parts:
        """The first three operands of a load or a store of all of a buffer."""
        ir, type = self._ir, buffer.type
        assert isinstance(type, Buffer)
        steps = (1, type.shape[0]) if type.is_column_major else (type.shape[1], 1)
        dtype = type.element.dtype
        moves = [
            ir.apply("mul", ir.iota(type.shape, axis), step * dtype.itemsize)
            for axis, step in enumerate(steps)
        ]
        return [
            self._local[self._storage[buffer], dtype],
            total(ir, [start, *moves]),
            ir.constant(True, bool_),
        ]

    def tegula_read(self, op: PtoOp, start: nodes.Value) -> Parts:
        type = to_ir(op.result.type)
        return self._ir.op(
            "load", [*self._place_of(op.operands[0], start), self._ir.constant(0, type.dtype)], [type]
        ).results

    def tegula_write(self, op: PtoOp, tile: nodes.Value, start: nodes.Value) -> Parts:
        return self._ir.op("store", [*self._place_of(op.operands[1], start), tile], unique=True).results

    # The tile IR's own operations

    def tegula_layout(self, op: PtoOp, *_: nodes.Value) -> Sequence[nodes.Value]:
        if len(layout := self._layouts.get(op.operands[0], [None])) != len(op.results):
            raise error_at(
                op.place, "tegula.layout takes a parameter of the function, and gives its whole layout"
            )
        return self._layouts[op.operands[0]] if layout else []

    def tegula_associative_scan(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        ir, block, tiles = self._ir, op.regions[0], operands[2:]
        ends = [ir.clamp(end, 0, tiles[0].shape[op.attributes["axis"]]) for end in operands[:2]]
        with ir.inside(nodes.Region([nodes.Value(to_ir(each.type)) for each in block.arguments])) as region:
            region.yields = self._block(block, region.arguments)
        types = [to_ir(result.type) for result in op.results]
        scan = ir.op("associative_scan", [*ends, *tiles], types, [region], **op.attributes)
        if problem_with(scan):
            raise error_at(
                op.place, f"{op.name} takes only elementwise operations on its arguments and constants"
            )
        return scan.results

    def _native(self, op: PtoOp, *parts: nodes.Value) -> Parts:
        ir, spelling, types = self._ir, SPELLINGS[op.name], [to_ir(result.type) for result in op.results]
        name = spelling.op
        operands, attributes = spelling.read([self._parts[each][0] for each in op.operands], op.attributes)
        if name == "constant":
            attributes["value"] = exact_number(attributes["value"], types[0].dtype)
        elif name == "interval":
            operands = memory.confine(ir, name, operands, ir.constant(op.result.type.shape[0]))
        elif len(parts) > 1:
            operands = memory.confine(ir, name, operands, parts[1])
        if types and isinstance(types[0], TileType) and OPS[name].effect is Effect.NONE:
            return [ir.pure(name, operands, types[0], **attributes)]
        results = ir.op(name, operands, types, **attributes).results
        return [
            part
            for result in results
            for part in (result, ir.constant(attributes.get("size", 0)))[: 1 + result.is_buffer]
        ]

    # Control flow

    def _choose(self, condition: nodes.Value, *branches: Callable[[], Parts]) -> Iterator[nodes.Value]:
        """What both branches agree on goes around the `if`, so a view keeps its constant strides."""
        ir, regions, outcomes = self._ir, [nodes.Region() for _ in branches], []
        for region, branch in zip(regions, branches):
            with ir.inside(region):
                outcomes.append(branch())
        op = ir.op("if", [condition], (), regions)
        for a, b in zip(*outcomes):
            if a is b:
                yield a
            elif a.dtype is int64 and a.constant is not None and a.constant == b.constant:
                yield ir.constant(a.constant, int64, a.shape)
            else:
                regions[0].yields.append(a)
                regions[1].yields.append(b)
                yield op.add_result(a.type)

    def scf_if(self, op: PtoOp, condition: nodes.Value) -> Parts:
        then, otherwise = op.regions
        return list(self._choose(condition, lambda: self._block(then), lambda: self._block(otherwise)))

    def _loop(
        self,
        count: nodes.Value,
        proceed: nodes.Value,
        initial: Sequence[nodes.Value],
        turn: Callable[[Parts], Parts],
        unroll: int = 1,
    ) -> Parts:
        types = [value.type for value in initial]
        iteration = nodes.Value(TileType(int64), bounds=(0, max(count.bounds[1] - 1, 0)))
        region = nodes.Region([iteration, *map(nodes.Value, types)])
        with self._ir.inside(region):
            region.yields = turn(region.arguments)
        return self._ir.op("loop", [count, proceed, *initial], types, [region], unroll=unroll).results

    def tegula_loop(
        self, op: PtoOp, count: nodes.Value, proceed: nodes.Value, *initial: nodes.Value
    ) -> Parts:
        return self._loop(
            count, proceed, initial, lambda arguments: self._block(op.regions[0], arguments), **op.attributes
        )

    def scf_for(self, op: PtoOp, *operands: nodes.Value) -> Parts:
        ir, true = self._ir, self._ir.constant(True, bool_)
        start, stop, step = (ir.convert(bound, int64) for bound in operands[:3])
        ir.check(ir.apply("less", 0, step), "scf.for needs a positive step, but got ", step)
        count = stop
        if (start.constant, step.constant) != (0, 1):
            turns = ir.apply("floor_divide", ir.apply("sub", ir.apply("sub", stop, start), 1), step)
            count = ir.where(ir.apply("less", start, stop), ir.apply("add", turns, 1), 0)

        def turn(arguments: Parts) -> Parts:
            counter = ir.convert(
                ir.apply("add", start, ir.apply("mul", arguments[0], step)), operands[0].dtype
            )
            return [true, *self._block(op.regions[0], [counter, *arguments[1:]])]

        return self._loop(count, true, operands[3:], turn, op.attributes.get("unroll", 1))

    def scf_while(self, op: PtoOp, *initial: nodes.Value) -> Parts:
        """The first test runs before the loop, and the others at the end of each turn."""
        before, after = op.regions
        proceed, *forwarded = self._block(before, initial)

        def turn(arguments: Parts) -> Parts:
            return self._block(before, self._block(after, arguments[1:]))

        return self._loop(self._ir.constant(int64.limits[1]), proceed, forwarded, turn)
