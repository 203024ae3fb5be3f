"""The temporary files of one call, and the names under which the command finds its plant and controllers."""

import copy
import dataclasses
import functools
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treeforge._command import Json, run_command
from treeforge._options import FilePath, format_options
from treeforge._pickling import build_module, is_picklable
from treeforge._policy import Policy, write_file

if TYPE_CHECKING:
    import gymnasium
    from typing_extensions import Self

    Plant = FilePath | gymnasium.Env[Any, Any] | Callable[..., gymnasium.Env[Any, Any]]
else:
    # Importing Gymnasium would delay a program that only loads a policy.
    Plant = object


@functools.cache
def list_built_in_plants() -> frozenset[str]:
    return frozenset(plant["name"].lower() for plant in run_command(["envs"])["envs"])


def collect_session_specs() -> dict[str, Any]:
    """The ids in Gymnasium's registry that a new process lacks."""
    import gymnasium

    stock_source = inspect.getsource(gymnasium.envs)
    specs = {}
    for env_id, spec in sorted(gymnasium.registry.items()):
        entry_point = spec.entry_point
        module_name = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        if module_name.startswith("gymnasium.") and f'"{env_id}"' in stock_source:
            continue
        if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
            creator = getattr(sys.modules["__main__"], entry_point.removeprefix("__main__:"), entry_point)
            spec = dataclasses.replace(spec, entry_point=creator)
        if is_picklable(spec):
            specs[env_id] = spec
    return specs


def unwrap_model(controller: Any) -> object:
    """Of a Stable-Baselines3 model, the network alone, behind the normalization that it was trained with."""
    if inspect.isclass(controller) or not hasattr(controller, "get_vec_normalize_env"):
        return controller
    network, normalizer = controller.policy, controller.get_vec_normalize_env()
    if normalizer is None:
        return network

    def predict(observation: object, state: object = None, episode_start: object = None) -> object:
        return network.predict(normalizer.normalize_obs(observation), state, episode_start, deterministic=True)

    return predict


class Session:
    """A context manager. Nothing of it remains on disk afterwards."""

    def __init__(self, resumed_directory: Path | None = None) -> None:
        self.temporary_directory = tempfile.TemporaryDirectory(prefix="treeforge-", ignore_cleanup_errors=True)
        self.path = Path(self.temporary_directory.name)
        self.resumed_directory = resumed_directory
        self.module_paths: list[Path] = []
        self.policy_count = 0

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.temporary_directory.cleanup()

    def run_command(
        self,
        name: str,
        operands: Sequence[str],
        options: Mapping[str, Any],
        on_progress: Callable[[Json], None] = lambda _: None,
    ) -> Json:
        # An interpreter finds its own libraries, and the option `python` may name another one.
        libraries = tuple(os.path.normcase(os.path.join(prefix, "lib")) for prefix in (sys.prefix, sys.base_prefix))
        paths = [path for path in map(os.path.abspath, sys.path) if not os.path.normcase(path).startswith(libraries)]
        # An interrupted command cannot remove its own temporary files.
        variables = {"PYTHONPATH": os.pathsep.join([str(self.path), *paths]), "TMPDIR": str(self.path)}
        return run_command([name, *format_options(options), "--", *operands], variables, on_progress)

    def write_module(self, role: str, attribute: str, value: object, specs: Mapping[str, Any]) -> str:
        """Returns `MODULE:NAME`."""
        name, source = build_module(role, attribute, value, specs)
        path = self.path / f"{name}.py"
        # A run is resumed only if its plant's file is unchanged, and two pickles of one object differ.
        if self.resumed_directory and (self.resumed_directory / path.name).is_file():
            path.write_bytes((self.resumed_directory / path.name).read_bytes())
        else:
            path.write_text(source, encoding="ascii")
        self.module_paths.append(path)
        return f"{name}:{attribute}"

    def copy_modules(self, directory: Path) -> None:
        for path in self.module_paths:
            write_file(directory / path.name, path.read_bytes())

    def name_plant(self, plant: Plant, options: dict[str, Any]) -> str:
        """The command's name for `plant`. It converts or removes `env_arguments` in `options`."""
        arguments = dict(options.pop("env_arguments", None) or {})
        if isinstance(plant, str | os.PathLike):
            name = os.fsdecode(plant)
            if not name.lower().endswith(".plant") and (arguments or name.lower() not in list_built_in_plants()):
                name = name if name.lower().startswith(("gym:", "gymnax:")) else f"gym:{name}"
            env_id = name.removeprefix("gym:")
            if env_id == name or env_id not in collect_session_specs():
                options["env_arguments"] = [f"{key}={format_literal(value)}" for key, value in arguments.items()]
                return name

        import gymnasium

        creator: Callable[..., object]
        if isinstance(plant, str):
            creator = functools.partial(gymnasium.make, plant.removeprefix("gym:"), **arguments)
        elif isinstance(plant, gymnasium.Env) and not arguments:
            creator = functools.partial(copy.deepcopy, plant)
        elif callable(plant):
            creator = functools.partial(plant, **arguments)
        else:
            raise TypeError(
                "`make_env` must be a name, a path, a class or function that returns one `gymnasium.Env`, or such an "
                f"instance without `env_arguments`, but is a {type(plant).__name__}"
            )
        return "gym:" + self.write_module("plant", "make_env", creator, collect_session_specs())

    def name_controller(self, controller: object) -> str:
        """The command's name for a policy, a path, `py:MODULE:NAME`, or a function, class or model."""
        if isinstance(controller, Policy | str | os.PathLike):
            return self.name_policy(controller)
        if not callable(getattr(controller, "predict", controller)):
            raise TypeError(f"a controller needs `predict` or `__call__`, but is a {type(controller).__name__}")
        return "py:" + self.write_module("controller", "controller", unwrap_model(controller), {})

    def name_policy(self, policy: object) -> str:
        """The path of a policy or a sketch. A string of several lines is the text itself."""
        if isinstance(policy, os.PathLike) or (isinstance(policy, str) and "\n" not in policy):
            return os.fsdecode(policy)
        if isinstance(policy, Policy) and (source_path := policy._find_source_path()):
            return source_path
        if not isinstance(policy, Policy | str):
            raise TypeError(f"expected a Policy, its text or its path, but got a {type(policy).__name__}")
        self.policy_count += 1
        path = self.path / f"policy_{self.policy_count}.policy"
        path.write_text(policy if isinstance(policy, str) else policy.text, encoding="utf-8")
        return str(path)


def format_literal(value: Any) -> str:
    """A keyword argument of a named plant, as a Python literal."""
    return repr(value.tolist() if hasattr(value, "tolist") else os.fspath(value) if isinstance(value, Path) else value)
