"""A room with a switched heater and one noisy thermometer. Each start has a cost."""

from typing import ClassVar

import gymnasium
import numpy as np


class Room(gymnasium.Env):
    metadata: ClassVar = {"render_modes": [], "input_names": ["temp"], "action_names": ["off", "on"]}

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(0.0, 50.0, (1,))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.outside = self.np_random.uniform([19, 0], [23, 14]).tolist()
        self.radiator, self.was_on = 0.0, 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.temperature + self.np_random.normal(0, 0.3)], np.float32)

    def step(self, action):
        self.radiator += 0.3 * (action - self.radiator)
        self.temperature += 0.008 * (self.outside + 30 * self.radiator - self.temperature)
        cost = abs(self.temperature - 21) + 3 * max(action - self.was_on, 0)
        self.was_on = action
        return self.observe(), -cost, False, False, {}


class Thermostat:
    """Hysteresis between two thresholds, which a grid search tuned."""

    LOW, HIGH = 20.55, 21.4

    def __init__(self):
        self.reset()

    def reset(self):
        self.is_on = False

    def __call__(self, observation):
        self.is_on = observation[0] < (self.HIGH if self.is_on else self.LOW)
        return int(self.is_on)


gymnasium.register("Room-v0", Room, max_episode_steps=300)
