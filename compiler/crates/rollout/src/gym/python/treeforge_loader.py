"""From a plant's name to its environment."""

import ast
import hashlib
import os
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import gymnasium
from gymnasium.envs.registration import EnvSpec

from treeforge_imports import SourceError, import_source
from treeforge_inventory import is_user_file, iterate_module_files
from treeforge_spaces import PlantError

NAME_SYNTAX = "a plant of your own is gym:MODULE:NAME or gym:FILE.py:NAME, where NAME is an id, a class or a function"
OLD_GYM = (
    "it is written for the old `gym` package, and treeforge runs Gymnasium: "
    "replace `import gym` with `import gymnasium as gym`"
)


def parse_literal(text: str) -> Any:
    """A Python literal, one of JSON's three words, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return {"true": True, "false": False, "null": None, "inf": float("inf"), "-inf": -float("inf")}.get(text, text)


class Address:
    """`[MODULE:|FILE.py:]NAME[?KEY=VALUE&KEY=VALUE]`, with `overrides` in place of the arguments in it."""

    def __init__(self, text: str, overrides: Sequence[tuple[str, str]], root_directory: str = "") -> None:
        location, _, query = text.partition("?")
        source, _, self.name = location.rpartition(":")
        self.source = unquote(source)
        # On a cluster's worker, the copy of a file lies under `root_directory`.
        self.local_source = root_directory + self.source if os.path.isabs(self.source) else self.source
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if not all(key and equals for key, equals, _ in pairs):
            raise PlantError("keyword arguments are written `?KEY=VALUE&KEY=VALUE`")
        self.arguments = {unquote(key): unquote(value) for key, _, value in pairs} | dict(overrides)

    def __str__(self) -> str:
        # A policy's `env` line holds one word, and `#` starts a comment.
        source = re.sub(r"[\s#%?]", lambda match: quote(match[0]), self.source)
        location = f"{source}:{self.name}" if source else self.name
        pairs = (f"{quote(key)}={quote(value, safe='/:,+[](){}')}" for key, value in sorted(self.arguments.items()))
        return f"{location}?{'&'.join(pairs)}" if self.arguments else location


def build_import_error(error: ModuleNotFoundError, source: str) -> PlantError:
    if error.name == "gym":
        return PlantError(OLD_GYM)
    if f"{source}.".startswith(f"{error.name}."):
        return PlantError(f"{error} in the working directory or on PYTHONPATH: name its file, as gym:FILE.py:NAME")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return PlantError(
        f"{frame.filename}:{frame.lineno}: {error}: install it for {sys.executable}, or use another Python interpreter"
    )


def check_environment(env: Any, name: str) -> Any:
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        raise PlantError(OLD_GYM)
    if not isinstance(env, gymnasium.Env):
        raise PlantError(f"`{name}` must give one instance of `gymnasium.Env`, but gave a {type(env).__name__}")
    return env


class Loader:
    """Imports what an address names, and makes its environments."""

    def __init__(self, address: Address) -> None:
        self.address = address
        stock_specs = dict(gymnasium.registry)
        try:
            self.module = import_source(address.local_source, NAME_SYNTAX) if address.source else None
        except SourceError as error:
            raise PlantError(str(error)) from None
        except ModuleNotFoundError as error:
            raise build_import_error(error, address.source) from None
        self.spec = self.find_spec(
            [spec for key, spec in gymnasium.registry.items() if stock_specs.get(key) is not spec]
        )

    def find_spec(self, own_specs: list[Any]) -> Any:
        """The id, or a spec for the class or function. An id in `own_specs` precedes them, even unversioned."""
        name = self.address.name
        if any(spec.name == name and spec.namespace is None for spec in own_specs):
            return name
        if self.module and name.isidentifier() and hasattr(self.module, name):
            creator = getattr(self.module, name)
            if not callable(creator):
                raise PlantError(f"`{name}` is a {type(creator).__name__}, and must be an id, a class or a function")
            return EnvSpec(name, lambda **arguments: check_environment(creator(**arguments), name))
        if name in getattr(sys.modules.get("gym.envs"), "registry", ()):
            raise PlantError(OLD_GYM)
        return name

    def make_environment(self) -> Any:
        arguments = {key: parse_literal(value) for key, value in self.address.arguments.items()}
        try:
            return gymnasium.make(self.spec, **{"disable_env_checker": True, **arguments})
        except ModuleNotFoundError as error:
            raise build_import_error(error, "") from None
        except gymnasium.error.Error as error:
            is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv) or str(error).startswith("Malformed")
            if not is_unknown:
                raise PlantError(str(error)) from None
            origin = getattr(self.module, "__file__", None) or self.address.source
            advice = f"{origin} has no class or function of that name either" if origin else NAME_SYNTAX
            raise PlantError(f"{error} ({advice})") from None
        except TypeError as error:
            if str(error).startswith("Gym is incompatible"):
                raise PlantError(OLD_GYM) from None
            raise

    def compute_source_digest(self) -> int:
        """A hash of Gymnasium's version, the named module, and every loaded module that is not installed."""
        own_file = getattr(self.module, "__file__", None)
        files = (file for _, file, _ in iterate_module_files() if file == own_file or is_user_file(file))
        contents = {hashlib.sha256(Path(file).read_bytes()).digest() for file in filter(os.path.isfile, files)}
        digest = hashlib.sha256(b"".join([gymnasium.__version__.encode(), *sorted(contents)])).digest()
        return int.from_bytes(digest[:8], "little")
