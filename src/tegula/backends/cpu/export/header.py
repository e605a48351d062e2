"""The text of the header."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator

import numpy as np

from tegula.backends.cpu import abi
from tegula.backends.cpu.export.checks import strides_name
from tegula.backends.cpu.export.interface import MESSAGE_BYTES, CStatus, Interface, Member, header_scope
from tegula.backends.cpu.export.names import comment_text, identifier
from tegula.backends.cpu.export.processor import requirement
from tegula.ir.signature import ArrayArgument
from tegula.ir.types import DType

_C_TYPES = {
    "bool": "bool",
    "float8_e4m3fn": "uint8_t",
    "float8_e5m2": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}
_MEANINGS = {
    CStatus.OK: "Every block ran.",
    CStatus.ERROR_KERNEL: "An assert or a bounds check failed. Outputs may be partly written.",
    CStatus.ERROR_ARGUMENT: "An argument is not what the kernel was compiled for. Nothing ran.",
    CStatus.ERROR_OVERLAP: "A written array may share memory with itself or another. Nothing ran.",
    CStatus.ERROR_MEMORY: "Scratch memory could not be allocated. Nothing ran.",
    CStatus.ERROR_CPU: "This processor lacks instructions that the kernel uses. Nothing ran.",
}

_TEMPLATE = """\
{title}

#ifndef {prefix}_H_INCLUDED
#define {prefix}_H_INCLUDED

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef TEGULA_TYPES_DEFINED
#define TEGULA_TYPES_DEFINED

typedef enum tegula_status {{
{statuses}
}} tegula_status;

typedef struct tegula_fault {{
    int64_t block; /* The lowest block that failed, or -1 if no block is to blame. */
    char message[{message_bytes}]; /* UTF-8, ended by a zero; empty on success. */
}} tegula_fault;

#endif
{constants}
/* The memory that each thread needs beside the arguments. */
#define {prefix}_SCRATCH_BYTES {scratch_bytes}
#define {prefix}_SCRATCH_ALIGNMENT {alignment}

/* An array's `data` points at element [0, ...]. Strides count elements, and may be zero or negative. */
typedef struct {prefix}_args {{
{members}
}} {prefix}_args;

/* Whether this processor can run the kernel. The functions below check that themselves. */
int {prefix}_cpu_supported(void);

/* Runs a grid of grid0 x grid1 x grid2 blocks on up to `threads` threads, this one included, which have
 * ended when it returns. Unused extents are 1. `fault` may be NULL. */
tegula_status {prefix}_run(
    const {prefix}_args *args, int64_t grid0, int64_t grid1, int64_t grid2,
    int threads, tegula_fault *fault);

/* Runs blocks [first, last) of that grid on this thread, and allocates nothing: for a thread pool of your
 * own. Block b is at (b % grid0, b / grid0 % grid1, b / (grid0 * grid1)). Calls that run at once each need
 * their own `scratch`, of the size and alignment above. */
tegula_status {prefix}_run_blocks(
    const {prefix}_args *args, int64_t grid0, int64_t grid1, int64_t grid2,
    int64_t first, int64_t last, void *scratch, tegula_fault *fault);

#ifdef __cplusplus
}}
#endif

#endif
"""


def write_header(interface: Interface) -> str:
    target = interface.target
    title = (
        f"The kernel {interface.function.name}, exported by Tegula for {target.triple}. "
        f"It needs {requirement(target)}. Link the object file that came with this header, and -pthread -lm."
    )
    statuses = (
        f"    TEGULA_{status.name} = {status.value}{',' * (status < max(CStatus))} /* {meaning} */"
        for status, meaning in _MEANINGS.items()
    )
    members = [line for member in interface.members.values() for line in _member(member, interface)]
    constants = ["", "/* The constants that the kernel was compiled for. */", *_constants(interface), ""]
    return _TEMPLATE.format(
        title=_comment(title),
        prefix=interface.prefix,
        statuses="\n".join(statuses),
        message_bytes=MESSAGE_BYTES,
        constants="\n".join(constants) if interface.constants else "",
        scratch_bytes=interface.scratch_bytes,
        alignment=abi.SCRATCH_ALIGNMENT,
        members=textwrap.indent("\n".join(members) or "char unused;", "    "),
    )


def _comment(text: str) -> str:
    # A backslash that ended a line would join the next one to it.
    lines = textwrap.wrap(comment_text(text), 100, break_on_hyphens=False)
    return "/* " + "\n * ".join(f"{line} ." if line.endswith("\\") else line for line in lines) + " */"


def _c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def _member(member: Member, interface: Interface) -> Iterator[str]:
    argument, notes = member.argument, []
    if member.name != member.parameter:
        notes.append(f"The parameter {member.parameter}.")
    if argument.dtype.is_narrow_float:
        notes.append(f"The bits of {argument.dtype}.")
    if argument.dtype.is_complex:
        notes.append(f"An element is a {argument.dtype}: its real part, and then its imaginary part.")
    if isinstance(argument, ArrayArgument):
        strides, rank = strides_name(argument), argument.rank
        if member.is_written:
            notes.append("Written.")
        if argument.byte_strides:
            notes.append("Its strides count bytes.")
        if argument.unit_axis is not None:
            unit = argument.dtype.itemsize if argument.byte_strides else 1
            notes.append(f"{strides}[{argument.unit_axis}] must be {unit}.")
        if argument.same_as:
            notes.append(f"Must be the same array as {interface.members[argument.same_as].name}.")
        data = f"{'' if member.is_written else 'const '}{_c_type(argument.dtype)} *data;"
        layout = f" int64_t shape[{rank}], {strides}[{rank}];" if rank else ""
        type = f"struct {{ {data}{layout} }}"
    else:
        type = _c_type(argument.dtype)
    if notes:
        yield _comment(" ".join(notes))
    yield f"{type} {member.name};"


def _constants(interface: Interface) -> Iterator[str]:
    scope = header_scope(interface.prefix)
    for member in interface.members.values():
        scope.unique(member.name)
    for name, value in interface.constants.items():
        if number := _number(value):
            yield f"#define {scope.unique(identifier(f'{interface.prefix}_{name}'))} {number}"
        else:
            # Addresses in the text of a function would make each export differ.
            text = re.sub(r" at 0x[0-9a-f]+>", ">", repr(value))
            yield _comment(f"{name} = {text}")


def _number(value: object) -> str | None:
    """A constant as a C literal, if it has one."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer) and abs(int(value)) < 2**63:
        text = str(int(value))
    elif isinstance(value, float | np.floating) and math.isfinite(value):
        text = repr(float(value))
    else:
        return None
    return f"({text})" if text.startswith("-") else text
