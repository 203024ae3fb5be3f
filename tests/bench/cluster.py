"""Steps a second of `evolve --cluster` on a plant that sleeps 10 ms a step, beside a bare loop that runs it alone.

Needs `cargo build --release` and `distributed`.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed
import numpy as np
from common import ROOT, TREEFORGE

sys.path += [str(ROOT / "tests/cluster"), str(ROOT / "tests/bench/plants")]
from local_cluster import LocalCluster
from sleeper import Sleeper

STEP_SECONDS = 0.01


def measure_step_rate():
    """In a bare loop, which one worker cannot beat."""
    step_count = 500
    env, start_time = Sleeper(STEP_SECONDS, step_count), time.perf_counter()
    env.reset(seed=0)
    for _ in range(step_count):
        env.step([0.0])
    return step_count / (time.perf_counter() - start_time)


def run_search(cluster, options):
    command = [TREEFORGE, "evolve", f"gym:{ROOT}/tests/bench/plants/sleeper.py:Sleeper", "--python", sys.executable]
    command += ["--env-arg", f"step_seconds={STEP_SECONDS}", "--env-arg", f"max_steps={options.steps}"]
    command += ["--max-steps", str(options.steps), "--budget", str(options.episodes * options.steps)]
    command += ["--plant-timeout", "300", "--cluster", cluster.address, "--out", cluster.directory / "run"]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, stdout=subprocess.DEVNULL, timeout=options.seconds, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--episodes", type=int, default=100_000, help="the budget")
    parser.add_argument("--steps", type=int, default=100, help="of an episode")
    parser.add_argument("--seconds", type=float, help="stop the command after this time")
    options = parser.parse_args()
    bare_rate = measure_step_rate()
    with tempfile.TemporaryDirectory() as directory:
        cluster, log = LocalCluster(Path(directory, "cluster")), Path(directory, "episodes")
        try:
            for _ in range(options.workers):
                cluster.start_worker(EPISODE_LOG=str(log))
            with distributed.Client(cluster.address) as client:
                client.wait_for_workers(options.workers)
            run_search(cluster, options)
        finally:
            cluster.close()
        process_ids, start_times, end_times = np.loadtxt(log).T

    # The measurement starts once every worker has opened the plant.
    start_time = max(start_times[process_ids == process_id].min() for process_id in set(process_ids))
    durations, seconds = (end_times - start_times)[start_times >= start_time], end_times.max() - start_time
    rate = len(durations) * options.steps / seconds
    print(f"{len(durations)} episodes in {seconds:.0f} s: {rate:.0f} steps a second")
    print(f"a bare loop: {bare_rate:.1f}; one worker during an episode: {options.steps / durations.mean():.1f}")
    print(f"{rate / bare_rate / options.workers:.0%} of {options.workers} bare loops")
    print(f"the workers ran episodes for {durations.sum() / seconds / options.workers:.0%} of the time")


main()
