"""The processor that exported code needs, and the code that looks for it."""

from __future__ import annotations

from collections import defaultdict

from tegula.backends.cpu.llvm.builder import BOOL, I32, PTR, VOID, LlvmBuilder, LlvmModule, Val
from tegula.backends.cpu.native.codegen.support import define, give_up_if
from tegula.backends.cpu.target import Target

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
_CPUID_BITS = {
    (1, 0, _EDX): {"sse2": 26},
    (1, 0, _ECX): {
        "sse3": 0,
        "ssse3": 9,
        "fma": 12,
        "sse4.1": 19,
        "sse4.2": 20,
        "popcnt": 23,
        "avx": 28,
        "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (_EXTENDED + 1, 0, _ECX): {"lzcnt": 5},
}
"""For each leaf, subleaf and register of the `cpuid` instruction, the bit of each feature."""
_OSXSAVE = 1 << 27
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}
"""The bits of XCR0 by which the system promises to save a feature's registers."""


def checkable(target: Target) -> Target:
    """`target` without the instructions that `define_cpu_check` cannot look for."""
    tuned_for = target.tuned_for or target.cpu
    if not target.is_x86:
        return target._replace(features=target.features & {"neon"})
    known = target.features & {name for bits in _CPUID_BITS.values() for name in bits}
    return target._replace(cpu="x86-64", features=known, missing=frozenset(), tuned_for=tuned_for)


def requirement(target: Target) -> str:
    if not target.is_x86:
        return "any AArch64 processor"
    extras = ", ".join(sorted(target.features - {"sse2"}))
    return f"an x86-64 processor with {extras}" if extras else "any x86-64 processor"


def define_cpu_check(module: LlvmModule, name: str, target: Target) -> None:
    """int name(void). It remembers its answer, since `cpuid` is slow in a virtual machine."""
    _probe(module, target)
    module.declarations["verdict"] = "@verdict = internal global i32 -1"
    with define(module, name, I32, exported=True) as b:
        verdict = Val(b, PTR, "@verdict")
        known = b.emit(I32, f"load atomic i32, {verdict} monotonic, align 4")
        with b.if_(known >= 0):
            b.return_(known)
        found = b.call("probe", BOOL).cast(I32)
        b.do(f"store atomic {found}, {verdict} monotonic, align 4")
        b.return_(found)


def _probe(module: LlvmModule, target: Target) -> None:
    needs: dict[tuple[int, int, int], int] = defaultdict(int)
    for place, bits in _CPUID_BITS.items():
        for feature in target.features & set(bits):
            needs[place] |= 1 << bits[feature]
    if saved := max(_SAVED_REGISTERS.get(feature, 0) for feature in target.features):
        needs[1, 0, _ECX] |= _OSXSAVE
    with define(module, "probe", BOOL) as b:
        for (leaf, subleaf, register), mask in needs.items():
            # A leaf past the last gives another's answer.
            give_up_if((_cpuid(b, leaf & _EXTENDED, 0, _EAX) & 0xFFFF) < leaf & 0xFFFF)
            give_up_if((_cpuid(b, leaf, subleaf, register) & mask).ne(mask))
        if saved:
            enabled = b.emit(I32, 'call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
            give_up_if((enabled & saved).ne(saved))
        b.return_(b.const(BOOL, 1))


def _cpuid(b: LlvmBuilder, leaf: int, subleaf: int, register: int) -> Val:
    four, inputs = "{i32, i32, i32, i32}", f"{b.const(I32, leaf)}, i32 {subleaf}"
    constraints = "={ax},={bx},={cx},={dx},{ax},{cx}"
    answers = b.emit(VOID, f'call {four} asm sideeffect "cpuid", "{constraints}"({inputs})')
    return b.emit(I32, f"extractvalue {four} {answers.text}, {register}")
