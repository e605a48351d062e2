import pytest

from tegula.ir.nodes import Function, Op, Region, Value
from tegula.ir.types import BufferType, TileType, bool_, float16, float32, int8, int32, int64
from tegula.ir.verifier import InvalidIRError, verify
from tegula.passes import run_passes

TILE, INDEX, FLAG = TileType(float32, (4, 8)), TileType(int64), TileType(bool_)
BUFFER, HALVES = BufferType(float32, 4), TileType(float16, (4, 8))
TURNED = TileType(float32, (8, 4))


def function_of(name, operands, results, regions=(), **attributes):
    """One operation on parameters. Each region is the types of its arguments and the places of its yields."""
    body, inner = Region([*map(Value, operands)]), []
    for arguments, yields in regions:
        inner.append(Region([*map(Value, arguments)]))
        inner[-1].yields = [body.arguments[place] for place in yields]
    body.ops.append(Op(name, body.arguments, results, attributes, inner))
    return Function("f", body, ["x"] * len(operands))


# The first of each pair is right.
PAIRS = {
    "reshape": [function_of("reshape", [TILE], [each]) for each in (TURNED, TileType(int8, (3,)))],
    "add": [function_of("add", [TILE, each], [TILE]) for each in (TileType(float32), HALVES)],
    "less": [function_of("less", [TILE, TILE], [TileType(each, (4, 8))]) for each in (bool_, float32)],
    "exp": [function_of("exp", [each], [each]) for each in (TILE, INDEX)],
    "bitcast": [function_of("bitcast", [TILE], [TileType(each, (4, 8))]) for each in (int32, int64)],
    "transpose": [function_of("transpose", [TILE], [each], axes=(1, 0)) for each in (TURNED, TILE)],
    "slice": [function_of("slice", [TILE], [TILE], starts=(0, at), steps=(1, 1)) for at in (0, 1)],
    "reduce": [
        function_of("reduce", [TILE, FLAG], [TileType(float32, (4, 1))], combine="add", axes=(axis,))
        for axis in (1, 0)
    ],
    "softmax": [function_of("softmax", [TILE, FLAG], [TILE], axis=axis) for axis in (1, 2)],
    "load": [function_of("load", [first, INDEX, FLAG, TILE], [TILE]) for first in (BUFFER, TILE)],
    "store": [function_of("store", [BUFFER, INDEX, FLAG, each], [], unique=True) for each in (TILE, HALVES)],
    "if": [function_of("if", [FLAG], [each], [([], [0])] * 2) for each in (FLAG, INDEX)],
    "loop": [
        function_of("loop", [INDEX, FLAG, TILE], [TILE], [([counter, TILE], [1, 2])], unroll=1)
        for counter in (INDEX, TileType(int32))
    ],
}


@pytest.mark.parametrize("name", PAIRS)
def test_ill_typed_operations_are_rejected_even_if_unused(name):
    right, wrong = PAIRS[name]
    verify(right)
    for check in verify, run_passes:
        with pytest.raises(InvalidIRError, match=name):
            check(wrong)


def test_early_operations_never_reach_a_back_end():
    with pytest.raises(InvalidIRError, match="outlived"):
        verify(PAIRS["softmax"][0], finished=True)
