"""A plant with any number of inputs, of which only the sum of the first and the last matters."""

import gymnasium
import numpy as np


class Drift(gymnasium.Env):
    def __init__(self, inputs=2):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (inputs,), np.float64)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 0.2 * action - 0.1
        self.state[-1] += 0.05 * self.np_random.standard_normal()
        return self.state.copy(), -abs(self.state[0] + self.state[-1]), False, False, {}


gymnasium.register("Drift-v0", Drift, max_episode_steps=50)
