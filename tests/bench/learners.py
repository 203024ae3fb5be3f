"""The default search beside PPO from Stable-Baselines3, and beside genepro, which evolves expression trees.

Usage: learners.py [PLANT...]    plants: CartPole-v1 MountainCar-v0 Acrobot-v1 (default: all)

Every policy is scored in Gymnasium on the same 1,000 held-out seeds, which is not timed. The target (the "mark") is a
peer's best score minus one standard error, and its time is that of its first snapshot at the target. The time of
treeforge is that of the search with the first `--budget`, of a series that doubles, whose tree reaches the target;
the time of the entire command, which also scores, compiles, verifies and reports, is in brackets.
Needs stable-baselines3 and genepro.
"""

import copy
import random
import runpy
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np
import torch
from common import print_header, print_row, treeforge
from genepro import node_impl
from genepro.evo import Evolution
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

HELD_OUT_SEEDS = range(1_000_000, 1_001_000)
GENEPRO_SECONDS = 40
# Steps, environments, whether inputs are normalised, and PPO's arguments: the tuned values of RL Baselines3 Zoo 2.9.
ZOO = {
    "CartPole-v1": (
        100_000,
        8,
        False,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {
            "learning_rate": lambda remaining_fraction: 0.001 * remaining_fraction,
            "clip_range": lambda remaining_fraction: 0.2 * remaining_fraction,
        },
    ),
    "MountainCar-v0": (1_000_000, 16, True, {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}),
    "Acrobot-v1": (1_000_000, 16, True, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}),
}


@dataclass
class Snapshot:
    seconds: float
    returns: np.ndarray
    size: str


@cache
def get_environment(plant, _slot):
    return gymnasium.make(plant, disable_env_checker=True)


def run_episodes(plant, decide_all, seeds):
    """Runs the episodes in lockstep, so that a peer decides on a batch."""
    envs = [get_environment(plant, slot) for slot in range(len(seeds))]
    observations = {slot: env.reset(seed=seed)[0] for slot, (env, seed) in enumerate(zip(envs, seeds, strict=True))}
    episode_returns = np.zeros(len(seeds))
    while observations:
        for slot, action in zip(list(observations), decide_all(np.array(list(observations.values()))), strict=True):
            observations[slot], reward, terminated, truncated, _ = envs[slot].step(int(action))
            episode_returns[slot] += reward
            if terminated or truncated:
                del observations[slot]
    return episode_returns


def train_ppo(plant):
    steps, copies, is_normalised, arguments = ZOO[plant]
    env = VecNormalize(make_vec_env(plant, copies, seed=0), norm_obs=is_normalised, norm_reward=is_normalised)
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **arguments)
    weights = sum(part.numel() for name, part in model.policy.named_parameters() if "value" not in name)
    snapshots = []

    class SnapshotCallback(BaseCallback):
        start_time = time.perf_counter()

        def _on_step(self):
            if self.num_timesteps >= (len(snapshots) + 1) * steps // 20:
                seconds = time.perf_counter() - self.start_time
                scores = run_episodes(
                    plant, lambda rows: model.predict(env.normalize_obs(rows), deterministic=True)[0], HELD_OUT_SEEDS
                )
                snapshots.append(Snapshot(seconds, scores, f"{weights:,} weights"))
                self.start_time = time.perf_counter() - seconds
            return True

    model.learn(steps, callback=SnapshotCallback())
    return snapshots


def run_expression_episodes(plant, seeds, tree):
    """Two actions are chosen by the sign of the expression, and three have a dead band between them."""
    thresholds = [0] if get_environment(plant, 0).action_space.n == 2 else [-0.001, 0.001]
    with np.errstate(all="ignore"):
        return run_episodes(plant, lambda rows: np.digitize(tree(rows), thresholds), seeds)


def train_genepro(plant):
    random.seed(0)
    np.random.seed(0)
    inputs = get_environment(plant, 0).observation_space.shape[0]
    snapshots, start_time = [], time.perf_counter()

    class SnapshotEvolution(Evolution):
        def _perform_generation(self):
            super()._perform_generation()
            snapshots.append((time.perf_counter() - start_time, copy.deepcopy(self.best_of_gens[-1])))

    SnapshotEvolution(
        lambda tree: run_expression_episodes(plant, range(5), tree).mean(),
        [node_impl.IfThenElse(), node_impl.Plus(), node_impl.Minus(), node_impl.Times()],
        [*map(node_impl.Feature, range(inputs)), node_impl.Constant()],
        pop_size=64,
        max_tree_size=31,
        max_gens=None,
        max_time=GENEPRO_SECONDS,
        n_jobs=1,
    ).evolve()
    score = partial(run_expression_episodes, plant, HELD_OUT_SEEDS)
    return [
        Snapshot(seconds, score(tree), f"{len(tree)} nodes") for seconds, tree in snapshots[:: len(snapshots) // 10 + 1]
    ]


@cache
def run_search(name, *options):
    with tempfile.TemporaryDirectory() as directory:
        run = treeforge("evolve", name, "--out", directory, *options, TREEFORGE_PYTHON=sys.executable)
        treeforge("emit", Path(directory, "best.policy"), "-o", Path(directory, "policy.py"))
        decide = runpy.run_path(Path(directory, "policy.py"))["decide"]
    scores = run_episodes(name.removeprefix("gym:"), lambda rows: map(decide, rows.tolist()), HELD_OUT_SEEDS)
    return Snapshot(run.wall_seconds, scores, f"{run.json['splits']} splits"), run.json["seconds"]


def measure_time_to_target(name, target_score, peer_seconds):
    for doublings in count():
        run, search_seconds = run_search(name, "--budget", 25_000 << doublings)
        if run.returns.mean() >= target_score:
            return f"{search_seconds:.3f} s, {peer_seconds / search_seconds:.1f} times sooner ({run.seconds:.1f} s)"
        if search_seconds > max(peer_seconds / 2, 5):
            return f"{run.returns.mean():.1f} after {search_seconds:.0f} s"


if __name__ == "__main__":
    print_header("Plant", "Learner", "Best score", "Size", "Time to the mark", "Built in", "Through `gym:`")
    for plant in sys.argv[1:] or ZOO:
        for name, learner in [("PPO", train_ppo), ("genepro", train_genepro)]:
            snapshots = learner(plant)
            best = max(snapshots, key=lambda snapshot: snapshot.returns.mean())
            target_score = best.returns.mean() - best.returns.std() / len(HELD_OUT_SEEDS) ** 0.5
            seconds = next(snapshot.seconds for snapshot in snapshots if snapshot.returns.mean() >= target_score)
            times = (measure_time_to_target(prefix + plant, target_score, seconds) for prefix in ["", "gym:"])
            print_row(plant, name, f"{best.returns.mean():.1f}", best.size, f"{seconds:.1f} s", *times)
        run, _ = run_search(plant)
        print_row(
            plant, "treeforge, default", f"{run.returns.mean():.1f}", run.size, f"{run.seconds:.1f} s in all", "", ""
        )
