"""JAX's primitives that move elements, on arrays of nodes or keys. The semantics are those of StableHLO."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from treeforge_jax_arithmetic import build_array, combine_nodes, map_elements
from treeforge_jax_random import Key

from treeforge_graph import Graph, Node

IDENTITIES = ("copy", "copy_p", "stop_gradient", "optimization_barrier", "device_put", "sharding_constraint", "name")
SCATTER_OPERATIONS = {"scatter": None} | {f"scatter-{name}": name for name in ("add", "sub", "mul", "min", "max")}


def look_up(graph: Graph, index: Node, *table: Any) -> Any:
    """`table[index]` for nodes or keys, with `index` clamped."""
    if isinstance(table[0], Key):
        return Key(tuple(graph.look_up(index, words) for words in zip(*(key.words for key in table), strict=True)))
    return graph.look_up(index, table)


def choose_array(graph: Graph, index: Any, cases: Sequence[Any]) -> Any:
    """`select_n`: each element from the case that the element of `index` numbers."""
    index, *cases = np.broadcast_arrays(np.asarray(index, object), *cases)
    rows = zip(index.flat, *(case.flat for case in cases), strict=True)
    return build_array([look_up(graph, *row) for row in rows], index.shape)


def clamp_start(graph: Graph, start: Node, last: int) -> Node:
    return graph.apply("min", graph.apply("max", start, 0), last)


def read_window(graph: Graph, array: Any, starts: Sequence[Node], sizes: Sequence[int]) -> Any:
    """`dynamic_slice`: each start is clamped so that the window fits."""
    # A table's index needs no clamp, unless it is one of several that are combined.
    is_combined = sum(not start.is_constant for start in starts) > 1
    index, ranges = graph.zero, []
    for start, size, length in zip(starts, sizes, array.shape, strict=True):
        clamped = clamp_start(graph, start, length - size)
        first, count = (int(clamped.attribute), 1) if clamped.is_constant else (0, length - size + 1)
        ranges.append((first, count))
        if count > 1:
            index = graph.apply("add", graph.apply("mul", index, count), clamped if is_combined else start)
    elements = []
    for offsets in np.ndindex(*sizes):
        slices = [slice(first + at, first + at + count) for (first, count), at in zip(ranges, offsets, strict=True)]
        elements.append(look_up(graph, index, *array[(*slices, ...)].flat))
    return build_array(elements, sizes)


def write_window(graph: Graph, array: Any, starts: Sequence[Node], window: Any, operation: str | None) -> None:
    """Replaces a window of `array`, or combines it by `operation`. A window that does not fit is dropped."""
    ranges = [
        range(int(max(start.low, 0)), int(min(start.high, length - size)) + 1)
        for start, size, length in zip(starts, window.shape, array.shape, strict=True)
    ]
    for position in itertools.product(*ranges):
        is_selected = combine_nodes(graph, "and", list(map(partial(graph.apply, "equal"), starts, position)), 1)
        view = array[(*(slice(at, at + size) for at, size in zip(position, window.shape, strict=True)), ...)]
        updated = window if operation is None else map_elements(partial(graph.apply, operation), view, window)
        view[...] = choose_array(graph, is_selected, [view, updated])


def clamp_starts(graph: Graph, array: Any, starts: Sequence[Node], sizes: Sequence[int]) -> list[Node]:
    limits = zip(starts, sizes, array.shape, strict=True)
    return [clamp_start(graph, start, length - size) for start, size, length in limits]


def iterate_starts(
    graph: Graph, rank: int, indices: Any, index_axes: Sequence[int], batch_axes: Sequence[tuple[int, int]]
) -> Iterator[tuple[tuple[int, ...], list[Node]]]:
    """Each row of `indices`, with the window's start on each of the operand's `rank` axes."""
    for row in np.ndindex(indices.shape[:-1]):
        starts = dict(zip(index_axes, indices[row], strict=True))
        starts |= {axis: graph.add_constant(row[row_axis]) for axis, row_axis in batch_axes}
        yield row, [starts.get(axis, graph.zero) for axis in range(rank)]


def gather_windows(graph: Graph, array: Any, indices: Any, parameters: dict[str, Any], shape: Sequence[int]) -> Any:
    numbers, sizes = parameters["dimension_numbers"], parameters["slice_sizes"]
    batch_axes = list(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    result = np.empty(shape, object)
    windows: Any = np.moveaxis(result, numbers.offset_dims, range(-len(numbers.offset_dims), 0))
    for row, starts in iterate_starts(graph, array.ndim, indices, numbers.start_index_map, batch_axes):
        window = read_window(graph, array, starts, sizes)
        if parameters["mode"].name == "FILL_OR_DROP":
            matches = map(partial(graph.apply, "equal"), starts, clamp_starts(graph, array, starts, sizes))
            is_inside = combine_nodes(graph, "and", [node for node in matches if node is not graph.one], 1)
            if window.size and isinstance(window.flat[0], Node):
                fill = graph.add_constant(math.nan if parameters["fill_value"] is None else parameters["fill_value"])
                window = choose_array(graph, is_inside, [np.asarray(fill, object), window])
        windows[(*row, ...)] = window.reshape(windows.shape[len(row) :])
    return result


def scatter_windows(graph: Graph, operands: list[Any], parameters: dict[str, Any], operation: str | None) -> Any:
    array, indices, updates = operands[0].copy(), *operands[1:]
    numbers = parameters["dimension_numbers"]
    batch_axes = list(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    windows = np.moveaxis(updates, numbers.update_window_dims, range(-len(numbers.update_window_dims), 0))
    for row, starts in iterate_starts(graph, array.ndim, indices, numbers.scatter_dims_to_operand_dims, batch_axes):
        window = np.expand_dims(windows[(*row, ...)], (*numbers.inserted_window_dims, *numbers.operand_batching_dims))
        is_clipped = parameters["mode"].name == "CLIP"
        write_window(
            graph, array, clamp_starts(graph, array, starts, window.shape) if is_clipped else starts, window, operation
        )
    return array


def update_window(graph: Graph, array: Any, window: Any, *starts: Any) -> Any:
    """`dynamic_update_slice`."""
    array = array.copy()
    write_window(graph, array, clamp_starts(graph, array, [item[()] for item in starts], window.shape), window, None)
    return array


def pad_array(array: Any, value: Any, configuration: Sequence[tuple[int, int, int]], shape: Sequence[int]) -> Any:
    result = np.full(shape, value[()], object)
    for source in np.ndindex(array.shape):
        target = tuple(low + at * (interior + 1) for at, (low, _, interior) in zip(source, configuration, strict=True))
        if all(0 <= at < length for at, length in zip(target, shape, strict=True)):
            result[target] = array[source]
    return result


def broadcast_array(array: Any, axes: Sequence[int], shape: Sequence[int]) -> Any:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in axes)
    return np.broadcast_to(np.expand_dims(array.transpose(np.argsort(axes)), new_axes), shape)


def apply_indexing(graph: Graph, name: str, parameters: dict[str, Any], operands: list[Any], result: Any) -> Any:
    """The results of the primitive `name`, or None if it does more than move elements."""
    if name in IDENTITIES:
        return operands
    if name == "split":
        return np.split(operands[0], np.cumsum(parameters["sizes"])[:-1], parameters["axis"])
    if name == "unstack":
        return [np.asarray(row, object) for row in np.moveaxis(operands[0], parameters["axis"], 0)]
    if name in SCATTER_OPERATIONS:
        # `.at[].apply` is a plain scatter with a function of its own.
        if name == "scatter" and parameters["update_jaxpr"] is not None:
            return None
        return [scatter_windows(graph, operands, parameters, SCATTER_OPERATIONS[name])]
    shape = result.shape

    def slice_array(array: Any) -> Any:
        strides = parameters["strides"] or [1] * array.ndim
        return array[(*map(slice, parameters["start_indices"], parameters["limit_indices"], strides), ...)]

    rules: dict[str, Callable[..., Any]] = {
        "reshape": lambda a: (a.transpose(parameters["dimensions"]) if parameters["dimensions"] else a).reshape(shape),
        "squeeze": lambda a: a.reshape(shape),
        "broadcast_in_dim": lambda a: broadcast_array(a, parameters["broadcast_dimensions"], shape),
        "transpose": lambda a: a.transpose(parameters["permutation"]),
        "rev": lambda a: np.flip(a, parameters["dimensions"]),
        "tile": lambda a: np.tile(a, parameters["reps"]),
        "slice": slice_array,
        "concatenate": lambda *arrays: np.concatenate(arrays, parameters["dimension"]),
        "stack": lambda *arrays: np.stack(arrays, parameters["axis"]),
        "pad": lambda a, value: pad_array(a, value, parameters["padding_config"], shape),
        "iota": lambda: map_elements(graph.add_constant, np.indices(shape)[parameters["dimension"]]),
        "select_n": lambda index, *cases: choose_array(graph, index, cases),
        "dynamic_slice": lambda a, *starts: read_window(graph, a, [start[()] for start in starts], shape),
        "dynamic_update_slice": partial(update_window, graph),
        "gather": lambda a, indices: gather_windows(graph, a, indices, parameters, shape),
    }
    return [np.asarray(rules[name](*operands), object)] if name in rules else None
