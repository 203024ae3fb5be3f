"""gymnax plants through the command. $SHARED holds the judge of target-gym's plants."""

import os
import sys
from pathlib import Path

import worker_modules  # noqa: F401

# isort: split
import numpy as np
from support import Case

HERE = Path(__file__).resolve().parent
TOOLS = Path(os.environ["SHARED"], "tools").resolve()
PH_POLICY = """
inputs pH, q3_scaled, target_pH
outputs q3_command in [-1, 1]
let error = target_pH - pH
let integral = accumulate(error) in [-40, 40]
q3_command = 0.1*error + 0.01*integral
"""


class CommandTest(Case):
    def setUp(self):
        super().setUp()
        self.python_path = [str(HERE), str(TOOLS)]

    def run_with_python(self, *arguments, status=0):
        options = "--python", sys.executable, "--threads", "1", "--plant-timeout", "100"
        return self.run_command(*arguments, *options, status=status)

    def test_eval_agrees_with_the_rollout_of_target_gym(self):
        sys.path.append(str(TOOLS))
        from gym_score import load
        from target_gym.registry import REGISTRY
        from target_gym.runners.runners import rollout

        (path := self.directory / "p.policy").write_text(PH_POLICY)
        policy, spec, returns = load(path), REGISTRY["ph_neutralization"], []
        for seed in range(3):
            policy.reset()
            returns.append(rollout(spec, spec.make_test_params(), policy.decide, seed)[2].sum())
        plant = "gymnax:process_plants:ph_neutralization"
        result = self.run_with_python("eval", "p.policy", "--env", plant, "--episodes", "3")
        self.assertAlmostEqual(result["mean"], np.mean(returns), delta=0.02)

    def test_search_runs_on_equations_and_keeps_a_constraint_on_info(self):
        plant = f"gymnax:{HERE}/tanks.py:make?disturbance=step_key"
        options = "--constraint", "inflow <= 0.5", "--budget", "2e6", "--out", "run"
        result = self.run_with_python("evolve", plant, *options)
        self.assertEqual(result["plant_backend"], "equations", self.stderr)
        self.assertEqual(result["constraints"][0]["violation_count"], 0)
        # No constant output gets above -13.
        self.assertGreater(result["mean"], -10)
        error = self.run_with_python("eval", "run/best.policy", status=2)["error"]
        self.assertIn("only --env opens it", error)

    def test_plant_with_an_unsupported_primitive_runs_in_jax(self):
        result = self.run_with_python("check-plant", "gymnax:tanks:make?disturbance=callback")
        self.assertEqual(result["plant_backend"], "python")
        self.assertRegex(str(result), r"tanks.py:\d+: the primitive `pure_callback` is not supported")
