"""Plants that must run in Python, some of them only once a controller is good."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEP_LIMIT = 30
# Random actions reach this streak once in 2^25 episodes.
LONG_STREAK = 25
SHARED_COUNTS = [0]


class Guess(gym.Env):
    """Pays 1 for the sign of a random input. It is traceable, and each subclass overrides one method."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed == 0 and os.environ.get("FAILS_IN_SCORING"):
            raise RuntimeError("the licence has expired")
        super().reset(seed=seed)
        self.streak, self.step_count, self.sign = 0, 0, self.np_random.choice([-1.0, 1.0])
        return np.array([self.sign]), {}

    def step(self, action):
        is_right = (self.sign > 0) == action
        self.streak = self.streak + 1 if is_right else 0
        self.step_count, self.sign = self.step_count + 1, self.np_random.choice([-1.0, 1.0])
        reward = is_right + self.compute_bonus()
        return np.array([self.sign]), reward, False, self.step_count == STEP_LIMIT, {"streak": self.streak}

    def compute_bonus(self):
        return 0


class SharedBuffer(Guess):
    """Two arrays use one `bytearray`, which the tracer does not know."""

    def reset(self, **arguments):
        memory = bytearray(8)
        self.total, self.bonus = np.frombuffer(memory), np.frombuffer(memory)
        return super().reset(**arguments)

    def compute_bonus(self):
        if self.streak >= LONG_STREAK:
            self.total[0] = 10
        return self.bonus[0]


class MovingView(Guess):
    def reset(self, **arguments):
        self.totals = np.zeros(2)
        self.bonus = self.totals[:1]
        return super().reset(**arguments)

    def compute_bonus(self):
        self.totals += self.streak >= LONG_STREAK
        bonus = self.bonus[0]
        self.bonus = self.totals[1:] if self.sign > 0 else self.totals[:1]
        return bonus


class RareView(Guess):
    def reset(self, **arguments):
        self.totals, self.bonus = np.zeros(2), np.zeros(1)
        return super().reset(**arguments)

    def compute_bonus(self):
        self.totals += 1
        if self.streak == LONG_STREAK:
            self.bonus = self.totals[1:]
        return self.bonus[0]


class Overflow(Guess):
    def compute_bonus(self):
        return np.uint8(self.streak) * np.uint8(200)  # Overflow


class RareOverflow(Guess):
    def compute_bonus(self):
        return np.int8(self.streak) + np.int8(128 - LONG_STREAK)


class SortedByKey(Guess):
    def compute_bonus(self):
        return sorted(self.np_random.normal(size=9), key=abs)[0]  # SortedByKey


class RareCall(Guess):
    def compute_bonus(self):
        if self.streak >= LONG_STREAK:
            time.sleep(0)  # RareCall
            return 10
        return 0


class RareError(Guess):
    def compute_bonus(self):
        if self.streak >= LONG_STREAK:
            raise ValueError("the streak is too long")
        return 0


class SystemCall(Guess):
    def compute_bonus(self):
        return os.getpid() * 0  # SystemCall


class Eigenvalues(Guess):
    def compute_bonus(self):
        return np.linalg.eigvals(np.array([[self.sign, 1], [0, 1]])).max()  # Eigenvalues


class GlobalState(Guess):
    def compute_bonus(self):
        SHARED_COUNTS[0] = self.streak  # GlobalState
        return SHARED_COUNTS[0]


class WholeLog(Guess):
    def reset(self, **arguments):
        self.log = []
        return super().reset(**arguments)

    def compute_bonus(self):
        self.log.append(self.sign)
        return sum(self.log)  # WholeLog


class Formatted(Guess):
    def compute_bonus(self):
        if f"{self.sign:+.0f}" == "+1":  # Formatted
            return 1
        return 0


class SmallIncrements(Guess):
    def reset(self, **arguments):
        self.position = 1e6
        return super().reset(**arguments)

    def compute_bonus(self):
        self.position += 0.01 * self.streak
        return 100 * (self.position - 1e6)
