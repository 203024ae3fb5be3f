"""Gymnasium's spaces as rows of named 32-bit numbers."""

import copy
import itertools
import math
import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from treeforge_names import build_name

MAX_INPUTS = 255
MAX_ACTIONS = 256
LARGEST = float(np.finfo(np.float32).max)
NUMERIC_KINDS = "biuf"


class PlantError(Exception):
    """A fault of the plant that needs no traceback."""


class Signal(NamedTuple):
    """A number that a policy reads or sets. A missing bound is the largest 32-bit number."""

    name: str
    low: float
    high: float
    is_integer: bool = False


class Reader(NamedTuple):
    """The inputs in an observation, and the function that turns observations into one row each."""

    inputs: list[Signal]
    read_rows: Callable[[Sequence[Any]], Any]


class Writer(NamedTuple):
    """The actions or else the outputs, and the function that turns their bytes into one action a row."""

    actions: list[str]
    action_values: list[tuple[int, ...]]
    outputs: list[Signal]
    decode: Callable[[bytes], Any]


def get_members(space: Any) -> list[tuple[Any, Any]]:
    """The keys and members of a Dict or a Tuple."""
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def build_signals(prefix: str, default_prefix: str, low: Any, high: Any) -> list[Signal]:
    low, high = (np.clip(np.ravel(bound).astype(float), -LARGEST, LARGEST).tolist() for bound in (low, high))
    if prefix and len(low) == 1:
        return [Signal(prefix, low[0], high[0])]
    return [Signal(build_name(prefix, index, default_prefix), low[index], high[index]) for index in range(len(low))]


def get_integer_bounds(space: Any) -> tuple[Any, Any]:
    """The least and the greatest values of a Discrete, MultiDiscrete or MultiBinary space."""
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, int)
    low = np.zeros_like(counts) + np.asarray(getattr(space, "start", 0), int)
    return low, low + counts - 1


def check_input_count(count: int) -> None:
    if count > MAX_INPUTS:
        raise PlantError(
            f"its observation holds {count} numbers, and a tree reads at most {MAX_INPUTS}: "
            "wrap the environment so that it gives fewer, such as the latest readings and a few averages"
        )


def build_observation_error(name: str, value: Any, expected: str) -> PlantError:
    subject = f"the observation's `{name}`" if name else "the observation"
    text = str(value) if isinstance(value, spaces.Space) else reprlib.repr(value)
    return PlantError(f"{subject} is {' '.join(text.split())}, but `observation_space` declares {expected}")


def convert_observation(name: str, value: Any, width: int) -> Any:
    """`value` as one row. NumPy alone would convert None to NaN, and parse text."""
    try:
        array = np.ravel(value)
    except (TypeError, ValueError):
        array = np.empty(0)
    is_numeric = array.dtype.kind in NUMERIC_KINDS or all(isinstance(item, numbers.Real) for item in array)
    if array.size != width or not is_numeric:
        raise build_observation_error(name, value, f"{width} number{'s' * (width != 1)}")
    return array


def build_array_reader(name: str, low: Any, high: Any) -> Reader:
    width = np.size(low)
    check_input_count(width)

    def read_rows(observations: Sequence[Any]) -> Any:
        try:
            rows = np.array(observations).reshape(len(observations), width)
            if rows.dtype.kind in NUMERIC_KINDS:
                return rows.astype(np.float32, copy=False)
        except (TypeError, ValueError):
            pass
        return np.array([convert_observation(name, value, width) for value in observations], np.float32)

    return Reader(build_signals(name, "x", low, high), read_rows)


def build_integer_reader(name: str, space: Any, low: Any, high: Any) -> Reader:
    array_reader = build_array_reader(name, low, high)
    low, high = (np.ravel(bound).astype(np.float32) for bound in (low, high))

    def read_rows(observations: Sequence[Any]) -> Any:
        rows = array_reader.read_rows(observations)
        is_member = (rows >= low) & (rows <= high) & (rows == np.floor(rows))
        if not is_member.all():
            raise build_observation_error(name, observations[is_member.all(1).argmin()], str(space))
        return rows

    return Reader(array_reader.inputs, read_rows)


def build_one_hot_reader(name: str, space: Any) -> Reader:
    low, high = get_integer_bounds(space)
    check_input_count(int(np.sum(high - low + 1)))
    inputs, read_rows = build_integer_reader(name, space, low, high)
    pairs = [(index, value) for index, s in enumerate(inputs) for value in range(int(s.low), int(s.high) + 1)]
    columns, values = np.array(pairs).T
    return Reader(
        [Signal(build_name(f"{inputs[index].name}_is", value, ""), 0, 1) for index, value in pairs],
        lambda observations: (read_rows(observations)[:, columns] == values).astype(np.float32),
    )


def build_nested_reader(name: str, space: Any) -> Reader:
    members = [(key, build_reader(member, build_name(name, key, "x"))) for key, member in get_members(space)]
    inputs = [signal for _, reader in members for signal in reader.inputs]
    check_input_count(len(inputs))

    def get_values(observations: Sequence[Any], key: Any) -> list[Any]:
        values = []
        for observation in observations:
            try:
                values.append(observation[key])
            except (LookupError, TypeError):
                raise build_observation_error(name, observation, f"a member {key!r}") from None
        return values

    return Reader(
        inputs,
        lambda observations: np.hstack([reader.read_rows(get_values(observations, key)) for key, reader in members]),
    )


def build_reader(space: Any, name: str = "") -> Reader:
    """Reads an array of numbers as it is, and anything nested as `gymnasium.spaces.flatten` lays it out."""
    if isinstance(space, spaces.Box):
        if len(space.shape) >= 2 and space.dtype == np.uint8 and np.all(space.high == 255):
            raise PlantError(
                f"its observation is an image of shape {space.shape}, and a test on single pixels is neither readable "
                "nor robust: wrap the environment so that it gives a few measured quantities"
            )
        return build_array_reader(name, space.low, space.high)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and name:
        return build_one_hot_reader(name, space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return build_integer_reader(name, space, *get_integer_bounds(space))
    if not isinstance(space, spaces.Dict | spaces.Tuple) or not space.spaces:
        raise PlantError(
            f"its observation space {space} is not a fixed list of numbers: wrap the environment so that it gives a Box"
        )
    if not name and isinstance(space, spaces.Tuple) and all(isinstance(member, spaces.Discrete) for member in space):
        return build_integer_reader(name, space, *np.transpose([get_integer_bounds(member) for member in space]))
    return build_nested_reader(name, space)


def list_leaves(space: Any, name: str = "") -> list[tuple[str, Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(name, space)]
    return [leaf for key, member in get_members(space) for leaf in list_leaves(member, build_name(name, key, "u"))]


def has_sorted_keys(space: Any) -> bool:
    """Whether a Dict in `space` may have changed the order in which its keys were written."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return False
    if isinstance(space, spaces.Dict) and len(space.spaces) > 1 and getattr(space, "sort_keys", True):
        try:
            if list(space.spaces) == sorted(space.spaces):
                return True
        except TypeError:
            pass
    return any(has_sorted_keys(member) for _, member in get_members(space))


def list_keys(space: Any, key: str = "") -> list[str]:
    """For each number of the flattened `space`, the innermost Dict key that holds it."""
    if isinstance(space, spaces.Dict):
        return [item for key, member in get_members(space) for item in list_keys(member, build_name("", key, ""))]
    if isinstance(space, spaces.Tuple):
        return [item for member in space for item in list_keys(member, key)]
    return [key] * int(spaces.flatdim(space))


def assemble_action(space: Any, values: Any) -> Any:
    """The action for `space`, in its dtypes, that takes its numbers from the iterator `values`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble_action(member, values) for key, member in get_members(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble_action(member, values) for member in space)
    array = np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)
    return array[()] if isinstance(space, spaces.Discrete) else array


def build_choice_writer(space: Any) -> Writer:
    """One action for each combination of the space's integers."""
    bounds = [map(np.ravel, get_integer_bounds(leaf)) for _, leaf in list_leaves(space)]
    ranges = [range(low, high + 1) for lows, highs in bounds for low, high in zip(lows, highs, strict=True)]
    if (count := math.prod(map(len, ranges))) > MAX_ACTIONS:
        raise PlantError(
            f"its action space {space} has {count} actions, and a tree chooses among at most {MAX_ACTIONS}: "
            "declare it as a Box with an integer dtype, so that the tree computes each number as an output"
        )
    combinations = list(itertools.product(*ranges))
    if any(not -(2**31) <= value < 2**31 for values in combinations for value in values):
        raise PlantError(f"the values of its action space {space} must fit in 32 bits")
    choices = [assemble_action(space, iter(values)) for values in combinations]
    is_immutable = isinstance(space, spaces.Discrete)

    def decode(data: bytes) -> Any:
        chosen = [choices[int(index)] for index in memoryview(data).cast("f")]
        # A plant may change an array that it is given.
        return chosen if is_immutable else [copy.deepcopy(choice) for choice in chosen]

    names = ["action" + "".join(f"_{value}" for value in values).replace("-", "minus_") for values in combinations]
    are_indices = combinations == [(index,) for index in range(count)]
    return Writer(names, [] if are_indices else combinations, [], decode)


def round_bounds_inward(low: float, high: float) -> tuple[float, float]:
    """The widest 32-bit range within the bounds, so that a policy with this range stays in the space."""
    nearest_low, nearest_high = (np.float32(min(max(bound, -LARGEST), LARGEST)) for bound in (low, high))
    inner_low = np.nextafter(nearest_low, nearest_high) if float(nearest_low) < low else nearest_low
    inner_high = np.nextafter(nearest_high, inner_low) if float(nearest_high) > high else nearest_high
    return float(inner_low), float(inner_high)


def list_outputs(name: str, box: Any) -> list[Signal]:
    signals = build_signals(name, "u", box.low, box.high)
    return [
        Signal(signal.name, *round_bounds_inward(low, high), box.dtype.kind != "f")
        for signal, low, high in zip(signals, box.low.ravel().tolist(), box.high.ravel().tolist(), strict=True)
    ]


def convert_outputs(rows: Any, box: Any) -> Any:
    """One action of `box` for each row, not clamped: the plant gets what emitted code would give it."""
    if box.dtype.kind == "f":
        actions = rows.astype(box.dtype)
    else:
        # A policy rounds its own outputs, so this only changes random actions.
        rows = rows.round()
        with np.errstate(invalid="ignore"):
            actions = rows.astype(box.dtype)
        if (overflows := actions != rows).any():
            raise PlantError(
                f"the policy gave the output {rows[overflows][0]:g}, which the dtype of the action space {box} "
                "cannot hold: narrow the output's range"
            )
    return actions.reshape(-1, *box.shape) if box.shape else [row.reshape(()) for row in actions]


def build_output_writer(space: Any) -> Writer:
    leaves = list_leaves(space)
    outputs = [signal for name, box in leaves for signal in list_outputs(name, box)]
    offsets = np.cumsum([box.low.size for _, box in leaves])[:-1]
    is_box = isinstance(space, spaces.Box)

    def decode(data: bytes) -> Any:
        rows = np.frombuffer(data, np.float32).reshape(-1, len(outputs))
        if is_box:
            return convert_outputs(rows, space)
        columns = [convert_outputs(part, box) for part, (_, box) in zip(np.hsplit(rows, offsets), leaves, strict=True)]
        return [
            assemble_action(space, itertools.chain.from_iterable(array.flat for array in arrays))
            for arrays in zip(*columns, strict=True)
        ]

    return Writer([], [], outputs, decode)


def build_writer(space: Any) -> Writer:
    leaves = [leaf for _, leaf in list_leaves(space)]
    if all(isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) for leaf in leaves):
        return build_choice_writer(space)
    if all(isinstance(leaf, spaces.Box) for leaf in leaves):
        return build_output_writer(space)
    raise PlantError(
        f"its action space {space} is neither all choices nor all continuous, as a tree's leaves are: "
        "declare each discrete member as a Box with an integer dtype"
    )
