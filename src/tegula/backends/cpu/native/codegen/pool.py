"""The threads that help a launch: our own persistent workers, or the team of torch's OpenMP runtime.

One launch at a time has the pool. It offers its job to each worker, works itself, and then withdraws the
offers that were not taken up, so it never waits for a thread that is slow to wake.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from tegula.backends.cpu.llvm.builder import I32, I64, PTR, VOID, Builder, Module, Val
from tegula.backends.cpu.native.codegen.blocks import lane_at
from tegula.backends.cpu.native.codegen.support import (
    Record,
    address_of,
    call_python,
    define,
    give_up_if,
    now,
    process_state,
    release,
)
from tegula.backends.cpu.native.layout import Job, Lane

SPIN_TIME = 500_000
"""How long a waiting thread stays awake."""
_TIGHT_SPIN_TIME = 20_000
"""After this, a spinning thread lets others have its core, in case there are more threads than cores."""


class Status(IntEnum):
    IDLE = 0
    ASLEEP = 1
    """The worker waits for its `wake_lock`."""
    OFFERED = 2
    WORKING = 3
    AWAITED = 4
    """The worker is working, and the caller waits for its `done_lock`."""


def define_pool(module: Module) -> None:
    _relax(module)
    _worker(module)
    _team_member(module)
    _muster(module)
    _dismiss(module)
    _share_out(module)


@contextmanager
def _spin(b: Builder) -> Iterator[tuple[str, Val]]:
    """A loop that waits. Gives the label after it, and whether it is time to sleep instead."""
    start = now(b)
    with b.loop() as done:
        waited = now(b) - start
        yield done, waited > SPIN_TIME
        b.call("relax", VOID, waited)


def _relax(module: Module) -> None:
    with define(module, "relax", VOID, I64) as b:
        for is_long in b.if_else(b.parameters[0] > _TIGHT_SPIN_TIME):
            if is_long:
                b.call("yield_cpu", I32)
            elif module.target.is_x86:
                b.call("llvm.x86.sse2.pause", VOID)


def _block_on(lock: Val) -> None:
    lock.builder.call("PyThread_acquire_lock", I32, lock, lock.builder.const(I32, 1))


def _worker(module: Module) -> None:
    """worker(index) is the life of one of our threads. It never touches Python."""
    with define(module, "worker", VOID, PTR) as b:
        index = b.parameters[0].cast(I64)
        lane = lane_at(b, index)
        with b.loop():
            with _spin(b) as (done, is_tired):
                b.leave_unless(lane.load_atomic("status").ne(Status.OFFERED), done)
                with b.if_(is_tired):
                    with b.if_(lane.swap_if("status", Status.IDLE, Status.ASLEEP)):
                        _block_on(lane["wake_lock"])
                    b.jump(done)
            with b.if_(lane.swap_if("status", Status.OFFERED, Status.WORKING)):
                b.call("work", VOID, lane["job"], index)
                with b.if_(lane.modify_atomic("status", "xchg", Status.IDLE).eq(Status.AWAITED)):
                    b.call("PyThread_release_lock", VOID, lane["done_lock"])


def _team_member(module: Module) -> None:
    with define(module, "team_member", VOID, PTR) as b:
        job = Record(Job, b.parameters[0])
        index = b.call(process_state(b)["omp_thread_number"], I32).cast(I64)
        with b.if_(index < job["threads"]):
            b.call("work", VOID, job.address, index)


def _muster(module: Module) -> None:
    """muster(job, wanted) finds up to so many threads, and gives their number, or 0 if Python raised.

    It runs with the GIL.
    """
    with define(module, "muster", I64, PTR, I64) as b:
        job, wanted, state = Record(Job, b.parameters[0]), b.parameters[1], process_state(b)
        with b.if_(state["awaits_torch"].ne(0)):
            torch = b.call("PyDict_GetItem", PTR, state["modules"], state["torch_module"])
            with b.if_(torch.ne(0), rare=True):
                give_up_if(release(call_python(state["on_torch"], torch)).eq(0), I64)
        with (
            b.if_(state["omp_parallel"].ne(0)),
            b.if_(b.call(state["omp_max_threads"], I32).cast(I64) >= wanted),
        ):
            job["uses_openmp"] = 1
            b.return_(wanted)

        with b.range(state["started_workers"] + 1, wanted) as index:
            lane = lane_at(b, index)
            lane["status"] = Status.IDLE
            for name in ("wake_lock", "done_lock"):
                lane[name] = b.call("PyThread_allocate_lock", PTR)
                with b.if_(lane[name].eq(0)):
                    b.return_(index)
                _block_on(lane[name])
            thread = b.call("PyThread_start_new_thread", I64, address_of(b, "worker"), index.cast(PTR))
            with b.if_(thread.cast(I32).eq(-1)):
                for name in ("wake_lock", "done_lock"):
                    b.call("PyThread_free_lock", VOID, lane[name])
                b.return_(index)
            state["started_workers"] = index
        b.return_(wanted)


def _dismiss(module: Module) -> None:
    """dismiss(lane) withdraws an offer, or waits until the worker that took it is done."""
    with define(module, "dismiss", VOID, PTR) as b:
        lane = Record(Lane, b.parameters[0])
        give_up_if(lane.swap_if("status", Status.OFFERED, Status.IDLE), VOID)
        with _spin(b) as (done, is_tired):
            b.leave_unless(lane.load_atomic("status").eq(Status.WORKING), done)
            with b.if_(is_tired), b.if_(lane.swap_if("status", Status.WORKING, Status.AWAITED)):
                _block_on(lane["done_lock"])


def _share_out(module: Module) -> None:
    """share_out(job, first) runs the blocks from `first` on in the pool, and gives the time they took."""
    with define(module, "share_out", I64, PTR, I64) as b:
        job, first = Record(Job, b.parameters[0]), b.parameters[1]
        threads, count = job["threads"], job["blocks"] - first
        # A thread gets the same blocks at each launch, and so finds their data in its cache.
        each, extra = count // threads, count % threads
        with b.range(0, threads) as index:
            start = first + index * each + b.minimum(index, extra)
            end = start + each + (index < extra).cast(I64)
            lane_at(b, index).update(next=start, end=end, spent=0, job=job.address)

        for with_openmp in b.if_else(job["uses_openmp"].ne(0)):
            if with_openmp:
                # The whole team is asked for, since libgomp ends the threads that a smaller one leaves out.
                default = b.const(I32, 0)
                member = address_of(b, "team_member")
                b.call(process_state(b)["omp_parallel"], VOID, member, job.address, default, default)
                continue
            with b.range(1, threads) as index:
                lane = lane_at(b, index)
                with b.if_(lane.modify_atomic("status", "xchg", Status.OFFERED).eq(Status.ASLEEP)):
                    b.call("PyThread_release_lock", VOID, lane["wake_lock"])
            b.call("work", VOID, job.address, b.const(I64, 0))
            with b.range(1, threads) as index:
                b.call("dismiss", VOID, lane_at(b, index).address)

        spent = b.variable(b.const(I64, 0))
        with b.range(0, threads) as index:
            spent.set(spent.get() + lane_at(b, index)["spent"])
        b.return_(spent.get())
