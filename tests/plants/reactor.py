"""A stirred tank with an exothermic reaction, held at an operating point that is unstable in open loop.

One continuous output far from zero, inputs of unlike scale, float64, sensor noise, and a feed that drifts.
"""

import math
from typing import ClassVar

import gymnasium
import numpy as np

MINUTES_A_STEP = 0.05


class Reactor(gymnasium.Env):
    metadata: ClassVar = {
        "render_modes": [],
        "input_names": ["concentration", "temperature", "target", "jacket"],
        "action_names": ["coolant"],
    }

    def __init__(self, sensor_noise=0.2):
        self.sensor_noise = sensor_noise
        low, high = [-np.inf, 250, 345, 270], [np.inf, 600, 355, 330]
        self.observation_space = gymnasium.spaces.Box(np.array(low), np.array(high, float), dtype=np.float64)
        self.action_space = gymnasium.spaces.Box(270.0, 330.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.concentration, self.temperature, self.target, self.cooling = self.np_random.uniform(
            [440, 344, 345, 1.9], [540, 352, 355, 2.3]
        ).tolist()
        self.feed, self.jacket = 350.0, 300.0
        return self.observe(), {}

    def observe(self):
        analyser, thermometer = self.np_random.standard_normal(2).tolist()
        measured = self.temperature + self.sensor_noise * thermometer
        return np.array([self.concentration + 10 * analyser, measured, self.target, self.jacket])

    def step(self, action):
        coolant = float(action[0])
        effort = (coolant - self.jacket) / 30
        self.feed += 0.05 * (350 - self.feed) + 0.8 * self.np_random.standard_normal()
        dt = MINUTES_A_STEP / 2
        for _ in range(2):
            rate = 7.2e10 * math.exp(-8750 / self.temperature) * self.concentration
            self.jacket += dt * (coolant - self.jacket) / 0.1
            self.concentration += dt * (1000 - self.concentration - rate)
            exchange = self.cooling * (self.jacket - self.temperature)
            self.temperature += dt * (self.feed - self.temperature + 0.209 * rate + exchange)
        has_run_away = self.temperature > 380
        cost = min(abs(self.temperature - self.target), 10) + effort**2 + 1000 * has_run_away
        return self.observe(), -cost, has_run_away, False, {}


def proportional(observation, gains):
    """Cascade control: proportional on temperature and on the jacket, with a bias and feed-forward of the target."""
    _, temperature, target, jacket = observation
    bias, gain, inner, forward = gains
    coolant = bias + gain * (target - temperature) + inner * (300 - jacket) + forward * (target - 350)
    return np.array([min(max(coolant, 270.0), 330.0)])


gymnasium.register("Reactor-v0", Reactor, max_episode_steps=100)
