"""Interprets a plant's functions on symbols. No module is patched, and the paths of a branch merge where it ends."""

import ast
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treeforge_calls import Closure, Dispatcher
from treeforge_context import context
from treeforge_expressions import OPERATOR_NAMES, Scope, build_syntax_error, check_identity, list_items, to_truth
from treeforge_graph import Node
from treeforge_heap import heap
from treeforge_indexing import delete_item
from treeforge_inventory import is_installed
from treeforge_model import UntraceableError
from treeforge_paths import Exit, PathEnded, branch, join_exits, list_options, resolve, trap_path
from treeforge_source import find_definition, format_location
from treeforge_symbols import MISSING, Symbol, apply, is_number, to_node, wrap_node

# A loop whose end varies is unrolled this many times beyond the recorded steps' iterations, plus half of those.
EXTRA_ITERATION_COUNT = 3
MAX_VARYING_ITERATIONS = 200


def collect_exits(exits: list[Exit], run: Callable[[], Any]) -> Any:
    """Runs `run`, and merges its path with those that it adds to `exits`."""
    try:
        value = run()
        if not exits:
            return value
        exits.append(Exit(context.path, heap.save(), value))
    except PathEnded:
        pass
    except (Exception, UntraceableError) as error:
        if not exits:
            raise
        trap_path(error)
    return join_exits(exits)


def leave_path(exits: list[Exit], value: Any = None) -> None:
    exits.append(Exit(context.path, heap.save(), value))
    raise PathEnded


class Frame(Scope):
    def __init__(self, dispatcher: Dispatcher, function: Any, parent: Scope | None) -> None:
        super().__init__(dispatcher, function, parent)
        self.returns: list[Exit] = []
        # For each running loop, the paths that have left it and those that have left its current iteration.
        self.loops: list[tuple[list[Exit], list[Exit]]] = []

    def run_definition(self, definition: ast.FunctionDef | ast.Lambda, arguments: inspect.BoundArguments) -> Any:
        arguments.apply_defaults()
        self.variables.update(arguments.arguments)
        location = context.location

        def run_body() -> Any:
            try:
                if isinstance(definition, ast.FunctionDef):
                    return self.execute_block(definition.body)
                self.set_location(definition)
                return self.evaluate(definition.body)
            finally:
                if not self.is_captured:
                    heap.forget(self.variables)

        result = collect_exits(self.returns, run_body)
        context.location = location
        return result

    def create_closure(self, definition: ast.Lambda | ast.FunctionDef) -> Any:
        scope: Scope | None = self
        while scope:
            scope.is_captured, scope = True, scope.parent
        signature = self.build_signature(definition.args)

        def run_closure(*arguments: Any, **keywords: Any) -> Any:
            bound = signature.bind(*arguments, **keywords)
            return Frame(self.dispatcher, self.function, self).run_definition(definition, bound)

        return Closure(run_closure)

    def build_signature(self, declared: ast.arguments) -> inspect.Signature:
        kind = inspect.Parameter
        positional = declared.posonlyargs + declared.args
        defaults = [None] * (len(positional) - len(declared.defaults)) + declared.defaults
        groups: list[tuple[Any, Any, Any]] = [
            (kind.POSITIONAL_OR_KEYWORD, positional, defaults),
            (kind.VAR_POSITIONAL, [declared.vararg], [None]),
            (kind.KEYWORD_ONLY, declared.kwonlyargs, declared.kw_defaults),
            (kind.VAR_KEYWORD, [declared.kwarg], [None]),
        ]
        return inspect.Signature(
            [
                inspect.Parameter(item.arg, group_kind, default=self.evaluate(default) if default else kind.empty)
                for group_kind, items, group_defaults in groups
                for item, default in zip(items, group_defaults, strict=True)
                if item
            ]
        )

    def set_location(self, node: ast.stmt | ast.expr) -> None:
        filename = self.function.__code__.co_filename
        if not is_installed(filename) or is_installed(context.location or filename):
            context.location = format_location(filename, node.lineno)

    def execute_block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.set_location(statement)
            context.count_statement()
            self.execute(statement)

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, optional_source):
                if optional_source:
                    self.assign(target, self.evaluate(optional_source))
            case ast.AugAssign():
                self.execute_augmented(statement)
            case ast.Expr(source):
                self.evaluate(source)
            case ast.If(test, body, orelse):
                condition = to_truth(self.evaluate(test))
                branch(condition, lambda: self.execute_block(body), lambda: self.execute_block(orelse))
            case ast.Return(optional_source):
                leave_path(self.returns, optional_source and self.evaluate(optional_source))
            case ast.For():
                self.execute_for(statement, self.evaluate(statement.iter))
            case ast.While():
                if not self.execute_wrap_around(statement):
                    self.execute_while(statement)
            case ast.Break() | ast.Continue():
                leave_path(self.loops[-1][isinstance(statement, ast.Continue)])
            case ast.Assert(test):
                context.require(to_truth(self.evaluate(test)), "an `assert` fails")
            case ast.Raise(exception) if exception:
                raise self.evaluate(exception)
            case ast.Try() if not statement.finalbody:
                self.execute_try(statement)
            case ast.With(items, body) if all(map(self.is_warning_filter, items)):
                self.execute_block(body)
            case ast.Match(subject, cases):
                self.execute_cases(self.evaluate(subject), cases)
            case ast.FunctionDef() if not statement.decorator_list:
                self.store_name(statement.name, self.create_closure(statement))
            case ast.Global(names) | ast.Nonlocal(names):
                self.nonlocal_names.update(names)
            case ast.Delete([ast.Subscript(container, key)]):
                resolve(delete_item, self.evaluate(container), self.evaluate(key))
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for target in targets:
                    self.assign(target, MISSING)
            case ast.Import(aliases):
                for alias in aliases:
                    name = alias.asname or alias.name.partition(".")[0]
                    module = importlib.import_module(alias.name)
                    self.store_name(name, module if alias.asname else importlib.import_module(name))
            case ast.ImportFrom(str(module_name), aliases, 0):
                for alias in aliases:
                    value = self.dispatcher.get_attribute(importlib.import_module(module_name), alias.name)
                    self.store_name(alias.asname or alias.name, value)
            case ast.Pass():
                pass
            case _:
                raise build_syntax_error(statement)

    def is_warning_filter(self, item: ast.withitem) -> bool:
        call = item.context_expr
        function = self.evaluate(call.func) if isinstance(call, ast.Call) and not item.optional_vars else None
        return function is np.errstate or function is warnings.catch_warnings

    def execute_augmented(self, statement: ast.AugAssign) -> None:
        """The target's own subexpressions are evaluated only once."""
        target: Any = statement.target
        if not isinstance(target, ast.Name):
            owner = ast.Constant(self.evaluate(target.value))
            if isinstance(target, ast.Attribute):
                target = ast.Attribute(owner, target.attr, target.ctx)
            else:
                target = ast.Subscript(owner, ast.Constant(self.evaluate(target.slice)), target.ctx)
        name, value = OPERATOR_NAMES[type(statement.op)], self.evaluate(target)
        operand = self.evaluate(statement.value)
        if isinstance(value, np.ndarray) and isinstance(target, ast.Subscript):
            # The item may be a copy, and the assignment stores it in any case.
            self.assign(target, self.dispatcher.apply_operator(name, value, operand))
        else:
            self.assign(target, self.dispatcher.apply_in_place(name, value, operand))

    def execute_loop(self, run_iterations: Callable[[], None], orelse: Sequence[ast.stmt]) -> None:
        breaks: list[Exit] = []

        def run_loop() -> None:
            self.loops.append((breaks, []))
            try:
                run_iterations()
            finally:
                self.loops.pop()
            self.execute_block(orelse)

        collect_exits(breaks, run_loop)

    def execute_iteration(self, body: Sequence[ast.stmt]) -> None:
        self.loops[-1][1].clear()
        collect_exits(self.loops[-1][1], lambda: self.execute_block(body))

    def execute_for(self, statement: ast.For, iterable: Any) -> None:
        """Ranges that differ only in their end share their iterations."""
        options = list_options(iterable, context.path)
        if all(isinstance(option, range) for _, option in options):
            longest = max((option for _, option in options), key=len)
            if all(option == longest[: len(option)] for _, option in options):
                ends = {len(option): guard for guard, option in options}
                if len(ends) == len(options):
                    self.execute_items(statement, longest, ends)
                    return
        resolve(lambda option: self.execute_items(statement, list_items(option), {}), iterable)

    def execute_items(self, statement: ast.For, items: Sequence[Any], end_conditions: dict[int, Node]) -> None:
        ends: list[Exit] = []

        def run_iterations() -> None:
            for index, item in enumerate(items):
                branch(end_conditions.get(index, context.graph.zero), lambda: leave_path(ends), lambda: None)
                self.assign(statement.target, item)
                self.execute_iteration(statement.body)

        self.execute_loop(lambda: collect_exits(ends, run_iterations), statement.orelse)

    def execute_while(self, statement: ast.While) -> None:
        ends: list[Exit] = []

        def run_iterations() -> None:
            sampled_count = unsampled_count = 0
            previous_path = context.path
            while True:
                self.set_location(statement)
                branch(to_truth(self.evaluate(statement.test)), lambda: None, lambda: leave_path(ends))
                if context.path is not previous_path:
                    is_sampled = context.is_sampled(context.graph.one)
                    sampled_count, unsampled_count = sampled_count + is_sampled, unsampled_count + (not is_sampled)
                if (
                    sampled_count > MAX_VARYING_ITERATIONS
                    or unsampled_count > EXTRA_ITERATION_COUNT + sampled_count // 2
                ):
                    cause = f"the loop needs over {sampled_count + unsampled_count - 1} iterations"
                    raise UntraceableError(cause, "use a `for` loop with a fixed count")
                previous_path = context.path
                self.execute_iteration(statement.body)

        self.execute_loop(lambda: collect_exits(ends, run_iterations), statement.orelse)

    def execute_wrap_around(self, statement: ast.While) -> bool:
        """Runs a loop such as `while x > limit: x -= period` in closed form. Returns whether it is one."""
        match statement:
            case ast.While(ast.Compare(left, [comparison], [limit]), [ast.AugAssign(target, operator, step)], []):
                operand: ast.expr = target
            case ast.While(
                ast.Compare(left, [comparison], [limit]), [ast.Assign([target], ast.BinOp(operand, operator, step))], []
            ):
                pass
            case _:
                return False
        sign = {ast.Sub: 1, ast.Add: -1}.get(type(operator))
        is_opposed = isinstance(comparison, ast.Gt | ast.GtE if sign == 1 else ast.Lt | ast.LtE)
        name, others = ast.unparse(target), [*ast.walk(limit), *ast.walk(step)]
        if not (sign and is_opposed and name == ast.unparse(left) == ast.unparse(operand)):
            return False
        if any(
            isinstance(node, ast.Call) or (isinstance(node, ast.expr) and ast.unparse(node) == name) for node in others
        ):
            return False
        value, bound, period = map(self.evaluate, (left, limit, step))
        if not (isinstance(value, Symbol) and is_number(bound) and is_number(period) and to_node(period).low > 0):
            return False
        excess = to_node((value - bound if sign == 1 else bound - value) / period)
        is_strict = isinstance(comparison, ast.Gt | ast.Lt)
        count = apply("max", apply("ceil", excess) if is_strict else apply("add", apply("floor", excess), 1), 0)
        self.assign(target, value - sign * wrap_node(count, int) * period)
        return True

    def execute_try(self, statement: ast.Try) -> None:
        """Handles an exception on the statement's own path. One on a side of a branch in the body traps."""
        was_in_try, context.is_in_try = context.is_in_try, True
        try:
            self.execute_block(statement.body)
        except Exception as error:
            context.is_in_try = was_in_try
            for handler in statement.handlers:
                if handler.type is None or isinstance(error, self.evaluate(handler.type)):
                    if handler.name:
                        self.store_name(handler.name, error)
                    self.execute_block(handler.body)
                    return
            raise
        finally:
            context.is_in_try = was_in_try
        self.execute_block(statement.orelse)

    def execute_cases(self, subject: Any, cases: Sequence[ast.match_case]) -> None:
        if cases:
            condition = self.match_pattern(subject, cases[0].pattern)
            if guard := cases[0].guard:
                condition = to_truth(branch(condition, lambda: self.evaluate(guard), lambda: False))
            branch(condition, lambda: self.execute_block(cases[0].body), lambda: self.execute_cases(subject, cases[1:]))

    def match_pattern(self, subject: Any, pattern: ast.pattern) -> Node:
        match pattern:
            case ast.MatchValue(expected):
                return to_truth(self.dispatcher.apply_operator("eq", subject, self.evaluate(expected)))
            case ast.MatchSingleton(singleton):
                return to_truth(resolve(check_identity, subject, singleton))
            case ast.MatchOr(patterns):
                conditions = (self.match_pattern(subject, item) for item in patterns)
                return functools.reduce(functools.partial(apply, "or"), conditions)
            case ast.MatchAs(None, None):
                return context.graph.one
        raise build_syntax_error(pattern)


def run_function(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    definition = find_definition(function.__code__, function.__code__.co_filename)
    if definition is None or inspect.isgeneratorfunction(function):
        cause = "is a generator" if definition else "has no source that identifies it"
        raise UntraceableError(f"`{function.__name__}` {cause}", "write it as an ordinary function with `def`")
    bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    return Frame(dispatcher, function, None).run_definition(definition, bound)


dispatcher = Dispatcher(run_function)
