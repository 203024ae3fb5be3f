"""The tracer alone: its equations, in double precision, against steps of the real plant."""

import os
import random
import tempfile
import unittest
from pathlib import Path

import engineering
import generated_steps
import numpy as np
import traceable
import untraceable
from tracing import UntraceableError, count_operations, find_mismatch, sort_numbers, trace_plant

SHARED_PLANTS = Path(os.environ["SHARED"], "data/plants")
# Each plant, with the most operations that its step may take.
OPERATION_LIMITS = {
    "CartPole-v1": 34,
    "MountainCar-v0": 19,
    "MountainCarContinuous-v0": 22,
    "Pendulum-v1": 20,
    "Acrobot-v1": 218,
    "crane:Crane-v0": 39,
    "reactor:Reactor-v0": 56,
    "reservoir:Reservoir-v0": 33,
    f"{SHARED_PLANTS}/oven.py:Oven-v0": 25,
    f"{SHARED_PLANTS}/charger.py:Charger-v0": 34,
    "traceable:Switches": 5 * 40,
}
GENERATED_PLANT_COUNT = int(os.environ.get("GENERATED_PLANT_COUNT", "25"))


class Tracer(unittest.TestCase):
    def test_reference_plants_match_within_their_operation_limits(self):
        for address, max_count in OPERATION_LIMITS.items():
            with self.subTest(address):
                traced = trace_plant(address)
                self.assertIsNone(find_mismatch(traced))
                self.assertLessEqual(count_operations(traced), max_count)

    def test_varied_styles_match(self):
        for name in traceable.NAMES:
            with self.subTest(name):
                self.assertIsNone(find_mismatch(trace_plant(f"traceable:{name}")))

    def test_engineering_styles_match(self):
        for name in engineering.NAMES:
            with self.subTest(name):
                self.assertIsNone(find_mismatch(trace_plant(f"engineering:{name}", sample_step_count=200)))

    def test_sorting_network_sorts_every_length(self):
        rng = random.Random(0)
        for length in [*range(20)] * 20:
            values = [rng.random() for _ in range(length)]
            self.assertEqual(sort_numbers(values), sorted(values))

    def test_read_through_a_view_that_changes_its_position_is_rejected(self):
        for name in ("MovingView", "RareView"):
            with self.subTest(name), self.assertRaisesRegex(UntraceableError, "`env.bonus` shares memory with"):
                trace_plant(f"untraceable:{name}")

    def test_overflow_that_no_recorded_step_reaches_is_a_trap(self):
        causes = trace_plant("untraceable:RareOverflow").model.trap_causes
        self.assertTrue(any("overflows `int8`" in cause for cause in causes), causes)

    def test_generated_plants_match(self):
        with tempfile.TemporaryDirectory() as directory:
            for seed in range(GENERATED_PLANT_COUNT):
                with self.subTest(seed=seed):
                    path = Path(directory, f"generated_{seed}.py")
                    path.write_text(generated_steps.write_plant(seed))
                    self.assertIsNone(find_mismatch(trace_plant(f"{path}:Plant", sample_step_count=300)))

    def test_branches_that_no_recorded_step_took_match(self):
        # With two recorded steps an episode, almost no path has been seen when the trace is made.
        traced = trace_plant("traceable:Thermostat", sample_step_count=2)
        traced.request = traced.request._replace(sample_step_count=1000)
        self.assertIsNone(find_mismatch(traced))

    def test_numbers_in_info_are_signals(self):
        traced = trace_plant("traceable:Storage", signals=["charge"])
        self.assertIs(traced.equations.signals["charge"], traced.equations.inputs[0].next)
        self.assertIsNone(find_mismatch(traced))

    def test_trace_is_repeatable_and_leaves_modules_unchanged(self):
        before = [dict(vars(module)) for module in (random, np.random, traceable)]
        first, second = (trace_plant("traceable:Drive").encode_equations() for _ in range(2))
        self.assertEqual(first, second)
        for module, attributes in zip((random, np.random, traceable), before, strict=True):
            self.assertTrue(all(vars(module)[name] is value for name, value in attributes.items()))

    def test_refusal_names_the_line_and_a_remedy(self):
        lines = Path(untraceable.__file__).read_text().splitlines()
        for name, mention in [
            ("SystemCall", "`getpid`"),
            ("Eigenvalues", "compute it in `reset`"),
            ("GlobalState", "the global object `SHARED_COUNTS`"),
            ("WholeLog", "`maxlen`"),
            ("Formatted", "formatted text"),
            ("Overflow", "overflows `uint8`"),
            ("SortedByKey", "`numpy.sort`"),
        ]:
            with self.subTest(name), self.assertRaises(UntraceableError) as raised:
                trace_plant(f"untraceable:{name}")
            line_number = 1 + next(index for index, line in enumerate(lines) if line.endswith(f"# {name}"))
            self.assertIn(f"untraceable.py:{line_number}: ", str(raised.exception))
            self.assertIn(mention, str(raised.exception))
        self.assertIsInstance(untraceable.SHARED_COUNTS[0], int)

    def test_increments_that_single_precision_loses_are_rejected(self):
        with self.assertRaisesRegex(UntraceableError, "`env.position` changes by too little"):
            find_mismatch(trace_plant("untraceable:SmallIncrements"))
