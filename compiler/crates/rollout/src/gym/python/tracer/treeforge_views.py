"""Arrays in the state that share memory, such as `self.position = self.state[:2]`.

The trace builds a separate array for each. If two always overlap in the same way, a change of one is copied to the
other. Otherwise it makes the other one stale, which is an error only if a result then depends on it.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from treeforge_arrays import get_dtype, is_lifted
from treeforge_context import context
from treeforge_graph import Node
from treeforge_heap import get_owner, heap, select_elements
from treeforge_model import UntraceableError
from treeforge_series import Column, Series
from treeforge_symbols import Symbol

VIEW_ADVICE = "store a `.copy()`, or create the view once, in `reset`"


class Geometry(NamedTuple):
    """How two arrays lie in memory, in bytes."""

    offset: int
    shapes: tuple[Any, ...]
    strides: tuple[Any, ...]

    def list_shared_indices(self) -> tuple[Any, Any]:
        """The flat indices of the shared elements, in each array."""
        first, second = (
            np.ravel(np.tensordot(strides, np.indices(shape), 1))
            for shape, strides in zip(self.shapes, self.strides, strict=True)
        )
        _, first_indices, second_indices = np.intersect1d(first, second + self.offset, return_indices=True)
        return first_indices, second_indices


class StaleSeries(Series):
    """Stands for the elements of an array after a change through another one. It has no rows."""


class Overlaps:
    """For each pair of slots whose arrays share memory, the row count of each geometry. None is an unknown one."""

    def __init__(self) -> None:
        self.counts: dict[tuple[Any, Any], Counter[Geometry | None]] = {}

    def record_arrays(self, arrays: list[tuple[Any, Any]]) -> None:
        """`arrays` has each slot of one row that holds an array, with that array."""
        for (slot, a), (other_slot, b) in iterate_overlapping_pairs(arrays):
            geometry = Geometry(b.ctypes.data - a.ctypes.data, (a.shape, b.shape), (a.strides, b.strides))
            self.counts.setdefault((slot, other_slot), Counter())[geometry if a.dtype == b.dtype else None] += 1

    def assign_arrays(self, arrays: list[tuple[Any, Any]]) -> bool:
        """Takes the arrays after a traced step, and returns whether an overlap has become unknown."""
        replaced = {slot for slot, array in arrays if not any(array is item for item in slot.built_values.values())}
        pairs = [pair for pair in self.counts if not replaced.isdisjoint(pair)]
        sources = [(slot, source) for slot, array in arrays for source in list_sources(array)]
        pairs += [(a[0], b[0]) for a, b in iterate_overlapping_pairs(sources) if a[0] is not b[0]]
        new_pairs = [pair for pair in pairs if None not in self.counts.setdefault(pair, Counter())]
        for pair in new_pairs:
            self.counts[pair][None] = 1
        return bool(new_pairs)

    def connect_arrays(self) -> None:
        """Makes the heap apply the overlaps to the arrays that the slots have built."""
        for slots, counts in self.counts.items():
            (geometry, count), *others = counts.items()
            is_fixed = not others and all(len(slot.tags.rows) == count for slot in slots)
            indices = geometry.list_shared_indices() if geometry and is_fixed else None
            for order in (slice(None), slice(None, None, -1)):
                changed_slot, other_slot = slots[order]
                cause = f"`{other_slot.name}` shares memory with `{changed_slot.name}`, which changes in place"
                for changed in list_built_arrays(changed_slot):
                    for other in list_built_arrays(other_slot):
                        if not is_lifted(other):
                            heap.read_only[id(changed)] = changed, UntraceableError(cause, VIEW_ADVICE)
                            continue
                        update = (
                            functools.partial(copy_elements, changed, other, *indices[order])
                            if indices
                            else functools.partial(invalidate_elements, other, StaleSeries(cause))
                        )
                        heap.overlaps.setdefault(id(changed), []).append((other, update))


def list_built_arrays(slot: Any) -> list[Any]:
    return [value for value in slot.built_values.values() if isinstance(value, np.ndarray)]


def list_sources(array: Any) -> list[Any]:
    """`array`, and the arrays that it has been merged from."""
    sources, owner_keys = [array], {id(get_owner(array))}
    for link in reversed(heap.links):
        if id(link.merged) in owner_keys:
            sources.append(link.source)
            owner_keys.add(id(get_owner(link.source)))
    return sources


def iterate_overlapping_pairs(arrays: list[tuple[Any, Any]]) -> Iterator[tuple[tuple[Any, Any], tuple[Any, Any]]]:
    groups: dict[int, list[tuple[Any, Any]]] = {}
    for entry in arrays:
        group = groups.setdefault(id(get_owner(entry[1])), [])
        yield from ((other, entry) for other in group if np.shares_memory(other[1], entry[1]))
        group.append(entry)


def copy_elements(changed: Any, other: Any, changed_indices: Any, other_indices: Any, condition: Node) -> None:
    view = other.reshape(-1)
    view[other_indices] = select_elements(condition, changed.reshape(-1)[changed_indices], view[other_indices])


def invalidate_elements(other: Any, series: StaleSeries, condition: Node) -> None:
    stale = Symbol(context.graph.add_leaf("parameter", Column(series, 0)), get_dtype(other).type)
    other[...] = select_elements(condition, stale, other)


def reject_stale_reads(nodes: set[Node]) -> None:
    causes = [node.attribute.series.name for node in nodes if is_stale(node)]
    if causes:
        raise UntraceableError(min(causes), VIEW_ADVICE, context.location)


def is_stale(node: Node) -> bool:
    return node.operation == "parameter" and isinstance(node.attribute.series, StaleSeries)
