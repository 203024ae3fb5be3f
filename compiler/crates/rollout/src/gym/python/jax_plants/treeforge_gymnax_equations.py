"""The step of a gymnax plant as nodes of a graph, and the names that those reveal."""

import dataclasses
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
from treeforge_gymnax_functions import PlantFunctions, Transition, is_key_array
from treeforge_jax_arithmetic import build_array
from treeforge_jax_random import RandomElement
from treeforge_jaxpr import MAX_OPERATION_COUNT, Importer

from treeforge_graph import BOOLEAN, CONTROL, UNBOUNDED, Bounds, Graph, Node, list_nodes

# Every worker finds the names, so longer loops are skipped there.
MAX_NAMING_LOOP_OPERATIONS = 10_000
NAMED_FUNCTIONS = ("sin", "cos", "tanh", "log", "abs")


@dataclasses.dataclass(frozen=True)
class Column:
    """The attribute of a leaf: a number of the flat state. The inputs follow the state in a row of the pool."""

    index: int
    name: str

    def __str__(self) -> str:
        return self.name


def get_type_bounds(dtype: Any) -> Bounds:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return (limits.min, limits.max, True) if dtype.itemsize <= 2 else (limits.min and -math.inf, math.inf, True)
    return BOOLEAN if dtype.kind == "b" else UNBOUNDED


class ImportedStep:
    """The numbers of the state at `changing_indices` are `state` leaves, and the others are parameters."""

    def __init__(
        self,
        functions: PlantFunctions,
        changing_indices: Collection[int] = (),
        output_ranges: Sequence[tuple[float, float]] = (),
        max_loop_operations: int = MAX_OPERATION_COUNT,
    ) -> None:
        graph = self.graph = Graph()
        self.importer = Importer(graph, max_loop_operations)
        self.importer.add_operations(sum(array.size for array in functions.flat_state_types))
        self.names = functions.list_state_names()
        self.leaves: list[Node] = []
        arguments = list(map(self.importer.convert_constant, functions.parameters))
        for array in functions.flat_state_types:
            first = len(self.leaves)
            for index in range(first, first + array.size):
                operation = "state" if index in changing_indices else "parameter"
                bounds = get_type_bounds(array.dtype)
                self.leaves.append(graph.add_leaf(operation, Column(index, self.names[index]), bounds))
            arguments.append(build_array(self.leaves[first:], array.shape))
        if functions.writer.actions:
            control_bounds: list[Bounds] = [(0, len(functions.writer.actions) - 1, True)]
        else:
            control_bounds = [(*limits, False) for limits in output_ranges] or [UNBOUNDED] * functions.control_count
        self.controls = [graph.add_leaf("control", index, bounds) for index, bounds in enumerate(control_bounds)]
        arguments.append(build_array(self.controls, [len(self.controls)]))
        *state, inputs, reward, terminated, truncated, signals = self.importer.import_jaxpr(
            functions.step_jaxpr, arguments
        )
        next_state = [node for array in state for node in array.flat]
        self.transition = Transition(next_state, list(inputs), reward[()], terminated[()], truncated[()], list(signals))

    def find_changing_indices(self) -> set[int]:
        return {index for index, node in enumerate(self.transition.state) if node is not self.leaves[index]}


def is_noise(node: Node) -> bool:
    leaves = [item for item in list_nodes([node]) if not item.operands and not item.is_constant]
    return all(isinstance(leaf.attribute, RandomElement) for leaf in leaves)


def describe_node(node: Node, field_names: dict[Node, str], depth: int = 6) -> str | None:
    """A name for a field of the state, or for a simple function of fields."""
    if node in field_names or not depth:
        return field_names.get(node)
    operands = [operand for operand in node.operands if not operand.is_constant]
    names = [describe_node(operand, field_names, depth - 1) for operand in operands]
    if node.operation in ("add", "sub") and len(operands) == 2:
        if node.operation == "sub" and all(names):
            return f"{names[0]}_minus_{names[1]}"
        return next((name for name, other in zip(names, operands[::-1], strict=True) if name and is_noise(other)), None)
    if len(names) != 1 or not names[0]:
        return None
    if node.operation in NAMED_FUNCTIONS:
        return f"{node.operation}_{names[0].removesuffix('_scaled')}"
    if node.operation in ("add", "sub", "mul", "neg") or (node.operation == "div" and node.operands[1].is_constant):
        return names[0].removesuffix("_scaled") + "_scaled"
    return names[0] if node.operation in ("min", "max") else None


def suggest_names(functions: PlantFunctions) -> tuple[list[str | None], list[str | None]]:
    """A name for each input that shows a field of the state, and for each output that a field stores."""
    step = ImportedStep(functions, max_loop_operations=MAX_NAMING_LOOP_OPERATIONS)
    arrays = [array for array in functions.flat_state_types[:-2] for _ in range(array.size)]
    field_names: dict[Node, str] = {}
    commands: dict[Node, str] = {}
    for node, name, array in zip(step.transition.state, step.names, arrays, strict=False):
        if node.is_constant or is_key_array(array) or jax.tree_util.treedef_is_leaf(functions.state_tree):
            continue
        field_names.setdefault(node, name)
        if node.dependencies == CONTROL and array.size == 1:
            control, *others = (item for item in list_nodes([node]) if item.operation == "control")
            if not others:
                commands.setdefault(control, re.sub("^(last|prev|previous)_|_(cmd|command)$", "", name) + "_command")
    return [describe_node(node, field_names) for node in step.transition.inputs], list(map(commands.get, step.controls))
