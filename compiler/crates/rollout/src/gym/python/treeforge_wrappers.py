"""What an environment's wrappers mean for treeforge: step limits, action bounds, key order and masks."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from treeforge_spaces import PlantError

ADVISORY_MASK_KEY = "action_mask_is_advisory"


def iterate_layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost inwards, and then the unwrapped environment."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def strip_outer_limits(env: Any) -> tuple[Any, int | None]:
    """The environment without its outermost TimeLimits, which treeforge applies itself, and their minimum.

    A TimeLimit under any other wrapper stays: that wrapper may step it several times, or act on its truncation.
    """
    limits = []
    while type(env) in (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker):
        # The user may have set a space or the metadata on the wrapper.
        if any(value is not None for value in (env._observation_space, env._action_space, env._metadata)):
            break
        if type(env) is wrappers.TimeLimit:
            limits.append(env._max_episode_steps)
        env = env.env
    return env, min(limits, default=None)


def find_inner_limit(env: Any) -> Any:
    """The remaining TimeLimit with the fewest steps, or None."""
    layers = [layer for layer in iterate_layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min(layers, key=lambda layer: layer._max_episode_steps, default=None)


def check_layers(env: Any) -> None:
    for attribute in ["observation_space", "action_space"]:
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            raise PlantError(f"its `{attribute}` is not a Gymnasium space: set it to one from `gymnasium.spaces`")
    for layer in iterate_layers(env):
        if isinstance(layer, wrappers.NormalizeObservation):
            raise PlantError(
                "NormalizeObservation scales its observations by statistics that a device does not have, so the "
                "policy would fail on raw readings: remove the wrapper, since the search scales inputs itself"
            )
        if isinstance(layer, wrappers.NormalizeReward) and getattr(layer, "update_running_mean", True):
            raise PlantError(
                "NormalizeReward scales each reward by those of earlier episodes, so returns cannot be compared: "
                "remove the wrapper, since the search does not depend on the scale of rewards"
            )


def find_action_space(env: Any) -> Any:
    """The action space. ClipAction declares an unbounded one, so the space that it clips to takes its place."""
    for layer in iterate_layers(env):
        if isinstance(layer, wrappers.ClipAction):
            return find_action_space(layer.env)
        is_transform = isinstance(layer, gymnasium.ActionWrapper) and type(layer).__name__ != "StickyAction"
        if is_transform or getattr(layer, "_action_space", None) is not None:
            break
    return env.action_space


def find_unflattened_space(env: Any) -> Any:
    """The space that FlattenObservation flattens, or else the observation space."""
    flattened = (layer.env for layer in iterate_layers(env) if isinstance(layer, wrappers.FlattenObservation))
    return next(flattened, env).observation_space


def requires_reset_options(env: Any) -> bool:
    """Whether a `reset` has no default for `options`, which Gymnasium's own wrappers always pass."""
    parameters = (inspect.signature(layer.reset).parameters.get("options") for layer in iterate_layers(env))
    return any(parameter and parameter.default is parameter.empty for parameter in parameters)


def has_advisory_masks(env: Any) -> bool:
    """Whether `step` defines what a masked action does, as it does in Gymnasium's own environments."""
    return bool(env.metadata.get(ADVISORY_MASK_KEY, type(env.unwrapped).__module__.startswith("gymnasium.envs.")))


def allows_every_action(mask: Any) -> bool:
    if isinstance(mask, Mapping):
        mask = list(mask.values())
    return all(map(allows_every_action, mask)) if isinstance(mask, list | tuple) else bool(np.all(mask))


def check_action_masks(env: Any, observation: Any, info: Any) -> bool:
    """Raises if an action mask forbids an action. Returns whether the environment gives a mask."""
    masks = []
    for key in ["action_mask", "action_masks"]:
        for label, values in [("info", info), ("observation", observation)]:
            if isinstance(values, Mapping) and values.get(key) is not None:
                masks.append((f'{label}["{key}"]', values[key]))
    with contextlib.suppress(AttributeError):
        masks.append(("action_masks()", env.get_wrapper_attr("action_masks")))
    for source, mask in masks:
        if mask is not None and not allows_every_action(mask() if callable(mask) else mask):
            raise PlantError(
                f"its action mask `{source}` forbids an action, and an emitted policy cannot obey a mask: make `step` "
                f'ignore or penalize such an action, and set `metadata["{ADVISORY_MASK_KEY}"] = True`'
            )
    return bool(masks)


def find_box2d_world(env: Any) -> Any:
    return next((value for value in vars(env.unwrapped).values() if type(value).__name__ == "b2World"), None)


class RecreateOnReset(gymnasium.Wrapper):
    """Replaces an environment whose `reset` reuses its Box2D world: a world's history changes its contact order."""

    def __init__(self, env: Any, make_environment: Callable[[], Any]) -> None:
        super().__init__(env)
        self.make_environment, self.reuses_world = make_environment, False

    def reset(self, **arguments: Any) -> Any:
        if self.reuses_world:
            self.env.close()
            self.env = self.make_environment()
        world = find_box2d_world(self.env)
        result = self.env.reset(**arguments)
        self.reuses_world = find_box2d_world(self.env) is world
        return result
