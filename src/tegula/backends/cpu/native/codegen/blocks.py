"""What each thread of a launch does: take blocks in chunks, run them, and note failures and signals."""

from __future__ import annotations

from tegula.backends.cpu import abi
from tegula.backends.cpu.llvm.builder import (
    BOOL,
    F64,
    I32,
    I64,
    PTR,
    VOID,
    LlvmBuilder,
    LlvmModule,
    Operand,
    Val,
)
from tegula.backends.cpu.native.codegen.support import (
    WORD,
    Record,
    call_python,
    define,
    give_up_if,
    now,
    process_state,
    release,
    set_word,
    word,
)
from tegula.backends.cpu.native.layout import CHUNK_GROWTH, Job, Lane, Scratch, VariantTable

CHUNK_TIME = 200_000
"""How long a chunk should take: long beside the cost of taking it, and short beside a person's patience."""
POLL_INTERVAL = 50_000_000


def define_blocks(module: LlvmModule) -> None:
    _reserve(module)
    _run_blocks(module)
    _hook(module)
    _poll(module)
    _next_pace(module)
    _work(module)


def lane_at(b: LlvmBuilder, index: Operand) -> Record:
    return Record.item(Lane, process_state(b).at("lanes"), index)


def blocks_within(time: int, blocks: Val, work: Val, most: Val) -> Val:
    """How many blocks take `time`, if `blocks` of them took `work`: from 1 to `most`."""
    b = blocks.builder
    count = blocks.cast(F64) * float(time) / (work + 1).cast(F64)
    return b.maximum(b.minimum(count, most.cast(F64)).cast(I64), 1)


def poll_if_due(job: Record, time: Val) -> None:
    b = time.builder
    with b.if_(time > job["next_poll"], rare=True):
        b.call("poll", VOID, job.address)


class Chunks:
    """One thread's calls of the kernel, which may hold sums in its scratch from each to the next."""

    def __init__(self, job: Record, scratch: Val) -> None:
        self._job, self._scratch, self._zero = job, scratch, scratch.builder.const(I64, 0)
        self._is_holding = scratch.builder.variable(self._zero)

    def run(self, first: Operand, last: Operand, later: Operand) -> None:
        first, last, later = map(self._zero.like, (first, last, later))
        arguments = self._job.address, first, last, self._scratch, later, self._is_holding.get()
        self._is_holding.set(first.builder.call("run_blocks", I64, *arguments))

    def finish(self) -> None:
        with self._zero.builder.if_(self._is_holding.get().ne(0)):
            self.run(0, 0, 0)


def _reserve(module: LlvmModule) -> None:
    """reserve(scratch, size) grows a `Scratch`, and tells whether it could."""
    with define(module, "reserve", BOOL, PTR, I64) as b:
        scratch, size = Record(Scratch, b.parameters[0]), b.parameters[1]
        with b.if_(size > scratch["size"], rare=True):
            b.call("PyMem_RawFree", VOID, scratch["allocation"])
            allocation = b.call("PyMem_RawMalloc", PTR, size + 2 * abi.SCRATCH_ALIGNMENT)
            aligned = b.offset(allocation, -allocation.cast(I64) & abi.SCRATCH_ALIGNMENT - 1)
            scratch.update(allocation=allocation, aligned=aligned, size=b.select(allocation.eq(0), 0, size))
        b.return_(size <= scratch["size"])


def _run_blocks(module: LlvmModule) -> None:
    """run_blocks(job, first, last, scratch, later, resumes) gives 1 if the kernel is holding, or else 0.

    It keeps the report of the lowest block that has failed.
    """
    with define(module, "run_blocks", I64, PTR, I64, I64, PTR, I64, I64) as b:
        job, (first, last, scratch, *sequel) = Record(Job, b.parameters[0]), b.parameters[1:]
        # The hook is given only the report, and finds the job just before it.
        frame = b.allocate(I64, 1 + abi.REPORT_SLOTS)
        set_word(frame, 0, job.address)
        report = b.offset(frame, WORD)
        status = b.call(job["run"], I32, job["slots"], first, last, scratch, report, *sequel)
        with b.if_(status.ne(abi.Status.FAILED)):
            b.return_(status.eq(abi.Status.HOLDING).cast(I64))

        with b.loop() as locked:
            b.leave_unless(~job.swap_if("failure_is_locked", 0, 1), locked)
            b.call("yield_cpu", I32)
        block = word(I64, report, 1)
        with b.if_(block < job.modify_atomic("limit", "min", block)), b.range(0, abi.REPORT_SLOTS) as slot:
            set_word(job.at("failure"), slot, word(I64, report, slot))
        job.store_atomic("failure_is_locked", 0)


def _abandon(job: Record) -> None:
    """Stops the launch for the Python exception that is set."""
    job["raised"] = 1
    job.modify_atomic("limit", "min", 0)


def _hook(module: LlvmModule) -> None:
    """The hook of `abi`. A kernel that prints runs on its caller's thread, which can take the GIL back."""
    with define(module, "hook", I32, PTR) as b:
        report = b.parameters[0]
        job = Record(Job, word(PTR, report, -1))
        for is_poll in b.if_else(word(I64, report, 0).eq(abi.POLL)):
            if is_poll:
                poll_if_due(job, now(b))
                continue
            b.call("PyEval_RestoreThread", VOID, job["thread_state"])
            with b.if_(~tell_python(job, "on_print", report)):
                _abandon(job)
            b.call("PyEval_SaveThread", PTR)
        b.return_((word(I64, report, 1) < job.load_atomic("limit")).cast(I32))


def tell_python(job: Record, handler: str, report: Val) -> Val:
    """Calls a handler of the variant with the addresses of a report and the slots. False if it raised."""
    b = report.builder
    addresses = [b.call("PyLong_FromVoidPtr", PTR, pointer) for pointer in (report, job["slots"])]
    result = b.variable(b.const(PTR, 0))
    with b.if_(addresses[0].ne(0) & addresses[1].ne(0)):
        result.set(release(call_python(Record(VariantTable, job["variant"])[handler], *addresses)))
    for address in addresses:
        release(address)
    return result.get().ne(0)


def _poll(module: LlvmModule) -> None:
    """poll(job) lets the main thread run its signal handlers, so that Ctrl-C stops a long launch."""
    with define(module, "poll", VOID, PTR) as b:
        job = Record(Job, b.parameters[0])
        give_up_if(b.call("PyThread_get_thread_ident", I64).ne(process_state(b)["main_thread"]), VOID)
        with b.if_(job["raised"].eq(0)):
            b.call("PyEval_RestoreThread", VOID, job["thread_state"])
            with b.if_(b.call("PyErr_CheckSignals", I32).ne(0)):
                _abandon(job)
            b.call("PyEval_SaveThread", PTR)
        job["next_poll"] = now(b) + POLL_INTERVAL


def _next_pace(module: LlvmModule) -> None:
    """next_pace(pace, blocks, time) gives the largest chunk to take after one that ran in that time."""
    with define(module, "next_pace", I64, I64, I64, I64) as b:
        pace, blocks, time = b.parameters
        most = b.maximum(pace, b.minimum(blocks, 2**56) * CHUNK_GROWTH)
        b.return_(blocks_within(CHUNK_TIME, blocks, time, most))


def _work(module: LlvmModule) -> None:
    """work(job, index) runs a lane's own share of the blocks, and then what is left of the others'."""
    with define(module, "work", VOID, PTR, I64) as b:
        job, index = Record(Job, b.parameters[0]), b.parameters[1]
        own, is_caller, threads = lane_at(b, index), index.eq(0), job["threads"]
        scratch = Record(Scratch, b.select(is_caller, job["scratch"], own.at("scratch")))
        # The caller has its memory already, and takes over from any thread that gets none.
        give_up_if(~b.call("reserve", BOOL, scratch.address, job["scratch_bytes"]), VOID)

        start, chunks = now(b), Chunks(job, scratch["aligned"])
        pace, clock = b.variable(job["pace"]), b.variable(start)
        with b.range(index, index + threads) as turn:
            share = lane_at(b, b.select(turn < threads, turn, turn - threads))
            with b.loop() as exhausted:
                end = b.minimum(share["end"], job.load_atomic("limit"))
                remaining = end - share.load_atomic("next")
                b.leave_unless(remaining > 0, exhausted)
                # Taking half leaves the rest for a thread that runs out first.
                size = b.minimum(b.maximum(remaining + 1 >> 1, job["grain"]), pace.get())
                first = share.modify_atomic("next", "add", size)
                b.leave_unless(first < end, exhausted)
                last = b.minimum(first + size, end)
                chunks.run(first, last, end - last)
                time = now(b)
                pace.set(b.call("next_pace", I64, pace.get(), last - first, time - clock.get()))
                clock.set(time)
                with b.if_(is_caller):
                    poll_if_due(job, time)
        chunks.finish()
        own["spent"] = clock.get() - start
