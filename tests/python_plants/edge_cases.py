"""Plants with unusual spaces or bad habits. A keyword argument chooses which."""

import ctypes
import os
import random
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

SPACES = {
    "box": Box(-1, 1, (2,)),
    "float64": Box(-0.1, 0.1, (2,), np.float64),
    "unbounded": Box(-np.inf, np.inf, (2,)),
    "scalar": Box(-1, 1, ()),
    "matrix": Box(-1, 1, (2, 2)),
    "whole": Box(0, 5, (2,), np.int64),
    "shifted": Discrete(3, start=-1),
    "several": MultiDiscrete([2, 3], start=[1, -1]),
    "switches": MultiBinary(2),
    "counts": Tuple([Discrete(30), Discrete(2)]),
    "boxes": Dict(flow=Box(0, 1, (1,)), valves=Box(0, 1, (2,))),
    "nested": Dict({"arm tip": Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 2])]), "if": Discrete(2, start=4)}),
    "image": Box(0, 255, (8, 8, 3), np.uint8),
    "wide": Box(0, 1, (300,)),
    "text": Text(5),
}


def numbers(space, value):
    is_plain = space in (SPACES["shifted"], SPACES["several"], SPACES["counts"])
    return np.ravel(value) if is_plain else gymnasium.spaces.flatten(space, value)


class Shapes(gymnasium.Env):
    """Rewards the sum of the action's numbers, and insists that each action lies in its space."""

    def __init__(self, sees="box", does="shifted"):
        self.observation_space, self.action_space = SPACES[sees], SPACES[does]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation, float(numbers(self.action_space, action).sum()), False, False, {}


class Habit(gymnasium.Env):
    """A random walk that shows its habit at each step, on every seed or only `on_seed`."""

    observation_space = Box(-100, 100, (1,))
    action_space = Discrete(2)
    shared, steps = 0.0, 0
    one_array = np.zeros(1)

    def __init__(self, habit="none", on_seed=None, gain=1, has_child=False):
        self.habit, self.on_seed, self.gain, self.resets = habit, on_seed, gain, 0
        if has_child:
            with Path("pids").open("a") as pids:
                print(os.getppid(), os.getpid(), subprocess.Popen(["sleep", "60"]).pid, file=pids)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_active, self.position = self.on_seed in (None, seed), self.np_random.uniform()
        self.resets += 1
        Habit.shared = self.position
        return self.observe(), {}

    def observe(self):
        observation = Habit.one_array if self.habit == "shares_array" else np.zeros(1)
        observation[0] = self.position
        return observation

    def step(self, action):
        Habit.steps += 1
        self.position += self.np_random.uniform(-1, 1)
        observation, reward, terminated = self.observe(), self.gain * float(action), False
        match self.habit if self.is_active else "none":
            case "prints":
                print("a step", flush=True)
                os.write(1, b"from C\n")
            case "raises":
                raise ValueError("the valve is stuck")
            case "wears_out" if Habit.steps > 5000 and Path("fragile").exists():
                raise RuntimeError("worn out")
            case "exits":
                os.write(2, b"last words\n")
                os._exit(7)
            case "crashes":
                ctypes.string_at(0)
            case "hangs":
                Path("hanging").touch()
                ctypes.PyDLL(None).sleep(60)
            case "sleeps":
                time.sleep(0.001)
            case "old_api":
                return observation, reward, terminated, {}
            case "wrong_size":
                observation = [1, 2]
            case "no_reward":
                reward = None
            case "array_reward":
                reward = np.array([reward])
            case "global_generator":
                reward = random.random() + np.random.uniform()
            case "shares":
                reward = Habit.shared
            case "unseeded":
                reward = np.random.default_rng().uniform()
            case "remembers":
                reward = self.resets
            case "nan_input":
                observation = [np.nan]
            case "infinite_reward":
                reward = np.inf
            case "out_of_bounds":
                observation = [101]
        return observation, reward, terminated, False, {}


gymnasium.register("Shapes-v0", Shapes, max_episode_steps=1)
gymnasium.register("Habit-v0", Habit, max_episode_steps=10)
gymnasium.register("Endless-v0", lambda: gymnasium.wrappers.TransformReward(Habit(), lambda _: 1))
