"""`predict` against the command's own decisions, and the rest of a policy."""

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import treeforge
from support import DirectoryTestCase

COMMAND = Path(sys.executable).with_name("treeforge")
EDGE_VALUES = [0.0, -0.0, 0.5, -0.5, 1.0, 1.5, 2.5, 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan]
INTEGRATOR = "inputs x\noutputs u in [-9, 9]\nlet sum = accumulate(x) in [-9, 9]\nu = sum\n"
SIGN = "inputs level, flow\nactions low = -1, high = 4\nif level - flow > 0 { high } else { low }\n"


def draw_policy(rng):
    def draw_sum(names, has_constant):
        terms = [f"{rng.choice([1, -1, 0.5, rng.gauss(0, 3)]):.5f}*{name}" for name in rng.sample(names, 2)]
        terms = terms[rng.randrange(2 + has_constant) :] + [f"{rng.gauss(0, 1):.3f}"] * has_constant
        return " + ".join(terms).replace("+ -", "- ")

    def draw_tree(depth):
        if depth == 0:
            return f"u = {draw_sum(names, True)}, v = {draw_sum(names, False)}" if has_outputs else rng.choice("pqr")
        condition = f"{draw_sum(names, False)} {rng.choice(['<', '<=', '>', '>='])} {rng.choice([0, 0.5, 0.1])}"
        return f"if {condition} {{ {draw_tree(rng.randrange(depth))} }} else {{ {draw_tree(depth - 1)} }}"

    has_outputs, names = rng.random() < 0.6, ["a", "total", "array"]
    controls = "outputs u in [-2, 3] integer, v in [0, 1.1]" if has_outputs else "actions p, q, r"
    form = rng.choice(["{}", "{} in [0, 2]", "{} in [-1, 0]", "lowpass({}, 0.3)"])
    line = f"let select = {form.format(draw_sum(names, True))}"
    names = [*names, "select"]
    return f"inputs a, total, array\n{controls}\n{line}\n{draw_tree(rng.randrange(5))}\n"


class PolicyTest(DirectoryTestCase):
    def test_rows_and_columns_decide_bit_for_bit_as_the_command_does(self):
        rng = random.Random(0)
        rows = np.float32([[rng.choice([*EDGE_VALUES, *[rng.gauss(0, 1)] * 9]) for _ in "abc"] for _ in range(600)])
        np.savetxt("rows.csv", rows, "%.9g", ",", header="a,total,array", comments="")
        for _ in range(40):
            policy = treeforge.Policy(draw_policy(rng))
            policy.save("drawn.policy")
            output = subprocess.check_output([COMMAND, "decide", "drawn.policy", "rows.csv", "--values"], text=True)
            single = np.array([policy.predict(row)[0] for row in rows])
            expected = np.loadtxt(output.splitlines(), single.dtype, delimiter=",")
            self.assertEqual(single.tobytes(), expected.tobytes(), policy.text)
            if not policy.is_stateful:
                for repeated, count in [(rows, 1), (np.tile(rows, (15, 1)), 15)]:
                    self.assertEqual(policy.predict(repeated)[0].tobytes(), expected.tobytes() * count, policy.text)
                self.assertEqual(policy.predict(rows[:1])[0].tobytes(), expected[:1].tobytes())
                self.assertEqual(policy.predict(rows[:0])[0].shape, (0, *expected.shape[1:]))

    def test_each_row_of_a_batch_has_its_own_state(self):
        policy, observations = treeforge.Policy(INTEGRATOR), np.float32([[1], [2]])
        for episode_start, expected in [([1, 1], [1, 2]), ([0, 0], [2, 4]), ([0, 1], [3, 2]), (None, [4, 4])]:
            actions, state = policy.predict(observations, None, episode_start, deterministic=True)
            self.assertEqual((actions.tolist(), state), ([[value] for value in expected], None))
        self.assertRaisesRegex(treeforge.InputError, "3 values", policy.predict, observations, None, [0, 0, 0])
        self.assertEqual(policy.predict([1.0])[0].tolist(), [1])
        policy.reset()
        self.assertEqual([policy.predict([1.0])[0][0] for _ in range(2)], [1, 2])
        self.assertEqual(policy.predict([1.0], episode_start=np.ones(1, bool))[0].tolist(), [1])

    def test_observations_without_a_layout(self):
        policy = treeforge.Policy(SIGN)
        for observation, expected in [
            ([2, 1], 4),
            ((1.0, 2.0), -1),
            ([[2, 1]], [4]),
            ({"flow": 1, "level": np.float32([2]), "note": "text"}, 4),
            ({"flow": np.ones((2, 1)), "level": np.float32([[2], [0]])}, [4, -1]),
            (pd.DataFrame({"flow": [3], "level": [2]}), [-1]),
            (pd.Series({"flow": 1, "level": 2}), 4),
        ]:
            self.assertEqual(policy.predict(observation)[0].tolist(), expected)
        for observation in [[1, 2, 3], np.ones((2, 3)), None, ["1", "2"], {"level": 1}, (np.ones(2), {}), 1.0]:
            with self.assertRaisesRegex(treeforge.InputError, "the 2 inputs level, flow"):
                policy.predict(observation)

    def test_a_policy_survives_pickling_saving_and_emitting(self):
        policy = treeforge.Policy("# <script> é\n" + SIGN)
        policy.save("-saved.policy")
        Path("utf16.policy").write_text(policy.text.replace("\n", "\r\n"), encoding="utf-16")
        self.assertEqual(treeforge.emit(policy, "blob", "policy.blob"), Path("policy.blob").read_bytes())
        copies = [pickle.loads(pickle.dumps(policy)), *map(treeforge.load, ["-saved.policy", "utf16.policy"])]
        self.assertEqual([copy.text for copy in copies[:2]], [policy.text] * 2)
        for copy in [*copies, treeforge.load("policy.blob")]:
            self.assertEqual((copy.predict([2, 1])[0], copy.splits, copy.input_names), (4, 1, ["level", "flow"]))
        self.assertIn("level - flow > 0", "".join(ElementTree.fromstring(policy._repr_svg_()).itertext()))
        self.assertNotIn("<script", policy._repr_svg_())
        self.assertIn("pump_decide", treeforge.emit("-saved.policy", "c", name="pump"))
        ranged = treeforge.Policy(SIGN.replace("level, flow", "level in [0, 2], flow in [0, 2]"))
        scaled, unscaled = (treeforge.emit(ranged, "c", fixed=True, scales=s) for s in [{"flow": (0.01, 0)}, None])
        self.assertNotEqual(scaled, unscaled)

    def test_invalid_policies_raise(self):
        with self.assertRaises(treeforge.ParseError) as caught:
            treeforge.Policy("inputs x\nactions a, b\n  c")
        self.assertEqual((caught.exception.line, caught.exception.column), (3, 3))
        self.assertRaises(FileNotFoundError, treeforge.load, "missing.policy")
        self.assertRaises(FileNotFoundError, treeforge.Policy(SIGN).save, "missing/saved.policy")
        for layout in ["{", "{}", json.dumps({"observation": {"shape": [3]}, "action": None})]:
            self.assertRaisesRegex(treeforge.InputError, "layout", treeforge.Policy, f"{SIGN}# layout: {layout}\n")
        shield = treeforge.Policy("inputs x\nallowed a, b\nif x > 0 { a } else { a, b }")
        self.assertRaisesRegex(treeforge.InputError, "shield", shield.predict, np.ones(1))
