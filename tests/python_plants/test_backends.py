"""Searches on a trace, and the fallback to Python."""

import json
import os
from unittest import mock

from support import Case
from untraceable import LONG_STREAK, STEP_LIMIT

BONUS_RETURN = STEP_LIMIT + 10 * (STEP_LIMIT - LONG_STREAK + 1)


class Backends(Case):
    def evolve(self, plant, output_directory, *options, budget="3e4", status=0):
        arguments = [f"gym:untraceable:{plant}", "--max-steps", str(STEP_LIMIT), "--budget", budget]
        return self.run_command("evolve", *arguments, "--out", output_directory, *options, status=status)

    def check_plant(self, plant, *options):
        return self.run_command("check-plant", f"gym:{plant}", "--max-steps", str(STEP_LIMIT), *options)

    def resume_after_failure(self, plant, complete):
        with mock.patch.dict(os.environ, FAILS_IN_SCORING="1"):
            self.assertIn("licence", self.evolve(plant, "resumed", status=2)["error"])
        resumed = self.evolve(plant, "resumed", "--resume", "--threads", "1")
        self.assertNotIn("in Python", self.stderr)
        for key in ("policy", "steps", "front", "plant_backend"):
            self.assertEqual(resumed[key], complete[key])

    def test_search_on_a_trace_meets_a_constraint_on_a_signal_and_resumes(self):
        result = self.evolve("Guess", "complete")
        self.assertEqual((result["plant_backend"], result["mean"]), ("equations", STEP_LIMIT))
        self.resume_after_failure("Guess", result)
        result = self.evolve("Guess", "constrained", "--constraint", "streak <= 0")
        self.assertEqual((result["plant_backend"], result["mean"]), ("equations", 0))

    def test_trace_that_is_wrong_only_under_a_good_controller_falls_back_and_resumes(self):
        self.assertEqual(self.check_plant("untraceable:SharedBuffer")["plant_backend"], "equations")
        result = self.evolve("SharedBuffer", "complete")
        self.assertIn(f"at step {LONG_STREAK} on seed", self.stderr)
        self.assertIn("the reward is 11 in the plant, but the trace gives 1", result["fallback_reason"])
        self.assertEqual((result["plant_backend"], result["mean"]), ("python", BONUS_RETURN))
        direct = self.evolve("SharedBuffer", "direct", "--plant-backend", "python")
        self.assertEqual((direct["policy"], direct["steps"]), (result["policy"], result["steps"]))
        self.assertEqual(direct["settings"]["plant_backend"], "python")
        self.resume_after_failure("SharedBuffer", result)

    def test_untraced_path_that_the_search_reaches_falls_back(self):
        result = self.evolve("RareCall", "run")
        self.assertRegex(result["fallback_reason"], r"untraceable\.py:\d+: it calls `sleep`")
        self.assertEqual((result["plant_backend"], result["mean"]), ("python", BONUS_RETURN))

    def test_exception_that_the_search_reaches_is_reported_after_a_fallback_with_a_reduced_budget(self):
        error = self.evolve("RareError", "run", budget="1e8", status=2)["error"]
        self.assertIn('raise ValueError("the streak is too long")', error)
        self.assertRegex(self.stderr, r"100,000,000 steps takes about \d+ \w+ of CPU time, so it is reduced")
        self.assertLess(json.loads((self.directory / "run/run.json").read_text())["fallback_budget"], 1e8)

    def test_check_plant_runs_the_interpreter_on_draws_tables_and_delay_lines(self):
        for name in ("Inventory", "Pipeline", "Storage"):
            found = self.check_plant(f"traceable:{name}")
            self.assertEqual((found["plant_backend"], found["fallback_reason"]), ("equations", None))

    def test_check_plant_says_what_prevents_tracing(self):
        found = self.check_plant("untraceable:SystemCall")
        self.assertEqual(found["plant_backend"], "python")
        self.assertRegex(found["fallback_reason"], r"untraceable\.py:\d+: it calls `getpid`")
