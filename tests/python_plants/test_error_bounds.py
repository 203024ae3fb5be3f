"""The bounds on rounding errors, within which a trace must agree with its plant."""

import unittest

import numpy as np
import tracing  # noqa: F401 (it makes the worker's modules importable)
from treeforge_comparison import EPSILON, compute_error_bounds
from treeforge_graph import Evaluator, Graph


class ErrorBoundTest(unittest.TestCase):
    def test_a_kink_does_not_hide_the_error_of_its_operand(self):
        graph = Graph()
        measurement, target = (graph.add_leaf("state", name) for name in ("measurement", "target"))
        difference = graph.apply("sub", target, measurement)
        values = {target: np.ones(17), measurement: 1 + EPSILON * np.linspace(-1, 1, 17)}
        roots = [graph.apply("abs", difference), *(graph.apply(name, difference, 0.0) for name in ("min", "max"))]
        for bound in compute_error_bounds(roots, Evaluator(values.get)):
            self.assertGreater(bound.min(), 0.5 * EPSILON)
