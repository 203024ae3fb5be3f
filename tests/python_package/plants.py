"""Plants for the package's tests, and a plain Gymnasium loop that scores a policy."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces


class Tracker(gymnasium.Env):
    """Rewards an action near half of its observation's sum, on any spaces. It rejects an action of another type."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        check_types(self.action_space, action)
        inputs = spaces.flatten(self.observation_space, self.observation)
        outputs = spaces.flatten(self.action_space, action)
        target = float(np.cos(np.arange(len(inputs))) @ inputs)
        reward = -abs(float(np.sin(1 + np.arange(len(outputs))) @ outputs) - target)
        self.observation = self.observation_space.sample()
        return self.observation, reward, False, False, {}


def check_types(space, action):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, member in members:
            check_types(member, action[key])
    else:
        assert (action.dtype, action.shape) == (space.dtype, space.shape), (space, action)
    assert space.contains(action), (space, action)


def run_episode(policy, env, seed):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    episode_return, is_done = 0.0, False
    while not is_done:
        action, state = policy.predict(observation)
        assert state is None
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return, is_done = episode_return + float(reward), terminated or truncated
    return episode_return
