"""Loops in LLVM IR that do nothing but move bytes or issue multiply-adds. They bypass Tegula's compiler."""

import ctypes
from functools import cache

import llvmlite.binding as llvm

from tegula.backends.cpu.target import launch_target

TARGET = launch_target()
VECTOR_BYTES = TARGET.vector_bytes
CHAINS = 12
"""Independent sums: enough to hide the latency, and few enough for sixteen registers."""

_LANES = VECTOR_BYTES // 4
_VECTOR = f"<{_LANES} x float>"
_BITS = f"<{_LANES} x i32>"
_DOT_PRODUCTS = {"bfloat16": ("avx512bf16", "vdpbf16ps", 2), "int8": ("avx512vnni", "vpdpbusd", 4)}

_engines = []


def _compile(state, count, body):
    """Gives `loop(steps, repeats, out, first, second)`.

    `body` runs for each `%i`, and makes `%next0`... from the carried `%sum0`..., which end up in `out`.
    """
    sums = range(count)
    starts = (f"%start{n} = load volatile {state}, ptr %first" for n in sums)
    carried = (f"%sum{n} = phi {state} [%start{n}, %again], [%next{n}, %step]" for n in sums)
    kept = (f"store volatile {state} %next{n}, ptr %out" for n in sums)
    lines = [
        "define void @loop(i64 %steps, i64 %repeats, ptr %out, ptr %first, ptr %second) {",
        "entry: br label %again",
        "again: %round = phi i64 [0, %entry], [%rounds, %done]",
        *starts,
        "br label %step",
        "step: %i = phi i64 [0, %again], [%following, %step]",
        *carried,
        *body,
        "%following = add i64 %i, 1",
        "%more = icmp ult i64 %following, %steps",
        "br i1 %more, label %step, label %done",
        "done:",
        *kept,
        "%rounds = add i64 %round, 1",
        "%repeat = icmp ult i64 %rounds, %repeats",
        "br i1 %repeat, label %again, label %end",
        "end: ret void }",
        "!0 = !{i32 1}",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    machine = llvm.Target.from_triple(TARGET.triple).create_target_machine(TARGET.cpu, TARGET.feature_string)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    _engines.append(engine)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 3)
    return prototype(engine.get_function_address("loop"))


@cache
def moving_loop(reads, store):
    """Each step reads a vector of one or two arrays. `store` is None, "cached" or "streaming"."""
    body, value = [], "%sum0"
    for name in ("first", "second")[:reads]:
        body += [
            f"%{name}.at = getelementptr {_BITS}, ptr %{name}, i64 %i",
            f"%{name}.bits = load {_BITS}, ptr %{name}.at",
            f"%{name}.mixed = xor {_BITS} {value}, %{name}.bits",
        ]
        value = f"%{name}.mixed"
    if store:
        hint = ", !nontemporal !0" if store == "streaming" else ""
        body += [f"%to = getelementptr {_BITS}, ptr %out, i64 %i", f"store {_BITS} {value}, ptr %to{hint}"]
    # A copy carries nothing from step to step.
    body.append(f"%next0 = bitcast {_BITS} {'%sum0' if store else value} to {_BITS}")
    return _compile(_BITS, 1, body)


@cache
def multiplying_loop(dtype):
    """The loop with this processor's best multiply-add for `dtype`, and how many products a step makes."""
    feature, instruction, depth = _DOT_PRODUCTS.get(dtype, (None, None, 1))
    factors = f"{_VECTOR} %factor, {_VECTOR} %factor"
    if feature in TARGET.features:
        call = f'asm "{instruction} $1, $2, $0", "=v,v,v,0"'
    else:
        call, depth = f"@llvm.fmuladd.v{_LANES}f32", 1
    body = [f"%factor = load {_VECTOR}, ptr %first"]
    body += [f"%next{n} = call {_VECTOR} {call}({factors}, {_VECTOR} %sum{n})" for n in range(CHAINS)]
    return _compile(_VECTOR, CHAINS, body), CHAINS * _LANES * depth
