"""Traces one call of `step`: from a symbolic action and state to the nodes of its results."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from treeforge_arrays import as_array, build_array, get_scalar
from treeforge_context import context
from treeforge_expressions import to_truth
from treeforge_graph import Node
from treeforge_interpreter import dispatcher
from treeforge_model import TraceRequest
from treeforge_paths import resolve
from treeforge_plant import Plant
from treeforge_slots import Slot, Walk
from treeforge_source import format_location
from treeforge_spaces import get_integer_bounds, get_members, list_leaves
from treeforge_symbols import Symbol, apply, to_node, wrap_node
from treeforge_views import Overlaps
from treeforge_wrappers import find_action_space


def list_action_nodes(space: Any, request: TraceRequest) -> list[Node]:
    """Each number of the action, in the order of `treeforge_spaces.build_writer`."""
    graph = context.graph
    if not request.action_count:
        return [
            graph.add_leaf("control", index, (*bounds, False)) for index, bounds in enumerate(request.output_ranges)
        ]
    bounds = [map(np.ravel, get_integer_bounds(leaf)) for _, leaf in list_leaves(space)]
    ranges = [range(low, high + 1) for lows, highs in bounds for low, high in zip(lows, highs, strict=True)]
    index = graph.add_leaf("control", 0, (0, request.action_count - 1, True))
    return [graph.look_up(index, column.ravel().tolist()) for column in np.meshgrid(*ranges, indexing="ij")]


def build_action(space: Any, nodes: list[Node]) -> Any:
    """Takes its numbers from the front of `nodes`."""
    if isinstance(space, spaces.Dict):
        return {key: build_action(member, nodes) for key, member in get_members(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(build_action(member, nodes) for member in space)
    taken = [nodes.pop(0) for _ in range(math.prod(space.shape))]
    items = [wrap_node(node if space.dtype.kind == "f" else apply("round", node), space.dtype.type) for node in taken]
    return items[0] if isinstance(space, spaces.Discrete) else build_array(items, space.shape)


def list_numbers(value: Any) -> tuple[Any, ...]:
    return tuple(resolve(lambda item: tuple(as_array(item).flat), value))


def list_inputs(space: Any, observation: Any, is_member: bool = False) -> tuple[Any, ...]:
    """The inputs, in the order of `treeforge_spaces.build_reader`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_flat = isinstance(space, spaces.Tuple) and not is_member
        is_flat = is_flat and all(isinstance(member, spaces.Discrete) for member in space)
        parts = (
            list_inputs(member, dispatcher.get_item(observation, key), not is_flat)
            for key, member in get_members(space)
        )
        return sum(parts, ())
    numbers = list_numbers(observation)
    if not (is_member and isinstance(space, spaces.Discrete | spaces.MultiDiscrete)):
        return numbers
    bounds = zip(numbers, *map(np.ravel, get_integer_bounds(space)), strict=True)
    return tuple(number == value for number, low, high in bounds for value in range(low, high + 1))


def list_results(plant: Plant, request: TraceRequest, result: Any) -> tuple[Any, ...]:
    observation, reward, terminated, truncated, info = result
    signals = [functools.reduce(dispatcher.get_item, path, info) for _, path in request.signals]
    reward, *signals = (resolve(lambda value: get_scalar(as_array(value)), item) for item in [reward, *signals])
    flags = [Symbol(to_truth(flag), bool) for flag in (terminated, truncated)]
    return *list_inputs(plant.envs[0].observation_space, observation), reward, *flags, *signals


def trace_step(plant: Plant, request: TraceRequest, root: Slot, overlaps: Overlaps) -> tuple[list[Node], Walk]:
    """The results in the order of `Equations.list_results`, and the writes to the state."""
    for slot in root.list_slots():
        slot.built_values.clear()
    env, space = root.build_value(), find_action_space(plant.envs[0])
    overlaps.connect_arrays()
    action = build_action(space, list_action_nodes(space, request))
    result = dispatcher.call(dispatcher.get_attribute(env, "step"), action)
    code = type(plant.envs[0].unwrapped).step.__code__
    context.location = format_location(code.co_filename, code.co_firstlineno)
    results = list(map(to_node, resolve(functools.partial(list_results, plant, request), result)))
    terminated, truncated = results[len(plant.reader.inputs) + 1 :][:2]
    # Nothing reads the state after the last step.
    is_running = context.logic.apply("not", context.logic.apply("or", terminated, truncated))
    walk = Walk()
    if not context.logic.are_exclusive(context.path, is_running):
        root.assign(env, context.logic.apply("and", context.path, is_running), walk)
    walk.has_changed_layout |= overlaps.assign_arrays(walk.arrays)
    return results, walk


def merge_writes(writes: list[tuple[Node, Node]]) -> Node:
    """The value of the write whose condition holds, or any value if none does."""
    path, value = writes[-1]
    for other_path, other_value in reversed(writes[:-1]):
        if other_value is not value:
            value = apply("select", context.logic.separate(other_path, path), other_value, value)
        path = context.logic.apply("or", other_path, path)
    return value
