"""Checks that each operation of a parsed module has what it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tegula.pto.arith import ARITH, CASTS
from tegula.pto.instruction_checks import instruction_problem
from tegula.pto.instructions import INSTRUCTIONS, LAYOUT
from tegula.pto.limits import MAX_INLINED_OPERATIONS, MAX_NESTING
from tegula.pto.native import NATIVE, native_problem
from tegula.pto.syntax import PtoBlock, PtoFunction, PtoOp, PtoValue, channels, error_at
from tegula.pto.text.tokens import brief
from tegula.pto.types import I1, INDEX, Buffer, Pointer, PtoTile, PtoView, Scalar, agree, size_in_bytes


def check_module(functions: Mapping[str, PtoFunction]) -> None:
    for function in functions.values():
        for op in function.body.walk():
            if op.name == "func.call":
                problem = _call(op, functions.get(op.literal))
            else:
                problem = _RULES[op.name](op) if op.name in _RULES else None
            if problem := problem or (_flow_problem(op) if op.regions else None):
                raise error_at(op.place, f"{op.name} {problem}")
    calls = _Calls(functions)
    for function in functions.values():
        calls.measure(function, 0)
        _check_grid_parameters(function)


def _check_grid_parameters(function: PtoFunction) -> None:
    count = function.attributes.get("grid_parameters", 0)
    last = [parameter.type for parameter in function.body.arguments[::-1]]
    if type(count) is not int or count not in (0, 1, 2) or last[:count] != [INDEX] * count:
        raise error_at(
            function.place, "grid_parameters must be 1 or 2, and count last parameters of type index"
        )


class _Calls:
    """Every call is inlined, which must end, and give a function of a sane size."""

    def __init__(self, functions: Mapping[str, PtoFunction]) -> None:
        self._functions = functions
        self._known: dict[PtoFunction, tuple[int, int]] = {}
        self._open: set[PtoFunction] = set()

    def measure(self, function: PtoFunction, depth: int) -> tuple[int, int]:
        """The number of operations, and how deep they nest."""
        if function not in self._known:
            self._open.add(function)
            self._known[function] = self._block(function.body, depth)
            self._open.remove(function)
        return self._known[function]

    def _block(self, block: PtoBlock, depth: int) -> tuple[int, int]:
        size, height = len(block.ops), 0
        for op in block.ops:
            callee = self._functions[op.literal] if op.name == "func.call" else None
            if callee in self._open:
                raise error_at(op.place, f"@{brief(op.literal)} calls itself, and recursion is not supported")
            for inner in (callee,) if callee else op.regions:
                if depth < MAX_NESTING:
                    count, below = (
                        self._block(inner, depth + 1)
                        if isinstance(inner, PtoBlock)
                        else self.measure(inner, depth + 1)
                    )
                    size, height = size + count, max(height, below + 1)
                if depth + max(height, 1) > MAX_NESTING:
                    raise error_at(op.place, f"regions and calls are nested more than {MAX_NESTING} deep")
                if size > MAX_INLINED_OPERATIONS:
                    raise error_at(op.place, f"inlining gives more than {MAX_INLINED_OPERATIONS} operations")
        return size, height


def _mismatch(given: Sequence[PtoValue], wanted: Sequence[PtoValue]) -> str | None:
    if len(given) == len(wanted) and all(agree(a.type, b.type) for a, b in zip(given, wanted)):
        return None
    first, second = (", ".join(str(value.type) for value in values) for values in (given, wanted))
    return f"passes ({first}) where ({second}) is expected"


def _flow_problem(op: PtoOp) -> str | None:
    for sources, ends in channels(op):
        for run in (*sources, *ends):
            if problem := _mismatch(run.values, ends[-1].values):
                return problem
    return None


def _call(op: PtoOp, callee: PtoFunction | None) -> str | None:
    if not callee:
        return f"names @{brief(op.literal)}, which is not defined"
    return _mismatch(op.operands, callee.body.arguments) or _mismatch(callee.body.yields, op.results)


def _of_kind(value: PtoValue, kinds: str) -> bool:
    return isinstance(value.type, Scalar) and value.type.dtype.kind in kinds


def _indices(values: Sequence[PtoValue]) -> str | None:
    wrong = next((value for value in values if value.type is not INDEX), None)
    return f"needs an index, but %{brief(wrong.name)} is {wrong.type}" if wrong else None


def _scalar_op(op: PtoOp, count: int, kinds: str, result_kinds: str = "") -> str | None:
    if len(op.operands) != count:
        return f"takes {count} operands, but got {len(op.operands)}"
    if not _of_kind(op.operands[-1], kinds):
        return f"cannot take {op.operands[-1].type}"
    return None if _of_kind(op.result, result_kinds or kinds) else f"cannot give {op.result.type}"


def _condition(values: Sequence[PtoValue]) -> str | None:
    return None if values and values[0].type is I1 else "needs a condition of type i1"


def _for(op: PtoOp) -> str | None:
    start, stop, step = op.operands[:3]
    if not _of_kind(start, "i") or not start.type is stop.type is step.type:
        return "needs bounds and a step of one integer type"
    if type(op.attributes.get("unroll", 1)) is not int:
        return "needs a whole number for unroll"
    return None if step.constant is None or step.constant > 0 else "needs a positive step"


def _view(op: PtoOp) -> str | None:
    source, type, rank = op.operands[0].type, op.result.type, len(op.operands) // 2
    if is_window := op.name == "pto.partition_view":
        if not isinstance(source, PtoView) or len(source.shape) != rank:
            return f"needs a view of rank {rank}, but got {source}"
    elif not isinstance(source, Pointer) or source.in_bytes:
        return f"needs a pointer, but got {source}"
    if not agree(type, wanted := PtoView((None,) * rank, source.element, is_window)):
        return f"gives {wanted}, not {type}"
    if not LAYOUT.word(op):
        return "supports only the layouts nd and dn"
    extents = op.operands[1 + rank :] if is_window else op.operands[1 : 1 + rank]
    for stated, given in zip(type.shape, extents):
        if stated is not None and given.constant is not None and stated != max(given.constant, 0):
            return f"is given the extent {given.constant}, but its type says {stated}"
    return _indices(op.operands[1:])


def _view_dim(op: PtoOp) -> str | None:
    if len(op.operands) != 2 or not isinstance(op.operands[0].type, PtoView) or len(op.results) != 1:
        return "takes a view and an axis, and gives an index"
    view, axis = op.operands
    if axis.constant not in range(len(view.type.shape)):
        return f"needs a constant axis below {len(view.type.shape)}"
    return _indices([axis, op.result])


def _alloc(op: PtoOp) -> str | None:
    if not isinstance(type := op.result.type, Buffer):
        return f"gives a !pto.tile_buf, not {type}"
    given = dict(zip(op.literal, op.operands))
    for keyword, extent in zip(("valid_row", "valid_col"), type.valid):
        if (keyword in given) != (extent is None):
            return f"takes {keyword} if and only if that valid extent of its type is `?`"
    address = given.pop("addr", None)
    if address and not _of_kind(address, "iu"):
        return f"needs an integer addr, but got {address.type}"
    return _indices(list(given.values()))


def _set_valid_shape(op: PtoOp) -> str | None:
    type = op.operands[0].type
    if len(op.operands) != 3 or not isinstance(type, Buffer):
        return "takes a tile buffer, its rows and its columns"
    return _indices(op.operands[1:]) if None in type.valid else "needs a tile whose valid shape has a `?`"


def _reshape(op: PtoOp) -> str | None:
    match [value.type for value in op.operands + op.results]:
        case [Buffer() as old, Buffer() as new] if len(op.results) == 1:
            return None if size_in_bytes(old) == size_in_bytes(new) else "must keep the number of bytes"
        case [PtoTile(shape=(_, _)) as a, PtoTile(shape=(_, _)) as b] if len(op.results) == 1:
            kinds = {
                (each.element.dtype.is_integer or each.element, each.element.dtype.bits) for each in (a, b)
            }
            same = len(kinds) == 1 and size_in_bytes(a) == size_in_bytes(b)
            return (
                None
                if same
                else "must keep the element type, but for its sign, and the number of elements at level 1"
            )
    return "takes one tile and gives one"


_RULES: dict[str, Callable[[PtoOp], str | None]] = {
    **dict.fromkeys(INSTRUCTIONS, instruction_problem),
    **dict.fromkeys(NATIVE, native_problem),
    **dict.fromkeys(ARITH, lambda op: _scalar_op(op, 2 - (op.name == "arith.negf"), ARITH[op.name].kinds)),
    **dict.fromkeys(CASTS, lambda op: _scalar_op(op, 1, CASTS[op.name].kinds, CASTS[op.name].result_kinds)),
    "arith.cmpi": lambda op: _scalar_op(op, 2, "biu"),
    "arith.select": lambda op: _scalar_op(op, 3, "biuf") or _condition(op.operands),
    "scf.if": lambda op: _condition(op.operands),
    "scf.while": lambda op: _condition(op.regions[0].yields),
    "scf.for": _for,
    **dict.fromkeys(("pto.make_tensor_view", "pto.partition_view"), _view),
    "pto.get_tensor_view_dim": _view_dim,
    "pto.alloc_tile": _alloc,
    "pto.set_validshape": _set_valid_shape,
    "pto.treshape": _reshape,
}
