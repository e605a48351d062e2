"""Tile IR to loop IR. A tile stays a function of its index until something forces it into memory."""

from tegula.backends.cpu.loops import Program
from tegula.backends.cpu.lowering.carried import keep_in_registers
from tegula.backends.cpu.lowering.carried.lookahead import prefetch_in_strips
from tegula.backends.cpu.lowering.control import Lowering
from tegula.backends.cpu.lowering.deferral import defer_last_pass
from tegula.backends.cpu.lowering.expansion import expand_products
from tegula.backends.cpu.lowering.fusion import fuse_nests
from tegula.backends.cpu.lowering.invariants import hoist_invariants
from tegula.backends.cpu.lowering.later_rows import prefetch_later_rows
from tegula.backends.cpu.lowering.layouts import choose_layouts
from tegula.backends.cpu.lowering.long_sums import cut_long_sums
from tegula.backends.cpu.lowering.narrowing import narrow_integers
from tegula.backends.cpu.lowering.one_hots import index_one_hots
from tegula.backends.cpu.lowering.prefetch import prefetch_next_tiles
from tegula.backends.cpu.lowering.schedule import schedule_nests
from tegula.backends.cpu.lowering.shared_sums import share_sums
from tegula.backends.cpu.lowering.sharing import settle_known_arguments
from tegula.backends.cpu.lowering.short_axes import split_divided_axes, unroll_short_axes
from tegula.backends.cpu.lowering.short_rows import serialise_short_rows
from tegula.backends.cpu.lowering.streaming import stream_large_outputs
from tegula.backends.cpu.lowering.strips import cut_into_strips
from tegula.backends.cpu.lowering.whole_tiles import add_whole_forms
from tegula.backends.cpu.target import Target
from tegula.ir.nodes import Function


def lower(function: Function, target: Target) -> Program:
    return finish(Lowering(function, target))


def finish(lowering: Lowering) -> Program:
    program, writer = lowering.program(), lowering.writer
    serialise_short_rows(program, writer)
    index_one_hots(program, writer)
    split_divided_axes(program)
    choose_layouts(program, writer.target)
    expand_products(program, writer)
    unroll_short_axes(program, writer.target)
    # These two need each nest's axes in their natural order, which scheduling then changes.
    fuse_nests(program, writer.target)
    cut_into_strips(program, writer)
    keep_in_registers(program, writer)
    schedule_nests(program, writer)
    narrow_integers(program)
    # These two look at what is dense along the vector axis.
    stream_large_outputs(program, writer)
    prefetch_later_rows(program, writer, lowering.function)
    prefetch_next_tiles(program, writer)
    prefetch_in_strips(program)
    defer_last_pass(program, writer)
    cut_long_sums(program, writer)
    share_sums(program, writer, lowering.function)
    add_whole_forms(program, writer)
    hoist_invariants(program)
    settle_known_arguments(program)
    return program
