"""A first-order plant that sleeps in each step, as if it waited for a slow solver."""

import os
import time

import gymnasium


class Sleeper(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, step_seconds, max_steps):
        self.step_seconds, self.max_steps = step_seconds, max_steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.load = self.np_random.uniform(-1, 1, 2).tolist()
        self.step_count, self.start_time = 0, time.time()
        return [self.error, self.load], {}

    def step(self, action):
        time.sleep(self.step_seconds)
        self.error += 0.1 * (2 * float(action[0]) + self.load - self.error)
        self.step_count += 1
        if self.step_count == self.max_steps and (path := os.environ.get("EPISODE_LOG")):
            with open(path, "a") as log:
                print(os.getpid(), self.start_time, time.time(), file=log)
        return [self.error, self.load], -abs(self.error), False, False, {}
