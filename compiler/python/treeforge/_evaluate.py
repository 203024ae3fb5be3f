"""`evaluate` and `compare`"""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from typing_extensions import Unpack

from treeforge._command import Json
from treeforge._options import EpisodeOptions, check_keywords
from treeforge._session import Plant, Session


class PairedDifference(NamedTuple):
    """A controller's returns less the first controller's, seed by seed."""

    mean: float
    standard_error: float
    higher_count: int
    lower_count: int


@dataclass(frozen=True)
class Evaluation:
    """A controller's score. `returns` has one value for each seed, and `record` is the command's JSON object."""

    mean: float
    sd: float
    mean_length: float
    terminated_count: int
    constraints: list[Json]
    caveats: list[str]
    difference: PairedDifference | None
    returns: list[float] = field(repr=False)
    record: Json = field(repr=False)

    @property
    def standard_error(self) -> float:
        return self.sd / math.sqrt(max(len(self.returns) - 1, 1))

    @property
    def passed(self) -> bool:
        """Whether every episode kept every constraint."""
        return not any(constraint["violation_count"] for constraint in self.constraints)


@dataclass(frozen=True, repr=False)
class Comparison:
    """One of the `results` for each controller, and the command's table as `text`."""

    results: list[Evaluation]
    text: str

    def __getitem__(self, index: int) -> Evaluation:
        return self.results[index]

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"


def build_evaluation(record: Json) -> Evaluation:
    keys = ["mean", "sd", "mean_length", "terminated_count", "constraints", "caveats", "returns"]
    difference = PairedDifference(**record["difference"]) if record.get("difference") else None
    return Evaluation(**{key: record[key] for key in keys}, difference=difference, record=record)


def run_evaluation(session: Session, controller_name: str, settings: Mapping[str, Any]) -> Evaluation:
    settings = {**settings, "returns": True}
    if controller_name.lower().startswith("py:"):
        return build_evaluation(session.run_command("compare", [controller_name], settings)["results"][0])
    return build_evaluation(session.run_command("eval", [controller_name], settings))


def evaluate(
    controller: object,
    make_env: Plant | None = None,
    episodes: int = 100,
    seed: int = 0,
    **options: Unpack[EpisodeOptions],
) -> Evaluation:
    """Runs a policy, a function or a model once on each of the `episodes` seeds from `seed`.

    Without `make_env`, the plant is the one in the policy's `env` line, unless that names Python code.
    """
    check_keywords("evaluate", options, EpisodeOptions)
    settings: dict[str, Any] = {**options, "episodes": episodes, "seed": seed}
    with Session() as session:
        if make_env is not None:
            settings["make_env"] = session.name_plant(make_env, settings)
        return run_evaluation(session, session.name_controller(controller), settings)


def compare(
    controllers: Sequence[object] | Mapping[str, object],
    make_env: Plant | None = None,
    episodes: int = 100,
    seed: int = 0,
    **options: Unpack[EpisodeOptions],
) -> Comparison:
    """Runs the `controllers` on the same seeds, and compares each with the first. A mapping gives them labels."""
    check_keywords("compare", options, EpisodeOptions)
    if not isinstance(controllers, Mapping | list | tuple) or not controllers:
        raise TypeError("`controllers` must be a list or a dict of controllers, and not empty")
    if not isinstance(controllers, Mapping):
        controllers = {f"controller {index}": controller for index, controller in enumerate(controllers)}
    settings: dict[str, Any] = {**options, "episodes": episodes, "seed": seed, "returns": True}
    settings["label"] = list(controllers)
    with Session() as session:
        if make_env is not None:
            settings["make_env"] = session.name_plant(make_env, settings)
        names = [session.name_controller(controller) for controller in controllers.values()]
        reply = session.run_command("compare", names, settings)
    return Comparison([build_evaluation(record) for record in reply["results"]], reply["text"])
