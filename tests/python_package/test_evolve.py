"""`evolve`, on each kind of plant."""

import contextlib
import functools
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import treeforge
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from plants import Tracker, run_episode
from support import QUICK, DirectoryTestCase

NOTEBOOK_CELLS = [
    """
import dataclasses, gymnasium, numpy as np, treeforge
DAMPING = 0.9
def compute_cost(position): return abs(position)
@dataclasses.dataclass
class Body:
    position: float
""",
    """
class Slider(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self, gain=1.0):
        self.gain = gain
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body = Body(self.np_random.uniform(-1, 1))
        return np.float32([self.body.position]), {}
    def step(self, action):
        self.body.position = DAMPING * self.body.position + self.gain * float(action[0])
        return np.float32([self.body.position]), -compute_cost(self.body.position), False, False, {}
gymnasium.register("Slider-v0", Slider, max_episode_steps=5)
""",
    """
result = treeforge.evolve(lambda: gymnasium.make("Slider-v0", gain=0.5), 0, 2e4, "run", threads=1, resume=True)
assert result.plant_backend == "equations", result.record
assert result.mean > -0.3, result
for plant in ["Slider-v0", Slider, Slider(0.5)]:
    arguments = None if isinstance(plant, Slider) else {"gain": 0.5}
    score = treeforge.evaluate(result.policy, plant, 3, max_steps=5, env_arguments=arguments, threads=1)
    assert score.returns == result.returns[:3]
assert "<svg" in get_ipython().display_formatter.format(result.policy)[0]["image/svg+xml"]
""",
]
NOTEBOOK_RUNNER = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}), ipython_dir=".")
for cell in json.loads(sys.argv[1]):
    shell.run_cell(cell, store_history=True).raise_error()
"""
INTERRUPTED_SCRIPT = """
import json, sys, treeforge
outcome = treeforge.evolve("Pendulum-v1", 0, 3e8, None, max_steps=20, threads=1, seeds=json.loads(sys.argv[1]))
result = getattr(outcome, "results", [outcome])[0]
assert outcome.is_interrupted and result.is_interrupted and result.history and result.front
assert result.returns == treeforge.evaluate(result.policy, episodes=20, max_steps=20).returns
"""


class EvolveTest(DirectoryTestCase):
    def test_predict_repeats_the_returns_on_every_kind_of_space(self):
        vector, matrix = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2, 2), np.float64)
        nested = spaces.Dict([("z", spaces.Discrete(3, start=1)), ("a", spaces.Tuple([vector, spaces.MultiBinary(2)]))])
        for index, pair in enumerate(
            [
                (nested, spaces.Dict({"gain": matrix, "steps": spaces.Box(-3, 3, (), np.int16)})),
                (matrix, spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiDiscrete([2, 2])])),
                (spaces.Discrete(5), spaces.Discrete(3, start=-1)),
            ]
        ):
            make_env = functools.partial(Tracker, *pair)
            options = QUICK | {"budget": 300, "max_steps": 2, "state": "none", "plant_backend": "python"}
            result = treeforge.evolve(make_env, output_directory=f"run{index}", **options)
            policy, env = treeforge.load(f"run{index}"), gymnasium.wrappers.TimeLimit(make_env(), 2)
            self.assertEqual([run_episode(policy, env, seed) for seed in range(20)], result.returns[:20])
            self.assertAlmostEqual(np.mean(result.returns), result.mean)

            # So short a search may give a constant, which reads no input.
            total = " + ".join(f"0.{index + 1}1*{name}" for index, name in enumerate(policy.input_names))
            names, declarations = policy.action_names, result.record["declarations"]
            if "outputs" in declarations:
                tree = ", ".join(f"{name} = {total} - 0.{index}" for index, name in enumerate(names))
            else:
                tree = f"if {total} > 0.2 {{ {names[1]} }} else {{ {names[-1]} }}"
            layout = "".join(re.findall("# layout: .*", policy.text))
            policy = treeforge.Policy(f"{declarations}\n{tree}\n{layout}")
            expected = treeforge.evaluate(policy, make_env, 20, max_steps=2, threads=1).returns
            self.assertEqual([run_episode(policy, env, seed) for seed in range(20)], expected)
            for count in [1, 200]:
                observations = [env.observation_space.sample() for _ in range(count)]
                batch = concatenate(pair[0], observations, create_empty_array(pair[0], count))
                actions = iterate(gymnasium.vector.utils.batch_space(pair[1], count), policy.predict(batch)[0])
                for observation, action in zip(observations, actions, strict=True):
                    expected = spaces.flatten(pair[1], policy.predict(observation)[0])
                    self.assertEqual(spaces.flatten(pair[1], action).tolist(), expected.tolist())

    def test_a_plant_from_a_notebook_is_traced_and_resumed_in_a_new_session(self):
        process = self.run_python("-c", NOTEBOOK_RUNNER, json.dumps(NOTEBOOK_CELLS))
        self.assertIn("%|", process.stderr)
        shifted = [f"\n# A comment moves the code.\n{cell}" for cell in NOTEBOOK_CELLS]
        shifted[2] = shifted[2].partition("for plant")[0] + "DAMPING = 0.8"
        shifted.append(
            f"import unittest\nwith unittest.TestCase().assertRaises(ValueError):\n {shifted[2].splitlines()[3]}"
        )
        self.run_python("-c", NOTEBOOK_RUNNER, json.dumps(shifted))

        # The command finds the interpreter of its own environment, which is not active.
        (plant_file,) = Path("run").glob("plant_*.py")
        command = [Path(sys.executable).with_name("treeforge"), "eval", "run/best.policy", "--episodes=1"]
        subprocess.run([*command, f"--env=gym:{plant_file}:make_env"], check=True, capture_output=True)

    def test_ctrl_c_returns_the_best_policy_so_far(self):
        for seeds, send_signal in [("null", os.killpg), ("2", os.kill)]:
            command = [sys.executable, "-c", INTERRUPTED_SCRIPT, seeds]
            with subprocess.Popen(
                command,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as process:
                output = b""
                while output.count(b"mean") < 2 and (chunk := os.read(process.stderr.fileno(), 4096)):
                    output += chunk
                send_signal(process.pid, signal.SIGINT)
                output += process.stderr.read()
                self.assertEqual(process.wait(), 0, output.decode())
            self.assertRaises(ProcessLookupError, os.killpg, process.pid, 0)

    def test_results_are_kept_only_if_asked_and_never_overwritten(self):
        first = treeforge.evolve("Pendulum-v1", **QUICK)
        self.assertEqual((os.listdir(), first.output_directory, first.passed), ([], None, True))
        self.assertEqual([check["artifact"] for check in first.record["verified"]["unchecked"]], ["policy.rs"])
        self.assertIn(first.policy, [entry.policy for entry in first.front])
        self.assertEqual(first.history[-1].steps, first.steps)
        kept = treeforge.evolve("Pendulum-v1", output_directory="-a run", **QUICK)
        self.assertEqual([kept.policy.text, Path("-a run/best.policy").read_text()], [first.policy.text] * 2)
        with self.assertRaisesRegex(FileExistsError, "`resume` to continue it, or `force`"):
            treeforge.evolve("Pendulum-v1", 1, output_directory="-a run", **QUICK)
        self.assertEqual(treeforge.evolve("Pendulum-v1", output_directory="-a run", resume=True, **QUICK), kept)
        self.assertEqual(treeforge.evolve("Pendulum-v1", 1, output_directory="-a run", force=True, **QUICK).seed, 1)

    def test_a_plant_file_a_sketch_and_a_violated_constraint(self):
        Path("a lag.plant").write_text(
            "plant Lag\nmax_steps 5\noutputs u in [-1, 1]\nstate x = uniform(-1, 1)\ninput y = x\n"
            "next x = x + u\nreward -abs(x)\n"
        )
        sketch = "inputs y\noutputs u in [-1, 1]\nu = ?*y"
        with self.assertWarnsRegex(treeforge.CheckFailedWarning, "`-x >= 5` was violated"):
            result = treeforge.evolve(Path("a lag.plant"), start=sketch, constraints="-x >= 5", **QUICK)
        self.assertFalse(result.passed)
        self.assertIn("-x &gt;= 5", result._repr_html_())
        self.assertEqual(treeforge.evaluate(result.policy, episodes=2, max_steps=10).returns, result.returns[:2])

    def test_a_teacher_from_this_session(self):
        def swing(observation):
            return 2 * (observation[1] > 0)

        output = io.StringIO()
        with contextlib.redirect_stderr(output):
            result = treeforge.evolve("MountainCar-v0", 0, 4e4, teacher=swing, threads=1, progress=False)
        self.assertIn("teacher", output.getvalue().lower())
        self.assertGreater(result.record["teacher"]["score"]["mean"], -130)
        self.assertGreater(result.mean, -130)

    def test_a_study(self):
        study = treeforge.evolve("Pendulum-v1", 3, seeds=2, curve_episodes=5, max_terms=1, **QUICK)
        self.assertEqual([result.seed for result in study.results], [3, 4])
        self.assertEqual(study.summary["median"], np.median([result.mean for result in study.results]))
        self.assertEqual(set(study.curves["seed"]), {3, 4})
        self.assertAlmostEqual(study.curves["mean"][-1], np.mean(study.results[1].returns[:5]))
        self.assertIn("<svg", study._repr_svg_())

    def test_errors_are_typed_exceptions(self):
        def make_broken_plant():
            print("a message of the plant")
            raise KeyError("no licence")

        output = io.StringIO()
        with self.assertRaises(treeforge.PlantError) as caught, contextlib.redirect_stderr(output):
            treeforge.evolve(make_broken_plant, **QUICK)
        self.assertIn('raise KeyError("no licence")', str(caught.exception))
        self.assertEqual(output.getvalue(), "a message of the plant\n")
        generator = (value for value in [])
        for make_env, options, error_class, pattern in [
            ("Pendulum-v1", {"max_split": 1}, TypeError, "did you mean 'max_splits'"),
            ("Pendulum-v1", {"max_splits": -1}, treeforge.InputError, "`max_splits`"),
            ("Pendulum-v1", {"constraints": ["omega <="]}, treeforge.ParseError, "omega"),
            ("Pendulum-v1", {"resume": True}, treeforge.InputError, "output_directory"),
            ("Pendulum-v1", {"cluster": 8786}, TypeError, "cluster"),
            ("missing.plant", {}, FileNotFoundError, "missing.plant"),
            (3, {}, TypeError, "is a int"),
            (lambda: generator, {}, treeforge.InputError, "cannot be pickled"),
        ]:
            self.assertRaisesRegex(error_class, pattern, treeforge.evolve, make_env, **QUICK, **options)
