"""How rows of numbers map to a plant's observations and actions, as JSON for `treeforge_controller.py`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from treeforge_spaces import get_integer_bounds, get_members


def describe_space(space: Any, is_one_hot: bool = False, nests_one_hot: bool = False) -> dict[str, Any]:
    """`is_one_hot` applies to `space` if it is discrete, and `nests_one_hot` to its members."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {
            "is_dict": isinstance(space, spaces.Dict),
            "members": [
                [key if isinstance(key, str | int) else str(key), describe_space(member, nests_one_hot, nests_one_hot)]
                for key, member in get_members(space)
            ],
        }
    layout = {"shape": list(space.shape), "dtype": np.dtype(space.dtype).name}
    if not isinstance(space, spaces.Box):
        low, high = (np.ravel(bound).tolist() for bound in get_integer_bounds(space))
        is_one_hot &= not isinstance(space, spaces.MultiBinary)
        layout |= {"low": low, "high": high, "is_one_hot": is_one_hot, "is_scalar": isinstance(space, spaces.Discrete)}
    return layout


def describe_layout(observation_space: Any, action_space: Any) -> dict[str, Any]:
    """Follows `build_reader` and `build_writer`."""
    is_integer_tuple = isinstance(observation_space, spaces.Tuple) and all(
        isinstance(member, spaces.Discrete) for member in observation_space
    )
    return {
        "observation": describe_space(observation_space, nests_one_hot=not is_integer_tuple),
        "action": describe_space(action_space),
    }
