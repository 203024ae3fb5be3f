"""From observations to rows of inputs, and from decisions to actions, as a policy's `# layout:` comment describes."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treeforge._decisions import Array

Space = dict[str, Any]


def parse_layout(text: str) -> tuple[Space | None, Space | None]:
    """The spaces of the observation and the action, if the policy's `text` has the comment."""
    match = re.search(r"^# layout: (\{.*)$", text, re.MULTILINE)
    layout = json.loads(match[1]) if match else {"observation": None, "action": None}
    return layout["observation"], layout["action"]


def count_numbers(space: Space) -> int:
    if "members" in space:
        return sum(count_numbers(member) for _, member in space["members"])
    if space.get("is_one_hot"):
        return sum(int(high - low + 1) for low, high in zip(space["low"], space["high"], strict=True))
    return int(math.prod(space["shape"]))


def convert_numbers(value: object) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds values of dtype {array.dtype}")
    return array


def iterate_members(space: Space, observation: Any) -> Iterator[tuple[Space, Array]]:
    if "members" in space:
        for key, member in space["members"]:
            yield from iterate_members(member, observation[key])
    else:
        yield space, convert_numbers(observation)


def read_declared_rows(space: Space, observation: object) -> tuple[list[Array], bool]:
    """Blocks of columns, and whether `observation` is a batch."""
    members = list(iterate_members(space, observation))
    is_batch = all(array.ndim > len(member["shape"]) for member, array in members)
    blocks = []
    for member, array in members:
        block = array.reshape(len(array) if is_batch else 1, math.prod(member["shape"]))
        if member.get("is_one_hot"):
            bounds = enumerate(zip(member["low"], member["high"], strict=True))
            blocks += [block[:, [index]] == np.arange(low, high + 1) for index, (low, high) in bounds]
        else:
            blocks.append(block)
    return blocks, is_batch


def order_keys(keys: Sequence[Any], input_names: Sequence[str]) -> list[Any]:
    """The keys that hold the inputs: by name where the names tell, and otherwise sorted, as in a Dict space."""
    if set(input_names) <= set(keys):
        return list(input_names)
    names = [re.sub(r"_\d+$", "", name) if name not in keys else name for name in input_names]
    return list(dict.fromkeys(names)) if set(names) == set(keys) else sorted(keys)


def read_undeclared_rows(
    observation: Any,
    input_names: Sequence[str],
    is_from_vector_env: bool,
) -> tuple[list[Array], bool]:
    """As `read_declared_rows`, for a vector, a mapping or a data frame, or a batch of them."""
    if hasattr(observation, "keys"):
        arrays = [convert_numbers(observation[key]) for key in order_keys(list(observation.keys()), input_names)]
    else:
        arrays = [convert_numbers(observation)]
    is_batch = sum(array.size for array in arrays) != len(input_names) or hasattr(observation, "columns")
    if not is_batch and all(array.shape[:1] == (1,) for array in arrays):
        # A batch of one Discrete observation has the shape of a vector of one number.
        is_batch = any(array.ndim > 1 or (is_from_vector_env and array.dtype.kind in "iu") for array in arrays)
    if is_batch:
        return [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays], True
    return [array.reshape(1, -1) for array in arrays], False


def read_rows(
    space: Space | None, observation: object, input_names: Sequence[str], is_from_vector_env: bool
) -> tuple[Array, bool]:
    """The rows of float32, and whether `observation` is a batch."""
    if space is None:
        blocks, is_batch = read_undeclared_rows(observation, input_names, is_from_vector_env)
    else:
        blocks, is_batch = read_declared_rows(space, observation)
    rows = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    if rows.shape[1] != len(input_names):
        raise ValueError(f"it has the shape {' and '.join(str(block.shape) for block in blocks)} as rows")
    if rows.dtype != np.float32:
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float32)
    return rows, is_batch


def build_action(space: Space, values: Array) -> object:
    """The action whose numbers lie along the last axis of `values`. Any axis before it is a batch."""
    if "members" not in space:
        action = values.astype(space["dtype"]).reshape((*values.shape[:-1], *space["shape"]))
        return action[()] if space.get("is_scalar") else action
    members, offset = {}, 0
    for key, member in space["members"]:
        start, offset = offset, offset + count_numbers(member)
        members[key] = build_action(member, values[..., start:offset])
    return members if space["is_dict"] else tuple(members.values())
