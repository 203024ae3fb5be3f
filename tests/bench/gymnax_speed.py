"""Steps per CPU-second on target-gym's process plants: a search, beside `jax.jit`, `vmap` and `scan`.

    python tests/bench/gymnax_speed.py [PLANT...] [--seconds 200]

JAX runs up to 200 steps of linear controllers on one thread, at its best batch size, with compilation excluded.
A search gets the steps that JAX makes in `--seconds`. Its figure excludes the fixed cost (starting JAX, importing,
checking and scoring), which is the time of a search with a hundredth of that budget; the last column includes it.
Needs `cargo build --release`, and the packages in `tests/gymnax_plants/requirements.txt`.
"""

import argparse
import os
import sys
import tempfile
import time

from common import PROCESS_PLANTS, SHARED, print_header, print_row, run_on_process_plant

os.environ.update(JAX_PLATFORMS="cpu", PJRT_NPROC="1")
sys.path.append(str(SHARED / "tools"))

import jax
import jax.numpy as jnp
import process_plants

BATCH_SIZES = (64, 512, 4096)
MAX_STEP_COUNT = 200


def measure_jax_rate(name):
    env, params = getattr(process_plants, name)()
    step_count = min(params.max_steps_in_episode, MAX_STEP_COUNT)

    def run_episode(key, start, weights):
        def step(carry, _):
            observation, state, episode_return, is_running = carry
            action = jnp.clip(weights @ (observation - start[0]), -1, 1)
            observation, state, reward, terminated, _ = env.step_env(key, state, action, params)
            return (observation, state, episode_return + is_running * reward, is_running & ~terminated), None

        return jax.lax.scan(step, (*start, 0.0, True), length=step_count)[0][2]

    rates = []
    for batch_size in BATCH_SIZES:
        keys = jax.vmap(jax.random.PRNGKey)(jnp.arange(batch_size))
        starts = jax.jit(jax.vmap(lambda key: env.reset_env(key, params)))(keys)
        shape = (batch_size, *env.action_space(params).shape, starts[0].shape[1])
        arguments = jax.block_until_ready((keys, starts, 0.01 * jax.random.normal(keys[0], shape)))
        run_batch = jax.jit(jax.vmap(run_episode)).lower(*arguments).compile()
        batch_count, start_time = 0, time.process_time()
        while (seconds := time.process_time() - start_time) < 0.5:
            run_batch(*arguments).block_until_ready()
            batch_count += 1
        rates.append(batch_count * batch_size * step_count / seconds)
    return max(rates)


def run_search(name, budget):
    with tempfile.TemporaryDirectory() as directory:
        options = "--budget", int(budget), "--threads", 1, "--out", f"{directory}/run"
        run = run_on_process_plant("evolve", f"gymnax:process_plants:{name}", *options)
    assert run.json["plant_backend"] == "equations", name
    return run.json["steps"], run.cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plants", nargs="*", default=PROCESS_PLANTS)
    parser.add_argument("--seconds", type=float, default=200)
    arguments = parser.parse_args()
    print_header("Plant", "JAX, M steps", "treeforge, M steps", "Ratio", "Fixed cost, s", "Ratio with it")
    for name in arguments.plants:
        jax_rate = measure_jax_rate(name)
        budget = jax_rate * arguments.seconds
        (fixed_steps, fixed_seconds), (steps, seconds) = run_search(name, budget / 100), run_search(name, budget)
        rate = (steps - fixed_steps) / (seconds - fixed_seconds)
        rates = f"{jax_rate / 1e6:.3g}", f"{rate / 1e6:.3g}", f"{rate / jax_rate:.1f}"
        print_row(f"`{name}`", *rates, f"{fixed_seconds:.0f}", f"{steps / seconds / jax_rate:.1f}")


if __name__ == "__main__":
    main()
