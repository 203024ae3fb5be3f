"""Scores each plant's conventional controller on seeds 0 to 999. With --tune, first tunes it on other seeds."""

import argparse

import crane
import gymnasium
import numpy as np
import reactor
import reservoir

# Tuned by the search below, from which --tune goes on.
CONTROLLERS = {
    "Crane-v0": (crane.relay, [1.788, 8.282, -0.627, 0.125]),
    "Reactor-v0": (reactor.proportional, [299.992, 17.86, 1.062, -1.341]),
    "Reservoir-v0": (reservoir.float_switch, [2.36, 5.03, 123.44, 0.907]),
}
TUNING_SEEDS = range(10_000, 10_200)


def returns(env, controller, settings, seeds):
    totals = np.zeros(len(seeds))
    for at, seed in enumerate(seeds):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(controller(observation, settings))
            totals[at] += reward
    return totals


def tune(env, controller, settings):
    """A compass search, with a step of its own for each setting."""
    best = returns(env, controller, settings, TUNING_SEEDS).mean()
    steps = [min(0.3 * abs(setting), 5) + 0.05 for setting in settings]
    for _ in range(25):
        for at in range(len(settings)):
            trial = [round(setting + steps[at] * (index == at), 3) for index, setting in enumerate(settings)]
            mean = returns(env, controller, trial, TUNING_SEEDS).mean()
            steps[at] *= 1.5 if mean > best else -0.7
            if mean > best:
                best, settings = mean, trial
    return settings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    should_tune = parser.parse_args().tune
    for name, (controller, settings) in CONTROLLERS.items():
        env = gymnasium.make(name, disable_env_checker=True)
        settings = tune(env, controller, settings) if should_tune else settings
        totals = returns(env, controller, settings, range(1000))
        print(f"{name}: {totals.mean():.2f} ± {totals.std() / len(totals) ** 0.5:.2f} with {settings}")
