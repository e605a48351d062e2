"""The threads that help a launch: our own persistent workers, or the team of torch's OpenMP runtime.

One launch at a time has the pool. It offers its job to each worker, works itself, and then withdraws the
offers that were not taken up, so it never waits for a thread that is slow to wake.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from tegula.backends.cpu.llvm.builder import I32, I64, PTR, VOID, LlvmBuilder, LlvmModule, Val
from tegula.backends.cpu.native.codegen.blocks import POLL_INTERVAL, lane_at, poll_if_due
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
from tegula.backends.cpu.native.layout import Job

SPIN_TIME = 500_000
"""How long a waiting thread stays awake."""
_TIGHT_SPIN_TIME = 20_000
"""After this, a spinning thread lets others have its core, in case there are more threads than cores."""


class LaneStatus(IntEnum):
    """Of our worker in a lane's `status`, and of OpenMP's in its `team_status`."""

    IDLE = 0
    ASLEEP = 1
    """The worker waits for its `wake_lock`."""
    OFFERED = 2
    WORKING = 3
    AWAITED = 4
    """The worker is working, and the caller waits for the `done_lock`."""


def define_pool(module: LlvmModule) -> None:
    _relax(module)
    _worker(module)
    _team_member(module)
    _muster(module)
    _share_out(module)


@contextmanager
def _spin(b: LlvmBuilder) -> Iterator[tuple[str, Val]]:
    """A loop that waits. Gives the label after it, and whether it is time to sleep instead."""
    start = now(b)
    with b.loop() as done:
        waited = now(b) - start
        yield done, waited > SPIN_TIME
        b.call("relax", VOID, waited)


def _relax(module: LlvmModule) -> None:
    with define(module, "relax", VOID, I64) as b:
        for is_long in b.if_else(b.parameters[0] > _TIGHT_SPIN_TIME):
            if is_long:
                b.call("yield_cpu", I32)
            elif module.target.is_x86:
                b.call("llvm.x86.sse2.pause", VOID)


def _block_on(lock: Val) -> None:
    lock.builder.call("PyThread_acquire_lock", I32, lock, lock.builder.const(I32, 1))


def _finish(lane: Record, status: str) -> None:
    b = lane.address.builder
    with b.if_(lane.modify_atomic(status, "xchg", LaneStatus.IDLE).eq(LaneStatus.AWAITED)):
        b.call("PyThread_release_lock", VOID, process_state(b)["done_lock"])


def _await(job: Record, lane: Record, status: str) -> None:
    """Waits until a lane's thread is not working. Its block may never end, so Ctrl-C is heard meanwhile."""
    b = lane.address.builder
    with b.if_(lane.load_atomic(status).eq(LaneStatus.WORKING)), _spin(b) as (done, is_tired):
        b.leave_unless(lane.load_atomic(status).eq(LaneStatus.WORKING), done)
        with b.if_(is_tired), b.if_(lane.swap_if(status, LaneStatus.WORKING, LaneStatus.AWAITED)), b.loop():
            timed = process_state(b)["done_lock"], b.const(I64, POLL_INTERVAL // 1000), b.const(I32, 0)
            b.leave_unless(b.call("PyThread_acquire_lock_timed", I32, *timed).eq(0), done)
            poll_if_due(job, now(b))


def _worker(module: LlvmModule) -> None:
    """worker(index) is the life of one of our threads. It never touches Python."""
    with define(module, "worker", VOID, PTR) as b:
        index = b.parameters[0].cast(I64)
        lane = lane_at(b, index)
        with b.loop():
            with _spin(b) as (done, is_tired):
                b.leave_unless(lane.load_atomic("status").ne(LaneStatus.OFFERED), done)
                with b.if_(is_tired):
                    with b.if_(lane.swap_if("status", LaneStatus.IDLE, LaneStatus.ASLEEP)):
                        _block_on(lane["wake_lock"])
                    b.jump(done)
            with b.if_(lane.swap_if("status", LaneStatus.OFFERED, LaneStatus.WORKING)):
                b.call("work", VOID, lane["job"], index)
                _finish(lane, "status")


def _team_member(module: LlvmModule) -> None:
    with define(module, "team_member", VOID, PTR) as b:
        job = Record(Job, b.parameters[0])
        index = b.call(process_state(b)["omp_thread_number"], I32).cast(I64)
        give_up_if(index >= job["threads"], VOID)
        lane_at(b, index).store_atomic("team_status", LaneStatus.WORKING)
        b.call("work", VOID, job.address, index)
        _finish(lane_at(b, index), "team_status")
        # The caller could not poll in OpenMP's barrier. A member that has not started will find no block.
        with b.if_(index.eq(0)), b.range(1, job["threads"]) as other:
            _await(job, lane_at(b, other), "team_status")


def _muster(module: LlvmModule) -> None:
    """muster(job, most) finds up to so many threads, and gives their number, or 0 if Python raised.

    It runs with the GIL.
    """
    with define(module, "muster", I64, PTR, I64) as b:
        job, most, state = Record(Job, b.parameters[0]), b.parameters[1], process_state(b)
        with b.if_(state["awaits_torch"].ne(0)):
            torch = b.call("PyDict_GetItem", PTR, state["modules"], state["torch_module"])
            with b.if_(torch.ne(0), rare=True):
                give_up_if(release(call_python(state["on_torch"], torch)).eq(0), I64)
        wanted = b.variable(b.minimum(most, state["num_threads"]))
        with b.if_(state["torch_thread_count"].ne(0)):
            team = b.call(state["torch_thread_count"], I32).cast(I64)
            with b.if_(state["thread_limit_with_torch"].ne(0)):
                wanted.set(b.minimum(most, b.minimum(team, state["thread_limit_with_torch"])))
            with b.if_(state["omp_parallel"].ne(0) & (team >= wanted.get())):
                job["uses_openmp"] = 1
                b.return_(wanted.get())

        with b.range(state["started_workers"] + 1, wanted.get()) as index:
            lane = lane_at(b, index)
            lane.update(status=LaneStatus.IDLE, wake_lock=b.call("PyThread_allocate_lock", PTR))
            with b.if_(lane["wake_lock"].eq(0)):
                b.return_(index)
            _block_on(lane["wake_lock"])
            thread = b.call("PyThread_start_new_thread", I64, address_of(b, "worker"), index.cast(PTR))
            with b.if_(thread.cast(I32).eq(-1)):
                b.call("PyThread_free_lock", VOID, lane["wake_lock"])
                b.return_(index)
            state["started_workers"] = index
        b.return_(wanted.get())


def _share_out(module: LlvmModule) -> None:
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
                with b.if_(lane.modify_atomic("status", "xchg", LaneStatus.OFFERED).eq(LaneStatus.ASLEEP)):
                    b.call("PyThread_release_lock", VOID, lane["wake_lock"])
            b.call("work", VOID, job.address, b.const(I64, 0))
            with b.range(1, threads) as index:
                lane = lane_at(b, index)
                with b.if_(~lane.swap_if("status", LaneStatus.OFFERED, LaneStatus.IDLE)):
                    _await(job, lane, "status")

        spent = b.variable(b.const(I64, 0))
        with b.range(0, threads) as index:
            spent.set(spent.get() + lane_at(b, index)["spent"])
        b.return_(spent.get())
