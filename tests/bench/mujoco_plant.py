"""Steps per CPU-second through `gym:Hopper-v5`, beside a plain Python loop that runs the same episodes.

The time of treeforge includes all its processes and their start. Needs `cargo build --release` and `gymnasium[mujoco]`.
"""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from common import treeforge

EPISODE_COUNT = int(sys.argv[1]) if sys.argv[1:] else 400
POLICY = (
    "inputs a, b, c, d, e, f, g, h, i, j, k outputs u in [-1, 1], v in [-1, 1], w in [-1, 1] { u = 0, v = 0, w = 0 }"
)

env, action = gymnasium.make("Hopper-v5"), np.zeros(3, np.float32)
step_count, start_time = 0, time.process_time()
for seed in range(EPISODE_COUNT):
    env.reset(seed=seed)
    terminated = truncated = False
    while not (terminated or truncated):
        _, _, terminated, truncated, _ = env.step(action)
        step_count += 1
seconds = time.process_time() - start_time

with tempfile.TemporaryDirectory() as directory:
    (policy := Path(directory, "p.policy")).write_text(POLICY)
    plant = ["--env", "gym:Hopper-v5", "--python", sys.executable]
    run = treeforge("eval", policy, *plant, "--episodes", EPISODE_COUNT, "--threads", 1)
assert run.json["steps"] == step_count
print(f"{step_count:,} steps; the plain loop makes {step_count / seconds:,.0f} a CPU-second")
print(f"treeforge: {step_count / run.cpu_seconds:,.0f} ({seconds / run.cpu_seconds:.0%})")
