"""Evaluates expressions. Constants are plain Python objects, and tiles overload the operators."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from tegula.errors import CompileError
from tegula.frontend.advice import about_operator, no_attribute, not_callable
from tegula.frontend.branches import choose, truth
from tegula.frontend.breakpoints import emit_breakpoint
from tegula.frontend.budget import STEPS_PER_TURN
from tegula.frontend.calls import Partial, call, check_arguments, listed
from tegula.frontend.constants import require_cheap, require_short, small
from tegula.frontend.frame import Frame
from tegula.frontend.guards import is_ours, is_watched
from tegula.frontend.methods import has_users_operators, is_users_function, member_of, operator_calls
from tegula.frontend.python_builtins import Message
from tegula.frontend.source import KernelFunction
from tegula.frontend.structure import has_run_time_part
from tegula.language.operands import Traced, as_tile, describe, is_numeric, kind_of, shape_of
from tegula.language.scans import associative_scan, reduce
from tegula.language.tensor import Tensor
from tegula.language.tile import Tile

Inline = Callable[[KernelFunction, list[Any], dict[str, Any]], Any]
"""Compiles a call of a helper with these arguments and keywords, and gives its result."""

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: _contains(items, item),
    ast.NotIn: lambda item, items: _negated(_contains(items, item)),
}
_ADVICE: dict[type, str] = {
    ast.Lambda: "define a @tg.jit function",
    ast.Yield: "write results to a tensor with tg.store",
}
_MUTATORS = frozenset(
    {"add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove", "reverse"}
    | {"setdefault", "sort", "update"}
)


def _is_mistaken_for_number(op: ast.AST, operand: Any, operands: Sequence[Any]) -> bool:
    """Python would complain obscurely, or let a tensor or an uncalled function quietly differ from 0."""
    if operand is None:
        return isinstance(op, ast.operator | ast.unaryop)
    return isinstance(operand, Tensor | types.FunctionType) and (
        not isinstance(op, ast.cmpop) or any(map(is_numeric, operands))
    )


def assigned_names(node: ast.AST) -> list[str]:
    names = (item for item in ast.walk(node) if isinstance(item, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))


def _negated(condition: Any) -> Any:
    return ~condition if isinstance(condition, Tile) else not condition


def _contains(items: Any, item: Any) -> Any:
    if not isinstance(item, int):
        require_short(items)
    if not has_run_time_part([item, items]):
        return item in items
    if isinstance(items, Tile):
        return (items == item).max()
    found: Any = False
    for candidate in items:
        found |= item == candidate
    return found


def _equal_sequences(a: Sequence[Any], b: Sequence[Any]) -> Any:
    equal: Any = len(a) == len(b)
    for x, y in zip(a, b):
        equal &= x == y
    return equal


class Evaluator:
    """Each `eval_*` method takes the AST node of that name."""

    def __init__(self, frame: Frame, inline: Inline) -> None:
        self.frame, self.guards = frame, frame.guards
        self.inline = inline

    def evaluate(self, node: ast.expr) -> Any:
        with self.frame.at(node):
            method = getattr(self, f"eval_{type(node).__name__}", None)
            if method is None:
                advice = _ADVICE.get(type(node), "compute it outside")
                raise CompileError(f"a kernel cannot have this kind of expression; {advice}")
            return method(node)

    def condition(self, node: ast.expr) -> Any:
        """The truth of an expression. `and` and `or` may mix types here."""
        with self.frame.at(node):
            if isinstance(node, ast.BoolOp):
                return self._short_circuit(node.op, node.values, self.condition)
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return _negated(self.condition(node.operand))
            return self.truth_of(self.evaluate(node))

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.frame.bind(target.id, value)
            return
        if not isinstance(target, ast.Tuple | ast.List):
            tensor, key = self.element_of(target)
            with self.frame.at(target):
                tensor[key] = value
            return
        with self.frame.at(target):
            items, targets = self.items_of(value), target.elts
            for place, item in enumerate(targets):
                if isinstance(item, ast.Starred) and (size := len(items) - len(targets) + 1) >= 0:
                    items[place : place + size] = [items[place : place + size]]
            if len(items) != len(targets):
                raise CompileError(
                    f"cannot unpack {len(items)} values into {len(targets)} names; make them agree"
                )
        for item, part in zip(targets, items):
            self.assign(item.value if isinstance(item, ast.Starred) else item, part)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        function = OPERATORS[type(op)]
        if isinstance(op, ast.Is | ast.IsNot):
            return function(*operands)
        run_time = has_run_time_part(operands)
        if run_time and (complaint := about_operator(op, operands)):
            raise CompileError(complaint)
        for operand in operands:
            if _is_mistaken_for_number(op, operand, operands):
                kind_of(operand)
        require_cheap(function, operands)
        if isinstance(op, ast.In | ast.NotIn) and run_time and not isinstance(operands[1], Tile):
            operands = operands[0], self.items_of(operands[1])
        return small(self._apply(function, operands) if run_time else self.guards.apply(function, *operands))

    def _apply(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """An operator with a run-time operand."""
        for name, arguments in operator_calls(function, operands):
            if isinstance(arguments[0], Traced):
                break
            result = self._inline_member(type(arguments[0]), name, arguments, {})
            if result is not NotImplemented:
                return result
        return function(*operands)

    def _inline_member(self, kind: type, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Compiles a user's method or property as a helper; for any other member, gives NotImplemented.

        With a run-time value it cannot run as plain Python, since no launch could check what it has read.
        """
        member = member_of(kind, name)
        function: Any = member.fget if isinstance(member, property) else member
        if not is_users_function(function):
            return NotImplemented
        self.guards.member(kind, name)
        return self.inline(KernelFunction(function), arguments, keywords)

    def truth_of(self, value: Any) -> Any:
        self.frame.budget.decisions += 1
        return truth(value) if is_watched(value) else self.guards.apply(bool, value)

    def items_of(self, iterable: Any) -> list[Any]:
        return self.guards.apply(listed, iterable)

    def element_of(self, target: ast.expr) -> tuple[Tensor, Any]:
        """The tensor and the key of a target that is no variable."""
        if isinstance(target, ast.Subscript) and isinstance(tensor := self.evaluate(target.value), Tensor):
            return tensor, self.evaluate(target.slice)
        with self.frame.at(target):
            raise CompileError(
                "only variables and the elements of tensors can be assigned to; "
                "make a changed tile with t.at[i].set(value) or tg.where"
            )

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            items += (
                self.items_of(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [self.evaluate(node)]
            )
        return items

    def eval_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def eval_Name(self, node: ast.Name) -> Any:
        return self.frame.lookup(node.id)

    def eval_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def eval_Tuple(self, node: ast.Tuple) -> Any:
        return small(tuple(self._items(node.elts)))

    def eval_List(self, node: ast.List) -> Any:
        return small(self._items(node.elts))

    def eval_Dict(self, node: ast.Dict) -> Any:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values):
            result.update(self._entries(value) if key is None else {self.evaluate(key): self.evaluate(value)})
        return small(result)

    def _entries(self, node: ast.expr) -> Any:
        """What follows `**`."""
        mapping = self.evaluate(node)
        return mapping if type(mapping) is dict else self.guards.result(lambda: {**mapping})

    def eval_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def eval_Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(container, KernelFunction):
            raise CompileError("a kernel cannot launch another; drop the grid to call it as a helper")
        if callable(container) and is_ours(container):
            raise CompileError(f"{describe(container)} cannot be indexed; call it with parentheses")
        if isinstance(container, list | tuple) and isinstance(key, int):
            size = len(container)
            if not -size <= key < size:
                raise CompileError(f"index {key} is out of range for {size} items; stay below {size}")
        if is_ours(container):
            return container[key]
        if has_run_time_part(key) or (has_users_operators(container) and has_run_time_part(container)):
            return self._apply(operator.getitem, [container, key])
        is_builtin = isinstance(container, list | tuple | dict | str | range) and not has_users_operators(
            container
        )
        return (
            container[key] if is_builtin and is_watched(key) else self.guards.result(lambda: container[key])
        )

    def eval_Attribute(self, node: ast.Attribute) -> Any:
        value = self._attribute(node)
        if isinstance(value, types.MethodType) and isinstance(value.__self__, Traced):
            raise CompileError(f"{node.attr} is a method; call it, as in .{node.attr}()")
        return value

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if isinstance(owner, list | dict | set) and node.attr in _MUTATORS:
            raise CompileError(
                "a kernel cannot change a container; make a new one, as in `items = items + [x]`"
            )
        if is_numeric(owner) and not isinstance(owner, Traced) and hasattr(Tile, node.attr):
            # A loop's variable may start as a literal, and a helper may be given one in place of a tile.
            owner = as_tile(owner)
        if isinstance(member_of(type(owner), node.attr), property) and has_run_time_part(owner):
            value = self._inline_member(type(owner), node.attr, [owner], {})
            if value is not NotImplemented:
                return value
        if not hasattr(owner, node.attr):
            raise CompileError(no_attribute(owner, node.attr))
        return self.guards.attribute(owner, node.attr)

    def eval_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.condition(node)
        return self.operate(node.op, self.evaluate(node.operand))

    def eval_BinOp(self, node: ast.BinOp) -> Any:
        # A long sum leans left, and is walked without recursion.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.evaluate(chain[-1].left)
        for step in reversed(chain):
            with self.frame.at(step):
                value = self.operate(step.op, value, self.evaluate(step.right))
        return value

    def eval_IfExp(self, node: ast.IfExp) -> Any:
        return choose(
            self.frame,
            self.condition(node.test),
            lambda: self.evaluate(node.body),
            lambda: self.evaluate(node.orelse),
        )

    def eval_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.evaluate)

    def _short_circuit(
        self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        actions = (lambda: self._short_circuit(op, nodes[1:], evaluate)), (lambda: first)
        return choose(
            self.frame, self.truth_of(first), *(actions if isinstance(op, ast.And) else actions[::-1])
        )

    def eval_Compare(self, node: ast.Compare) -> Any:
        return self._compare(self.evaluate(node.left), node.ops, node.comparators)

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        right, op = self.evaluate(nodes[0]), type(ops[0])
        if (
            op in (ast.Eq, ast.NotEq)
            and all(isinstance(side, list | tuple) for side in (left, right))
            and has_run_time_part([left, right])
        ):
            result = _equal_sequences(left, right)
            result = result if op is ast.Eq else _negated(result)
        else:
            result = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        if math.prod(shape_of(result)) > 1:
            return result & self._compare(right, ops[1:], nodes[1:])
        return choose(
            self.frame, self.truth_of(result), lambda: self._compare(right, ops[1:], nodes[1:]), lambda: False
        )

    def eval_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        names = [name for loop in node.generators for name in assigned_names(loop.target)]
        shadowed = {name: binding for name in names if (binding := self.frame.path.variables.get(name))}
        items: list[Any] = []
        self._comprehend(node.elt, node.generators, items)
        for name in names:
            self.frame.path.variables.pop(name, None)
        self.frame.path.variables.update(shadowed)
        return small(items)

    eval_GeneratorExp = eval_ListComp

    def _comprehend(self, element: ast.expr, loops: Sequence[ast.comprehension], found: list[Any]) -> None:
        if not loops:
            found.append(self.evaluate(element))
            return
        loop, items = loops[0], self.items_of(self.evaluate(loops[0].iter))
        for item in self.frame.budget.turns(items):
            self.assign(loop.target, item)
            if all(self.condition(test) for test in loop.ifs):
                self._comprehend(element, loops[1:], found)

    def eval_JoinedStr(self, node: ast.JoinedStr) -> Any:
        pieces = self._items(node.values)
        return small("".join(pieces)) if all(isinstance(piece, str) for piece in pieces) else Message(pieces)

    def eval_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = self.evaluate(node.value), self.evaluate(node.format_spec) if node.format_spec else ""
        if not has_run_time_part(value):
            conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
            return self.guards.apply(f"{{0{conversion}:{{1}}}}".format, value, spec)
        if spec:
            raise CompileError("a run-time value cannot take a format; remove the part after the colon")
        return value

    def eval_Call(self, node: ast.Call) -> Any:
        with self.frame.at(node.func):
            callee = (
                self._attribute(node.func)
                if isinstance(node.func, ast.Attribute)
                else self.evaluate(node.func)
            )
        arguments = self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            name, value = keyword.arg, keyword.value
            keywords.update(self._entries(value) if name is None else {name: self.evaluate(value)})
        if not (callable(callee) or isinstance(callee, Partial)):
            raise CompileError(not_callable(node, callee))
        return self._call(callee, arguments, keywords)

    def _call(self, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, Partial):
            return self._call(callee.function, [*callee.arguments, *arguments], callee.keywords | keywords)
        if (
            callee is functools.partial
            and arguments
            and (isinstance(arguments[0], KernelFunction) or has_run_time_part([arguments, keywords]))
        ):
            return Partial(arguments[0], tuple(arguments[1:]), keywords)
        if callee is associative_scan or callee is reduce:
            given = check_arguments(callee.__name__, inspect.signature(callee), arguments, keywords).arguments
            if not (callable(combine := given["combine"]) or isinstance(combine, Partial)):
                raise CompileError(
                    f"combine must be a jit function, but is {describe(combine)}; put it first"
                )
            given["combine"] = lambda *sides: self._call(combine, list(sides), {})
            return callee(**given)
        if isinstance(callee, types.MethodType) and is_users_function(callee.__func__):
            bound = [callee.__self__, *arguments]
            if isinstance(bound[0], list | tuple | dict) and has_run_time_part([bound, keywords]):
                callee, arguments = KernelFunction(callee.__func__), bound
        if isinstance(callee, KernelFunction):
            self.frame.budget.spend(STEPS_PER_TURN)
            return self.inline(callee, arguments, keywords)
        if callee is breakpoint:
            return emit_breakpoint(self.frame)
        return call(callee, arguments, keywords, self.guards)
