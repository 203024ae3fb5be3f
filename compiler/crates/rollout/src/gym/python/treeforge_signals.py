"""The numbers in a step's `info`, as named signals."""

import itertools
import math
import numbers
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treeforge_names import build_name, deduplicate_names
from treeforge_spaces import NUMERIC_KINDS, PlantError

MAX_SIGNALS = 512
MAX_DEPTH = 4
MAX_SEQUENCE_LENGTH = 64
MAX_KEY_LENGTH = 64
MAX_VISITED_VALUES = 8 * MAX_SIGNALS

# The keys and indices that lead from `info` to a number.
SignalPath = tuple[str | int, ...]


def convert_number(value: Any) -> float | None:
    """`value` as a float, if it is a real number, a bool or an array of one. `float` alone would parse text."""
    if isinstance(value, numbers.Real):
        try:
            return float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf
    if hasattr(value, "__array__"):
        try:
            array = np.asarray(value)
        except Exception:
            return None
        if array.size == 1 and array.dtype.kind in NUMERIC_KINDS:
            return float(array.item())
    return None


def iterate_members(value: Any) -> Iterator[tuple[str | int, Any]]:
    """The items of a mapping, a short list or a short array, whose keys JSON can hold."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if isinstance(value, Mapping):
        for key, member in value.items():
            if isinstance(key, str) and len(key) <= MAX_KEY_LENGTH:
                yield str.__str__(key).encode(errors="replace").decode(), member
            elif isinstance(key, numbers.Integral) and abs(int(key)) < 2**63:
                yield int(key), member
    elif is_sequence and len(value) <= MAX_SEQUENCE_LENGTH:
        yield from enumerate(value)


def list_number_paths(info: Any) -> list[SignalPath]:
    """The path of each number in `info`, shortest first."""
    paths = []
    queue: list[tuple[SignalPath, Any]] = [((), info)]
    for path, value in queue:
        if path and convert_number(value) is not None:
            paths.append(path)
        elif len(path) < MAX_DEPTH:
            members = itertools.islice(iterate_members(value), MAX_VISITED_VALUES - len(queue))
            queue.extend(((*path, key), member) for key, member in members)
    return paths


def name_signals(paths: Iterable[SignalPath]) -> dict[str, SignalPath]:
    """A distinct name for each of the first MAX_SIGNALS `paths`. A key that is a valid name keeps it."""
    names = {}
    for path in itertools.islice(paths, MAX_SIGNALS):
        name = ""
        for key in path:
            name = build_name(name, key, "info_")
        names[path] = name
    ordered_paths = sorted(names, key=lambda path: path != (names[path],))
    return dict(zip(deduplicate_names(names[path] for path in ordered_paths), ordered_paths, strict=True))


def read_signal(info: Any, path: Sequence[str | int]) -> float:
    """The number at `path`. Raises if there is none, since a constraint could not be checked at this step."""
    value = info
    try:
        for key in path:
            # A defaultdict would supply a value.
            if isinstance(value, dict) and key not in value:
                raise KeyError(key)
            value = value[key]
    except (LookupError, TypeError):
        problem = "is missing"
    else:
        number = value if type(value) is float else convert_number(value)
        if number is not None:
            return number
        problem = f"is {reprlib.repr(value)}"
    subscripts = "".join(f"[{key!r}]" for key in path)
    raise PlantError(f"`info{subscripts}` {problem} at a step, but a constraint reads it: give a number at every step")
