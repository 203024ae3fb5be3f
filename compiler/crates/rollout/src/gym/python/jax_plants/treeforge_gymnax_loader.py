"""From a plant's name to a gymnax environment and its parameters."""

import dataclasses
import inspect
import zlib
from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import numpy as np
from gymnasium import spaces

from treeforge_loader import Address, Loader, build_import_error, parse_literal
from treeforge_spaces import PlantError

NAME_SYNTAX = "a plant of your own is gymnax:MODULE:FUNCTION or gymnax:FILE.py:FUNCTION, which returns `(env, params)`"


def list_field_names(params: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(params)] if dataclasses.is_dataclass(params) else []


def convert_action_space(space: Any) -> Any:
    """The Gymnasium space that equals a gymnax space."""
    members = getattr(space, "spaces", None)
    if isinstance(members, Mapping):
        return spaces.Dict({key: convert_action_space(member) for key, member in members.items()})
    if members is not None:
        return spaces.Tuple(map(convert_action_space, members))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise PlantError(f"its action space {space} is not one of `gymnax.environments.spaces`")
    shape = tuple(map(int, np.ravel(space.shape)))
    dtype = np.dtype(space.dtype if np.dtype(space.dtype).kind in "iu" else np.float32)
    low, high = (np.broadcast_to(np.squeeze(bound), shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, dtype)


class GymnaxLoader(Loader):
    def __init__(self, address: Address) -> None:
        try:
            super().__init__(address)
        except PlantError as error:
            raise PlantError(str(error).replace(" gym:", " gymnax:")) from None

    def find_spec(self, own_specs: list[Any]) -> Any:
        """The function or class that the address names, or None for an id."""
        name = self.address.name
        if self.module and name.isidentifier() and hasattr(self.module, name):
            if not callable(creator := getattr(self.module, name)):
                raise PlantError(f"`{name}` is a {type(creator).__name__}: {NAME_SYNTAX}")
            return creator
        if name not in gymnax.registered_envs:
            origin = getattr(self.module, "__file__", None) or self.address.source
            advice = f"{origin} has no function of that name" if origin else NAME_SYNTAX
            raise PlantError(f"`{name}` is not in `gymnax.registered_envs` ({advice})")
        return None

    def call_creator(self, arguments: dict[str, Any]) -> tuple[Any, Any]:
        name = self.address.name
        try:
            result = self.spec(**arguments) if self.spec else gymnax.make(name, **arguments)
        except ModuleNotFoundError as error:
            raise build_import_error(error, "") from None
        env, params = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
        if not callable(getattr(env, "action_space", None)):
            raise PlantError(f"`{name}` must return `(env, params)` as `gymnax.make` does, but gave {result!r:.200}")
        return env, getattr(env, "default_params", None) if params is None else params

    def make_environment(self) -> tuple[Any, Any]:
        """An argument goes to the function if that names it, else to the field of `params`, else to the constructor."""
        arguments = {key: parse_literal(value) for key, value in self.address.arguments.items()}
        named_keys = inspect.signature(self.spec).parameters if self.spec else ()
        env, params = self.call_creator({key: value for key, value in arguments.items() if key in named_keys})
        field_names = list_field_names(params)
        fields = {key: arguments.pop(key) for key in field_names if key in arguments and key not in named_keys}
        if other_keys := [key for key in arguments if key not in named_keys]:
            try:
                env, params = self.call_creator(arguments)
            except TypeError as error:
                known = ", ".join([*named_keys, *field_names])
                raise PlantError(f"it takes no argument `{other_keys[0]}` ({error}); it has {known}") from None
        return env, dataclasses.replace(params, **fields) if fields else params

    def compute_source_digest(self) -> int:
        return super().compute_source_digest() ^ zlib.crc32(jax.__version__.encode())
