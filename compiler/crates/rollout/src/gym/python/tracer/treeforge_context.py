"""The state of the one trace that runs at a time: its graph, the current path condition, and its traps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treeforge_graph import Evaluator, Graph, Node
from treeforge_logic import Logic
from treeforge_model import UntraceableError

MAX_INTEGER_CASES = 130
MAX_STATEMENTS = 50_000
MAX_NODES = 300_000
MAX_LIBRARY_BRANCHES = 1000


class Trap(NamedTuple):
    """A condition under which the equations do not describe the step."""

    condition: Node
    cause: str


class Draw(NamedTuple):
    """One call of a random generator."""

    # The key of the generator's recorded states.
    source: Any
    path: Node
    leaves: list[Node]
    # Takes a real generator and the values of `arguments`, makes the same call, and returns the values of `leaves`.
    replay: Callable[..., Any]
    arguments: list[Node]


class Context:
    def start(self, graph: Graph, samples: Evaluator, draws: list[Draw]) -> None:
        """`samples` evaluates nodes on recorded steps, for which it reads the list `draws` that the trace fills."""
        self.graph, self.samples, self.draws = graph, samples, draws
        self.logic = Logic(graph)
        self.path = graph.one
        self.traps: list[Trap] = []
        # The integers that the current path has fixed.
        self.assumed_values: dict[Node, int] = {}
        # The file and line that the interpreter is at, in the user's own code if any is running.
        self.location: str | None = None
        # Whether a `try` could catch an arithmetic error, where the equations would carry on with infinity or NaN.
        self.is_in_try = False
        self.statement_count = self.library_branch_count = 0

    def count_library_branch(self) -> None:
        """Library code is run again for each outcome of a comparison, so one that sorts has factorially many paths."""
        self.library_branch_count += 1
        if self.library_branch_count > MAX_LIBRARY_BRANCHES:
            cause = f"library functions branch over {MAX_LIBRARY_BRANCHES} times on values that differ between steps"
            raise UntraceableError(cause, "use `numpy.where`, `numpy.sort` or `numpy.argmax`")

    def count_statement(self) -> None:
        self.statement_count += 1
        if self.statement_count > MAX_STATEMENTS or len(self.graph.nodes) > MAX_NODES:
            cause = f"a step takes over {MAX_STATEMENTS} statements or {MAX_NODES} operations on all its paths"
            raise UntraceableError(cause, "use fewer substeps, or smaller arrays")

    def decide(self, condition: Node) -> bool | None:
        return self.logic.decide(condition, self.path)

    def sample(self, node: Node) -> Any:
        """The values of `node` in the recorded steps that take the current path."""
        path, values = np.broadcast_arrays(*np.atleast_1d(*map(self.samples.evaluate, (self.path, node))))
        return values[path != 0]

    def is_sampled(self, condition: Node) -> bool:
        return bool(self.sample(condition).any())

    def add_trap(self, condition: Node, error: UntraceableError) -> None:
        """Excludes `condition` from the trace. Raises `error` if a recorded step meets it."""
        error.location = error.location or self.location
        if self.decide(condition) is False:
            return
        if self.is_sampled(condition):
            raise error
        # A message lists only the first few, and a whole path is likelier to be reached than a failed bounds check.
        index = 0 if condition is self.graph.one else len(self.traps)
        self.traps.insert(index, Trap(self.logic.apply("and", self.path, condition), str(error)))

    def require(self, condition: Node, cause: str) -> None:
        self.add_trap(self.logic.apply("not", condition), UntraceableError(cause))

    def list_integers(self, node: Node) -> range:
        """The values that `node` can have, or else those near its recorded ones. Any other one traps."""
        low, high = node.low, node.high
        if not high - low < MAX_INTEGER_CASES:
            values = self.sample(node)
            if values.size and (width := values.max() - values.min() + 1) < MAX_INTEGER_CASES:
                # A search runs far more steps, and finds rarer values.
                margin = 0 if node.is_invariant else min(width, (MAX_INTEGER_CASES - width) // 2)
                low, high = max(low, values.min() - margin), min(high, values.max() + margin)
        if not high - low < MAX_INTEGER_CASES:
            raise UntraceableError(
                f"an integer with over {MAX_INTEGER_CASES} possible values selects what code runs",
                "use it only in arithmetic, or as the index of a list or array of numbers",
            )
        low, high = int(np.ceil(low)), int(high)
        clamped = self.graph.apply("min", self.graph.apply("max", self.graph.apply("floor", node), low), high)
        if clamped is not node:
            self.require(self.graph.apply("equal", node, clamped), f"an integer is outside {low} to {high}")
        return range(low, high + 1)


context = Context()
