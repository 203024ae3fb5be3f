"""Constraints on the numbers in `info`, and Python controllers in `compare`."""

import gymnasium as gym
import numpy as np
import signals
from support import Case

FLOW = "inputs x outputs u in [0, 2] u = 1"


class Constraints(Case):
    def run_eval(self, constraint, status, plant="Tank"):
        arguments = self.eval_arguments(f"signals:{plant}", FLOW, "--constraint", constraint, episodes=10)
        return self.run_command(*arguments, status=status)

    def assert_result(self, constraint, violation_count, min_margin, plant="Tank"):
        (result,) = self.run_eval(constraint, int(violation_count > 0), plant)["constraints"]
        actual = [result[key] for key in ["constraint", "violation_count", "episode_count", "min_margin"]]
        self.assertEqual(actual, [constraint, violation_count, 10, min_margin])

    def test_each_kind_of_number_is_a_signal(self):
        # The last level is the seed plus 6.
        self.assert_result("level <= 12", 3, -3)
        self.assert_result("is_full <= 0", 10, -1)
        self.assert_result("count + pump_speeds_1 <= 12", 0, 0)
        self.assert_result("level_m_ - flow >= 0.5", 0, 0.5)

    def test_a_constraint_reads_the_names_of_the_plant_or_of_the_policy(self):
        self.assert_result("reading <= -86", 1, -1)
        self.assert_result("x + u <= -85", 1, -1)

    def test_a_signal_hides_an_input_and_is_read_before_the_next_copy_steps(self):
        self.assert_result("reading <= 12", 3, -3, "SharedInfo")

    def test_an_unreadable_value_never_passes(self):
        for constraint, plant, mention in [
            ("early <= 1", "Tank", "`info['early']` is missing"),
            ("early <= 1", "DefaultInfo", "`info['early']` is missing"),
            ("peak <= 100", "Tank", "`info['peak']` is None"),
            ("label <= 100", "Tank", "`label` is not"),
            ("levl <= 100", "Tank", "did you mean `level`"),
            ("reading <= 100", "NoLastObservation", "the observation is None"),
        ]:
            self.assertIn(mention, self.run_eval(constraint, 2, plant)["error"])
        self.assertEqual(self.run_eval("ratio <= 1", 1)["constraints"][0]["violation_count"], 10)
        self.assert_result("level <= 15", 0, 0, "NoLastObservation")


class Compare(Case):
    def compare(self, *names, env="gym:signals:Tank", options=(), status=0):
        controllers = [name if "." in name else f"py:signals:{name}" for name in names]
        reply = self.run_command("compare", *controllers, "--env", env, "--episodes", "12", *options, status=status)
        return reply["error" if status == 2 else "results"]

    def test_each_episode_has_its_own_controller_state(self):
        results = self.compare("Ramp", "ResettableRamp", "GlobalRamp", "resettable_ramp", "recurrent_ramp")
        for result in results:
            self.assertEqual((result["mean"], result["sd"]), (5.25, 0))
            self.assertEqual(result["activity"], [{"name": "flow", "mean_change": 0.25, "saturated_fraction": 0}])
        self.assertNotIn("acts differently", self.stderr)
        self.compare("Ramp", "leaking_ramp")
        self.assertIn("py:signals:leaking_ramp acts differently", self.stderr)

    def test_a_stochastic_controller_is_seeded(self):
        first, second = (self.compare("Ramp", "choose_randomly", options=["--threads", n]) for n in "13")
        self.assertEqual(first, second)
        self.assertGreater(first[1]["sd"], 0)

    def test_outputs_are_clamped_and_constraints_set_the_status(self):
        results = self.compare("Ramp", "exceed_range", options=["--constraint", "level <= 20"], status=1)
        self.assertEqual([result["constraints"][0]["violation_count"] for result in results], [0, 3])
        self.assertEqual(results[1]["difference"]["mean"], 12 - 5.25)
        self.assertEqual(results[1]["activity"][0]["saturated_fraction"], 1)

    def test_a_controller_sees_the_spaces_of_the_plant(self):
        results = self.compare(
            "nested_controller", f"py:{signals.__file__}:nested_controller", env="gym:signals:Nested"
        )
        self.assertEqual([result["mean"] for result in results], [1, 1])

    def test_returns_and_differences_are_those_of_gymnasium(self):
        def run_episode(controller, seed):
            env = gym.make("CartPole-v1")
            (observation, _), is_done, episode_return = env.reset(seed=seed), False, 0
            while not is_done:
                observation, reward, terminated, truncated, _ = env.step(controller(observation))
                episode_return, is_done = episode_return + reward, terminated or truncated
            return episode_return

        (self.directory / "p.policy").write_text("inputs a, b, c, d actions l, r if c > 0 { r } else { l }")
        controllers = [lambda observation: int(observation[2] > 0), signals.balance_pole]
        returns = np.array([[run_episode(controller, seed) for seed in range(12)] for controller in controllers])
        differences = returns[1] - returns[0]
        for env in ["gym:CartPole-v1", "CartPole-v1"]:
            results = self.compare("p.policy", "balance_pole", env=env)
            np.testing.assert_allclose([result["mean"] for result in results], returns.mean(1))
            actual = [results[1]["difference"][key] for key in ["mean", "standard_error"]]
            np.testing.assert_allclose(actual, [differences.mean(), differences.std(ddof=1) / 12**0.5])

    def test_a_faulty_controller_is_named_with_the_cause(self):
        for name, mention in [
            ("return_nan", "NaN for the output `flow`"),
            ("return_pair", "it returned [1, 2], but the plant takes 1 number"),
            ("raise_error", "ZeroDivisionError on seed"),
            ("missing", "has no `missing`"),
            ("STEPS", "neither `predict` nor `__call__`"),
        ]:
            error = self.compare("Ramp", name, status=2)
            self.assertIn(f"py:signals:{name}", error)
            self.assertIn(mention, error)
        self.assertIn(
            "an integer from 0 to 1", self.compare("balance_pole", "exceed_range", env="CartPole-v1", status=2)
        )
