"""What `evolve` returns."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from treeforge._command import Json
from treeforge._policy import Policy


class FrontEntry(NamedTuple):
    """A policy that no simpler one matches, and its mean return in the search."""

    policy: Policy
    mean: float
    splits: int
    complexity: float


class HistoryPoint(NamedTuple):
    """The best mean return in the search after this many steps. It is not measured on unseen episodes."""

    steps: int
    mean: float


@dataclass(frozen=True)
class Result:
    """A search's winner. `mean` and `returns` are its score on the seeds from 0, which no search runs."""

    policy: Policy = field(repr=False)
    mean: float
    sd: float
    returns: list[float] = field(repr=False)
    front: list[FrontEntry] = field(repr=False)
    history: list[HistoryPoint] = field(repr=False)
    seed: int
    steps: int
    plant_backend: str
    constraints: list[Json]
    caveats: list[str]
    passed: bool
    is_interrupted: bool
    output_directory: Path | None
    record: Json = field(repr=False, compare=False)

    def _repr_html_(self) -> str:
        lines = [f"Mean {self.mean:.5g} (sd {self.sd:.3g}, {len(self.returns)} episodes) after {self.steps:,} steps"]
        lines += ["The search was interrupted"] * self.is_interrupted
        lines += [
            f"{entry['constraint']}: violated in {entry['violation_count']} of {entry['episode_count']} episodes"
            for entry in self.constraints
        ]
        lines += [caveat.replace("_", " ").capitalize() for caveat in self.caveats]
        return f"<p>{'<br>'.join(map(html.escape, lines))}</p>{self.policy._repr_svg_()}"


@dataclass(frozen=True)
class Study:
    """One of the `results` for each seed. `curves` has the columns of `curves.csv`, and `plot` is SVG."""

    results: list[Result] = field(repr=False)
    summary: dict[str, float]
    curves: dict[str, list[float]] = field(repr=False)
    plot: str = field(repr=False)
    is_interrupted: bool
    output_directory: Path | None

    def _repr_svg_(self) -> str | None:
        return self.plot or None
