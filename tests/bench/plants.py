#!/usr/bin/env python3
"""Steps per CPU-second of complete `treeforge evolve` runs, beside Gymnasium, envpool and gymnax.

    cargo build --release && tests/bench/plants.py

For treeforge, live steps are divided by the CPU time of the entire command, with its trees, resets,
final scoring and the compilers that it starts. The peers step with random actions and no policy;
those that this Python cannot import are reported as skipped.
"""

import argparse
import subprocess
import sys
import tempfile

from common import SHARED, treeforge

# Steps in a run, for some five to ten CPU-seconds each.
BUDGETS = {
    "CartPole-v1": 5e9,
    "MountainCar-v0": 5e9,
    "MountainCarContinuous-v0": 5e9,
    "Pendulum-v1": 4e9,
    "Acrobot-v1": 1.5e9,
    "LunarLander-v3": 5e7,
    "LunarLanderContinuous-v3": 5e7,
}


def measure_step_rate(plant, budget, level):
    with tempfile.TemporaryDirectory() as directory:
        run = treeforge("evolve", plant, "--out", directory, "--budget", int(budget), TREEFORGE_SIMD=level)
    return run.json["steps"] / run.cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", action="append", choices=BUDGETS, help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the budgets by this")
    args = parser.parse_args()
    plants = args.env or list(BUDGETS)

    peers = [sys.executable, SHARED / "tools/peer_speed.py", *(f"--env={plant}" for plant in plants)]
    subprocess.run(peers, check=True)
    for level in ("widest", "avx2"):
        for plant in plants:
            rate = measure_step_rate(plant, BUDGETS[plant] * args.scale, level)
            print(f"{'treeforge-' + level:<18}{plant:<26}{rate:>12,.0f}", flush=True)


if __name__ == "__main__":
    main()
