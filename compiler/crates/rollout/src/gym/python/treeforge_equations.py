"""A plant as nodes of a graph, and its serialization as `treeforge_equations::Equations`."""

import dataclasses
import json
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treeforge_graph import UNARY_FUNCTIONS, Evaluator, Node, list_nodes


class Variable(NamedTuple):
    """A value before the first step and after each step. `initial` depends on parameters and episode draws only."""

    initial: Node
    next: Node


@dataclasses.dataclass
class Equations:
    control_count: int
    # The key is the `state` leaf that holds the value before a step.
    states: dict[Node, Variable]
    inputs: list[Variable]
    reward: Node
    terminated: Node
    truncated: Node
    signals: dict[str, Node]

    def list_results(self) -> list[Node]:
        """What a step gives besides its states: the inputs, the reward, the two flags and the signals."""
        inputs = [variable.next for variable in self.inputs]
        return [*inputs, self.reward, self.terminated, self.truncated, *self.signals.values()]

    def list_roots(self) -> list[Node]:
        variables = [*self.states.values(), *self.inputs]
        return [*self.list_results(), *(node for variable in variables for node in variable)]

    def map_roots(self, replace: Callable[[Node], Node]) -> "Equations":
        """The equations with `replace(root)` for each root, without the states that no result then needs."""
        mapped = Equations(
            self.control_count,
            {leaf: Variable(*map(replace, variable)) for leaf, variable in self.states.items()},
            [Variable(*map(replace, variable)) for variable in self.inputs],
            replace(self.reward),
            replace(self.terminated),
            replace(self.truncated),
            {name: replace(node) for name, node in self.signals.items()},
        )
        live_nodes: set[Node] = set()
        roots = mapped.list_results()
        while nodes := list_nodes(roots, live_nodes.__contains__):
            live_nodes.update(nodes)
            roots = [mapped.states[node].next for node in nodes if node.operation == "state"]
        mapped.states = {leaf: variable for leaf, variable in mapped.states.items() if leaf in live_nodes}
        return mapped


class Serializer:
    """Numbers the operations. A value that depends on parameters alone becomes a column of the pool."""

    def __init__(self, equations: Equations) -> None:
        self.state_indices = {leaf: index for index, leaf in enumerate(equations.states)}
        self.operations: list[Any] = []
        self.indices: dict[Node, int] = {}
        self.tables: dict[tuple[float, ...], int] = {}
        self.columns: list[Node] = []
        self.row_tables: dict[tuple[Node, ...], int] = {}
        # The leaves of the step's draws and of the episode's, in the order of their indices.
        self.step_draws: list[Node] = []
        self.episode_draws: list[Node] = []
        for node in list_nodes(equations.list_roots(), lambda node: node.is_invariant):
            self.get_index(node)
        self.document = {
            "control_count": equations.control_count,
            "states": list(map(self.encode_variable, equations.states.values())),
            "inputs": list(map(self.encode_variable, equations.inputs)),
            "reward": self.get_index(equations.reward),
            "terminated": self.get_index(equations.terminated),
            "truncated": None if equations.truncated.high == 0 else self.get_index(equations.truncated),
            "signals": [{"name": name, "value": self.get_index(node)} for name, node in equations.signals.items()],
            "operations": self.operations,
            "tables": list(self.tables),
            "pool": {"column_count": len(self.columns), "values": []},
        }

    def encode_variable(self, variable: Variable) -> dict[str, int]:
        return {"initial": self.get_index(variable.initial), "next": self.get_index(variable.next)}

    def get_index(self, node: Node) -> int:
        if node not in self.indices:
            self.operations.append(self.encode_operation(node))
            self.indices[node] = len(self.operations) - 1
        return self.indices[node]

    def get_table_index(self, table: tuple[float, ...]) -> int:
        return self.tables.setdefault(table, len(self.tables))

    def encode_operation(self, node: Node) -> Any:
        operation = node.operation
        if node.is_constant:
            return {operation: node.attribute if math.isfinite(node.attribute) else str(node.attribute)}
        if node.is_invariant:
            self.columns.append(node)
            return {"column": len(self.columns) - 1}
        if operation == "step_index":
            return operation
        if operation in ("state", "control"):
            return {operation: self.state_indices[node] if operation == "state" else node.attribute}
        if not node.operands:
            draws = self.episode_draws if operation.startswith("episode") else self.step_draws
            draws.append(node)
            return {operation: len(draws) - 1}
        first = self.get_index(node.operands[0])
        if operation == "row_gather":
            if (entries := node.operands[1:]) not in self.row_tables:
                self.row_tables[entries] = len(self.columns)
                self.columns.extend(entries)
            return {operation: [self.row_tables[entries], len(entries), first]}
        if operation == "gather":
            return {operation: [self.get_table_index(node.attribute), first]}
        if operation == "interpolate":
            return {operation: [*map(self.get_table_index, node.attribute), first]}
        operands = list(map(self.get_index, node.operands))
        if operation == "select":
            return {operation: operands}
        return {"unary" if operation in UNARY_FUNCTIONS else "binary": [operation, *operands]}

    def compute_pool(self, parameters: Evaluator, row_count: int) -> Any:
        """The pool's rows. `parameters` has one sample for each."""
        pool = np.empty((len(self.columns), row_count), np.float32)
        with np.errstate(over="ignore"):
            for column, node in zip(pool, self.columns, strict=True):
                column[:] = parameters.evaluate(node)
        return pool.T


def encode_message(header: Any, values: Any = ()) -> bytes:
    """The `u32` length of a JSON `header`, the header, and the array `values` as `f32`, row by row."""
    text = json.dumps(header).encode()
    with np.errstate(over="ignore"):
        return struct.pack("=I", len(text)) + text + np.asarray(values, np.float32).tobytes()
