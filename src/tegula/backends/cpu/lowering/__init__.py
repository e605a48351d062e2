"""Tile IR to loop IR. A tile stays a function of its index until something forces it into memory."""

from tegula.backends.cpu.loops import Program
from tegula.backends.cpu.lowering.control import Lowering
from tegula.backends.cpu.lowering.fusion import fuse_nests
from tegula.backends.cpu.lowering.schedule import schedule_nests
from tegula.backends.cpu.target import Target
from tegula.ir.nodes import Function


def lower(function: Function, target: Target) -> Program:
    lowering = Lowering(function, target)
    program = lowering.program()
    # Fusion needs each nest's axes in their natural order, which scheduling then changes.
    program.body = schedule_nests(fuse_nests(program.body, target), lowering)
    return program
