"""A data file runs no code."""

import json
import shlex

from support import PUSH, Case

MARKING_SOURCE = "open('imported', 'w').close()\n"
POLICY = "inputs x in [-100, 100] actions a, b if x < 0 { a } else { b }"


class EnvLine(Case):
    def setUp(self):
        super().setUp()
        self.marker = self.directory / "imported"
        (self.directory / "foreign.py").write_text(f"{MARKING_SOURCE}import edge_cases")

    def write_policy(self, name, policy=POLICY):
        (self.directory / "a b.policy").write_text(f"env {name}\n{policy}")

    def get_suggested_arguments(self):
        (line,) = (line for line in self.stderr.splitlines() if " --env " in line and line.startswith("    "))
        return shlex.split(line.replace(" --threads 1 --json", ""))[1:]

    def test_no_command_imports_the_module_and_each_prints_the_command_that_does(self):
        name = "gym:foreign:Habit-v0?gain=2&habit=none"
        self.write_policy(name)
        self.run_command("emit", "a b.policy", "-o", "p.blob")
        for status, *command in [
            (2, "eval", "a b.policy"),
            (2, "eval", "p.blob"),
            (2, "trace", "a b.policy", "-o", "t.csv"),
            (2, "simplify", "a b.policy", "--prune"),
            (0, "emit", "a b.policy", "--fixed", "-o", "p.h"),
            (0, "verify", "a b.policy", "p.blob"),
            (0, "report", "a b.policy", "--no-verify", "-o", "r.html"),
        ]:
            self.run_command(*command, status=status)
            self.assertFalse(self.marker.exists(), command)
            self.assertEqual(self.get_suggested_arguments(), [*command, "--env", name])
        self.run_command(*self.get_suggested_arguments())
        self.assertTrue(self.marker.exists())

    def test_report_of_a_run_does_not_import_its_plant(self):
        self.run_command("evolve", "gym:foreign:Habit-v0", "--budget", "1e4", "--out", "run")
        self.assertEqual(json.loads((self.directory / "run/run.json").read_text())["env"], "gym:foreign:Habit-v0")
        self.marker.unlink()
        self.run_command("report", "run", "-o", "r.html")
        self.assertFalse(self.marker.exists())

    def test_files_and_arguments_that_can_name_code_need_the_option(self):
        for name in ["GYM:foreign.py:Habit-v0", "gym:GymV26Environment-v0?env_id=foreign%3AHabit-v0"]:
            self.write_policy(name, PUSH)
            self.assertIn("--env", self.run_command("eval", "a b.policy", status=2)["error"])
        self.assertFalse(self.marker.exists())

    def test_stock_id_opens_with_its_arguments_and_imports_nothing_from_the_working_directory(self):
        for module in ["Box2D", "pygame", "numpy", "sitecustomize"]:
            (self.directory / f"{module}.py").write_text(MARKING_SOURCE)
        self.python_path = ["", ".", str(self.directory)]
        self.write_policy(
            "gym:LunarLander-v3?max_episode_steps=3", "inputs a, b, c, d, e, f, g, h actions p, q, r, s p"
        )
        self.assertEqual(self.run_command("eval", "a b.policy", "--episodes", "2")["steps"], 6)
        self.assertFalse(self.marker.exists())
