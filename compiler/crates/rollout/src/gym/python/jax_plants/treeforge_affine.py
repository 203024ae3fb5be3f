"""Collapses affine computations, such as the Runge-Kutta stages of a linear plant, into weighted sums."""

import math
from functools import partial, reduce
from typing import TypeAlias

from treeforge_equations import Equations
from treeforge_graph import STEP_INDEX, Graph, Node, list_nodes

MAX_TERM_COUNT = 24
# A weight this close to 1 is stored as its difference from 1, since `f32` would lose a slow rate of decay.
NEAR_UNIT_DISTANCE = 0.01
# The weight of each term. The node 1 carries the constant.
Form: TypeAlias = dict[Node, float]


def list_weighted_operands(node: Node) -> list[tuple[float, Node]]:
    """Empty unless `node` is an affine function of its operands that a step computes in floating point."""
    if node.is_invariant or node.is_integer or not node.operands:
        return []
    a, b = node.operands[0], node.operands[-1]
    if node.operation in ("add", "sub"):
        return [(1, a), (1 if node.operation == "add" else -1, b)]
    if node.operation in ("mul", "div") and b.is_constant and 0 < abs(b.attribute) < math.inf:
        return [(b.attribute if node.operation == "mul" else 1 / b.attribute, a)]
    return [(-1, a)] if node.operation == "neg" else []


def split_terms(form: Form) -> list[tuple[float, Node]]:
    """The terms in the order of their summation, with those of unit weight last."""
    terms = []
    for node, weight in form.items():
        is_near_unit = 0 < abs(weight - 1) < NEAR_UNIT_DISTANCE and not node.is_invariant
        terms += [(weight - 1, node), (1.0, node)] if is_near_unit else [(weight, node)] * (weight != 0)
    return sorted(terms, key=lambda term: (abs(term[0]) == 1, term[1].index))


def count_sum_operations(form: Form) -> int:
    return sum(1 if abs(weight) == 1 or node.is_invariant else 2 for weight, node in split_terms(form)) - 1


def build_sum(graph: Graph, terms: list[tuple[float, Node]]) -> Node:
    """Terms that depend only on parameters or only on time come first, so that each group becomes one operand."""
    add = partial(graph.apply, "add")
    groups: tuple[list[Node], ...] = [], [], []
    for weight, node in terms:
        group = 0 if node.is_invariant else 1 if node.dependencies == STEP_INDEX else 2
        groups[group].append(graph.apply("mul", node, weight))
    return reduce(add, [reduce(add, groups[1], graph.zero), *groups[2]], reduce(add, groups[0], graph.zero))


def compute_forms(graph: Graph, nodes: list[Node]) -> dict[Node, Form | None]:
    """Each affine node in terms of the other nodes; None if it has too many terms."""
    forms: dict[Node, Form | None] = {}
    for node in filter(list_weighted_operands, nodes):
        form: Form | None = {}
        for weight, operand in list_weighted_operands(node):
            part = forms.get(operand, {graph.one: operand.attribute} if operand.is_constant else {operand: 1.0})
            if part is None or form is None:
                form = None
            else:
                form |= {term: form.get(term, 0) + weight * factor for term, factor in part.items()}
        is_usable = form is not None and len(form) <= MAX_TERM_COUNT and all(abs(x) < 1e30 for x in form.values())
        forms[node] = form if is_usable else None
    return forms


def list_regions(nodes: list[Node]) -> list[list[Node]]:
    """The connected components of `nodes`."""
    regions = {node: [node] for node in nodes}
    for node in nodes:
        for operand in node.operands:
            if operand in regions and regions[operand] is not regions[node]:
                smaller, larger = sorted([regions[node], regions[operand]], key=len)
                larger += smaller
                regions.update(dict.fromkeys(smaller, larger))
    return list({id(region): region for region in regions.values()}.values())


def collapse_affine_regions(graph: Graph, equations: Equations) -> Equations:
    """Rewrites each connected set of affine operations whose results take fewer operations as separate sums."""
    nodes = list_nodes(equations.list_roots())
    forms = compute_forms(graph, nodes)
    results = {*equations.list_roots(), *(operand for node in nodes if node not in forms for operand in node.operands)}
    sums: dict[Node, Form] = {}
    for region in list_regions(list(forms)):
        if all(forms[node] is not None for node in region):
            region_sums = {node: forms[node] or {} for node in region if node in results}
            # Fused instructions make a small saving worthless, and the original order keeps the plant's rounding.
            if sum(map(count_sum_operations, region_sums.values())) < 0.7 * len(region):
                sums |= region_sums
    replacements: dict[Node, Node] = {graph.one: graph.one}
    for node in nodes:
        if node in sums:
            terms = [(weight, replacements[term]) for weight, term in split_terms(sums[node])]
            replacements[node] = build_sum(graph, terms)
        else:
            replacements[node] = graph.replace_operands(node, [replacements[operand] for operand in node.operands])
    return equations.map_roots(replacements.__getitem__)
