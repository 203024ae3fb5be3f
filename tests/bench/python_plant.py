"""Steps per CPU-second through `gym:CartPole-v1`, beside a plain Python loop that runs the same episodes.

The time of treeforge includes all its processes and their start. Needs `cargo build --release`.
"""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
from common import treeforge

# A condition for pushing right, the index of its input, and enough episodes for about 750,000 steps.
CASES = {"long episodes": ("omega > 0", 3, 4000), "short episodes": ("theta > 0", 2, 18_000)}


def run_plain_loop(input_index, episodes):
    env = gymnasium.make("CartPole-v1")
    steps, start_time = 0, time.process_time()
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(1 if observation[input_index] > 0 else 0)
            steps += 1
    return steps, time.process_time() - start_time


def run_through_treeforge(condition, episodes, threads):
    with tempfile.TemporaryDirectory() as directory:
        policy = Path(directory, "p.policy")
        policy.write_text(f"inputs x, v, theta, omega actions left, right if {condition} {{ right }} else {{ left }}")
        plant = ["--env", "gym:CartPole-v1", "--python", sys.executable]
        run = treeforge("eval", policy, *plant, "--episodes", episodes, "--threads", threads)
    return run.json["steps"], run.cpu_seconds


for name, (condition, input_index, episodes) in CASES.items():
    steps, seconds = run_plain_loop(input_index, episodes)
    print(f"{name}, {steps / episodes:.0f} steps each: the plain loop makes {steps / seconds:,.0f} steps a CPU-second")
    for threads in [1, 2]:
        treeforge_steps, treeforge_seconds = run_through_treeforge(condition, episodes, threads)
        assert treeforge_steps == steps
        print(f"  --threads {threads}: {steps / treeforge_seconds:,.0f} ({seconds / treeforge_seconds:.0%})")
