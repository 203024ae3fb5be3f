"""Plants whose `info` holds signals, and controllers for `compare`."""

import collections
import math
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS = 6


class Tank(gym.Env):
    """The level starts at the seed, and each step adds the flow. The input reads it 100 too low."""

    metadata = {"input_names": ["reading"], "action_names": ["flow"]}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.level, self.step_count = float(seed), 0
        return np.float32([self.level - 100]), {}

    def build_info(self):
        is_last = self.step_count == STEPS
        return {
            "level": self.level,
            "is_full": np.bool_(self.step_count == 5),
            "count": np.int64(self.step_count),
            "level [m]": np.array([2 * self.level]),
            "pump": {"speeds": [1, self.step_count]},
            "label": "3",
            "peak": self.level if is_last else None,
            "ratio": math.nan if is_last else 0.0,
        } | ({} if is_last else {"early": 0})

    def step(self, action):
        self.level += float(action[0])
        self.step_count += 1
        return np.float32([self.level - 100]), float(action[0]), False, self.step_count == STEPS, self.build_info()


class SharedInfo(Tank):
    info = {}  # noqa: RUF012

    def build_info(self):
        self.info["reading"] = self.level
        return self.info


class DefaultInfo(Tank):
    def build_info(self):
        return collections.defaultdict(float, super().build_info())


class NoLastObservation(Tank):
    def step(self, action):
        observation, *rest = super().step(action)
        return None if self.step_count == STEPS else observation, *rest


class Nested(gym.Env):
    """Pays 1 for the action that `nested_controller` computes from the observation."""

    observation_space = spaces.Dict(
        {"mode": spaces.Discrete(3, start=-1), "pair": spaces.Tuple([spaces.Box(0, 1, (2, 2), np.float64)])}
    )
    action_space = spaces.Dict({"gear": spaces.Discrete(3, start=-1), "valves": spaces.MultiBinary(2)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = {"mode": int(self.np_random.integers(-1, 2)), "pair": (self.np_random.random((2, 2)),)}
        return self.observation, {}

    def step(self, action):
        expected = nested_controller(self.observation)
        is_expected = action["gear"] == expected["gear"] and (action["valves"] == expected["valves"]).all()
        return self.observation, float(is_expected), True, False, {}


def nested_controller(observation):
    return {"gear": -observation["mode"], "valves": observation["pair"][0][1] > 0.5}


class Ramp:
    """Raises the flow by a quarter at each step, so its return is 5.25 only if its state is its episode's own."""

    def __init__(self):
        self.flow = 0.0

    def __call__(self, observation):
        self.flow += 0.25
        return self.flow


class ResettableRamp(Ramp):
    def reset(self):
        self.flow = 0.0


class GlobalRamp:
    flow = 0.0

    def reset(self):
        GlobalRamp.flow = 0.0

    def predict(self, observation):
        GlobalRamp.flow += 0.25
        return [GlobalRamp.flow], None


class RecurrentRamp:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        assert episode_start[0] == (state is None)
        flow = (state or 0.0) + 0.25
        return np.float32([flow]), flow


resettable_ramp, recurrent_ramp, leaking_ramp = ResettableRamp(), RecurrentRamp(), Ramp()


def choose_randomly(observation):
    return random.random() + np.random.random()


def exceed_range(observation):
    return 50


def return_nan(observation):
    return math.nan


def return_pair(observation):
    return [1, 2]


def raise_error(observation):
    return 1 / 0


def balance_pole(observation):
    return int(observation[2] + observation[3] > 0)
