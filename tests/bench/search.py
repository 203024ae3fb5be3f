"""Run `evolve` with default settings on several seeds, and score each winner in Gymnasium itself.

    python tests/bench/search.py MountainCar-v0 --seeds 10 --episodes 10000 [-- EVOLVE OPTIONS]

Prints one JSON line a seed. Build with `cargo build --release` first.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import SHARED, treeforge

SCORER = SHARED / "tools/gym_score.py"
# Neither a search nor its report runs these.
FIRST_SEED = 1_000_000


def evolve(plant, seed, directory, options):
    run = treeforge("evolve", plant, "--seed", seed, "--out", directory, *options)
    return {
        "plant": plant,
        "seed": seed,
        **{key: run.json[key] for key in ("splits", "complexity", "mean")},
        "wall_seconds": round(run.wall_seconds, 2),
        "cpu_seconds": round(run.cpu_seconds, 2),
        "million_steps_per_cpu_second": round(run.json["steps"] / run.cpu_seconds / 1e6, 3),
        "peak_megabytes": round(run.megabytes),
    }


def score_in_gymnasium(plant, policy, episodes):
    command = [sys.executable, SCORER, policy, "--env", plant.removeprefix("gym:")]
    command += ["--episodes", str(episodes), "--seed", str(FIRST_SEED)]
    scored = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {"gymnasium_mean": scored["mean"], "gymnasium_error": scored["sd"] / episodes**0.5}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plant")
    parser.add_argument("--seeds", type=int, default=5, help="how many search seeds")
    parser.add_argument("--first", type=int, default=0, help="the first search seed")
    parser.add_argument("--episodes", type=int, default=2000, help="in Gymnasium; 0 leaves it out")
    parser.add_argument("--keep", type=Path, help="a directory that keeps the runs")
    parser.add_argument("options", nargs="*", help="for evolve, after --")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for seed in range(args.first, args.first + args.seeds):
            directory = Path(args.keep or temporary_directory) / str(seed)
            row = evolve(args.plant, seed, directory, args.options)
            if args.episodes:
                row |= score_in_gymnasium(args.plant, directory / "best.policy", args.episodes)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
