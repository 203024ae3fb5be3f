"""Recorded steps as the rows that `traced/comparison.rs` compares with the interpreter's results."""

from typing import Any

import numpy as np

from treeforge_equations import Equations, Serializer, encode_message
from treeforge_graph import COMPARISONS, PREDICATES, ROUNDINGS, Evaluator, Graph, Node, compute_operation, list_nodes
from treeforge_model import RecordedSteps, UntraceableError

EPSILON = float(np.finfo(np.float32).eps)
# A result may differ by this multiple of its rounding error bound, plus this fraction of its magnitude.
ERROR_BOUND_FACTOR = 8
RELATIVE_TOLERANCE = 1e-5
DISCONTINUOUS_OPERATIONS = (*PREDICATES, *COMPARISONS, *ROUNDINGS, "sign", "gather", "row_gather")


def compute_max_change(node: Node, values: list[Any], index: int, bound: Any) -> Any:
    """How far `node` moves if its operand at `index` moves by `bound`. At a kink, one direction alone may show none."""
    value, *shifted = (
        compute_operation(
            node.operation, node.attribute, [*values[:index], values[index] + shift, *values[index + 1 :]]
        )
        for shift in (0, bound, -bound)
    )
    return np.maximum(*(np.nan_to_num(np.abs(other - value)) for other in shifted))


def compute_error_bounds(roots: list[Node], evaluator: Evaluator) -> list[Any]:
    """First-order bounds on the error of `roots` in single precision, provided that no branch changes."""
    errors: dict[Node, Any] = {}
    for node in list_nodes(roots, lambda node: node.is_invariant):
        value = evaluator.evaluate(node)
        values = [evaluator.evaluate(operand) for operand in node.operands[:3]]
        bounds = [errors.get(item, EPSILON * np.abs(x)) for item, x in zip(node.operands, values, strict=False)]
        error = 0 if node.is_boolean else EPSILON * np.abs(value)
        if node.operation == "select":
            error = np.where(values[0] != 0, bounds[1], bounds[2])
        elif node.operation in ("mod", "rem"):
            error = bounds[0] + bounds[1] * (1 + np.abs(values[0] / values[1]))
        elif node.operation not in DISCONTINUOUS_OPERATIONS:
            for index, bound in enumerate(bounds):
                if not node.operands[index].is_integer or node.operation != "pow":
                    error = error + compute_max_change(node, values, index, bound)
            # The approximations of sine and cosine have an absolute error.
            error = error + EPSILON * (node.operation in ("sin", "cos"))
        errors[node] = error
    return [errors.get(root, 0) for root in roots]


class Comparison:
    """`equations` on some recorded `steps`, in double precision."""

    def __init__(self, equations: Equations, steps: RecordedSteps) -> None:
        self.equations, self.steps = equations, steps
        self.evaluator = Evaluator(self.read_leaf)
        self.next_states = Evaluator(steps.read_next_state)

    def read_leaf(self, leaf: Node) -> Any:
        if leaf.operation == "step_index":
            return self.steps.step_indices.astype(float)
        is_carried = isinstance(leaf.attribute, Node)
        return self.evaluator.evaluate(leaf.attribute) if is_carried else self.steps.read_leaf(leaf)

    def read_next_state(self, leaf: Node) -> Any:
        return self.next_states.evaluate(leaf.attribute if isinstance(leaf.attribute, Node) else leaf)

    def stack_columns(self, columns: Any) -> Any:
        count = len(self.steps.seeds)
        return np.array([np.broadcast_to(column, count) for column in columns], float).reshape(-1, count).T

    def compute_deviations(self) -> tuple[Any, Any, Any]:
        """The expected next states and results, their tolerances, and whether double precision exceeds those."""
        equations, evaluate = self.equations, self.evaluator.evaluate
        roots = [*(variable.next for variable in equations.states.values()), *equations.list_results()]
        with np.errstate(all="ignore"):
            expected = np.hstack([self.stack_columns(map(self.read_next_state, equations.states)), self.steps.results])
            # Single precision cannot follow an episode that has diverged this far.
            expected[(np.abs(expected) > 1e18).any(1)] = np.nan
            magnitudes = np.nan_to_num(np.abs(expected))
            tolerances = RELATIVE_TOLERANCE * (magnitudes + 0.1 * np.median(magnitudes, 0)) + 1e-30
            bounds = self.stack_columns(compute_error_bounds(roots, self.evaluator))
            tolerances += ERROR_BOUND_FACTOR * np.nan_to_num(bounds, posinf=0)
            is_close = np.abs(self.stack_columns(map(evaluate, roots)) - expected) <= tolerances
        return expected, tolerances, ~(is_close | np.isnan(expected))

    def encode_rows(self, graph: Graph, serializer: Serializer) -> bytes:
        """A row holds the states, controls and draws; the expected values; their tolerances; and whether double
        precision reproduces the step."""
        equations, evaluate = self.equations, self.evaluator.evaluate
        controls = [graph.add_leaf("control", index) for index in range(equations.control_count)]
        arguments = self.stack_columns(map(evaluate, [*equations.states, *controls, *serializer.step_draws]))
        expected, tolerances, is_wrong = self.compute_deviations()
        header = {
            "steps": np.transpose([self.steps.seeds, self.steps.step_indices]).tolist(),
            "state_names": list(map(format_state, equations.states)),
        }
        return encode_message(header, np.hstack([arguments, expected, tolerances, ~is_wrong.any(1, keepdims=True)]))

    def check_precision(self) -> None:
        """Rejects a state whose increments single precision loses, if their sum affects the inputs or the reward.

        Each single step of such a state is within its tolerance.
        """
        results = self.equations.list_results()[: len(self.equations.inputs) + 1]
        for leaf, variable in self.equations.states.items():
            values = self.evaluator.evaluate(leaf)
            with np.errstate(all="ignore"):
                increments = np.abs(self.evaluator.evaluate(variable.next) - values)
                is_changed = increments > 0
                if not is_changed.any() or np.mean((increments < EPSILON * np.abs(values))[is_changed]) < 0.9:
                    continue
                drift = increments.mean() * (self.steps.step_indices.max() + 1)
                shifted = Evaluator(self.read_leaf)
                shifted.values[leaf] = values + drift
                before, after = (self.stack_columns(map(item.evaluate, results)) for item in (self.evaluator, shifted))
                if (np.abs(after - before).mean(0) > 0.01 * before.std(0) + 1e-30).any():
                    raise UntraceableError(
                        f"{format_state(leaf)} changes by too little in a step for single precision",
                        "store its deviation from a nominal value instead",
                    )


def format_state(leaf: Node) -> str:
    key = leaf.attribute
    return f"{key.operation} of {format_state(key.operands[0])}" if isinstance(key, Node) else f"`{key}`"
