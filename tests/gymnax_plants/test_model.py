"""Imported plants against their own steps in JAX."""

import unittest

import worker_modules  # noqa: F401

# isort: split
import numpy as np
from treeforge_graph import Evaluator, list_nodes
from treeforge_gymnax_loader import GymnaxLoader
from treeforge_gymnax_plant import GymnaxPlant
from treeforge_loader import Address
from treeforge_model import TraceRequest, UntraceableError, draw_episodes
from treeforge_spaces import PlantError

REQUEST = TraceRequest(40, [(0, 1)], 0, 480, 128, [("inflow", ["inflow"])])


def open_plant(address):
    return GymnaxPlant(GymnaxLoader(Address(address, [])))


class ModelTest(unittest.TestCase):
    def test_draws_are_imported_by_how_their_keys_change(self):
        for disturbance, needs_fresh_keys, step_draw_count in [
            ("folded_step_key+constant_state_key+held+timed", False, 1),
            ("split_state_key+reused_key+samplers", True, 11),
        ]:
            with self.subTest(disturbance):
                plant = open_plant(f"tanks:make?disturbance={disturbance}")
                self.assertEqual(plant.functions.needs_fresh_keys, needs_fresh_keys)
                model = plant.trace(REQUEST)
                nodes = list_nodes(model.equations.list_roots())
                draws = [node for node in nodes if node.operation in ("uniform", "normal")]
                self.assertEqual(len(draws), step_draw_count)
                steps = model.record_steps(draw_episodes(REQUEST, 20, 16), 400)
                evaluator = Evaluator(steps.read_leaf)
                for node, expected in zip(model.equations.list_results(), steps.results.T, strict=True):
                    np.testing.assert_allclose(evaluator.evaluate(node), expected, rtol=1e-5, atol=1e-5)
                for draw in draws:
                    self.assertAlmostEqual(steps.read_leaf(draw).mean(), 0.5 * (draw.operation == "uniform"), delta=0.2)

    def test_key_that_repeats_with_the_state_is_rejected(self):
        with self.assertRaisesRegex(UntraceableError, r"tanks.py:\d+: `jax.random.normal` gets the same key"):
            open_plant("tanks:make?disturbance=keyed_by_level").trace(REQUEST)

    def test_episode_does_not_depend_on_its_batch(self):
        plant = open_plant("tanks:make?disturbance=step_key")

        def run_episode(other_count):
            """The inputs of the episode with seed 7, while other episodes start before it at every step."""
            others = list(range(1, other_count + 1))
            inputs = [plant.start([0], [7])]
            for step in range(10):
                if others:
                    plant.start(
                        others[step % 2 :: 2] if step else others, range(100, 100 + other_count // (1 + bool(step)))
                    )
                actions = np.float32([0.9] * other_count + [0.3]).tobytes()
                inputs.append(plant.step([*others, 0], actions)[12 * other_count :][:12])
            return inputs

        expected = run_episode(0)
        self.assertEqual(len(set(expected)), 11)
        for other_count in (2, 38, 126):
            self.assertEqual(run_episode(other_count), expected)
        self.assertNotEqual(plant.start([0], [7 + 2**32]), expected[0])

    def test_names_and_period_come_from_the_plant(self):
        for address, inputs, outputs, period in [
            ("tanks:make?dt=2", ["level", "valve_scaled", "x2"], ["valve_command"], 2),
            ("Pendulum-v1", ["cos_theta", "sin_theta", "theta_dot"], ["u_command"], 0.05),
        ]:
            declaration = open_plant(address).build_declaration()
            self.assertEqual([signal.name for signal in declaration["inputs"]], inputs)
            self.assertEqual([signal.name for signal in declaration["outputs"]], outputs)
            self.assertEqual(declaration["period"], period)

    def test_wrong_names_are_explained(self):
        for address, message in [
            ("Pendulum-v9", "not in `gymnax.registered_envs`"),
            ("tanks:build", "tanks.py has no function of that name"),
            ("tanks:make_number", r"must return `\(env, params\)`"),
            ("tanks:make?leek=1", "no argument `leek`.*leak"),
            ("no_such_module:make", "as gymnax:FILE.py:NAME"),
        ]:
            with self.subTest(address), self.assertRaisesRegex(PlantError, message):
                open_plant(address)
