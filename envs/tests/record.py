#!/usr/bin/env python3
"""Record what Gymnasium does, for `gymnasium.rs` to replay on the ports.

    envs/tests/record.py envs/tests/recordings

Needs the versions in .ci/requirements.txt. Each file has one case a line, in fields split by `|`.
"""

import argparse
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic
from numpy.typing import ArrayLike

# For each classic task: the bounds of its state, and the index of the input whose sign a simple policy follows.
CLASSIC: dict[str, tuple[list[float], list[float], int]] = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3], 3),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07], 1),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07], 1),
    "Pendulum-v1": ([-np.pi, -8], [np.pi, 8], 2),
    "Acrobot-v1": ([-np.pi, -np.pi, -4 * np.pi, -9 * np.pi], [np.pi, np.pi, 4 * np.pi, 9 * np.pi], 5),
}
LANDERS = ("LunarLander-v3", "LunarLanderContinuous-v3", "LunarLander-v3-wind", "LunarLanderContinuous-v3-wind")
# How often a random action replaces that of Gymnasium's heuristic.
RANDOM_ACTION_RATES = (0.0, 0.0, 0.2, 0.5, 1.0)


def format_line(*fields: ArrayLike) -> str:
    return " | ".join(" ".join(map(str, np.ravel(field))) for field in fields) + "\n"


def get_action_bounds(env: gymnasium.Env[Any, Any]) -> tuple[Any, Any]:
    """Return the minimum and the maximum action."""
    space: Any = env.action_space
    return (0, int(space.n) - 1) if hasattr(space, "n") else (space.low, space.high)


def record_resets(name: str) -> Iterator[str]:
    env = gymnasium.make(name)
    for seed in (0, 1, 2**32 + 5, 2**64 - 1):
        yield format_line(name, seed, env.reset(seed=seed)[0])


def record_steps(name: str, count: int) -> Iterator[str]:
    """Single steps from all over the state space, a third of whose coordinates lie on its bounds."""
    low, high, _ = CLASSIC[name]
    env: Any = gymnasium.make(name).unwrapped
    rng = np.random.default_rng(0)
    for _ in range(count):
        env.reset(seed=0)
        margin = (np.array(high) - low) / 4
        state = rng.uniform(low - margin, high + margin).clip(low, high).astype(np.float32)
        env.state = state.astype(np.float64)
        min_action, max_action = get_action_bounds(env)
        action: Any
        if isinstance(max_action, int):
            action = int(rng.integers(max_action + 1))
        else:
            action = rng.uniform(1.5 * min_action, 1.5 * max_action).astype(np.float32)
        # These two ports hold their inputs, then their angles.
        if name == "Pendulum-v1":
            state = np.append(env._get_obs(), state[:1])
        elif name == "Acrobot-v1":
            state = np.append(env._get_ob(), state[:2])
        inputs, reward, terminated, _, _ = env.step(action)
        yield format_line(name, state, action, inputs, np.float32(reward), int(terminated))


def record_returns(name: str, count: int) -> Iterator[str]:
    """From seed 0 up, with the maximum action while one input is positive, and else the minimum."""
    env, input_index = gymnasium.make(name), CLASSIC[name][2]
    actions, returns = get_action_bounds(env), np.zeros(count)
    for seed in range(count):
        inputs, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            inputs, reward, terminated, truncated, _ = env.step(actions[int(inputs[input_index] > 0)])
            returns[seed] += float(reward)
    yield format_line(name, input_index, np.ravel(actions), returns.astype(np.float32))


def record_flights(name: str, count: int) -> Iterator[str]:
    """Complete episodes: the seed, the last reward if terminated, a CRC-32 of all inputs and rewards, and the actions.

    An action is a digit. An output is a letter, from `a` for -1.2 in tenths up to `y` for 1.2.
    """
    env = gymnasium.make(name.removesuffix("-wind"), enable_wind=name.endswith("-wind"))
    rng = np.random.default_rng(0)
    first_seed = LANDERS.index(name) << 31
    for seed in range(first_seed, first_seed + count):
        inputs, _ = env.reset(seed=seed)
        checksum, encoded_actions = zlib.crc32(inputs.tobytes()), ""
        terminated = truncated = False
        while not (terminated or truncated):
            action = heuristic(env, inputs)  # type: ignore[no-untyped-call]
            is_random = rng.random() < RANDOM_ACTION_RATES[seed % len(RANDOM_ACTION_RATES)]
            if "Continuous" in name:
                tenths = rng.integers(-12, 13, 2) if is_random else np.rint(10 * action).astype(int)
                action = tenths.astype(np.float32) / np.float32(10)
                encoded_actions += "".join(chr(ord("m") + tenth) for tenth in tenths)
            else:
                action = int(rng.integers(4)) if is_random else action
                encoded_actions += str(action)
            inputs, reward, terminated, truncated, _ = env.step(action)
            checksum = zlib.crc32(inputs.tobytes() + struct.pack("<d", reward), checksum)
        yield format_line(name, seed, round(float(reward)) if terminated else 0, checksum, encoded_actions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--times", type=int, default=1, help="multiply the number of recorded cases by this factor")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    recordings = {
        "resets": [record_resets(name) for name in CLASSIC],
        "steps": [record_steps(name, 50 * args.times) for name in CLASSIC],
        "returns": [record_returns(name, 100 + 10 * (args.times - 1)) for name in CLASSIC],
        "flights": [record_flights(name, 15 * args.times) for name in LANDERS],
    }
    for kind, parts in recordings.items():
        (args.directory / f"{kind}.txt").write_text("".join(case for part in parts for case in part))


if __name__ == "__main__":
    main()
