"""Plants whose spaces, wrappers and dynamics follow from one number."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


def draw_box(rng, dtypes):
    dtype = np.dtype(rng.choice(dtypes))
    low, high = (0 if dtype.kind == "u" else -rng.integers(1, 4)), rng.integers(1, 4)
    scale = 0.7 if dtype.kind == "f" else 1
    return spaces.Box(low * scale, high * scale, [(1,), (2,), (2, 1)][rng.integers(3)], dtype)


def draw_discrete(rng):
    return spaces.Discrete(rng.integers(2, 5), start=rng.integers(-3, 3))


FLOATS, INTEGERS = ["float16", "float32", "float64"], ["int8", "int32", "int64"]
ACTION_SPACES = [
    lambda rng: draw_box(rng, FLOATS),
    lambda rng: draw_box(rng, INTEGERS),
    lambda rng: spaces.Dict({"z": draw_box(rng, FLOATS), "a": draw_box(rng, INTEGERS)}),
    draw_discrete,
    lambda rng: spaces.MultiDiscrete([2, 3], np.int32, start=rng.integers(-2, 3, 2)),
    lambda rng: spaces.Dict({"z": draw_discrete(rng), "a": spaces.MultiBinary(2)}),
]
OBSERVATION_SPACES = [
    lambda rng: draw_box(rng, [*FLOATS, *INTEGERS, "uint8"]),
    lambda rng: spaces.Dict({"z": draw_box(rng, FLOATS), "m": draw_discrete(rng), "a": draw_box(rng, INTEGERS)}),
    lambda rng: spaces.Tuple([draw_box(rng, FLOATS), spaces.MultiBinary(2)]),
]


def list_numbers(space, action):
    if isinstance(space, spaces.Dict):
        return [number for key in space for number in list_numbers(space[key], action[key])]
    assert action.dtype == space.dtype and action.shape == space.shape, action
    return np.ravel(action).tolist()


class Generated(gymnasium.Env):
    """The reward depends on every number of the action, and does not saturate at the bounds."""

    def __init__(self, rng, index):
        self.action_space = ACTION_SPACES[index % len(ACTION_SPACES)](rng)
        self.observation_space = rng.choice(OBSERVATION_SPACES)(rng)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        numbers = list_numbers(self.action_space, action)
        reward = float(self.np_random.uniform(0.5, 1.5, len(numbers)) @ numbers)
        return self.observation_space.sample(), reward, self.np_random.random() < 0.05, False, {}


def make_plant(index):
    rng = np.random.default_rng(index)
    env = Generated(rng, index)
    optional_wrappers = [
        lambda env: wrappers.TimeLimit(env, int(rng.integers(5, 20))),
        lambda env: wrappers.RepeatAction(env, 2),
        lambda env: wrappers.TransformReward(env, lambda reward: reward - 1),
        lambda env: wrappers.StickyAction(env, 0.3),
        wrappers.FlattenObservation,
    ]
    for wrapper in rng.permutation(optional_wrappers)[: rng.integers(4)]:
        env = wrapper(env)
    if isinstance(env.action_space, spaces.Box) and env.action_space.dtype.kind == "f" and rng.random() < 0.5:
        env = wrappers.ClipAction(env)
    return wrappers.TimeLimit(env, int(rng.integers(8, 16)))
