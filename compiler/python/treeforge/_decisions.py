"""Runs the Python that `emit` generates, on one row of inputs or on whole columns."""

import ast
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# On columns every branch is computed for every row, so a very large tree is faster row by row.
MAX_COLUMN_OPERATION_COUNT = 2000
# The columns of this many rows stay in the cache.
CHUNK_ROW_COUNT = 8192
# No input can have this name.
SELECT = "select branch"

Array = NDArray[Any]


class ConstantFolder(ast.NodeTransformer):
    """Rounds each `f32(literal)` once, and not at every step."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "f32":
            return ast.Constant(float(np.float32(ast.literal_eval(node.args[0]))))
        return self.generic_visit(node)


def convert_branches(statement: ast.stmt) -> ast.expr:
    """A tree of `if` and `return` as one expression."""
    if isinstance(statement, ast.If):
        branches = [convert_branches(branch) for (branch,) in (statement.body, statement.orelse)]
        return ast.Call(ast.Name(SELECT, ast.Load()), [statement.test, *branches], [])
    if isinstance(statement, ast.Return) and statement.value:
        return statement.value
    raise NotImplementedError(ast.dump(statement))


def select_branch(condition: Array, then_value: Array | list[Array], else_value: Array | list[Array]) -> object:
    if isinstance(then_value, list):
        return [np.where(condition, *pair) for pair in zip(then_value, else_value, strict=True)]
    return np.where(condition, then_value, else_value)


def clamp_column(values: Array, low: float, high: float) -> Array:
    # `np.clip` may change the sign of a zero.
    values = np.where(np.isnan(values), np.float32(0), values)
    return np.where(values < low, np.float32(low), np.where(values > high, np.float32(high), values))


# What the emitted helpers do to a number, these do to a column of float32.
COLUMN_HELPERS = {
    SELECT: select_branch,
    "array": lambda _, columns: columns,
    "total": lambda *addends: functools.reduce(np.add, (np.asarray(addend, np.float32) for addend in addends)),
    "clamp": clamp_column,
    "round": lambda values: np.rint(values) + np.float32(0),
}


def execute_statements(statements: list[ast.stmt], namespace: dict[str, Any]) -> dict[str, Any]:
    exec(compile(ast.fix_missing_locations(ast.Module(statements, [])), "<policy>", "exec"), namespace)
    return namespace


class Decider:
    """A policy's emitted module. A decision is the index of an action, or a list of outputs."""

    def __init__(self, source: str) -> None:
        statements = ast.parse(source).body
        function = next(item for item in statements if isinstance(item, ast.FunctionDef) and item.name == "decide")
        ConstantFolder().visit(function)
        namespace = execute_statements(statements, {})
        self.decide: Callable[..., Any] = namespace["decide"]
        self.create_state: Callable[[], object] | None = namespace.get("State")
        self.input_names: list[str] = namespace["INPUTS"]
        self.has_outputs = "ACTIONS" not in namespace
        self.control_names: list[str] = namespace["OUTPUTS" if self.has_outputs else "ACTIONS"]
        self.action_values = np.array(namespace.get("ACTION_VALUES", range(len(self.control_names))), np.int64)
        self.dtype = np.float32 if self.has_outputs else np.intp
        self.operation_count = sum(isinstance(node, ast.BinOp | ast.Call | ast.If) for node in ast.walk(function))
        self.function, self.namespace = function, namespace

    @functools.cached_property
    def decide_columns(self) -> Callable[[Array], Any]:
        function = copy.copy(self.function)
        function.body = [*function.body[:-1], ast.Return(convert_branches(function.body[-1]))]
        decide: Callable[[Array], Any] = execute_statements([function], self.namespace | COLUMN_HELPERS)["decide"]
        return decide

    def decide_rows(self, rows: Array, states: list[object]) -> Array:
        """The decision for each row of float32. A stateful policy has one of the `states` for each."""
        decisions = np.empty((len(rows), len(self.control_names)) if self.has_outputs else len(rows), self.dtype)
        if self.create_state is None and self.operation_count <= min(2 * len(rows), MAX_COLUMN_OPERATION_COUNT):
            for start in range(0, len(rows), CHUNK_ROW_COUNT):
                chunk = slice(start, start + CHUNK_ROW_COUNT)
                with np.errstate(all="ignore"):
                    columns = self.decide_columns(np.ascontiguousarray(rows[chunk].T))
                decisions[chunk] = np.stack(np.broadcast_arrays(*columns), -1) if self.has_outputs else columns
        elif len(rows):
            arguments = [states, rows.tolist()] if self.create_state else [rows.tolist()]
            decisions[:] = list(map(self.decide, *arguments))
        return decisions
