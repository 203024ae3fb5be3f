"""Propositional reasoning about conditions, with binary decision diagrams whose variables are the comparisons."""

import itertools

from treeforge_graph import Graph, Node, list_nodes

FALSE, TRUE = 0, 1
# An operation that needs more steps than this gives a new variable, about which nothing is known.
# The limit falls once the diagrams are many, which keeps the time linear in the number of operations.
MAX_STEPS_PER_OPERATION, REDUCED_STEPS_PER_OPERATION = 500, 16
MAX_COMBINATIONS_AT_FULL_LIMIT = 20_000


class DiagramTooLargeError(Exception):
    pass


class Logic:
    """Builds conditions. Equivalent ones give the same node, and a contradiction gives the constant 0."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Each diagram's top variable and its diagrams for true and false. Newer variables are nearer the top.
        self.triples = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]
        self.triple_indices: dict[tuple[int, int, int], int] = {}
        self.combinations: dict[tuple[int, int, int], int] = {}
        self.variables = itertools.count()
        self.diagrams = {graph.zero: FALSE, graph.one: TRUE}
        self.canonical_nodes = {FALSE: graph.zero, TRUE: graph.one}
        self.orderings: dict[tuple[Node, ...], int] = {}
        # For each node, that it equals one of the constants with which it has been compared.
        self.equalities: dict[Node, int] = {}
        self.remaining_steps = 0

    def intern_triple(self, variable: int, if_true: int, if_false: int) -> int:
        if if_true == if_false:
            return if_true
        triple = (variable, if_true, if_false)
        if triple not in self.triple_indices:
            self.triple_indices[triple] = len(self.triples)
            self.triples.append(triple)
        return self.triple_indices[triple]

    def add_variable(self) -> int:
        return self.intern_triple(next(self.variables), TRUE, FALSE)

    def expand(self, condition: int, if_true: int, if_false: int) -> int:
        if condition <= TRUE or if_true == if_false:
            return if_true if condition else if_false
        if (if_true, if_false) == (TRUE, FALSE):
            return condition
        key = (condition, if_true, if_false)
        if key not in self.combinations:
            self.remaining_steps -= 1
            if self.remaining_steps < 0:
                raise DiagramTooLargeError
            a, b, c = self.triples[condition], self.triples[if_true], self.triples[if_false]
            top = max(a[0], b[0], c[0])
            a = a if a[0] == top else (top, condition, condition)
            b = b if b[0] == top else (top, if_true, if_true)
            c = c if c[0] == top else (top, if_false, if_false)
            branches = self.expand(a[1], b[1], c[1]), self.expand(a[2], b[2], c[2])
            self.combinations[key] = self.intern_triple(top, *branches)
        return self.combinations[key]

    def combine(self, condition: int, if_true: int, if_false: int) -> int:
        is_reduced = len(self.combinations) > MAX_COMBINATIONS_AT_FULL_LIMIT
        self.remaining_steps = REDUCED_STEPS_PER_OPERATION if is_reduced else MAX_STEPS_PER_OPERATION
        try:
            return self.expand(condition, if_true, if_false)
        except DiagramTooLargeError:
            return self.combinations.setdefault((condition, if_true, if_false), self.add_variable())

    def build_diagram(self, node: Node) -> int:
        operation = node.operation
        if operation in ("not", "and", "or", "select") and all(item.is_boolean for item in node.operands):
            first, *others = map(self.get_diagram, node.operands)
            branches = {"not": [FALSE, TRUE], "and": [*others, FALSE], "or": [TRUE, *others], "select": others}
            return self.combine(first, *branches[operation])
        if operation in ("less", "less_equal"):
            pair = node.operands if operation == "less" else node.operands[::-1]
            variable = self.orderings.setdefault(pair, self.add_variable())
            return variable if operation == "less" else self.combine(variable, FALSE, TRUE)
        if operation == "not_equal":
            return self.combine(self.get_diagram(self.graph.apply("equal", *node.operands)), FALSE, TRUE)
        variable = self.add_variable()
        if operation == "equal" and node.operands[1].is_constant:
            earlier = self.equalities.get(node.operands[0], FALSE)
            self.equalities[node.operands[0]] = self.combine(earlier, TRUE, variable)
            return self.combine(earlier, FALSE, variable)
        return variable

    def get_diagram(self, root: Node) -> int:
        if root not in self.diagrams:
            for node in list_nodes([root], lambda node: node in self.diagrams or not node.is_boolean):
                if node not in self.diagrams:
                    self.diagrams[node] = self.build_diagram(node)
        return self.diagrams[root]

    def apply(self, operation: str, *operands: Node) -> Node:
        """`operation` is `not`, `and`, `or` or `select`, of boolean `operands`."""
        node = self.graph.apply(operation, *operands)
        return self.canonical_nodes.setdefault(self.get_diagram(node), node)

    def are_exclusive(self, a: Node, b: Node) -> bool:
        return self.combine(self.get_diagram(a), self.get_diagram(b), FALSE) == FALSE

    def decide(self, condition: Node, assumption: Node) -> bool | None:
        """The value of `condition` wherever `assumption` holds, if that is known."""
        if self.combine(self.get_diagram(condition), FALSE, self.get_diagram(assumption)) == FALSE:
            return True
        return False if self.are_exclusive(condition, assumption) else None

    def restrict(self, node: Node, assumption: Node) -> Node:
        """A node that equals `node` wherever `assumption` holds, without the outer selects that it decides."""
        while node.operation == "select" and (value := self.decide(node.operands[0], assumption)) is not None:
            node = node.operands[1 if value else 2]
        if node.is_boolean and (value := self.decide(node, assumption)) is not None:
            return self.graph.add_constant(value)
        return node

    def separate(self, path: Node, other_path: Node) -> Node:
        """A short condition that holds on `path` and not on `other_path`, which exclude each other."""
        conjuncts, pending = [], [path]
        while pending:
            if (node := pending.pop()).operation == "and":
                pending.extend(node.operands)
            elif not self.decide(node, other_path):
                conjuncts.append(node)
        condition = self.graph.one
        for node in conjuncts:
            if self.are_exclusive(node, other_path):
                return node
            condition = self.apply("and", condition, node)
        return condition
