"""Gymnasium's contract: wrappers, key order, dtypes, masks, isolation and `close`."""

import gymnasium
import heaters
import numpy as np
from support import IN_PYTHON, PUSH, Case, wait_until

THERMOSTAT = "inputs error actions off, on if error < 0 { on } else { off }"
LIMIT = "max_episode_steps=12"


def compute_thermostat_mean(env):
    episode_returns = np.zeros(20)
    for seed in range(len(episode_returns)):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(int(observation[0] < 0))
            episode_returns[seed] += reward
    return episode_returns.mean()


HEATER_MEAN = compute_thermostat_mean(gymnasium.make("Heater-v0"))


class HeaterCase(Case):
    def assert_mean(self, plant, expected=HEATER_MEAN, *options):
        result = self.score(plant, THERMOSTAT, *options)
        self.assertAlmostEqual(result["mean"], expected, 9, plant)
        return result

    def assert_rejected(self, plant, *mentions):
        message, _, hint = self.assert_fails(plant, mentions).partition("\nhint: ")
        self.assertNotIn("\n", message + hint)

    def check_plant(self, plant, *options, status=0):
        return self.run_command(
            "check-plant", f"gym:heaters:{plant}", "--max-steps", "12", *IN_PYTHON, *options, status=status
        )

    def evolve_plant(self, plant, *options, budget="2e4", status=0):
        arguments = [f"gym:heaters:{plant}", "--budget", budget, "--out", "run", "--force", *IN_PYTHON, *options]
        return self.run_command("evolve", *arguments, status=status)


class StepLimits(HeaterCase):
    def test_limit_under_a_wrapper_stays_in_effect(self):
        for wrapper, length in [("TruncationBonus", 12), ("DoubleRate", 6), ("HalfRate", 24)]:
            expected = compute_thermostat_mean(heaters.make_limited(wrapper))
            result = self.assert_mean(f"heaters:make_limited?wrapper={wrapper}", expected)
            self.assertEqual((result["terminated_count"], result["mean_length"]), (0, length))

    def test_shortest_of_nested_limits_applies(self):
        self.assert_mean("heaters:make_nested_limits", compute_thermostat_mean(heaters.make_nested_limits()))

    def test_search_and_report_stay_within_the_limit(self):
        self.assertEqual(self.evolve_plant("Scheduled-v0", budget="6e5")["mean"], heaters.STEP_LIMIT)


class Names(HeaterCase):
    def test_metadata_names_never_swap_the_members_of_a_dict(self):
        for plant, expected in [
            ("TwoSensors", ["outdoor", "room"]),
            ("TwoSensors?names=['inside','outside']", ["outdoor", "room"]),
            ("TwoSensors?names=['outdoor_c','room_c']", ["outdoor_c", "room_c"]),
            ("make_flattened", ["outdoor", "room"]),
        ]:
            self.assertEqual(self.check_plant(plant)["inputs"], expected, plant)

    def test_requested_names_that_swap_the_members_are_rejected(self):
        self.assert_fails("heaters:TwoSensors", ["`outdoor, room`"], "--input-names", "room,outdoor")

    def test_any_keys_give_distinct_names(self):
        self.assertEqual(self.check_plant("UnicodeKeys")["inputs"], ["Deltat", "temperature", "a_b", "a_b_2"])


class Actions(HeaterCase):
    def test_clip_action_keeps_the_inner_range(self):
        self.assertIn("u0 in [-0.5, 0.5]\n", self.evolve_plant(f"make_clipped?{LIMIT}")["policy"])

    def test_search_asks_for_the_range_of_an_unbounded_output(self):
        self.assertIn("no finite range for the output `u0`", self.evolve_plant("Dimmer?bound=inf", status=2)["error"])
        (self.directory / "start.policy").write_text("inputs x0 outputs u0 in [-2, 2] u0 = 0")
        policy = self.evolve_plant(f"Dimmer?bound=inf&{LIMIT}", "--from", "start.policy")["policy"]
        self.assertIn("u0 in [-2, 2]\n", policy)

    def test_declared_range_lies_within_64_bit_bounds(self):
        self.assertGreater(float(np.float32(0.3)), 0.3)
        self.assertTrue(self.check_plant("Dimmer")["holds"])

    def test_search_declares_an_integer_output(self):
        self.assertIn("u0 in [-2, 2] integer\n", self.evolve_plant(f"Dimmer?bound=2&dtype=int8&{LIMIT}")["policy"])
        (self.directory / "start.policy").write_text("inputs x outputs u0 in [-1.5, 2] u0 = 0")
        improved = self.evolve_plant(f"Dimmer?bound=2&dtype=int8&{LIMIT}", "--from", "start.policy")
        self.assertIn("u0 in [-1, 2] integer\n", improved["policy"])

    def test_output_that_overflows_the_dtype_is_an_error(self):
        arguments = self.eval_arguments("heaters:Dimmer?bound=2&dtype=int8", "inputs x outputs u in [0, 200] u = 200")
        self.assertIn("output 200", self.run_command(*arguments, status=2)["error"])

    def test_mask_that_forbids_an_action_is_rejected_whenever_it_appears(self):
        self.assert_rejected("heaters:Masked", 'info["action_mask"]')
        self.assert_rejected("heaters:Masked?source=method", "action_masks()")
        self.assert_fails(f"heaters:Masked?on_seed=17&{LIMIT}", ["action mask"], "--threads", "2")

    def test_advisory_mask_is_ignored(self):
        self.assert_mean(f"heaters:Masked?is_advisory=true&{LIMIT}")

    def test_small_actions_count_as_having_an_effect(self):
        self.assertTrue(self.check_plant("Fuse")["holds"])


class Observations(HeaterCase):
    def test_observation_outside_its_space_is_named(self):
        for case, mention in [("none", "None"), ("text", "'1.5'"), ("member", "`mode` is -1"), ("key", "'mode'")]:
            self.assert_rejected(f"heaters:WrongObservation?case={case}", "observation", mention)
        self.assert_rejected("heaters:WrongObservation?case=state", "is 3", "Discrete(3)")

    def test_final_observation_may_lie_outside_its_space(self):
        self.assertEqual(self.score("heaters:WrongObservation?case=state&is_final=true", PUSH)["mean"], 4)

    def test_exceeded_bounds_are_not_declared(self):
        result = self.evolve_plant(f"NarrowBounds?{LIMIT}")
        self.assertNotIn("x0 in [0, 1]", result["policy"])
        self.assertIn("`x0` outside [0, 1]", self.stderr)
        self.assertAlmostEqual(result["mean"], HEATER_MEAN, delta=2)


class Isolation(HeaterCase):
    def test_running_normalization_is_rejected(self):
        for wrapper in ["NormalizeObservation", "NormalizeReward"]:
            self.assert_rejected(f"heaters:make_normalized?wrapper={wrapper}", wrapper, "remove the wrapper")
        self.assert_rejected(f"heaters:RunningOffset?{LIMIT}", "keeps state from one episode to the next")

    def test_only_a_shared_file_confines_a_plant_to_one_process(self):
        for arguments in ["is_private=false", "is_persistent=true", "is_private=true"]:
            self.assert_mean(f"heaters:ExternalSolver?{arguments}&{LIMIT}", HEATER_MEAN, "--threads", "3")
            self.assertEqual("single process" in self.stderr, arguments != "is_private=true", arguments)

    def test_unseeded_plant_runs_in_one_process(self):
        self.score("edge_cases:Habit-v0?habit=unseeded")
        self.assertIn("does not repeat an episode from its seed", self.stderr)

    def test_reused_box2d_world_does_not_make_results_depend_on_threads(self):
        inputs, outputs = ", ".join(f"x{i}" for i in range(24)), ", ".join(f"u{i} in [-1, 1]" for i in range(4))
        policy = f"inputs {inputs} outputs {outputs} {{ u0 = -3*x4, u1 = 1 - 2*x7, u2 = 3*x0, u3 = -2*x12 }}"
        one, two = (self.score("BipedalWalker-v3?max_episode_steps=150", policy, "--threads", n) for n in "12")
        self.assertEqual(one, two)


class Closing(HeaterCase):
    def count_licences(self):
        return len(list((self.directory / "licences").iterdir()))

    def test_every_close_completes(self):
        self.assert_mean(f"heaters:Licensed?close_seconds=1.2&{LIMIT}")
        self.assertEqual(self.count_licences(), 0)

    def test_every_close_completes_after_an_exception(self):
        self.assert_fails(f"heaters:Licensed?fault=raises&{LIMIT}", ["element burnt out"])
        self.assertEqual(self.count_licences(), 0)

    def test_every_close_completes_after_the_command_is_killed(self):
        with self.start(*self.eval_arguments(f"heaters:Licensed?fault=blocks&{LIMIT}", PUSH)) as process:
            self.assertTrue(wait_until((self.directory / "blocked").exists))
            process.kill()
        self.assertTrue(wait_until(lambda: self.count_licences() == 0))


class Loading(HeaterCase):
    def test_name_is_an_id_a_class_or_a_function_in_a_module_or_a_file(self):
        for plant in [
            "heaters:Heater",
            f"heaters:Pendulum?{LIMIT}",
            f"heaters:RequiredKeywords?{LIMIT}",
            f"{heaters.__file__}:Heater-v0",
        ]:
            self.assert_mean(plant)

    def test_file_imports_its_siblings_and_its_name_is_one_word(self):
        (self.directory / "my #1").mkdir()
        (self.directory / "my #1/sibling.py").write_text("from heaters import make_nested_limits as make")
        (self.directory / "my #1/random.py").write_text("from sibling import make")
        name = self.run_command("check-plant", "gym:my #1/random.py:make")["name"]
        self.assertEqual(name, "gym:my%20%231/random.py:make")
        self.assertEqual(self.run_command("check-plant", name)["name"], name)

    def test_common_mistakes_give_one_line_with_the_cure(self):
        (self.directory / "legacy.py").write_text("import gym")
        (self.directory / "incomplete.py").write_text("import absent_solver")
        self.assert_rejected("legacy:Heater-v0", "import gymnasium as gym")
        self.assert_rejected("incomplete:Heater-v0", "incomplete.py:1", "absent_solver", "--python")
        self.assert_rejected("heaters:NoSeed", "seed=None")
        self.assert_rejected("heaters:STEP_LIMIT", "an id, a class or a function")
        self.assert_rejected("absent.py:Heater", "no file absent.py")

    def test_resume_detects_an_edit_to_an_imported_module(self):
        (self.directory / "settings.py").write_text("UNUSED = 1")
        (self.directory / "fragile").touch()
        (self.directory / "mine.py").write_text("import edge_cases, settings")
        command = ["evolve", "gym:mine:Habit-v0?habit=wears_out", "--budget", "4e4", "--threads", "1", "--out", "run"]
        command += IN_PYTHON
        self.assertIn("worn out", self.run_command(*command, status=2)["error"])
        (self.directory / "fragile").unlink()
        (self.directory / "settings.py").write_text("UNUSED = 22")
        self.assertIn("changed", self.run_command(*command, "--resume", status=2)["error"])
