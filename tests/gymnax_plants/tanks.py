"""Small gymnax plants, which differ in how they draw random numbers and in what can be imported."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    level: jax.Array
    valve: jax.Array
    targets: jax.Array
    key: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    dt: float = 0.5
    leak: float = 0.1
    max_steps_in_episode: int = 40


def draw_reusing_key(key, _):
    return jax.random.normal(key) + jax.random.uniform(key) + jax.random.randint(key, (), -1, 2)


def call_numpy(_, state):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), np.float32), state.level)


# Each takes the step's key and the state.
DISTURBANCES = {
    "none": lambda *_: 0.0,
    "step_key": lambda key, _: jax.random.normal(key),
    "folded_step_key": lambda key, state: jax.random.normal(jax.random.fold_in(key, state.time)),
    "split_state_key": lambda _, state: jax.random.exponential(jax.random.split(state.key)[1]),
    "constant_state_key": lambda _, state: jax.random.normal(state.key),
    "held": lambda _, state: jax.random.normal(jax.random.fold_in(state.key, state.time // 8)),
    "keyed_by_level": lambda _, state: jax.random.normal(jax.random.fold_in(state.key, (state.level > 1).astype(int))),
    # In double precision, or with a true division, these change one step earlier or later than in XLA.
    "timed": lambda _, state: jnp.floor(state.time * 0.7) % 2 + jnp.floor((state.time + 36) / 41),
    "reused_key": draw_reusing_key,
    "samplers": lambda key, _: (
        jax.random.categorical(jax.random.fold_in(key, 1), jnp.array([0.0, 1.0, -1.0]))
        + jax.random.bernoulli(jax.random.fold_in(key, 2), 0.3)
        + jax.random.truncated_normal(jax.random.fold_in(key, 3), -1.0, 2.0)
        + jax.vmap(jax.random.uniform)(jax.random.split(jax.random.fold_in(key, 4), 3)).sum()
    ),
    "callback": call_numpy,
}


class Tank(environment.Environment):
    def __init__(self, disturbance="none"):
        self.disturbances = disturbance.split("+")

    @property
    def default_params(self):
        return Params()

    def get_obs(self, state, params=None, key=None):
        target = state.targets[jnp.minimum(state.time // 10, 3)]
        return jnp.array([state.level, 100 * state.valve, target])

    def reset_env(self, key, params):
        level_key, target_key, key = jax.random.split(key, 3)
        targets = jax.random.uniform(target_key, (4,), minval=0.5, maxval=1.5)
        state = State(time=0, level=2 * jax.random.uniform(level_key), valve=0, targets=targets, key=key)
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        inflow = 0.3 * action[0] + 0.02 * sum(DISTURBANCES[name](key, state) for name in self.disturbances)
        level = state.level + params.dt * (inflow - params.leak * state.level)
        next_key = jax.random.split(state.key)[0] if "split_state_key" in self.disturbances else state.key
        state = state.replace(time=state.time + 1, level=level, valve=action[0], key=next_key)
        observation = self.get_obs(state)
        return observation, state, -jnp.abs(level - observation[2]), level > 2.5, {"inflow": inflow}

    def action_space(self, params=None):
        return spaces.Box(0.0, 1.0, (1,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (3,))


def make(disturbance="none"):
    return Tank(disturbance), Params()


def make_number():
    return 3
