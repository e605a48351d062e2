"""The functions that a C program calls. They are compiled for any processor of the kernel's family."""

from __future__ import annotations

import ctypes
from ctypes import Structure, c_int64, c_void_p

from tegula.backends.cpu import abi
from tegula.backends.cpu.export.checks import define_prepare, slot_count
from tegula.backends.cpu.export.faults import define_describe_failure, fail_if
from tegula.backends.cpu.export.interface import CStatus, Fault, Interface
from tegula.backends.cpu.export.processor import define_cpu_check
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, U8, VOID, LlvmBuilder, LlvmModule, Val
from tegula.backends.cpu.native.codegen.support import Record, address_of, define, give_up_if, word
from tegula.backends.cpu.native.layout import fields
from tegula.host.system import MAX_THREADS

_CHUNKS_PER_THREAD = 4
"""A chunk is this fraction of a thread's part of what remains, so chunks shrink towards the end."""


class _DriverJob(Structure):
    """Blocks are handed out in order, so when one fails, all before it have been taken."""

    _fields_ = (("slots", c_void_p), *fields(c_int64, "next blocks threads has_failed"))


class _Worker(Structure):
    _fields_ = (
        *fields(c_void_p, "job thread scratch"),
        ("has_failed", c_int64),
        ("report", c_int64 * abi.REPORT_SLOTS),
    )


def emit_driver(interface: Interface) -> str:
    """LLVM IR that calls the kernel's entry."""
    target = interface.target
    baseline = target._replace(features=target.features & {"sse2", "neon"})
    module = LlvmModule(
        baseline, f'"target-cpu"="{baseline.cpu}" "target-features"="{baseline.feature_string}"'
    )
    define_cpu_check(module, f"{interface.prefix}_cpu_supported", target)
    define_describe_failure(module, interface.function)
    define_prepare(module, interface)
    _work(module)
    _run(module, interface)
    _run_blocks(module, interface)
    return str(module)


def _prepared(b: LlvmBuilder, interface: Interface) -> tuple[Val, Val]:
    """The slots and the number of blocks, in a function of (args, grid0, grid1, grid2, ..., fault)."""
    args, *grid = b.parameters[:4]
    fault, slots = b.parameters[-1], b.allocate(I64, slot_count(interface))
    with b.if_(fault.ne(0)):
        Record(Fault, fault)["block"] = -1
        b.store(b.const(U8, 0), Record(Fault, fault).at("message"))
    status = b.call("prepare", I32, args, *grid, fault, slots)
    with b.if_(status.ne(CStatus.OK)):
        b.return_(status)
    return slots, grid[0] * grid[1] * grid[2]


def _run_blocks(module: LlvmModule, interface: Interface) -> None:
    name = f"{interface.prefix}_run_blocks"
    with define(module, name, I32, PTR, I64, I64, I64, I64, I64, PTR, PTR, exported=True) as b:
        first, last, scratch, fault = b.parameters[4:]
        slots, blocks = _prepared(b, interface)
        is_outside = (first < 0) | (first > last) | (last > blocks)
        complaint = "blocks [%lld, %lld) are not among the %lld"
        fail_if(is_outside, fault, CStatus.ERROR_ARGUMENT, complaint, first, last, blocks)
        if interface.scratch_bytes:
            is_unfit = scratch.eq(0) | (scratch.cast(I64) & abi.SCRATCH_ALIGNMENT - 1).ne(0)
            complaint = f"scratch must be {interface.scratch_bytes} bytes, aligned to {abi.SCRATCH_ALIGNMENT}"
            fail_if(is_unfit, fault, CStatus.ERROR_ARGUMENT, complaint)
        report = b.allocate(I64, abi.REPORT_SLOTS)
        arguments = slots, first, last, scratch, report, *[b.const(I64, 0)] * 2
        with b.if_(first < last), b.if_(b.call(abi.ENTRY, I32, *arguments).ne(0)):
            b.return_(b.call("describe_failure", I32, report, fault))


def _work(module: LlvmModule) -> None:
    """work(worker) is the life of one thread."""
    with define(module, "work", PTR, PTR) as b:
        worker = Record(_Worker, b.parameters[0])
        job = Record(_DriverJob, worker["job"])
        blocks, threads = job["blocks"], job["threads"]
        parts = b.select(threads.eq(1), 1, threads * _CHUNKS_PER_THREAD)
        zero = b.const(I64, 0)
        is_holding = b.variable(zero)

        def run(first: Val, last: Val, later: Val) -> Val:
            memory = worker["scratch"], worker.at("report")
            status = b.call(abi.ENTRY, I32, job["slots"], first, last, *memory, later, is_holding.get())
            is_holding.set(status.eq(abi.Status.HOLDING).cast(I64))
            return status

        with b.loop() as done:
            b.leave_unless(job.load_atomic("has_failed").eq(0), done)
            size = b.maximum((blocks - job.load_atomic("next")) // parts, 1)
            first = job.modify_atomic("next", "add", size)
            b.leave_unless(first < blocks, done)
            last = b.minimum(first + size, blocks)
            with b.if_(run(first, last, (blocks - last) // threads).eq(abi.Status.FAILED)):
                worker["has_failed"] = 1
                job.store_atomic("has_failed", 1)
        with b.if_(is_holding.get().ne(0)):
            run(zero, zero, zero)


def _run(module: LlvmModule, interface: Interface) -> None:
    with define(module, f"{interface.prefix}_run", I32, PTR, I64, I64, I64, I32, PTR, exported=True) as b:
        wanted, fault = b.parameters[4].cast(I64), b.parameters[5]
        slots, blocks = _prepared(b, interface)
        fail_if(wanted < 1, fault, CStatus.ERROR_ARGUMENT, "threads must be at least 1, not %lld", wanted)
        give_up_if(blocks.eq(0), I32)
        has_threads = not interface.target.is_windows
        threads = b.minimum(b.minimum(wanted, blocks), MAX_THREADS if has_threads else 1)

        # Each thread has a `_Worker` and then its scratch, in cache lines of their own.
        head = _aligned(ctypes.sizeof(_Worker))
        each = min(head + _aligned(interface.scratch_bytes), 2**62 // MAX_THREADS)
        allocation = b.call("malloc", PTR, threads * each + abi.SCRATCH_ALIGNMENT)
        complaint = f"could not allocate {each} bytes for each of %lld threads"
        fail_if(allocation.eq(0), fault, CStatus.ERROR_MEMORY, complaint, threads)
        memory = b.offset(allocation, -allocation.cast(I64) & abi.SCRATCH_ALIGNMENT - 1)

        def worker_at(index: Val | int) -> Record:
            return Record(_Worker, b.offset(memory, index, each))

        job = Record.on_stack(b, _DriverJob)
        job.update(slots=slots, next=0, blocks=blocks, threads=threads, has_failed=0)
        with b.range(0, threads) as index:
            worker = worker_at(index)
            worker.update(job=job.address, scratch=b.offset(worker.address, head), has_failed=0)

        # The others take over the part of a thread that cannot be started.
        started, go = b.variable(b.const(I64, 1)), b.label()
        if has_threads:
            with b.range(1, threads) as index:
                start = b.const(PTR, 0), address_of(b, "work"), worker_at(index).address
                b.leave_unless(b.call("pthread_create", I32, worker_at(index).at("thread"), *start).eq(0), go)
                started.set(index + 1)
        b.fall_into(go)
        b.call("work", PTR, worker_at(0).address)
        if has_threads:
            with b.range(1, started.get()) as index:
                b.call("pthread_join", I32, worker_at(index)["thread"], b.const(PTR, 0))

        status, lowest = b.variable(b.const(I32, CStatus.OK)), b.variable(blocks)
        with b.range(0, threads) as index, b.if_(worker_at(index)["has_failed"].ne(0)):
            report = worker_at(index).at("report")
            with b.if_(word(I64, report, 1) < lowest.get()):
                lowest.set(word(I64, report, 1))
                status.set(b.call("describe_failure", I32, report, fault))
        b.call("free", VOID, allocation)
        b.return_(status.get())


def _aligned(size: int) -> int:
    return size + -size % abi.SCRATCH_ALIGNMENT
