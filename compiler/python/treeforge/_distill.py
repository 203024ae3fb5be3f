"""`distill`"""

import csv
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from treeforge._command import Json
from treeforge._errors import InputError
from treeforge._options import DistillOptions, check_keywords
from treeforge._policy import Policy, load
from treeforge._session import Plant, Session

Columns = list[tuple[str, list[Any]]]


class DistilledPolicy(NamedTuple):
    policy: Policy
    accuracy: float


@dataclass(frozen=True)
class Distillation:
    """`accuracy` is the fraction of held-out decisions that `policy` reproduces, or R² for continuous outputs."""

    policy: Policy
    accuracy: float
    front: list[DistilledPolicy] = field(repr=False)
    record: Json = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.policy._repr_svg_()


def convert_column(column: Any) -> NDArray[Any]:
    """A missing value of pandas becomes None, which is written as an empty cell."""
    if hasattr(column, "isna") and column.isna().to_numpy().any():
        column = column.astype(object).where(column.notna(), None)
    return np.asarray(column)


def list_table_columns(table: Any) -> Columns:
    """The columns of a mapping, or of a pandas or Polars data frame."""
    columns = []
    for key in getattr(table, "columns", table):
        values = convert_column(table[key])
        if values.ndim != 1:
            raise InputError(f"the column {key!r} must have one value for each row, but has the shape {values.shape}")
        columns.append((str(key), values.tolist()))
    return columns


def list_columns(values: object, parameter: str, names: list[str] | None, prefix: str) -> Columns:
    """The columns of a table, or of an array with one row for each step."""
    if hasattr(values, "columns") or isinstance(values, dict):
        return list_table_columns(values)
    array = np.asarray(values)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"`{parameter}` must have one row for each step, but has the shape {array.shape}")
    columns = array.reshape(len(array), -1).T.tolist()
    if names and len(names) != len(columns):
        raise InputError(f"`{parameter}` has {len(columns)} columns, but {len(names)} names were given for them")
    return list(zip(names or [f"{prefix}{index}" for index in range(len(columns))], columns, strict=True))


def list_action_columns(actions: object, names: list[str] | None, settings: dict[str, Any]) -> Columns:
    """One column of integers or text holds choices, and the command judges one of floats. All else is outputs."""
    array = convert_column(actions)
    if array.ndim > 0 and array.size == len(array) > 0 and (array.dtype.kind != "f" or (array.ndim == 1 and not names)):
        if names:
            raise InputError("`action_names` names continuous outputs; for named choices, pass `actions` as strings")
        return [("action", array.ravel().tolist())]
    columns = [(f"action_{name}", column) for name, column in list_columns(actions, "actions", names, "u")]
    settings["outputs"] = [name for name, _ in columns]
    return columns


def write_log(path: Path, columns: Columns) -> None:
    if len({len(values) for _, values in columns}) != 1:
        row_counts = ", ".join(f"{len(values)} in `{name}`" for name, values in columns)
        raise InputError(f"all columns must have the same number of rows, but there are {row_counts or 'no columns'}")
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([name for name, _ in columns])
        writer.writerows(zip(*(values for _, values in columns), strict=True))


def distill(
    observations: object,
    actions: object = None,
    *,
    episode_ids: ArrayLike | None = None,
    make_env: Plant | None = None,
    seed: int = 0,
    **options: Unpack[DistillOptions],
) -> Distillation:
    """Fits a small tree to recorded decisions.

    Pass arrays of `observations` and `actions` with one row for each step, or else one whole log: a data frame, a dict
    of columns or a path. `episode_ids` tells the episodes apart. With `make_env`, the trees are run on that plant,
    and chosen by their returns.
    """
    check_keywords("distill", options, DistillOptions)
    settings: dict[str, Any] = {**options, "seed": seed}
    with Session() as session:
        if isinstance(observations, str | os.PathLike):
            if actions is not None or episode_ids is not None:
                raise TypeError("with the path of a log, `actions` and `episode_ids` are columns of that log")
            log_path = Path(observations)
        else:
            if actions is None and not (hasattr(observations, "columns") or isinstance(observations, dict)):
                raise TypeError("`actions` is required with an array of `observations`")
            # With a plant, the names are the plant's, and its inputs are matched by position.
            input_names, action_names = (
                settings.pop(keyword, None) if make_env is None else None for keyword in ("input_names", "action_names")
            )
            columns = list_columns(observations, "observations", input_names, "x")
            if actions is not None:
                if not settings.get("inputs") and not settings.get("exclude"):
                    settings["inputs"] = [name for name, _ in columns]
                columns += list_action_columns(actions, action_names, settings)
            if episode_ids is not None:
                columns.append(("run", np.ravel(episode_ids).tolist()))
            log_path = session.path / "observations.csv"
            write_log(log_path, columns)
        if make_env is not None:
            settings["make_env"] = session.name_plant(make_env, settings)
        output, front_directory = session.path / "distilled.policy", session.path / "front"
        record = session.run_command(
            "distill", [str(log_path)], settings | {"output": output, "front": front_directory}
        )
        front = [
            DistilledPolicy(load(front_directory / f"{entry['splits']:02}-splits.policy"), entry["accuracy"])
            for entry in record["front"]
        ]
        return Distillation(load(output), record["accuracy"], front, record)
