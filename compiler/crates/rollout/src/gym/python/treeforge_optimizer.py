"""Passes that reduce the operations of a step. Some change its rounding."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from treeforge_equations import Equations, Variable
from treeforge_graph import CONTROL, PARAMETER, ROUNDINGS, STATE, STEP_INDEX, Evaluator, Graph, Node, list_nodes

MAX_SCHEDULE_STEPS = 100_000
# The most operations that are evaluated one step at a time, to tabulate states other than counters.
MAX_SCHEDULE_OPERATIONS = 100_000
EXPENSIVE_FUNCTIONS = ("sin", "cos", "tan", "exp", "log", "tanh")


def optimize(graph: Graph, equations: Equations, pool: Evaluator, max_steps: int, action_count: int) -> Equations:
    """`pool` has one sample for each row of the pool. `action_count` is 0 for continuous outputs."""
    actions = Evaluator(lambda _: np.arange(action_count, dtype=float))

    def fold_constant(node: Node) -> Node:
        if node.dependencies == PARAMETER or (node.dependencies == CONTROL and action_count):
            values = np.ravel((pool if node.is_invariant else actions).evaluate(node))
            if (values == values[0]).all():
                return graph.add_constant(values[0])
        return node

    equations = rewrite_nodes(graph, equations.map_roots(lambda node: node), fold_constant)
    if max_steps <= MAX_SCHEDULE_STEPS:
        equations = fold_schedule(graph, equations, max_steps)
    for _ in range(2):
        equations = equations.map_roots(Reassociator(graph, equations).replacements.__getitem__)
    return carry_functions(graph, equations)


def rewrite_nodes(graph: Graph, equations: Equations, replace: Callable[[Node], Node]) -> Equations:
    """Applies `replace` to every node, after its operands have been replaced."""
    replacements: dict[Node, Node] = {}
    for node in list_nodes(equations.list_roots()):
        replacements[node] = replace(graph.replace_operands(node, [replacements[item] for item in node.operands]))
    return equations.map_roots(replacements.__getitem__)


def find_scheduled_nodes(equations: Equations, leaves: set[Node]) -> set[Node]:
    """The nodes that depend only on the step index and on the states in `leaves`."""
    scheduled: set[Node] = set()
    for node in list_nodes(equations.list_roots()):
        is_source = node in leaves or node.dependencies in (0, STEP_INDEX)
        if is_source or (node.operands and scheduled.issuperset(node.operands)):
            scheduled.add(node)
    return scheduled


def tabulate_states(equations: Equations, max_steps: int, dtype: Any) -> dict[Node, Any]:
    """The value at each step of every state that is the same in all episodes."""
    states = {leaf: variable for leaf, variable in equations.states.items() if variable.initial.is_constant}
    while True:
        scheduled = find_scheduled_nodes(equations, set(states))
        if all(variable.next in scheduled for variable in states.values()):
            break
        states = {leaf: variable for leaf, variable in states.items() if variable.next in scheduled}
    tables = {}
    for leaf, (initial, following) in states.items():
        if following.operation == "add" and following.operands[0] is leaf and following.operands[1].is_constant:
            terms = [initial.attribute] + [following.operands[1].attribute] * (max_steps - 1)
            tables[leaf] = np.cumsum(terms, dtype=float if following.is_integer else dtype).astype(float)
    others = {leaf: variable for leaf, variable in states.items() if leaf not in tables}
    if not others or len(list_nodes(item.next for item in others.values())) * max_steps > MAX_SCHEDULE_OPERATIONS:
        return tables
    tables |= {leaf: np.full(max_steps, variable.initial.attribute) for leaf, variable in others.items()}
    step = 0
    evaluator = Evaluator(lambda leaf: tables[leaf][step] if leaf in tables else float(step), dtype)
    for step in range(max_steps - 1):
        evaluator.values.clear()
        for leaf, variable in others.items():
            tables[leaf][step + 1] = evaluator.evaluate(variable.next)
    return tables


def list_disjuncts(node: Node) -> list[Node]:
    return [node] if node.operation != "or" else [item for part in node.operands for item in list_disjuncts(part)]


def fold_schedule(graph: Graph, equations: Equations, max_steps: int, dtype: Any = float) -> Equations:
    """Replaces what depends on time alone by tables. A clock such as `t += 0.1` then keeps the plant's `dtype`."""
    tables = tabulate_states(equations, max_steps, dtype)
    scheduled = find_scheduled_nodes(equations, set(tables))
    evaluator = Evaluator(lambda leaf: tables.get(leaf, np.arange(max_steps, dtype=float)), dtype)
    step_count = max_steps
    for node in list_disjuncts(equations.terminated) + list_disjuncts(equations.truncated):
        if node in scheduled and (steps := np.flatnonzero(evaluator.evaluate(node))).size:
            step_count = min(step_count, int(steps[0]) + 1)
    step_index = graph.add_leaf("step_index", step_count, (0, step_count - 1, True))
    replacements: dict[Node, Node] = {}

    def get_replacement(node: Node) -> Node:
        if node not in replacements:
            values = np.broadcast_to(evaluator.evaluate(node), max_steps)[:step_count]
            changes = np.flatnonzero(values[1:] != values[:-1]) + 1
            if len(changes) == 1:
                is_reached = graph.apply("less_equal", float(changes[0]), step_index)
                replacements[node] = graph.apply("select", is_reached, values[-1], values[0])
            else:
                replacements[node] = graph.look_up(step_index, values.tolist() if len(changes) else values[:1].tolist())
        return replacements[node]

    for node in list_nodes(equations.list_roots()):
        if node.is_invariant:
            replacements[node] = node
        elif node not in scheduled:
            replacements[node] = graph.replace_operands(node, list(map(get_replacement, node.operands)))
    if equations.truncated in scheduled and not np.ravel(evaluator.evaluate(equations.truncated))[:-1].any():
        # The step limit ends the episode at the same step.
        equations = dataclasses.replace(equations, truncated=graph.zero)
    return equations.map_roots(get_replacement)


class Reassociator:
    """Flattens sums and products, so that their constants and parameters combine into one operand."""

    def __init__(self, graph: Graph, equations: Equations) -> None:
        self.graph = graph
        nodes = list_nodes(equations.list_roots())
        self.use_counts = Counter([*equations.list_roots(), *(item for node in nodes for item in node.operands)])
        # A product with a reciprocal can fall just below the integer that the quotient is.
        self.rounded_nodes = {node.operands[0] for node in nodes if node.operation in (*ROUNDINGS, "mod")}
        self.rounded_nodes |= {item for node in nodes if node.operation.endswith("equal") for item in node.operands}
        self.replacements: dict[Node, Node] = {}
        # Each sum's terms and each product's factors, as (coefficient or exponent, replaced node).
        self.terms: dict[Node, list[tuple[float, Node]]] = {}
        self.factors: dict[Node, list[tuple[int, Node]]] = {}
        for node in nodes:
            self.replacements[node] = self.rewrite_node(node)

    def rewrite_node(self, node: Node) -> Node:
        graph, operation = self.graph, node.operation
        operands = [self.replacements[operand] for operand in node.operands]
        if node.is_invariant or (operation == "div" and node in self.rounded_nodes):
            return graph.replace_operands(node, operands)
        if operation in ("add", "sub"):
            left, right = map(self.list_terms, node.operands)
            self.terms[node] = left + scale_terms(right, 1 if operation == "add" else -1)
            return self.build_sum(self.terms[node])
        if operation == "pow" and operands[1].is_constant and operands[1].attribute in (-2, -1, 3, 4):
            exponent = int(operands[1].attribute)
            power = graph.apply("mul", *[graph.apply("pow", operands[0], abs(exponent) // 2)] * 2)
            power = graph.apply("mul", power, operands[0]) if exponent % 2 else power
            return power if exponent > 0 else graph.apply("div", 1, power)
        if operation in ("mul", "div", "neg"):
            return self.rewrite_product(node)
        if operation == "cos" and operands[0].operation == "add" and operands[0].operands[1].attribute == -math.pi / 2:
            return graph.apply("sin", operands[0].operands[0])
        return graph.replace_operands(node, operands)

    def rewrite_product(self, node: Node) -> Node:
        factors = self.list_factors(node.operands[0])
        if node.operation == "neg":
            factors = [*factors, (1, self.graph.add_constant(-1))]
        else:
            sign = 1 if node.operation == "mul" else -1
            factors = factors + [(sign * exponent, item) for exponent, item in self.list_factors(node.operands[1])]
        self.factors[node] = factors
        coefficient = self.multiply_factors([factor for factor in factors if factor[1].is_constant]).attribute
        parameters = [factor for factor in factors if factor[1].dependencies == PARAMETER]
        varying = [factor for factor in factors if not factor[1].is_invariant]
        if parameters or all(exponent < 0 for exponent, _ in varying):
            varying.append((1, self.multiply_factors([factor for factor in factors if factor[1].is_invariant])))
            coefficient = 1
        self.terms[node] = [(coefficient, self.multiply_factors(varying))]
        # A coefficient costs nothing inside a sum whose varying terms all have one.
        for operand in node.operands:
            terms = self.list_terms(operand)
            is_free = abs(coefficient) == 1 or all(abs(weight) != 1 or item.is_invariant for weight, item in terms)
            if is_free and operand not in self.factors and varying == [(1, self.replacements[operand])]:
                self.terms[node] = scale_terms(terms, coefficient)
        return self.build_sum(self.terms[node])

    def list_terms(self, node: Node) -> list[tuple[float, Node]]:
        return (self.use_counts[node] == 1 and self.terms.get(node)) or [(1, self.replacements[node])]

    def list_factors(self, node: Node) -> list[tuple[int, Node]]:
        return (self.use_counts[node] == 1 and self.factors.get(node)) or [(1, self.replacements[node])]

    def multiply_factors(self, factors: list[tuple[int, Node]]) -> Node:
        product = self.graph.one
        for exponent, node in sorted(factors, key=lambda factor: (-factor[0], factor[1].index)):
            product = self.graph.apply("mul" if exponent > 0 else "div", product, node)
        return product

    def build_sum(self, terms: list[tuple[float, Node]]) -> Node:
        """Keeps the order of the terms, except that those with one coefficient, and the invariant ones, are grouped."""
        graph = self.graph
        groups: dict[Any, list[tuple[float, Node]]] = {}
        for index, (weight, node) in enumerate(terms):
            key = "invariant" if node.is_invariant else ("unit", index) if abs(weight) == 1 else abs(weight)
            groups.setdefault(key, []).append((weight, node))
        parts = []
        for key, group in groups.items():
            if key == "invariant":
                products = (graph.apply("mul", node, weight) for weight, node in group)
                parts.append((1.0, reduce(lambda a, b: graph.apply("add", a, b), products)))
            elif isinstance(key, tuple):
                parts.extend(group)
            else:
                weight = max(weight for weight, _ in group)
                inner = self.add_signed([(1 if other == weight else -1, node) for other, node in group])
                parts.append((1.0, graph.apply("mul", inner, weight)))
        return self.add_signed(parts)

    def add_signed(self, terms: list[tuple[float, Node]]) -> Node:
        first = next((index for index, (sign, _) in enumerate(terms) if sign > 0), None)
        result = self.graph.zero if first is None else terms[first][1]
        for index, (sign, node) in enumerate(terms):
            if index != first:
                result = self.graph.apply("add" if sign > 0 else "sub", result, node)
        return result


def scale_terms(terms: list[tuple[float, Node]], factor: float) -> list[tuple[float, Node]]:
    return [(weight * factor, node) for weight, node in terms]


def carry_functions(graph: Graph, equations: Equations) -> Equations:
    """Makes a state of `f(state)` where the step also computes `f(next state)`. The new leaf's key is `f(state)`."""
    live_nodes = set(list_nodes(equations.list_roots()))
    states = dict(equations.states)
    leaves = {}
    for node in sorted(live_nodes, key=lambda node: node.index):
        if node.operation in EXPENSIVE_FUNCTIONS and node.dependencies == STATE and node.operands[0] in states:
            variable = Variable(*(graph.apply(node.operation, item) for item in states[node.operands[0]]))
            if variable.next in live_nodes:
                leaves[node] = graph.add_leaf("state", node)
                states[leaves[node]] = variable
    replacements: dict[Node, Node] = {}
    equations = dataclasses.replace(equations, states=states)
    for node in list_nodes(equations.list_roots()):
        operands = [replacements[operand] for operand in node.operands]
        replacements[node] = leaves.get(node) or graph.replace_operands(node, operands)
    return equations.map_roots(replacements.__getitem__)
