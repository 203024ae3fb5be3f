"""Evaluates the expressions of a plant's functions."""

import ast
import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

from treeforge_arrays import is_symbolic
from treeforge_calls import Dispatcher, replace_missing
from treeforge_context import context
from treeforge_graph import Node
from treeforge_heap import heap
from treeforge_indexing import History
from treeforge_model import UntraceableError
from treeforge_models import FORMATTED_TEXT, compute_truth
from treeforge_paths import branch, resolve, restrict_value, split_value
from treeforge_symbols import MISSING, Opaque, Symbol, apply, to_node, wrap_node

OPERATOR_NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


def to_truth(value: Any) -> Node:
    return to_node(compute_truth(value))


def negate_value(value: Any) -> Any:
    return wrap_node(apply("not", to_truth(value)), bool)


def check_identity(a: Any, b: Any) -> Any:
    for value, other in [(a, b), (b, a)]:
        if isinstance(value, Opaque):
            return value
        if isinstance(value, Symbol) and value.type is bool and isinstance(other, bool):
            return value if other else negate_value(value)
    return a is b


def list_items(iterable: Any) -> list[Any]:
    if hasattr(iterable, "__next__"):
        raise UntraceableError("it advances an iterator", "index a list by a step counter")
    return list(iterable)


def build_syntax_error(node: ast.AST) -> UntraceableError:
    text = ast.unparse(node).partition("\n")[0]
    return UntraceableError(f"`{text}` is a kind of {type(node).__name__} that cannot be traced", "write it without")


class Scope:
    """The variables of a function call or a comprehension. `function` is the real function whose code this is."""

    def __init__(self, dispatcher: Dispatcher, function: Any, parent: "Scope | None") -> None:
        self.dispatcher, self.function, self.parent = dispatcher, function, parent
        self.variables: dict[str, Any] = {}
        self.nonlocal_names: set[str] = set()
        # Whether a nested function can read the variables after the call has returned.
        self.is_captured = False

    def load_name(self, name: str) -> Any:
        return replace_missing(self.variables.get(name, MISSING), functools.partial(self.load_outer_name, name))

    def load_outer_name(self, name: str) -> Any:
        if self.parent:
            return self.parent.load_name(name)
        if name in (free_names := self.function.__code__.co_freevars):
            return heap.import_value(self.function.__closure__[free_names.index(name)].cell_contents, name)
        for namespace in (self.function.__globals__, vars(builtins)):
            if name in namespace:
                return heap.import_value(namespace[name], name)
        raise NameError(f"name {name!r} is not defined")

    def store_name(self, name: str, value: Any) -> None:
        if name not in self.nonlocal_names:
            heap.touch(self.variables)
            self.variables[name] = value
            return
        scope = self.parent
        while scope and name not in scope.variables:
            scope = scope.parent
        if scope is None:
            advice = "keep the state in attributes of the environment, and set them in `reset`"
            raise UntraceableError(f"it changes the global or enclosing variable `{name}`", advice)
        scope.store_name(name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.store_name(target.id, value)
        elif isinstance(target, ast.Attribute):
            self.dispatcher.set_attribute(self.evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self.dispatcher.set_item(self.evaluate(target.value), self.evaluate(target.slice), value)
        elif isinstance(target, ast.Tuple | ast.List):
            resolve(functools.partial(self.unpack, target.elts), value)
        else:
            raise build_syntax_error(target)

    def unpack(self, targets: Sequence[ast.expr], value: Any) -> None:
        items = list_items(value)
        for index, target in enumerate(targets):
            if isinstance(target, ast.Starred) and (end := len(items) - len(targets) + index + 1) >= index:
                items[index:end] = [items[index:end]]
        if len(items) != len(targets):
            raise ValueError(f"expected {len(targets)} values to unpack, but found {len(items)}")
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def create_closure(self, definition: ast.Lambda | ast.FunctionDef) -> Any:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Any:
        dispatcher = self.dispatcher
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.load_name(name)
            case ast.Attribute(owner, name):
                return dispatcher.get_attribute(self.evaluate(owner), name)
            case ast.BinOp(left, operator, right):
                name = OPERATOR_NAMES[type(operator)]
                return dispatcher.apply_operator(name, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return negate_value(self.evaluate(operand))
            case ast.UnaryOp(operator, operand):
                return dispatcher.apply_operator(OPERATOR_NAMES[type(operator)], self.evaluate(operand))
            case ast.Call():
                return self.evaluate_call(node)
            case ast.Subscript(container, key):
                return dispatcher.get_item(self.evaluate(container), self.evaluate(key))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.Compare(left, operators, comparators):
                return self.compare(self.evaluate(left), list(zip(operators, comparators, strict=True)))
            case ast.BoolOp(operator, operands):
                return self.evaluate_logical(isinstance(operator, ast.And), operands)
            case ast.IfExp(test, body, orelse):
                return branch(to_truth(self.evaluate(test)), lambda: self.evaluate(body), lambda: self.evaluate(orelse))
            case ast.Tuple(elements):
                return self.evaluate_elements(elements, tuple)
            case ast.List(elements):
                return self.evaluate_elements(elements, list)
            case ast.Set(elements):
                return self.evaluate_elements(elements, lambda items: resolve(set, items))
            case ast.Dict(keys, values):
                return self.evaluate_dict(keys, values)
            case ast.ListComp(element, generators) | ast.GeneratorExp(element, generators):
                return self.evaluate_comprehension(element, generators)
            case ast.DictComp(key, value, generators):
                return resolve(dict, self.evaluate_comprehension(ast.Tuple([key, value], ast.Load()), generators))
            case ast.JoinedStr(parts):
                texts = list(map(self.evaluate, parts))
                return FORMATTED_TEXT if is_symbolic(texts) else "".join(texts)
            case ast.FormattedValue(inner, conversion, specification):
                item, form = self.evaluate(inner), self.evaluate(specification) if specification else ""
                if is_symbolic(form) or not isinstance(item, str | int | float | None):
                    return FORMATTED_TEXT
                return format(repr(item) if conversion == ord("r") else item, form)
            case ast.NamedExpr(target, inner):
                self.assign(target, result := self.evaluate(inner))
                return result
            case ast.Lambda():
                return self.create_closure(node)
        raise build_syntax_error(node)

    def evaluate_elements(self, elements: Sequence[ast.expr], build: Callable[[list[Any]], Any]) -> Any:
        """`build` of the values, once for each length that the starred ones can have."""
        values = [self.evaluate(item.value if isinstance(item, ast.Starred) else item) for item in elements]
        starred_indices = [index for index, item in enumerate(elements) if isinstance(item, ast.Starred)]

        def expand(*iterables: Any) -> Any:
            items = list(values)
            for index, iterable in zip(starred_indices[::-1], iterables[::-1], strict=True):
                items[index : index + 1] = list_items(iterable)
            return build(items)

        return resolve(expand, *(values[index] for index in starred_indices)) if starred_indices else build(values)

    def evaluate_dict(self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(keys, values, strict=True):
            if key is None:
                self.dispatcher.call(result.update, self.evaluate(value))
            else:
                self.dispatcher.set_item(result, self.evaluate(key), self.evaluate(value))
        return result

    def evaluate_call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        if function is super:
            arguments = list(map(self.evaluate, node.args))
            return super(*arguments or map(self.load_name, ["__class__", self.function.__code__.co_varnames[0]]))

        def call_with(arguments: list[Any]) -> Any:
            keywords: dict[str, Any] = {}
            for keyword in node.keywords:
                value = self.evaluate(keyword.value)
                keywords.update({keyword.arg: value} if keyword.arg else value)
            return self.dispatcher.call(function, *arguments, **keywords)

        return self.evaluate_elements(node.args, call_with)

    def evaluate_logical(self, is_and: bool, operands: Sequence[ast.expr]) -> Any:
        value = self.evaluate(operands[0])
        if len(operands) == 1:
            return value
        sides = [lambda: self.evaluate_logical(is_and, operands[1:]), lambda: restrict_value(value)]
        return branch(to_truth(value), *(sides if is_and else sides[::-1]))

    def compare(self, left: Any, comparisons: list[tuple[ast.cmpop, ast.expr]]) -> Any:
        operator, right = comparisons[0][0], self.evaluate(comparisons[0][1])
        if isinstance(operator, ast.Is | ast.IsNot):
            result = split_value(left, lambda a: split_value(right, lambda b: check_identity(a, b)))
        elif isinstance(operator, ast.In | ast.NotIn):
            result = resolve(self.dispatcher.check_contains, right, left)
        elif isinstance(left, History):
            left.__iter__()
        else:
            result = self.dispatcher.apply_operator(OPERATOR_NAMES[type(operator)], left, right)
        if isinstance(operator, ast.IsNot | ast.NotIn):
            result = negate_value(result)
        if len(comparisons) == 1:
            return result
        return branch(to_truth(result), lambda: self.compare(right, comparisons[1:]), lambda: False)

    def evaluate_comprehension(self, element: ast.expr, generators: Sequence[ast.comprehension]) -> list[Any]:
        """Also a generator expression, which is evaluated at once."""
        scope, result = type(self)(self.dispatcher, self.function, self), list[Any]()

        def run_generators(remaining: Sequence[ast.comprehension]) -> None:
            if not remaining:
                self.dispatcher.call(result.append, scope.evaluate(element))
                return

            def run_items(iterable: Any) -> None:
                for item in list_items(iterable):
                    context.count_statement()
                    scope.assign(remaining[0].target, item)
                    condition = scope.evaluate_logical(True, remaining[0].ifs or [ast.Constant(True)])
                    branch(to_truth(condition), lambda: run_generators(remaining[1:]), lambda: None)

            resolve(run_items, scope.evaluate(remaining[0].iter))

        run_generators(generators)
        return result
