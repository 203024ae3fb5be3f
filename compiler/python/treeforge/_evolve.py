"""`evolve`"""

import contextlib
import csv
import dataclasses
import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any, overload

from tqdm import TqdmWarning
from typing_extensions import Unpack

from treeforge._command import Json
from treeforge._errors import CheckFailedWarning, InputError
from treeforge._evaluate import run_evaluation
from treeforge._options import CommonOptions, FilePath, SearchOptions, check_keywords
from treeforge._policy import load
from treeforge._results import FrontEntry, HistoryPoint, Result, Study
from treeforge._session import Plant, Session

# Few, since the user is waiting for the search to stop.
INTERRUPTED_EPISODE_COUNT = 20
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def get_cluster_address(cluster: object) -> str:
    """The scheduler's address, from a string, a `distributed.Client` or a Dask cluster; or a scheduler file."""
    if isinstance(cluster, os.PathLike):
        return os.fsdecode(cluster)
    address = getattr(cluster, "scheduler_address", None) or getattr(
        getattr(cluster, "scheduler", 0), "address", cluster
    )
    if not isinstance(address, str):
        raise TypeError(f"`cluster` must be an address, or an open Dask client or cluster, but is {cluster!r}")
    if address.startswith("inproc://"):
        raise InputError("`cluster` is reachable only within this process: start it with `processes=True`")
    return address


class Search:
    """One call of the command, and the progress that it has reported."""

    def __init__(self, session: Session, plant_name: str, settings: dict[str, Any], directory: Path | None) -> None:
        self.session, self.plant_name, self.settings = session, plant_name, settings
        self.is_kept = directory is not None
        self.directory = directory or session.path / "run"
        self.latest_progress: Json = {}
        self.history: list[HistoryPoint] = []

    def run(self, shows_progress: bool) -> Json:
        with warnings.catch_warnings():
            # Without ipywidgets, a notebook gets the text bar.
            warnings.simplefilter("ignore", TqdmWarning)
            from tqdm.auto import tqdm

        with tqdm(
            total=1.0, bar_format=BAR_FORMAT, miniters=0, smoothing=0, leave=False, disable=not shows_progress
        ) as bar:

            def on_progress(progress: Json) -> None:
                self.record_progress(progress)
                if progress["mean"] is not None:
                    bar.set_postfix_str(f"splits {progress['splits']}, mean {progress['mean']:.5g}", refresh=False)
                bar.update(progress["fraction"] - bar.n)

            options = self.settings | {"output_directory": self.directory, "progress": "json", "returns": True}
            return self.session.run_command("evolve", [self.plant_name], options, on_progress)

    def record_progress(self, progress: Json) -> None:
        previous, self.latest_progress = self.latest_progress, progress
        # Only now has the command accepted the directory.
        if not previous and self.is_kept:
            self.session.copy_modules(self.directory)
        if previous and (progress["search_index"] > previous["search_index"] or progress["steps"] < previous["steps"]):
            self.history = []
        if progress["mean"] is not None and (not self.history or progress["mean"] > self.history[-1].mean):
            self.history.append(HistoryPoint(progress["steps"], progress["mean"]))

    def score_policy(self, directory: Path, record: Json, episode_count: int) -> Json:
        """The JSON of `eval` for the best policy in `directory`, under its run's settings."""
        settings = {key: value for key, value in self.settings.items() if key in CommonOptions.__annotations__}
        settings |= {key: record["settings"].get(key) for key in ("max_steps", "noise", "constraints")}
        settings |= {"make_env": self.plant_name, "episodes": episode_count}
        return run_evaluation(self.session, str(directory / "best.policy"), settings).record

    def read_result(self, directory: Path, reply: Json | None = None) -> Result:
        """The run in `directory`, finished or not. `reply` is the command's result for it."""
        record = reply or json.loads((directory / "run.json").read_bytes())
        policy, is_finished = load(directory), "mean" in record
        score: Json = {"mean": math.nan, "sd": math.nan, "returns": [], "constraints": [], "caveats": []} | record
        if not score["returns"]:
            # A second Ctrl-C skips the scoring, and still keeps the policy.
            with contextlib.suppress(KeyboardInterrupt):
                scored = self.score_policy(directory, record, record.get("episodes", INTERRUPTED_EPISODE_COUNT))
                score = score | scored | record | {"returns": scored["returns"]}
        if is_finished:
            front = [
                FrontEntry(
                    load(directory / "front" / entry["file"]),
                    entry["score"]["mean"],
                    entry["splits"],
                    entry["complexity"],
                )
                for entry in record["front"]
            ]
            history = [HistoryPoint(*point) for point in record["progress"]]
        else:
            history = self.history
            front = [FrontEntry(policy, self.latest_progress["mean"], policy.splits, policy.complexity)]
        return Result(
            policy=policy,
            mean=score["mean"],
            sd=score["sd"],
            returns=score["returns"],
            front=front,
            history=history,
            seed=record["settings"]["seed"],
            steps=record["steps"] if is_finished else self.latest_progress["steps"],
            plant_backend=record["plant_backend"],
            constraints=score["constraints"],
            caveats=score["caveats"],
            passed=bool(record.get("passed")),
            is_interrupted=not is_finished,
            output_directory=directory if self.is_kept else None,
            record=record,
        )

    def has_best_policy(self, directory: Path) -> bool:
        """Whether the interrupted search in `directory` had saved a policy of its own."""
        return self.latest_progress.get("mean") is not None and (directory / "best.policy").exists()

    def read_study(self, reply: Json | None) -> Study:
        """The study in the directory. `reply` is the command's result, unless it was interrupted."""
        record = reply or json.loads((self.directory / "study.json").read_bytes())
        first_seed = record["first_seed"]
        directories = [self.directory / f"seed-{first_seed + index}" for index in range(record["seed_count"])]
        if reply:
            results = list(map(self.read_result, directories, reply["results"]))
        else:
            *finished, current = directories[: self.latest_progress["search_index"] + 1]
            results = list(map(self.read_result, finished + [current] * self.has_best_policy(current)))
            for index, row in enumerate(record["runs"][: len(results)]):
                results[index] = dataclasses.replace(results[index], passed=row["passed"])
        curves: dict[str, list[float]] = {}
        plot = ""
        if record["runs"]:
            plot = (self.directory / "curves.svg").read_text(encoding="utf-8")
            rows = csv.reader((self.directory / "curves.csv").read_text(encoding="utf-8").splitlines())
            curves = {name: list(map(json.loads, cells)) for name, *cells in zip(*rows, strict=True)}
        kept_directory = self.directory if self.is_kept else None
        return Study(results, record["summary"] or {}, curves, plot, reply is None, kept_directory)


def warn_of_failed_checks(result: Result) -> None:
    violations = [
        f"`{entry['constraint']}` was violated in {entry['violation_count']} of {entry['episode_count']} episodes"
        for entry in result.constraints
        if entry["violation_count"]
    ]
    if violations or result.record.get("passed") is False:
        cause = "; ".join(violations) or "see `verified` and `shield_check` in the result's `record`"
        warnings.warn(f"the policy of seed {result.seed} failed a check: {cause}", CheckFailedWarning, stacklevel=3)


@overload
def evolve(
    make_env: Plant,
    seed: int | None = 0,
    budget: float | None = None,
    output_directory: FilePath | None = None,
    *,
    seeds: None = None,
    progress: bool = True,
    **options: Unpack[SearchOptions],
) -> Result: ...
@overload
def evolve(
    make_env: Plant,
    seed: int | None = 0,
    budget: float | None = None,
    output_directory: FilePath | None = None,
    *,
    seeds: int,
    progress: bool = True,
    **options: Unpack[SearchOptions],
) -> Study: ...
def evolve(
    make_env: Plant,
    seed: int | None = 0,
    budget: float | None = None,
    output_directory: FilePath | None = None,
    *,
    seeds: int | None = None,
    progress: bool = True,
    **options: Unpack[SearchOptions],
) -> Result | Study:
    """Searches for a small policy that controls a plant.

    `make_env` is a class or function that returns a Gymnasium environment, such an environment, an id, or the path of a
    `.plant` file. `budget` counts steps of the plant. Without `output_directory`, no file remains. With `seeds`, that
    many searches run, and the result is a Study. Ctrl-C ends the search, and returns the best policy so far.

    The `options` are those of the command: `max_splits`, `max_terms`, `grammar`, `state`, `method`, `start`, `teacher`,
    `shield`, `constraints`, `max_steps`, `noise`, `cluster`, `cluster_files`, `config`, `resume`, `force`,
    `curve_episodes`, `plant_backend`, `env_arguments`, `input_names`, `action_names`, `plant_timeout`, `python` and
    `threads`.
    """
    check_keywords("evolve", options, SearchOptions)
    settings: dict[str, Any] = {**options, "seed": seed, "budget": budget, "seeds": seeds}
    directory = None if output_directory is None else Path(output_directory)
    if options.get("resume") and (directory is None or (seeds is None and (directory / "study.json").exists())):
        raise InputError("`resume` needs `output_directory`, and for a study also `seeds`")
    with Session(directory if options.get("resume") else None) as session:
        converters = {"start": session.name_policy, "teacher": session.name_controller, "cluster": get_cluster_address}
        for keyword, convert in converters.items():
            if settings.get(keyword) is not None:
                settings[keyword] = convert(settings[keyword])
        search = Search(session, session.name_plant(make_env, settings), settings, directory)
        try:
            reply = search.run(progress)
        except KeyboardInterrupt:
            if not (search.history or search.latest_progress.get("search_index")):
                raise
            if seeds is None and not search.has_best_policy(search.directory):
                raise
            print("note: the search was interrupted; scoring the best policy so far", file=sys.stderr)
            reply = None
        outcome = search.read_result(search.directory, reply) if seeds is None else search.read_study(reply)
    for result in outcome.results if isinstance(outcome, Study) else [outcome]:
        warn_of_failed_checks(result)
    return outcome
