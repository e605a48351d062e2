"""The locks under which a thread updates an array with plain instructions. None is taken inside another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tegula.backends.cpu import abi
from tegula.backends.cpu.atomic_routines import Locking
from tegula.backends.cpu.llvm.builder import I32, I64, PTR, U64, VOID, LlvmBuilder, LlvmModule, Val

_STRIPE_SHIFT = 12
_TIGHT_SPINS = 2048
"""These outlast a tile's updates. Then a thread yields its core, which the lock's holder may need."""

# An array's lock counts who has it alone, who waits for that, and who shares it.
_ALONE, _WAITER, _SHARER = 1, 2, 2**32
_CROWD = 8
"""With so many waiting, locked instructions side by side beat plain ones in turn."""

_TABLE = f"global [{abi.LOCKS_BYTES} x i8]"


def emit_locking(builder: LlvmBuilder, routine: Locking) -> None:
    builder.module.declarations[abi.LOCKS] = f"@{abi.LOCKS} = external {_TABLE}"
    address, second = builder.parameters
    match routine:
        case Locking.TAKE_BYTES:
            with _stripes(address, second) as lock:
                _take(lock)
        case Locking.RELEASE_BYTES:
            with _stripes(address, second) as lock:
                builder.do(f"store atomic i64 0, {lock} release, align 8")
        case Locking.ENTER_ARRAY:
            _enter(_array_lock(address), second.cast(PTR))
        case Locking.LEAVE_ARRAY:
            _add(_array_lock(address), builder.select(second.ne(0), builder.const(I64, -_ALONE), -_SHARER))


def define_own_locks(module: LlvmModule) -> None:
    if abi.LOCKS in module.declarations:
        definition = f"@{abi.LOCKS} = internal {_TABLE} zeroinitializer, align {abi.LOCK_BYTES}"
        module.declarations[abi.LOCKS] = definition


def _lock(number: Val) -> Val:
    return number.builder.offset(Val(number.builder, PTR, f"@{abi.LOCKS}"), number, abi.LOCK_BYTES)


def _array_lock(array: Val) -> Val:
    return _lock((array.cast(U64) * 0x9E3779B97F4A7C15 >> 40) % abi.ARRAY_LOCKS + abi.STRIPE_LOCKS)


@contextmanager
def _stripes(address: Val, size: Val) -> Iterator[Val]:
    """A loop over the locks of some bytes. It goes up the table, so no two threads wait for each other."""
    builder, page = address.builder, address >> _STRIPE_SHIFT
    count = builder.minimum((address + size - 1 >> _STRIPE_SHIFT) - page + 1, abi.STRIPE_LOCKS)
    first = page & abi.STRIPE_LOCKS - 1
    wrapped = builder.maximum(first + count - abi.STRIPE_LOCKS, 0)
    with builder.range(0, count) as turn:
        yield _lock(builder.select(turn < wrapped, turn, first + turn - wrapped))


def _peek(lock: Val) -> Val:
    return lock.builder.emit(I64, f"load atomic i64, {lock} acquire, align 8")


def _take(lock: Val) -> None:
    builder = lock.builder

    def was_held() -> Val:
        return builder.emit(I64, f"atomicrmw xchg {lock}, i64 1 acquire").ne(0)

    with builder.if_(was_held(), rare=True), _waiting(builder) as taken, builder.if_(_peek(lock).eq(0)):
        builder.leave_unless(was_held(), taken)


def _add(lock: Val, amount: Val) -> Val:
    return lock.builder.emit(I64, f"atomicrmw add {lock}, {amount} acq_rel")


@contextmanager
def _waiting(builder: LlvmBuilder) -> Iterator[str]:
    spins = builder.variable(builder.const(I64, 0))
    with builder.loop() as done:
        yield done
        spins.set(spins.get() + 1)
        for is_long in builder.if_else(spins.get() > _TIGHT_SPINS):
            if is_long:
                builder.call("SwitchToThread" if builder.target.is_windows else "sched_yield", I32)
            elif builder.target.is_x86:
                builder.call("llvm.x86.sse2.pause", VOID)
            else:
                builder.call("llvm.aarch64.isb", VOID, builder.const(I32, 15))


def _enter(lock: Val, answer: Val) -> None:
    builder = lock.builder
    with builder.if_(_add(lock, builder.const(I64, _WAITER)) < _CROWD * _WAITER), _waiting(builder) as shares:
        seen = _peek(lock)
        builder.leave_unless(seen < _SHARER, shares)
        with builder.if_((seen & _ALONE).eq(0)):
            outcome = builder.emit(
                I64, f"cmpxchg {lock}, {seen}, {seen + (_ALONE - _WAITER)} acquire monotonic"
            )
            with builder.if_(builder.emit(I64, f"extractvalue {{i64, i1}} {outcome.text}, 0").eq(seen)):
                builder.store(builder.const(I64, 1), answer)
                builder.return_()
    _add(lock, builder.const(I64, _SHARER - _WAITER))
    with _waiting(builder) as is_free:
        builder.leave_unless((_peek(lock) & _ALONE).ne(0), is_free)
    builder.store(builder.const(I64, 0), answer)
