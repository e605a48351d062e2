"""Compiles statements, and calls of jit functions."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.branches import branch, unless_left
from tegula.frontend.calls import check_arguments
from tegula.frontend.expressions import Evaluator, assigned_names
from tegula.frontend.frame import RESULT, Exit, Frame
from tegula.frontend.loops import ENDLESS, item_of, run_time_loop, trip_count
from tegula.frontend.python_builtins import shown
from tegula.frontend.rows import over_present_rows
from tegula.frontend.source import KernelFunction
from tegula.frontend.structure import has_run_time_part
from tegula.frontend.unrolling import unrolled_loop
from tegula.ir.ops import Effect
from tegula.ir.types import bool_
from tegula.language import program
from tegula.language.limits import MAX_HELPER_DEPTH
from tegula.language.masking import Mask
from tegula.language.operands import Traced, describe, to_value
from tegula.language.tensor import Tensor
from tegula.language.tracing import ir

_ADVICE = {
    ast.FunctionDef: "define the helper outside, with @tg.jit",
    ast.Import: "import outside the kernel",
    ast.ImportFrom: "import outside the kernel",
    ast.Raise: "use `assert`",
    ast.Match: "use `if` and `elif`",
    ast.Global: "globals are constants here, so write results to a tensor",
    ast.Nonlocal: "captured values are constants here, so write results to a tensor",
}


def _inline(caller: Frame, helper: KernelFunction, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    name = helper.function.__name__
    if len(caller.callers) >= MAX_HELPER_DEPTH:
        cause = f"{name} keeps calling itself" if helper in caller.callers else "helpers nest too deeply"
        raise CompileError(f"{cause}, past the limit of {MAX_HELPER_DEPTH} calls; use a loop")
    bound = check_arguments(name, caller.signature_of(helper.function), arguments, keywords)
    given = set(bound.arguments)
    bound.apply_defaults()
    for parameter in bound.arguments.keys() - given:
        caller.guards.contents(bound.arguments[parameter])
    for parameter in helper.constant_names & set(bound.arguments):
        if has_run_time_part(value := bound.arguments[parameter]):
            raise CompileError(
                f"{parameter} of {name} is a ConstExpr, but got {describe(value)}; pass a constant"
            )
    with caller.budget.recursing(name) if helper in (*caller.callers, caller.kernel) else nullcontext():
        return Call(Frame(helper, caller.guards, caller)).run(bound.arguments)


class Call:
    """One call of a jit function. Each `run_*` method takes the AST node of that name."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.expressions = Evaluator(frame, partial(_inline, frame))

    def run(self, arguments: dict[str, Any]) -> Any:
        definition = self.frame.kernel.definition
        with self.frame.at(definition):
            for name, value in arguments.items():
                self.frame.bind(name, value)
        self.block(definition.body)
        with self.frame.at(definition.body[-1]):
            unless_left(self.frame, partial(self._return, None))
        return self.frame.lookup(RESULT)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for place, node in enumerate(statements):
            with self.frame.at(node):
                method = getattr(self, f"run_{type(node).__name__}", None)
                if method is None:
                    advice = _ADVICE.get(type(node), "move it out of the kernel")
                    raise CompileError(f"a kernel cannot have this kind of statement; {advice}")
                method(node)
                if self.frame.path.exits != {Exit.NONE}:
                    if rest := statements[place + 1 :]:
                        unless_left(self.frame, partial(self.block, rest))
                    return

    def run_Pass(self, node: ast.Pass) -> None:
        pass

    def run_Expr(self, node: ast.Expr) -> None:
        ops = ir().region.ops
        first = len(ops)
        value = self.expressions.evaluate(node.value)
        if callable(value):
            raise CompileError(f"{describe(value)} is not called here; add parentheses and arguments")
        if isinstance(value, Mask):
            raise CompileError("a mask does nothing on its own; write `with tg.mask(...):`")
        if isinstance(value, Traced) and all(op.definition.effect is Effect.NONE for op in ops[first:]):
            raise CompileError("this result is thrown away, and tiles never change in place; assign it")

    def run_Assign(self, node: ast.Assign) -> None:
        value = self.expressions.evaluate(node.value)
        for target in node.targets:
            if isinstance(target, ast.Name) and isinstance(value, Traced) and not self.frame.callers:
                self._refuse_lost_output(target.id)
            self.expressions.assign(target, value)

    def _refuse_lost_output(self, name: str) -> None:
        """`out = result` would quietly write nothing."""
        old = self.frame.path.variables.get(name)
        if old and isinstance(old.value, Tensor) and old.value.name == name and name not in self._names_read:
            raise CompileError(
                f"this only rebinds the name {name}, and leaves the array as it is; "
                f"write to it with tg.store(value, {name}, offsets=[...])"
            )

    @cached_property
    def _names_read(self) -> set[str]:
        names = (node for node in ast.walk(self.frame.kernel.definition) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Load)}

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.expressions.assign(node.target, self.expressions.evaluate(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        expressions = self.expressions

        def updated(old: Any) -> Any:
            return expressions.operate(node.op, old, expressions.evaluate(node.value))

        if isinstance(node.target, ast.Name):
            expressions.assign(node.target, updated(expressions.evaluate(node.target)))
        else:
            tensor, key = expressions.element_of(node.target)
            tensor.require_element(key)
            tensor[key] = updated(tensor[key])

    def run_If(self, node: ast.If) -> None:
        branch(
            self.frame,
            self.expressions.condition(node.test),
            partial(self.block, node.body),
            partial(self.block, node.orelse),
        )

    def run_Assert(self, node: ast.Assert) -> None:
        holds, builder = self.expressions.condition(node.test), ir()
        if holds is True:
            return
        message = [
            "assertion failed: ",
            *shown(
                self.frame.guards.text(self.expressions.evaluate(node.msg))
                if node.msg
                else ast.unparse(node.test)
            ),
        ]
        if holds is False and builder.region is self.frame.entry:
            raise CompileError("".join(piece if isinstance(piece, str) else "?" for piece in message))
        if any(not isinstance(piece, str) and piece.shape for piece in message):
            raise CompileError("the message of an assert can show scalars, but not tiles; print the tile")
        builder.check(to_value(holds, bool_), *message)

    def run_With(self, node: ast.With) -> None:
        def enter(items: Sequence[ast.withitem]) -> None:
            if not items:
                return self.block(node.body)
            manager = self.expressions.evaluate(items[0].context_expr)
            if not isinstance(manager, Mask) or items[0].optional_vars:
                raise CompileError("the only `with` that a kernel can have is `with tg.mask(...):`")
            with manager.active():
                enter(items[1:])

        enter(node.items)

    def run_Return(self, node: ast.Return) -> None:
        value = self.expressions.evaluate(node.value) if node.value else None
        if value is not None and not self.frame.callers:
            raise CompileError("a launched kernel cannot return a value; write it to a tensor with tg.store")
        self._return(value)

    def _return(self, value: Any) -> None:
        self.frame.bind(RESULT, value)
        self.frame.leave(Exit.RETURN)

    def run_Break(self, node: ast.Break) -> None:
        self.frame.leave(Exit.BREAK)

    def run_Continue(self, node: ast.Continue) -> None:
        self.frame.leave(Exit.CONTINUE)

    def run_For(self, node: ast.For) -> None:
        self._refuse_else(node)
        steps = self.expressions.evaluate(node.iter)

        def body(item: Any) -> None:
            self.expressions.assign(node.target, item)
            self.block(node.body)

        with self.frame.at(node.iter):
            if isinstance(steps, Traced) and not steps.value.shape:
                raise CompileError(f"cannot loop over {describe(steps)}; write range(...) around it")
            if isinstance(steps, range):
                steps = program.range(steps.start, steps.stop, steps.step)
            count = (
                trip_count(steps) if isinstance(steps, program.Range) else self.expressions.items_of(steps)
            )
        if isinstance(count, list):
            unroll = partial(unrolled_loop, self.frame, assigned_names(node), count)
            over_present_rows(self.frame, count, body, unroll)
        else:
            run_time_loop(
                self.frame,
                assigned_names(node),
                count,
                lambda: True,
                lambda iteration: body(item_of(steps, iteration)),
                steps.unroll_factor,
            )

    def run_While(self, node: ast.While) -> None:
        self._refuse_else(node)
        test = partial(self.expressions.condition, node.test)
        breaks = run_time_loop(
            self.frame, assigned_names(node), ENDLESS, test, lambda _: self.block(node.body)
        )
        if isinstance(node.test, ast.Constant) and node.test.value and not breaks:
            if Exit.RETURN not in self.frame.path.exits:
                raise CompileError("this loop never ends; add a `break` or a `return`")
            self.frame.leave(Exit.RETURN)

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise CompileError("a loop in a kernel cannot have an `else`; set a flag before the `break`")
