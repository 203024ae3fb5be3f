"""`Policy.predict` beside Stable-Baselines3's, and a check of `evaluate_policy` against `treeforge.evaluate`.

    python tests/bench/predict.py POLICY [MODEL.zip]

It needs the Python package, Stable-Baselines3 and Box2D. POLICY is for LunarLander-v3. Without MODEL, the network is an
untrained PPO one of the default size, which takes the same time.
"""

import sys
import time

import gymnasium
import numpy as np
import torch
import treeforge
from common import print_header, print_row
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV_ID = "LunarLander-v3"
STATEFUL_POLICY = """inputs cos, sin, omega
outputs torque in [-2, 2] slew 0.5
let integral = accumulate(sin) in [-3, 3]
torque = 0.5*omega - integral
"""


def check_evaluate_policy(policy, env_id):
    """Each of the environments runs one episode, on its own seed."""
    env = make_vec_env(env_id, n_envs=4, seed=0)
    actual, _ = evaluate_policy(policy, env, n_eval_episodes=4, return_episode_rewards=True)
    expected = treeforge.evaluate(policy, f"gym:{env_id}", episodes=4).returns
    np.testing.assert_allclose(sorted(actual), sorted(expected), atol=1e-3)
    # Later episodes, and the next evaluation, must start from a reset.
    repeats = [evaluate_policy(policy, make_vec_env(env_id, n_envs=2, seed=0), n_eval_episodes=6) for _ in range(2)]
    assert repeats[0] == repeats[1]
    print(f"evaluate_policy agrees on {env_id}: {np.round(sorted(actual), 2)}")


def collect_observations(policy, count):
    env, observations = gymnasium.make(ENV_ID), []
    observation, _ = env.reset(seed=0)
    while len(observations) < count:
        observations.append(observation)
        observation, _, terminated, truncated, _ = env.step(policy.predict(observation)[0])
        if terminated or truncated:
            observation, _ = env.reset()
    return np.array(observations)


def measure_microseconds(controller, arguments):
    """The CPU time of one call: the least of five passes."""
    times = []
    for _ in range(5):
        start_time = time.process_time()
        for argument in arguments:
            controller.predict(argument, deterministic=True)
        times.append(time.process_time() - start_time)
    return min(times) / len(arguments) * 1e6


def main():
    torch.set_num_threads(1)
    policy = treeforge.load(sys.argv[1])
    model = PPO.load(sys.argv[2], device="cpu") if sys.argv[2:] else PPO("MlpPolicy", ENV_ID, device="cpu")
    check_evaluate_policy(policy, ENV_ID)
    check_evaluate_policy(treeforge.Policy(STATEFUL_POLICY), "Pendulum-v1")
    observations = collect_observations(policy, 10_000)
    print(f"\n{policy.splits} splits, complexity {policy.complexity}")
    print_header("Observations a call", "Stable-Baselines3, µs", "treeforge, µs", "Ratio")
    for size in [1, 16, 256, 10_000]:
        batches = [observations[start : start + size] for start in range(0, 10_001 - size, size)]
        arguments = list(observations[::5]) if size == 1 else batches
        peer, own = (measure_microseconds(controller, arguments) for controller in [model, policy])
        print_row(size, f"{peer:.1f}", f"{own:.1f}", f"{peer / own:.1f}")


if __name__ == "__main__":
    main()
