"""Scores policies beside a plant's conventional controller, with the outside reader and on the same unseen seeds.

    python tests/bench/state.py oven|room|drive|charger POLICY... [--episodes N]

On the oven it also gives the mean error at the end of each set point, at the simulated loads and at a load of -30 K.
"""

import argparse
import importlib
import sys
from pathlib import Path

import gymnasium
import numpy as np
from common import ROOT, SHARED, print_header, print_row

sys.path += [str(ROOT / "tests/bench/plants"), str(SHARED / "data/plants"), str(SHARED / "tools")]
BASELINES = {"oven": "Baseline", "charger": "Baseline", "room": "Thermostat", "drive": "Cascade"}
FIRST_SEED = 5_000_000
UNSEEN_LOAD = -30.0


def run_episodes(env, controller, episode_count, load=None):
    """Each episode's return, the number that terminated, and the errors that the oven reports."""
    decide = getattr(controller, "decide", controller)
    returns, terminated_count, final_errors = np.zeros(episode_count), 0, []
    for episode in range(episode_count):
        observation, _ = env.reset(seed=FIRST_SEED + episode)
        if load is not None:
            env.unwrapped.disturbance = load
        controller.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, info = env.step(decide(observation))
            returns[episode] += reward
            if info.get("final_error") is not None:
                final_errors.append(info["final_error"])
        terminated_count += terminated
    return returns, terminated_count, final_errors


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plant", choices=BASELINES)
    parser.add_argument("policies", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    arguments = parser.parse_args()
    controllers = {"baseline": getattr(importlib.import_module(arguments.plant), BASELINES[arguments.plant])()}
    controllers |= {path: importlib.import_module("gym_score").load(path) for path in arguments.policies}
    env = gymnasium.make(f"{arguments.plant.title()}-v0", disable_env_checker=True)
    print_header("Controller", "Return", "Less the baseline's", "Terminated", "Final error", "At the unseen load")
    baseline_returns = None
    for name, controller in controllers.items():
        returns, terminated_count, errors = run_episodes(env, controller, arguments.episodes)
        baseline_returns = returns if baseline_returns is None else baseline_returns
        lead = returns - baseline_returns
        cells = [f"{returns.mean():.2f}", f"{lead.mean():+.2f} ± {lead.std() / len(lead) ** 0.5:.2f}", terminated_count]
        if errors:
            _, _, unseen_errors = run_episodes(env, controller, arguments.episodes // 2, UNSEEN_LOAD)
            cells += [f"{np.mean(errors):.3f}", f"{np.mean(unseen_errors):.3f}"]
        print_row(name, *cells)


if __name__ == "__main__":
    main()
