"""The loop IR as text, for people to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tegula.backends.cpu.loops import (
    For,
    If,
    Let,
    Multiply,
    Nest,
    Program,
    Report,
    RoutineCall,
    Statement,
    Update,
    extent,
)
from tegula.ir.index import Expr, walk


def print_program(program: Program) -> str:
    header = f"setup({', '.join(map(repr, program.parameters))}):"
    ending = ["ending:", *_block(program.ending)] if program.ending else []
    return "\n".join([header, *_block(program.setup), "block:", *_block(program.body), *ending, ""])


def _block(statements: Sequence[Statement]) -> Iterator[str]:
    return ("  " + line for statement in statements for line in _statement(statement))


def _statement(statement: Statement) -> Iterator[str]:
    match statement:
        case Let(variable, value):
            yield f"{variable} = {value}"
        case If(condition, then, otherwise):
            yield from (f"if {condition}:", *_block(then))
            yield from ("else:", *_block(otherwise)) if otherwise else ()
        case For(variable, start, stop, step, proceed, body):
            ending = "" if proceed.constant else f" while {proceed}"
            yield f"for {variable} in range({start}, {stop}, {step}){ending}:"
            yield from _block(body)
        case RoutineCall(routine, arguments):
            yield f"{routine}({', '.join(map(repr, arguments))})"
        case Multiply(a, b, memory, offset, _, ranges, fresh):
            yield f"{memory.name}[{offset}] += ({a}) @ ({b})  over {ranges}, fresh if {fresh}"
        case Report(site, values, fatal):
            yield f"{'fail' if fatal else 'print'} #{site} {values}"
        case Nest(axes):
            if axes:
                manner = "transposing" if statement.transposing else f"vectors along {axes[-1]}"
                note = "  # minor" * statement.is_minor
                yield f"for {', '.join(f'{axis} < {extent(axis)}' for axis in axes)} ({manner}):{note}"
            yield from (
                f"  for the last block: {line}" for line in _effects([*filter(None, [statement.rider])])
            )
            yield from ("  " * bool(axes) + line for line in _effects(statement.effects))
            yield from (f"  prefetch {memory.name}[{offset}]" for memory, offset, _ in statement.prefetches)


def _effects(effects: Sequence[Update]) -> Iterator[str]:
    """Shared parts are named, so that the text grows no faster than the expressions."""
    roots = [expr for effect in effects for expr in effect.inputs]
    nodes = list(walk(roots))
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    texts: dict[Expr, str] = {}
    named = 0
    for node in sorted(nodes, key=lambda node: node.depth):
        texts[node] = node.show([texts[arg] for arg in node.args])
        if uses[node] > 1 and len(texts[node]) > 30:
            yield f"e{named} = {texts[node]}"
            texts[node], named = f"e{named}", named + 1
    for effect in effects:
        action = (
            "=" if effect.kind == "write" else " ".join(filter(None, (effect.kind, effect.combine, "<-")))
        )
        guard = "" if effect.mask.constant else f"  if {texts[effect.mask]}"
        guard += "".join(f"  expecting {texts[each]}" for each in effect.expected)
        guard += effect.guard and f"  (unlocked: {effect.guard})"
        guard += "" if effect.streaming.constant is False else "  (streamed if large)"
        yield f"{effect.memory.name}[{texts[effect.offset]}] {action} {texts[effect.value]}{guard}"
