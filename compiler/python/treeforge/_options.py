"""The keyword arguments, and the command-line options that they stand for. The command validates their values."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

FilePath = str | os.PathLike[str]


class CommonOptions(TypedDict, total=False):
    """How a plant is opened and run."""

    env_arguments: Mapping[str, object] | None
    input_names: Sequence[str] | None
    action_names: Sequence[str] | None
    python: FilePath | None
    plant_timeout: int | None
    threads: int | None


class EpisodeOptions(CommonOptions, total=False):
    """How episodes are run."""

    max_steps: int | None
    noise: float | None
    constraints: str | Sequence[str] | None


class SearchOptions(EpisodeOptions, total=False):
    """How a search is run."""

    max_splits: int | None
    max_terms: int | None
    grammar: Literal["orthogonal", "oblique", "mixed"] | None
    state: Literal["auto", "none"] | None
    method: Literal["default", "paper"] | None
    plant_backend: Literal["auto", "python"] | None
    start: object
    teacher: object
    shield: FilePath | None
    config: FilePath | None
    cluster: object
    cluster_files: Sequence[FilePath] | None
    curve_episodes: int | None
    resume: bool
    force: bool


class DistillOptions(CommonOptions, total=False):
    """How a tree is fitted to decisions."""

    max_splits: int | None
    max_terms: int | None
    grammar: Literal["orthogonal", "mixed"] | None
    state: Literal["auto", "none"] | None
    episodes: int | None
    inputs: Sequence[str] | None
    exclude: Sequence[str] | None
    action: str | None
    outputs: Sequence[str] | None


RENAMED_FLAGS = {
    "cluster_files": "--cluster-file",
    "constraints": "--constraint",
    "env_arguments": "--env-arg",
    "make_env": "--env",
    "output_directory": "--out",
    "scales": "--scale",
    "start": "--from",
}


def get_flag(keyword: str) -> str:
    return RENAMED_FLAGS.get(keyword, "--" + keyword.replace("_", "-"))


KEYWORDS_BY_FLAG = {
    get_flag(keyword): keyword
    for keyword in [
        *SearchOptions.__annotations__,
        *DistillOptions.__annotations__,
        *RENAMED_FLAGS,
        *["budget", "fixed", "name", "seed", "seeds", "to"],
    ]
}


def check_keywords(function_name: str, options: Iterable[str], options_class: type) -> None:
    """Raises TypeError for a keyword that `options_class` does not declare."""
    known = list(options_class.__annotations__)
    for keyword in options:
        if keyword not in known:
            advice = "".join(f"; did you mean {name!r}?" for name in difflib.get_close_matches(keyword, known, 1))
            raise TypeError(f"{function_name}() got an unexpected keyword argument {keyword!r}{advice}")


def format_value(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def format_options(options: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its flag, so that none can be read as another option. A sequence repeats its flag."""
    arguments = []
    for keyword, value in options.items():
        if value is True:
            arguments.append(get_flag(keyword))
        elif value is not None and value is not False:
            values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            arguments += [f"{get_flag(keyword)}={format_value(item)}" for item in values]
    return arguments
