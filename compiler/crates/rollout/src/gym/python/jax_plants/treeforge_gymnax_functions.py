"""A gymnax environment as two pure functions of flat arrays, which are both run and imported."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnax.environments.environment import Environment
from jax.extend.core import Literal
from treeforge_gymnax_loader import convert_action_space
from treeforge_jax_random import get_key_type, is_key_type
from treeforge_jaxpr import CALLS, list_bodies

from treeforge_names import build_name
from treeforge_signals import MAX_SEQUENCE_LENGTH, SignalPath, name_signals
from treeforge_spaces import PlantError, Signal, build_signals, build_writer, check_input_count, get_members

# `fold_in(key, i)` may equal `split(key)[i]`, so the steps' keys come from an index that no `reset` reaches.
STEP_KEY_INDEX = 2**31 - 1
# What a value depends on: the step's key without the time folded into it; the time.
RAW_KEY, TIME = 1, 2


class Transition(NamedTuple):
    state: Any
    inputs: Any
    reward: Any
    terminated: Any
    truncated: Any
    signals: Any


def list_named_leaves(tree: Any) -> list[tuple[SignalPath, Any]]:
    """Each leaf of a pytree, with the field names, keys and indices that lead to it."""

    def get_key(entry: Any) -> str | int:
        key = getattr(entry, "name", getattr(entry, "key", getattr(entry, "idx", "")))
        return key if isinstance(key, int) else str(key)

    return [(tuple(map(get_key, path)), leaf) for path, leaf in jax.tree_util.tree_flatten_with_path(tree)[0]]


def join_path(path: SignalPath) -> str:
    name = ""
    for key in path:
        name = build_name(name, key, "x")
    return name


def is_key_array(array: Any) -> bool:
    return is_key_type(array.dtype) or (array.dtype == np.uint32 and array.shape[-1:] == (get_key_type()[1],))


def flatten_numbers(arrays: Sequence[Any]) -> Any:
    return jnp.concatenate([jnp.zeros(0, np.float32), *(jnp.ravel(array).astype(np.float32) for array in arrays)])


def list_signal_arrays(info: Any) -> list[tuple[SignalPath, Any]]:
    arrays = [(path, jnp.asarray(leaf)) for path, leaf in list_named_leaves(info) if not isinstance(leaf, str | bytes)]
    return [(path, array) for path, array in arrays if array.size <= MAX_SEQUENCE_LENGTH and not is_key_array(array)]


def list_inputs(observation: Any, space: Any) -> list[Signal]:
    """The bounds are those of the member of `space` that has the same path and size, if there is one."""
    inputs: list[Signal] = []
    for path, array in list_named_leaves(observation):
        check_input_count(len(inputs) + array.size)
        try:
            member = space
            for key in path:
                member = member.spaces[key]
            bounds = (0, member.n - 1) if hasattr(member, "n") else (member.low, member.high)
            low, high = (np.broadcast_to(np.ravel(bound), array.size) for bound in bounds)
        except (AttributeError, LookupError, TypeError, ValueError):
            low, high = np.full(array.size, -np.inf), np.full(array.size, np.inf)
        inputs += build_signals(join_path(path), "x", low, high)
    return inputs


def assemble_outputs(space: Any, controls: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: assemble_outputs(member, controls) for key, member in get_members(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble_outputs(member, controls) for member in space)
    values = jnp.stack([next(controls) for _ in range(math.prod(space.shape))]).reshape(space.shape)
    return values.astype(float) if space.dtype.kind == "f" else values.round().astype(jnp.result_type(space.dtype))


def propagate_dependencies(jaxpr: Any, arguments: Sequence[int]) -> list[int]:
    """The RAW_KEY and TIME bits of each result of `jaxpr`."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    bits = dict(zip(jaxpr.invars, arguments, strict=True))

    def read(atoms: Sequence[Any]) -> list[int]:
        return [0 if isinstance(atom, Literal) else bits.get(atom, 0) for atom in atoms]

    for equation in jaxpr.eqns:
        name, operands, bodies = equation.primitive.name, read(equation.invars), list_bodies(equation)
        results = [int(np.bitwise_or.reduce([0, *operands]))] * len(equation.outvars)
        if name == "random_fold_in" and operands[1] == TIME:
            results = [TIME]
        elif name in CALLS:
            results = propagate_dependencies(bodies[0], operands)
        elif name == "cond" and results:
            branches = [propagate_dependencies(body, operands[1:]) for body in bodies]
            results = (np.bitwise_or.reduce(branches) | operands[0]).tolist()
        elif name == "scan":
            first, previous = equation.params["num_consts"], None
            while operands != previous:
                previous, results = list(operands), propagate_dependencies(bodies[0], operands)
                for index in range(equation.params["num_carry"]):
                    operands[first + index] |= results[index]
        bits.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def is_overridden(env: Any, method: str) -> bool:
    """Whether the class of `env` defines `method`. A wrapper that forwards it to the environment does not."""
    return getattr(type(env), method, None) not in (None, getattr(Environment, method, None))


class PlantFunctions:
    """A state is a list of arrays: the leaves of the environment's state, the episode's key and the step's index."""

    def __init__(self, env: Any, params: Any) -> None:
        self.env, self.params = env, params
        self.action_space = convert_action_space(env.action_space(params))
        self.writer = build_writer(self.action_space)
        self.control_count = len(self.writer.outputs) or 1
        key, controls = jax.eval_shape(jax.random.PRNGKey, 0), jnp.zeros(self.control_count, np.float32)
        observation, state = jax.eval_shape(self.reset_environment, key)
        try:
            self.inputs = list_inputs(observation, env.observation_space(params))
        except NotImplementedError:
            self.inputs = list_inputs(observation, None)
        self.signal_paths: list[SignalPath] = []
        # A step may widen what `reset` gives, such as a field that starts as the integer 0.
        for _ in range(3):
            step = partial(self.step_environment, params)
            jaxpr, transition = jax.make_jaxpr(step, return_shape=True)(key, state, controls)
            state_types, state = list_named_leaves(state), transition.state
            pairs = zip(state_types, jax.tree.leaves(state), strict=False)
            if all((old.shape, old.dtype) == (new.shape, new.dtype) for (_, old), new in pairs):
                break
        if transition.inputs.size != len(self.inputs):
            raise PlantError(f"`reset` observes {len(self.inputs)} numbers, but `step` {transition.inputs.size}")
        self.state_types, self.state_tree = list_named_leaves(state), jax.tree.structure(state)
        self.signals = name_signals(self.signal_paths)
        time_bits = [TIME * (path[-1:] == ("time",)) for path, _ in state_types]
        self.needs_fresh_keys = any(bits & RAW_KEY for bits in propagate_dependencies(jaxpr, [RAW_KEY, *time_bits, 0]))
        self.flat_state_types = jax.eval_shape(self.reset, np.zeros(2, np.uint32))[0]
        # As in gymnax's own `step`, the parameters are arguments. As constants, XLA would round them differently.
        try:
            self.parameters = list(map(jnp.asarray, jax.tree.leaves(params)))
            self.step_jaxpr = jax.make_jaxpr(self.step)(self.parameters, self.flat_state_types, controls)
        except Exception:
            # The step computes with them in Python.
            self.parameters = []
            self.step_jaxpr = jax.make_jaxpr(self.step)(self.parameters, self.flat_state_types, controls)

    def reset_environment(self, key: Any) -> Any:
        result = (self.env.reset_env if is_overridden(self.env, "step_env") else self.env.reset)(key, self.params)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise PlantError("`reset_env` must return (observation, state)")
        return jax.tree.map(jnp.asarray, result)

    def build_action(self, controls: Any) -> Any:
        if self.writer.outputs:
            return assemble_outputs(self.action_space, iter(controls))
        choices = self.writer.decode(np.arange(len(self.writer.actions), dtype=np.float32).tobytes())
        return jax.tree.map(lambda *values: jnp.asarray(np.array(values))[controls[0].astype(int)], *choices)

    def step_environment(self, params: Any, key: Any, state: Any, controls: Any) -> Transition:
        """Only a wrapper is stepped through `step`, which resets the episode that it ends."""
        env, is_unwrapped = self.env, is_overridden(self.env, "step_env")
        result = (env.step_env if is_unwrapped else env.step)(key, state, self.build_action(controls), params)
        if not (isinstance(result, tuple | list) and len(result) in (5, 6)):
            raise PlantError("`step_env` must return (observation, state, reward, terminated, info)")
        observation, state, reward, terminated, *rest, info = result
        truncated = rest[0] if rest else is_overridden(env, "is_truncated") and env.is_truncated(state, params)
        for name, value in [("reward", reward), ("terminated", terminated), ("truncated", truncated)]:
            if jnp.size(value) != 1:
                raise PlantError(f"its `{name}` must be one number, but has the shape {jnp.shape(value)}")
        inputs = flatten_numbers(jax.tree.leaves(observation))
        if not is_unwrapped and isinstance(info, dict):
            final_inputs = flatten_numbers(jax.tree.leaves(info.get("final_observation")))
            if final_inputs.size == inputs.size:
                inputs = jnp.where(jnp.logical_or(terminated, truncated), final_inputs, inputs)
        arrays = list_signal_arrays(info)
        self.signal_paths = [
            (*path, *index) for path, array in arrays for index in np.ndindex(array.shape if array.size != 1 else ())
        ]
        return Transition(
            jax.tree.map(jnp.asarray, state),
            inputs,
            jnp.asarray(reward, float).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            jnp.asarray(truncated, bool).reshape(()),
            flatten_numbers([array for _, array in arrays]),
        )

    def flatten_state(self, state: Any) -> list[Any]:
        if len(leaves := jax.tree.leaves(state)) != len(self.state_types):
            raise PlantError("`reset_env` and `step_env` must give states of one structure")
        return [
            jax.random.key_data(leaf)
            if is_key_type(leaf.dtype)
            else jnp.broadcast_to(leaf.reshape(()) if leaf.size == 1 else leaf, expected.shape).astype(expected.dtype)
            for leaf, (_, expected) in zip(leaves, self.state_types, strict=True)
        ]

    def reset(self, seed_words: Any) -> tuple[list[Any], Any]:
        """The state and the inputs for a seed, given as its low and high 32 bits."""
        key = jax.random.PRNGKey(seed_words[0])
        key = jnp.where(seed_words[1] == 0, key, jax.random.fold_in(key, seed_words[1]))
        observation, state = self.reset_environment(key)
        episode_key = jax.random.fold_in(key, STEP_KEY_INDEX) if self.needs_fresh_keys else key
        return [*self.flatten_state(state), episode_key, jnp.uint32(0)], flatten_numbers(jax.tree.leaves(observation))

    def step(self, parameters: list[Any], state: list[Any], controls: Any) -> Transition:
        params = jax.tree.unflatten(jax.tree.structure(self.params), parameters) if parameters else self.params
        *arrays, episode_key, step_index = state
        leaves = [
            jax.random.wrap_key_data(array) if is_key_type(expected.dtype) else array
            for array, (_, expected) in zip(arrays, self.state_types, strict=True)
        ]
        key = jax.random.fold_in(episode_key, step_index) if self.needs_fresh_keys else episode_key
        transition = self.step_environment(params, key, jax.tree.unflatten(self.state_tree, leaves), controls)
        return transition._replace(state=[*self.flatten_state(transition.state), episode_key, step_index + 1])

    def list_state_names(self) -> list[str]:
        """A name for each number of a state."""
        names = [*(join_path(path) or "state" for path, _ in self.state_types), "episode_key", "step_index"]
        return [
            name if array.size == 1 else f"{name}_{index}"
            for name, array in zip(names, self.flat_state_types, strict=True)
            for index in range(array.size)
        ]
