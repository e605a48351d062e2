"""A launch from filled slots on: how many threads it deserves, and what becomes of its failure.

The compiler cannot tell what a kernel costs, so each variant remembers what its recent launches took.
"""

from __future__ import annotations

import ctypes

from tegula.backends.cpu import abi
from tegula.backends.cpu.llvm.builder import BOOL, I64, PTR, U64, VOID, LlvmBuilder, LlvmModule, Val
from tegula.backends.cpu.native.codegen.blocks import (
    CHUNK_TIME,
    POLL_INTERVAL,
    Chunks,
    blocks_within,
    poll_if_due,
    tell_python,
)
from tegula.backends.cpu.native.codegen.pool import SPIN_TIME
from tegula.backends.cpu.native.codegen.support import (
    Record,
    address_of,
    call_python,
    define,
    give_up_if,
    now,
    process_state,
    set_word,
    word,
)
from tegula.backends.cpu.native.layout import (
    CHUNK_GROWTH,
    HISTORY_LENGTH,
    Job,
    LaunchTiming,
    Scratch,
    VariantTable,
)

UNKNOWN = -1
WORK_PER_THREAD = 2_000
"""The least work that repays handing it to a thread that is awake."""
LIGHT_WORK = 2 * WORK_PER_THREAD
WAKING_WORK = 60_000
"""The least work that repays waking the pool for a launch that no other came just before."""
GRAIN_TIME = 700
"""The least work that repays a chunk of its own."""
TRUSTED_STREAK = 8
"""After so many light launches in a row, new scalar values are not expected to make one heavy."""


def define_schedule(module: LlvmModule) -> None:
    _run_grid(module)
    _find_timing(module)
    _run_timed(module)
    _launch(module)


def _run_grid(module: LlvmModule) -> None:
    """run_grid(job, threads, expected) runs all blocks, and gives the time that they took.

    It starts alone if the expected work is small, or while another launch has the pool. It calls for help
    as soon as neither holds.
    """
    with define(module, "run_grid", I64, PTR, I64, I64) as b:
        job, (threads, expected) = Record(Job, b.parameters[0]), b.parameters[1:]
        state, blocks, start = process_state(b), job["blocks"], now(b)
        is_known = expected.ne(UNKNOWN)
        is_isolated = (start - state["last_heavy_launch"] > SPIN_TIME) & job["uses_openmp"].eq(0)
        worthwhile = b.select(is_isolated, b.const(I64, WAKING_WORK), LIGHT_WORK)
        starts_alone = is_known & (expected < worthwhile)
        patience = b.select(starts_alone, 2 * worthwhile, 0)
        deserved = b.select(is_known & ~starts_alone, expected // WORK_PER_THREAD, threads)
        probe = (blocks + (CHUNK_GROWTH - 1)) // CHUNK_GROWTH
        job.update(
            pace=b.select(is_known, blocks_within(CHUNK_TIME, blocks, expected, probe), 1),
            grain=b.select(is_known & ~starts_alone, blocks_within(GRAIN_TIME, blocks, expected, blocks), 1),
            next_poll=start + POLL_INTERVAL,
        )

        done, clock, shared = b.variable(b.const(I64, 0)), b.variable(start), b.variable(b.const(I64, 0))
        chunks = Chunks(job, Record(Scratch, job["scratch"])["aligned"])
        with b.loop() as finished:
            first = done.get()
            remaining = job["limit"] - first
            b.leave_unless(remaining > 0, finished)
            job["threads"] = b.minimum(b.minimum(threads, deserved), remaining)
            wants_help = (job["threads"] > 1) & (clock.get() - start >= patience)
            with b.if_(wants_help), b.if_(state.swap_if("pool_is_taken", 0, 1)):
                chunks.finish()
                shared.set(b.call("share_out", I64, job.address, first))
                state.store_atomic("pool_is_taken", 0)
                b.jump(finished)
            size = b.minimum(job["pace"], remaining)
            chunks.run(first, first + size, remaining - size)
            time = now(b)
            job["pace"] = b.call("next_pace", I64, job["pace"], size, time - clock.get())
            done.set(first + size)
            clock.set(time)
            poll_if_due(job, time)
        chunks.finish()
        work = clock.get() - start + shared.get()
        with b.if_(work >= LIGHT_WORK):
            state["last_heavy_launch"] = now(b)
        b.return_(work)


def _find_timing(module: LlvmModule) -> None:
    """find_timing(variant, sizes_hash) gives that `LaunchTiming`, which replaces the oldest if it is new."""
    with define(module, "find_timing", PTR, PTR, I64) as b:
        variant, sizes_hash = Record(VariantTable, b.parameters[0]), b.parameters[1]
        made = variant["timings_made"]
        with b.range(0, b.minimum(made, HISTORY_LENGTH)) as index:
            timing = Record.item(LaunchTiming, variant.at("timings"), index)
            with b.if_(timing["sizes_hash"].eq(sizes_hash)):
                b.return_(timing.address)
        timing = Record.item(LaunchTiming, variant.at("timings"), made & HISTORY_LENGTH - 1)
        timing.update(sizes_hash=sizes_hash, work=UNKNOWN, light_streak=0)
        variant["timings_made"] = made + 1
        b.return_(timing.address)


def _hashes(variant: Record, slots: Val) -> list[Val]:
    b = slots.builder
    sums = {name: b.variable(b.const(I64, 0)) for name in ("size_weights", "scalar_weights")}
    with b.range(0, variant["slot_count"]) as slot:
        value = word(I64, slots, slot)
        # This keeps a difference in the top bits, such as a float's, from being multiplied away.
        folded = value ^ value.cast(U64) >> 32
        for name, total in sums.items():
            total.set(total.get() + folded * word(I64, variant[name], slot))
    return [total.get() for total in sums.values()]


def _run_timed(module: LlvmModule) -> None:
    """run_timed(job) runs a grid of several blocks. It reads and writes the timings with the GIL."""
    with define(module, "run_timed", VOID, PTR) as b:
        job = Record(Job, b.parameters[0])
        variant = Record(VariantTable, job["variant"])
        # Lines that a kernel prints come in the order of its blocks.
        threads = b.call("muster", I64, job.address, b.select(variant["prints"].ne(0), 1, job["blocks"]))
        job["raised"] = threads.eq(0)
        give_up_if(threads.eq(0), VOID)

        sizes_hash, scalars_hash = _hashes(variant, job["slots"])
        timing = Record(LaunchTiming, b.call("find_timing", PTR, variant.address, sizes_hash))
        is_alike = timing["scalars_hash"].eq(scalars_hash) | (timing["light_streak"] >= TRUSTED_STREAK)
        expected = b.select(is_alike, timing["work"], UNKNOWN)

        job["thread_state"] = b.call("PyEval_SaveThread", PTR)
        measured = b.call("run_grid", I64, job.address, threads, expected)
        b.call("PyEval_RestoreThread", VOID, job["thread_state"])

        with b.if_(job["limit"].eq(job["blocks"]) & timing["sizes_hash"].eq(sizes_hash)):
            # One interrupt or page fault must not make a light launch look heavy.
            may_be_noise = expected.ne(UNKNOWN) & (measured < WAKING_WORK)
            work = b.select(may_be_noise, b.minimum(measured, 2 * expected), measured)
            streak = b.select(work < LIGHT_WORK, timing["light_streak"] + 1, 0)
            timing.update(scalars_hash=scalars_hash, work=work, light_streak=streak)


def _borrow_scratch(b: LlvmBuilder) -> Record:
    """Scratch for the launching thread. The GIL guards the list, and a nested launch gets another."""
    state = process_state(b)
    with b.if_(state["free_scratch"].eq(0), rare=True):
        made = b.call("PyMem_RawCalloc", PTR, b.const(I64, 1), b.const(I64, ctypes.sizeof(Scratch)))
        with b.if_(made.eq(0)):
            b.return_(b.call("PyErr_NoMemory", PTR))
        state["free_scratch"] = made
    scratch = Record(Scratch, state["free_scratch"])
    state["free_scratch"] = scratch["next"]
    return scratch


def _launch(module: LlvmModule) -> None:
    """launch(variant, slots) is called with the GIL, and gives None, or null with an exception set."""
    with define(module, "launch", PTR, PTR, PTR, exported=True) as b:
        variant, slots, state = Record(VariantTable, b.parameters[0]), b.parameters[1], process_state(b)
        first, second, third = (word(I64, slots, abi.GRID_SLOT + axis) for axis in range(3))
        blocks = first * second * third
        with b.if_(blocks > 0):
            set_word(slots, abi.HOOK_SLOT, address_of(b, "hook"))
            scratch, job = _borrow_scratch(b), Record.on_stack(b, Job)
            job.update(run=variant["run"], slots=slots, variant=variant.address, blocks=blocks, limit=blocks)
            job.update(scratch=scratch.address, scratch_bytes=variant["scratch_bytes"])
            job.update(uses_openmp=0, raised=0, next_poll=0, failure_is_locked=0)
            has_memory = b.call("reserve", BOOL, scratch.address, variant["scratch_bytes"])
            with b.if_(has_memory):
                for is_single in b.if_else(blocks.eq(1)):
                    if is_single:
                        job["thread_state"] = b.call("PyEval_SaveThread", PTR)
                        Chunks(job, scratch["aligned"]).run(0, blocks, 0)
                        b.call("PyEval_RestoreThread", VOID, job["thread_state"])
                    else:
                        b.call("run_timed", VOID, job.address)
            scratch["next"] = state["free_scratch"]
            state["free_scratch"] = scratch.address

            with b.if_(~has_memory, rare=True):
                b.return_(call_python(variant["on_no_memory"]))
            give_up_if(job["raised"].ne(0), PTR)
            with b.if_(job["limit"] < blocks, rare=True):
                give_up_if(~tell_python(job, "on_failure", job.at("failure")), PTR)
        b.call("Py_IncRef", VOID, state["none"])
        b.return_(state["none"])
