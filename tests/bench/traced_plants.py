"""Tracing time, and steps per CPU-second over a whole default search, beside a bare Python loop.

A search's time is that of the whole `evolve` command, with its Python processes, the checks, the final scoring and the
report. Arguments select plants by a part of their name. Needs `cargo build --release`, and takes about 15 minutes.
"""

import argparse
import importlib
import sys
import tempfile
import time

import gymnasium
from common import ROOT, SHARED, print_header, print_row, treeforge

MODULE_DIRECTORIES = [str(ROOT / "tests/plants"), str(SHARED / "data/plants")]
PLANTS = [
    *("CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Acrobot-v1"),
    *("crane:Crane-v0", "reactor:Reactor-v0", "reservoir:Reservoir-v0", "oven:Oven-v0", "charger:Charger-v0"),
]
LOOP_STEP_COUNT = 50_000


def measure_bare_loop(name):
    """Steps per CPU-second, with no wrapper but the step limit, and with actions drawn beforehand."""
    module, _, identifier = name.rpartition(":")
    if module:
        importlib.import_module(module)
    env = gymnasium.make(identifier, disable_env_checker=True)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(LOOP_STEP_COUNT)]
    start_time = time.process_time()
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return LOOP_STEP_COUNT / (time.process_time() - start_time)


def run_treeforge(command, name, *options):
    directories = ":".join(MODULE_DIRECTORIES)
    return treeforge(command, f"gym:{name}", "--python", sys.executable, *options, PYTHONPATH=directories)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--budget", help="in place of the default")
arguments = parser.parse_args()
sys.path += MODULE_DIRECTORIES
print_header("Plant", "Back end", "Tracing, CPU-s", "Bare loop", "Search", "Ratio", "Wall time, s", "Return")
for name in PLANTS:
    if arguments.names and not any(part in name for part in arguments.names):
        continue
    traced, untraced = (run_treeforge("check-plant", name, "--plant-backend", choice) for choice in ("auto", "python"))
    with tempfile.TemporaryDirectory() as directory:
        budget = ["--budget", arguments.budget] if arguments.budget else []
        run = run_treeforge("evolve", name, "--out", directory, *budget)
    loop_rate, search_rate = measure_bare_loop(name), run.json["steps"] / run.cpu_seconds
    print_row(
        f"`gym:{name}`",
        run.json["plant_backend"],
        f"{traced.cpu_seconds - untraced.cpu_seconds:.1f}",
        f"{loop_rate:,.0f}",
        f"{search_rate:,.0f}",
        f"{search_rate / loop_rate:.0f}",
        f"{run.wall_seconds:.0f}",
        f"{run.json['mean']:.1f}",
    )
