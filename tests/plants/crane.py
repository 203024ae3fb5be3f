"""A gantry crane carries a swinging load to a mark, with a motor that is only switched: back, off or forward.

Actions numbered from -1, millimetres beside radians, gusts, and a rope whose length differs between episodes.
"""

import math
from typing import ClassVar

import gymnasium
import numpy as np

SECONDS_A_STEP = 0.1


class Crane(gymnasium.Env):
    metadata: ClassVar = {
        "render_modes": [],
        "input_names": ["distance", "speed", "angle", "swing", "rope"],
        "action_names": ["back", "off", "forward"],
    }

    def __init__(self, gusts=0.02):
        self.gusts = gusts
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))
        self.action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.angle, self.rope = self.np_random.uniform([-6, -0.1, 2], [6, 0.1, 5]).tolist()
        self.speed = self.swing = 0.0
        return self.observe(), {}

    def observe(self):
        exact = [1000 * self.position, self.speed, self.angle, self.swing, self.rope]
        return (exact + self.np_random.standard_normal(5) * (5, 0.01, 0.002, 0.005, 0)).astype(np.float32)

    def step(self, action):
        push = 0.8 * action - 0.2 * self.speed
        gust = self.gusts * self.np_random.standard_normal()
        self.swing += SECONDS_A_STEP * (gust - (9.81 * math.sin(self.angle) + push * math.cos(self.angle)) / self.rope)
        self.speed += SECONDS_A_STEP * push
        self.angle += SECONDS_A_STEP * self.swing
        self.position += SECONDS_A_STEP * self.speed
        miss = abs(self.position + self.rope * math.sin(self.angle))
        cost = SECONDS_A_STEP * (miss + 5 * abs(self.angle) + 0.2 * abs(action))
        return self.observe(), -cost, False, False, {}


def relay(observation, gains):
    """Full state feedback through a relay with a dead band."""
    distance, speed, angle, swing, _ = observation.tolist()
    on_speed, on_angle, on_swing, band = gains
    demand = -distance / 1000 - on_speed * speed + on_angle * angle + on_swing * swing
    return (demand > band) - (demand < -band)


gymnasium.register("Crane-v0", Crane, max_episode_steps=150)
