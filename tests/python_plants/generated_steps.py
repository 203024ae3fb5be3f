"""Writes the source of a random plant: nested branches, loops and early exits over numbers, arrays and lists."""

import random

TEMPLATE = """
import math
from collections import deque
import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
    action_space = {action_space}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.x, self.y, self.gain = rng.uniform(-1, 1, 3).tolist()
        self.vector, self.other, self.table = rng.normal(size=3), rng.normal(size=3), rng.normal(size=21)
        self.line = [0.0] * int(rng.integers(1, 4))
        self.window, self.memory, self.mode, self.count = deque(maxlen=3), None, "a", 0
        return np.zeros(6), {{}}

    def advance(self, u, a, b, alias):
{body}
        return a - b

    def step(self, action):
        reward = self.advance({control}, 0.5, -0.25, self.vector)
        self.x, self.y, self.vector = math.tanh(self.x), math.tanh(self.y), np.tanh(self.vector)
        self.count += 1
        observation = np.array([self.x, self.y, *self.vector, self.other.sum() + self.line[0]])
        return observation, reward, self.x > 0.99, self.count >= 20, {{}}
"""
TARGETS = ["a", "b", "self.x", "self.y", "self.vector[1]", "alias[0]", "self.other[-1]", "self.vector[self.count % 3]"]
LEAVES = [
    *TARGETS,
    "u",
    "self.gain",
    "self.table[self.count]",
    "self.line[-1]",
    "sum(self.window)",
    "(self.memory or 0.125)",
    "self.np_random.normal(0.1, 0.5)",
    "self.np_random.uniform(-1, 1)",
    "self.np_random.integers(3)",
    "(self.vector @ self.other)",
    "(0.37 * self.count)",
]
FORMS = [
    "({0} + {1})",
    "({0} - {1})",
    "(-{0} * {1})",
    "(0.3 * {0} - 0.3 * {1} + 2)",
    "({0} * 1.5 * self.gain / 4)",
    "(-2 * (0.1 * {0} - 0.7 * {1} + self.gain))",
    "({0} / (1.5 + abs({1})))",
    "min({0}, {1})",
    "max({0}, {1}, -0.5)",
    "np.clip({0}, -0.7, 0.9)",
    "math.sin({0}) ** 3",
    "np.cos({0} - math.pi / 2)",
    "math.atan2({0}, 0.3 + abs({1}))",
    "(({0} + 0.0123) % 0.71)",
    "int({0} + 0.0123)",
    "({0} if {condition} else {1})",
    "({0} * bool({condition}))",
]


def write_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    operands = [write_expression(rng, depth - 1) for _ in range(2)]
    return rng.choice(FORMS).format(*operands, condition=write_condition(rng, depth - 1))


def write_condition(rng, depth):
    if depth and rng.random() < 0.4:
        return f"({write_condition(rng, depth - 1)} {rng.choice(['and', 'or not'])} {write_condition(rng, depth - 1)})"
    value, threshold = write_expression(rng, min(depth, 1)), round(rng.uniform(-0.5, 0.5), 6)
    numeric = [f"{value} > {threshold}", f"{value} <= {threshold}", f"{threshold} < {value} < 0.87654"]
    return rng.choice([*numeric, *numeric, "self.memory is None", "self.mode == 'b'", "len(self.window) > 1"])


def write_block(rng, depth, is_in_loop):
    def write_nested(header, is_loop=is_in_loop):
        return [header, *(f"    {line}" for line in write_block(rng, depth - 1, is_loop))]

    lines = []
    for _ in range(rng.randint(1, 4)):
        value, kind = f"math.tanh({write_expression(rng, rng.randint(1, 2))})", rng.random()
        if depth and kind < 0.4:
            lines += write_nested(f"if {write_condition(rng, 2)}:")
            lines += write_nested(f"elif {write_condition(rng, 1)}:") if rng.random() < 0.3 else []
            lines += write_nested("else:") if rng.random() < 0.5 else []
        elif depth and kind < 0.5:
            lines += write_nested(f"for _ in range({rng.choice(['2', 'len(self.line)'])}):", is_loop=True)
        elif kind < 0.6:
            exit_statement = rng.choice([f"return {value}", *["break", "continue"] * is_in_loop])
            lines += [f"if {write_condition(rng, 1)}:", f"    {exit_statement}"]
        else:
            assignments = [f"{rng.choice(TARGETS)} {operator} {value}" for operator in ("=", "=", "+=", "-=", "*=")]
            others = [
                f"self.line.append({value}); a = self.line.pop(0)",
                f"self.window.append({value})",
                f"self.memory = {rng.choice([value, 'None'])}",
                f"self.mode = {rng.choice('abc')!r}",
                f"alias = {rng.choice(['self.other', 'self.vector[::-1]', 'alias * 0.5'])}",
                f"alias *= {value}",
            ]
            lines.append(rng.choice(assignments + others))
    return lines


def write_plant(seed):
    rng = random.Random(seed)
    action_space, control = rng.choice(
        [("gym.spaces.Box(-1, 1, (1,))", "float(action[0])"), ("gym.spaces.Discrete(3)", "(-0.9, 0.1, 0.8)[action]")]
    )
    body = "\n".join(f"        {line}" for _ in range(2) for line in write_block(rng, 2, is_in_loop=False))
    return TEMPLATE.format(action_space=action_space, control=control, body=body)
