"""`evaluate`, `compare` and `distill`."""

import gymnasium
import numpy as np
import pandas as pd
import treeforge
from plants import run_episode
from support import DirectoryTestCase

SWING = "inputs x, v\nactions left, coast, right\nif v > 0 { right } else { left }\n"


class ToolTest(DirectoryTestCase):
    def test_policies_and_functions_score_as_in_gymnasium(self):
        policy, env = treeforge.Policy(SWING), gymnasium.make("MountainCar-v0")
        expected = [run_episode(policy, env, seed) for seed in [5, 6]]
        options = {"episodes": 2, "seed": 5, "threads": 1}
        controllers = {"<b>tree": policy, "function": lambda observation: 2 * (observation[1] > 0)}
        comparison = treeforge.compare(controllers, "gym:MountainCar-v0", **options)
        self.assertEqual([result.returns for result in comparison], [expected] * 2)
        self.assertEqual(comparison[1].difference, (0, 0, 0, 0))
        self.assertIn("same return as &lt;b&gt;tree", comparison._repr_html_())
        idle = treeforge.evaluate(lambda _: 1, "MountainCar-v0", constraints=["x >= 0"], **options)
        self.assertEqual((idle.returns, idle.passed), ([-200, -200], False))
        with self.assertRaisesRegex(treeforge.InputError, "pass the plant as `make_env`$"):
            treeforge.evaluate(treeforge.Policy("env gym:module:Plant\n" + SWING))

    def test_distill_reads_arrays_and_data_frames(self):
        observations = np.random.default_rng(0).uniform(-0.07, 0.07, (600, 2)).astype(np.float32)
        choices = np.where(observations[:, 1] > 0.01, 2, 0)
        frame = pd.DataFrame({"position (m)": observations[:, 0], "v": observations[:, 1], "action": choices})
        frame = frame.astype({"action": "Int64"})
        frame.loc[5, "action"] = pd.NA
        for arguments, options, input_names in [
            ((observations, choices), {"episode_ids": np.arange(600) // 50}, ["x0", "x1"]),
            ((observations, choices[:, None]), {"input_names": ["p", "q"]}, ["p", "q"]),
            ((observations, choices), {"make_env": "MountainCar-v0"}, ["x", "v"]),
            ((frame,), {}, ["position", "v"]),
            ((frame[["position (m)", "v"]], frame["action"]), {}, ["position", "v"]),
        ]:
            result = treeforge.distill(*arguments, max_splits=2, threads=1, **options)
            self.assertEqual((result.policy.input_names, result.policy.splits), (input_names, 1))
            self.assertGreater(np.mean(result.policy.predict(observations)[0] == choices), 0.98)
            self.assertIn((result.policy, result.accuracy), result.front)
        outputs = observations @ np.float32([[1, 0], [2, -3]])
        policy = treeforge.distill(observations, outputs, action_names=["a", "b"], max_splits=1, state="none").policy
        self.assertEqual(policy.action_names, ["a", "b"])
        np.testing.assert_allclose(policy.predict(observations)[0], outputs, atol=2e-3)
        self.assertRaisesRegex(treeforge.InputError, "599 in `action`", treeforge.distill, observations, choices[1:])
