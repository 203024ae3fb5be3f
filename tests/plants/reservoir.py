"""Two pumps keep a water tower filled against a daily demand, at a tariff that varies with the hour.

Three actions, a Dict observation, and inputs from thousandths to hundreds of thousands.
"""

import math
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

EMPTY_PASCALS, PASCALS_A_METRE, HEIGHT = 400_000, 9810, 6


class Reservoir(gymnasium.Env):
    metadata: ClassVar = {"render_modes": [], "action_names": ["off", "one_pump", "two_pumps"]}

    def __init__(self):
        self.observation_space = spaces.Dict(
            demand=spaces.Box(0, np.inf, (1,)),
            hour=spaces.Box(0, 24, (1,)),
            pressure=spaces.Box(390_000, 470_000, (1,)),
            price=spaces.Box(0, np.inf, (1,)),
            running=spaces.Box(0, 2, (1,)),
        )
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.town = self.np_random.uniform([1.5, 0.003], [4.5, 0.005]).tolist()
        self.hour, self.running = 0.0, 0
        return self.observe(), {}

    def observe(self):
        use, market, gauge = self.np_random.standard_normal(3).tolist()
        phase = 2 * math.pi * self.hour / 24
        self.demand = self.town * max(0, 1 - 0.6 * math.cos(phase - 0.8) + 0.15 * use)
        self.price = max(10, 90 - 50 * math.cos(phase - 1.3) + 10 * market)
        pressure = EMPTY_PASCALS + PASCALS_A_METRE * self.level + 500 * gauge
        values = np.array([[self.demand], [self.hour], [pressure], [self.price], [self.running]], np.float32)
        return dict(zip(("demand", "hour", "pressure", "price", "running"), values, strict=True))

    def step(self, action):
        level = self.level + ((0, 0.005, 0.009)[action] - self.demand) * 1800 / 30
        cost = 0.01 * action * self.price + 0.3 * max(0, action - self.running)
        cost += 5 * max(0, 1 - level) + 5 * max(0, level - HEIGHT)
        self.level, self.running, self.hour = min(max(level, 0), HEIGHT), action, (self.hour + 0.5) % 24
        return self.observe(), -cost, False, False, {}


def float_switch(observation, settings):
    """A level switch with hysteresis, whose set point is higher while the tariff is low."""
    dear, cheap, price, band = settings
    level = (observation["pressure"][0] - EMPTY_PASCALS) / PASCALS_A_METRE
    set_point = cheap if observation["price"][0] < price else dear
    return int(level < set_point + band * observation["running"][0])


gymnasium.register("Reservoir-v0", Reservoir, max_episode_steps=144)
