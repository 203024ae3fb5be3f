"""`gym:` plants through the command line, against Gymnasium itself. Needs $TREEFORGE and $SHARED."""

import json
import os
import subprocess
import sys
from pathlib import Path

import edge_cases
import gymnasium
import numpy as np
from support import HERE, IN_PYTHON, PUSH, Case, wait_until

sys.path += [str(HERE.parent / "plants"), str(Path(os.environ["SHARED"]) / "tools")]
import gym_score


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


class Scores(Case):
    def test_equal_gymnasiums_on_any_number_of_threads(self):
        for plant, policy, threads in [
            ("CartPole-v1", "inputs x, v, a, w actions l, r if a > 0 { r } else { l }", "3"),
            ("Pendulum-v1", "inputs c, s, w outputs u in [-2, 2] { u = -9*s - 2*w }", "1"),
            ("Blackjack-v1", "inputs total, dealer, ace actions stick, hit if total < 17 { hit } else { stick }", "2"),
            ("crane:Crane-v0", "inputs d, v, a, w, l actions b, o, f if d + 2000*v < 0 { f } else { b }", "2"),
        ]:
            with self.subTest(plant):
                expected = gym_score.score(gym_score.Policy(policy), plant, 150, 0)
                found = self.score(plant, policy, "--threads", threads, episodes=150)
                self.assertAlmostEqual(found["mean"], expected["mean"], 9)
                self.assertAlmostEqual(found["sd"], expected["sd"], 9)

    def test_step_limit_is_the_callers(self):
        self.assertEqual(self.score("edge_cases:Habit-v0", PUSH, "--max-steps", "25")["mean"], 25)
        self.assertEqual(self.score("edge_cases:Habit-v0?max_episode_steps=4")["mean"], 4)
        self.assertEqual(self.score("edge_cases:Endless-v0", episodes=1)["mean"], 10_000)
        self.assertIn("max_episode_steps", self.stderr)

    def test_keyword_arguments_come_from_the_name_and_the_options(self):
        self.assertEqual(self.score("edge_cases:Habit-v0?gain=2.5")["mean"], 25)
        self.assertEqual(self.score("edge_cases:Habit-v0?gain=2.5", PUSH, "--env-arg", "gain=3")["mean"], 30)

    def test_module_is_found_in_the_working_directory_and_shadows_no_library(self):
        (self.directory / "mine.py").write_text("import edge_cases")
        (self.directory / "json.py").write_text("raise SystemExit")
        self.assertEqual(self.score("mine:Habit-v0")["mean"], 10)

    def test_hidden_shared_state_does_not_make_results_depend_on_threads(self):
        policy = "inputs x actions a, b if x > 0.5 { a } else { b }"
        for habit in ["global_generator", "shares", "shares_array"]:
            plant = f"edge_cases:Habit-v0?habit={habit}"
            self.assertEqual(self.score(plant, policy, "--threads", "1"), self.score(plant, policy, "--threads", "2"))
            self.assertIn("one episode at a time", self.stderr)

    def test_printing_reaches_neither_the_result_nor_floods_the_terminal(self):
        self.assertEqual(self.score("edge_cases:Habit-v0?habit=prints")["mean"], 10)
        self.assertIn("a step\nfrom C", self.stderr)
        self.assertLess(self.stderr.count("\n"), 50)


class Spaces(Case):
    def test_observations_are_laid_out_as_gymnasium_flattens_them(self):
        for name in ["float64", "unbounded", "scalar", "matrix", "shifted", "several", "counts", "nested"]:
            with self.subTest(name):
                env = gymnasium.make("Shapes-v0", sees=name, disable_env_checker=True)
                rows = np.array([edge_cases.numbers(env.observation_space, env.reset(seed=s)[0]) for s in range(20)])
                weights = 1 + np.arange(rows.shape[1])
                inputs = ", ".join(f"i{weight}" for weight in weights)
                total = " + ".join(f"{weight}*i{weight}" for weight in weights)
                policy = f"inputs {inputs} outputs p in [-999, 999], q in [0, 0] {{ p = {total}, q = 0 }}"
                found = self.score(f"edge_cases:Shapes-v0?sees={name}&does=unbounded", policy)
                self.assertAlmostEqual(found["mean"], (rows @ weights).mean(), 4)

    def test_actions_arrive_as_members_of_their_space(self):
        for name, controls, reward in [
            ("shifted", "actions a, b, c a", -1),
            ("several", "actions a, b, c, d, e, f e", 2),
            ("switches", "actions a, b, c, d d", 2),
            ("float64", "outputs p in [-1, 1], q in [-1, 1] { p = 0.0625, q = 0.03125 }", 0.09375),
            ("scalar", "outputs p in [-1, 1] { p = 0.5 }", 0.5),
            ("whole", "outputs p in [0, 5] integer, q in [0, 5] integer { p = 1.7, q = 3.2 }", 5),
            ("boxes", "outputs p in [0, 1], q in [0, 1], r in [0, 1] { p = 1, q = 0.5, r = 0.25 }", 1.75),
        ]:
            with self.subTest(name):
                found = self.score(f"edge_cases:Shapes-v0?does={name}", f"inputs x, y {controls}")
                self.assertAlmostEqual(found["mean"], reward)

    def test_what_no_tree_can_use_is_refused_with_the_reason(self):
        self.assert_fails("edge_cases:Shapes-v0?sees=image", ["an image of shape (8, 8, 3)"])
        self.assert_fails("edge_cases:Shapes-v0?sees=wide", ["300 numbers", "255"])
        self.assert_fails("edge_cases:Shapes-v0?sees=text", ["not a fixed list of numbers"])
        self.assert_fails("edge_cases:Shapes-v0?does=nested", ["neither all choices nor all continuous"])


class Failures(Case):
    def test_each_gives_its_own_error(self):
        self.assert_fails("CartPol-v1", ["Did you mean", "CartPole"])
        self.assert_fails("nowhere:Habit-v0", ["No module named 'nowhere'"])
        self.assert_fails("edge_cases:Habit-v0?gane=2", ["unexpected keyword argument 'gane'"])
        self.assert_fails("edge_cases:Habit-v0", ["1 inputs, but 2 are named"], "--input-names", "a,b")
        self.assertEqual(self.score("edge_cases:Habit-v0?habit=array_reward")["mean"], 10)
        for habit, mentions in [
            ("crashes", ["died", "Segmentation fault", "edge_cases.py"]),
            ("old_api", ["terminated, truncated"]),
            ("wrong_size", ["[1, 2]"]),
            ("no_reward", ["reward", "None"]),
        ]:
            self.assert_fails(f"edge_cases:Habit-v0?habit={habit}", mentions)

    def survivors(self):
        return [pid for pid in (self.directory / "pids").read_text().split() if is_running(pid)]

    def test_no_process_outlives_a_failure(self):
        for habit, mentions, *options in [
            ("raises", ["ValueError on seed 3", "edge_cases.py", "the valve is stuck"]),
            ("exits", ["died in `step`", "7", "last words"]),
            ("hangs", ["hung in `step`"], "--plant-timeout", "4"),
        ]:
            with self.subTest(habit):
                self.assert_fails(f"edge_cases:Habit-v0?habit={habit}&on_seed=3&has_child=true", mentions, *options)
                self.assertEqual(self.survivors(), [])

    def test_no_process_outlives_a_killed_command(self):
        with self.start(*self.eval_arguments("edge_cases:Habit-v0?habit=hangs&has_child=true", PUSH)) as process:
            self.assertTrue(wait_until((self.directory / "hanging").exists))
            self.assertEqual(len(self.survivors()), 3)
            process.kill()
        self.assertTrue(wait_until(lambda: not self.survivors()))


class Descriptions(Case):
    def test_name_reopens_the_plant_with_its_arguments(self):
        options = ["--env-arg", "habit=a b&c#%", "--env-arg", "on_seed=[1, 2]"]
        name = self.run_command("check-plant", "GYM:edge_cases:Habit-v0?gain=2", *options)["name"]
        self.assertEqual(name, "gym:edge_cases:Habit-v0?gain=2&habit=a%20b%26c%23%25&on_seed=[1,%202]")
        self.assertEqual(self.run_command("check-plant", name)["name"], name)
        self.assertEqual(self.score(name.removeprefix("gym:"))["mean"], 20)

    def test_names_come_from_the_options_the_metadata_or_the_spaces(self):
        found = self.run_command("check-plant", "gym:edge_cases:Shapes-v0?sees=nested")
        self.assertEqual(found["inputs"][1:3], ["arm_tip_0_1", "arm_tip_1_0_is_0"])
        self.assertEqual(found["inputs"][-2:], ["xif_is_4", "xif_is_5"])
        self.assertEqual(found["actions"], ["action_minus_1", "action_0", "action_1"])
        found = self.run_command("check-plant", "gym:crane:Crane-v0", "--action-names", "west, stop,east")
        self.assertEqual((found["inputs"][0], found["actions"]), ("distance", ["west", "stop", "east"]))

    def test_mujoco_plant_is_named_after_its_joints(self):
        found = self.run_command("check-plant", "gym:Reacher-v5", "--max-steps", "5")
        self.assertEqual(found["inputs"][:4], ["joint0_cos", "joint1_cos", "joint0_sin", "joint1_sin"])
        self.assertEqual(found["inputs"][6:], ["joint0_velocity", "joint1_velocity", "x8", "x9"])
        self.assertIn("MuJoCo", found["fallback_reason"])

    def test_cost_of_a_step_is_repeatable_and_follows_the_plant(self):
        def cost(plant):
            return self.run_command("check-plant", f"gym:{plant}", *IN_PYTHON)["step_nanos"]

        self.assertEqual(cost("CartPole-v1"), cost("CartPole-v1"))
        self.assertLess(cost("edge_cases:Habit-v0") * 20, cost("edge_cases:Habit-v0?habit=sleeps&max_episode_steps=2"))


class Checks(Case):
    def failed(self, plant, status):
        checks = self.run_command("check-plant", f"gym:{plant}", *IN_PYTHON, status=status)["checks"]
        return [check["name"] for check in checks if check["fault"]]

    def test_sound_plants_pass(self):
        for plant in ["reactor:Reactor-v0", "reservoir:Reservoir-v0"]:
            self.assertEqual(self.failed(plant, 0), [])

    def test_each_mistake_is_named(self):
        for habit, names in [
            ("unseeded", ["repeatable", "fast"]),
            ("remembers", ["repeatable", "fast"]),
            ("nan_input", ["finite"]),
            ("out_of_bounds", ["bounds"]),
            ("infinite_reward", ["finite", "responds"]),
        ]:
            self.assertEqual(self.failed(f"edge_cases:Habit-v0?habit={habit}", 1), names)
        self.assertIn("ends", self.failed("edge_cases:Endless-v0", 1))


class Search(Case):
    def evolve(self, out, *options, status=0):
        plant = ["gym:edge_cases:Habit-v0", "--env-arg", "habit=wears_out", "--action-names", "rest,work", *IN_PYTHON]
        return self.run_command("evolve", *plant, "--budget", "40000", "--out", out, *options, status=status)

    def test_run_that_the_plant_broke_resumes_to_the_same_tree(self):
        self.assertEqual(self.evolve("whole", "--threads", "2")["mean"], 10)
        (self.directory / "fragile").touch()
        self.assertIn("worn out", self.evolve("broken", "--threads", "1", status=2)["error"])
        (self.directory / "fragile").unlink()
        record = json.loads((self.directory / "broken/run.json").read_text())
        self.assertGreater(record["step_nanos"], 0)
        self.evolve("broken", "--resume")
        whole, resumed = ((self.directory / out / "best.policy").read_text() for out in ["whole", "broken"])
        self.assertEqual(whole, resumed)
        name = "gym:edge_cases:Habit-v0?habit=wears_out"
        self.assertIn(f"env {name}\n", whole)
        self.assertIn("actions rest, work\n", whole)
        self.assertEqual(self.run_command("eval", "whole/best.policy", "--env", name, "--episodes", "5")["mean"], 10)
