"""The interpreter reports PTO programs whose results depend on memory that nothing has written."""

import numpy as np
import pytest

import tegula as tg
from tests.pto.writing import Program

ONES = np.ones((4, 8), np.float32)


def fresh(program, addr=None):
    return program.tile("f32", (4, 8), (4, 8), addr=addr)


def never_loaded(program):
    return program.op("tadd", [program.load(ONES), fresh(program)], fresh(program))


def loaded_in_part(program):
    program.load(ONES[:3], shape=(4, 8), addr=0)
    return program.op("tneg", [fresh(program, addr=0)], fresh(program, addr=512))


def overlapping(program):
    program.load(ONES, shape=(4, 8), addr=0)
    return program.op("tneg", [fresh(program, addr=32)], fresh(program, addr=512))


@pytest.mark.parametrize(
    ("build", "reader", "element"),
    [
        (never_loaded, "tadd", "0, 0"),
        (loaded_in_part, "tneg", "3, 0"),
        (overlapping, "tneg", "3, 0"),
        (fresh, "tstore", "0, 0"),
    ],
)
def test_the_reading_instruction_and_the_spoilt_element_are_named(build, reader, element):
    program = Program()
    program.store(build(program))
    with tg.backend("interpreter"), pytest.raises(tg.LaunchError, match="never written") as caught:
        program.run()
    assert reader in caught.value.span.text
    assert f"[{element}]" in caught.value.message


@pytest.mark.parametrize("build", [loaded_in_part, overlapping])
def test_elements_that_reach_no_array_do_not_count(build):
    program = Program()
    build(program)
    out = program.store(program.tile("f32", (3, 8), (4, 8), addr=512))
    with tg.backend("interpreter"):
        program.run()
    assert (out == -1).all()


def test_a_buffer_written_on_one_path_only():
    program = Program()
    tile, source = fresh(program), program.load(ONES)
    program.lines += [
        "%block = pto.get_block_idx",
        f"%first = arith.cmpi eq, %block, {program.constant(0, 'i64')} : i64",
        "scf.if %first {",
    ]
    program.op("tneg", [source], tile)
    program.lines.append("}")
    program.store(tile, attributes="{atomicType = #pto<atomic_type atomic_add>}")
    kernel = tg.pto.parse(program.text)["f"]
    with tg.backend("interpreter"):
        kernel[1](*program.arrays)
        with pytest.raises(tg.LaunchError, match=f"{tile} that were never written.*block 1"):
            kernel[2](*program.arrays)
