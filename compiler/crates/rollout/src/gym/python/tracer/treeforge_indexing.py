"""Subscripts, including those with an index that differs between steps."""

import functools
import operator
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from treeforge_arrays import SEQUENCE_TYPES, as_array, get_dtype, is_lifted, lift_arrays, lower_arrays, map_elements
from treeforge_context import context
from treeforge_graph import Node
from treeforge_heap import heap, select_elements
from treeforge_model import UntraceableError
from treeforge_paths import Merger, build_choice, list_cases, restrict_value
from treeforge_symbols import (
    BOOLEAN_TYPES,
    Opaque,
    Symbol,
    Unresolved,
    apply,
    cast_number,
    get_number_type,
    is_number,
    join_number_types,
    select_number,
    to_condition,
    to_node,
    wrap_node,
)

HISTORY_LENGTH = 64
HISTORY_ADVICE = f"read only its last {HISTORY_LENGTH} numbers, or keep them in a `deque` with a `maxlen`"
# Up to this many lists or objects keep their identity when an index selects among them. More are copied.
MAX_CHOICE_COUNT = 16


class History:
    """A list that only grows. `tail` holds its last elements, padded in front, if they are numbers."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.length: Any = len(items)
        tail = [items[index] for index in range(max(len(items) - HISTORY_LENGTH, 0), len(items))]
        self.tail: Any = (0.0,) * (HISTORY_LENGTH - len(tail)) + tuple(tail) if all(map(is_number, tail)) else None

    def append(self, item: Any) -> None:
        self.length += 1
        self.tail = (*self.tail[1:], item) if is_number(item) and isinstance(self.tail, tuple) else None

    def __iter__(self) -> Any:
        raise UntraceableError("it reads all of a list that grows at each step", HISTORY_ADVICE)

    def get_item(self, key: Any) -> Any:
        if not isinstance(self.tail, tuple):
            return Opaque("a list that grows at each step", HISTORY_ADVICE)
        if isinstance(key, slice):
            if key.stop is not None or key.step is not None or not -HISTORY_LENGTH <= (key.start or 0) < 0:
                self.__iter__()
            count = apply("max", apply("min", to_node(self.length), -operator.index(key.start)), 0)
            return list(self.tail[HISTORY_LENGTH - operator.index(wrap_node(count, int)) :])
        index, length = to_node(key), to_node(self.length)
        age = apply("select", apply("less", index, 0), apply("neg", index), apply("sub", length, index))
        max_age = min(age.high, HISTORY_LENGTH)
        if age.high > HISTORY_LENGTH and (ages := context.sample(age)).size:
            max_age = min(ages.max() + 2, HISTORY_LENGTH)
        is_valid = apply("and", apply("less", 0, age), apply("less_equal", age, apply("min", length, max_age)))
        error = UntraceableError("it reads an old element of a list that grows at each step", HISTORY_ADVICE)
        context.add_trap(apply("not", is_valid), error)
        return look_up(apply("sub", age, 1), self.tail[::-1][: int(max(max_age, 1))])


def normalize_index(value: Any, length: int) -> Node:
    """The index counted from the start. One that is out of range traps."""
    index = to_node(value)
    if not length:
        raise IndexError("the sequence is empty")
    is_negative = apply("less", index, 0)
    if index.high < 0 or (index.low < 0 and context.is_sampled(is_negative)):
        index = apply("select", is_negative, apply("add", index, length), index)
    is_valid = apply("and", apply("less_equal", 0, index), apply("less", index, length))
    context.require(is_valid, f"an index is outside 0 to {length - 1}")
    return index


def look_up(index: Node, items: Sequence[Any]) -> Any:
    """`items[index]` for an index in range."""
    if index.is_constant:
        return items[int(index.attribute)]
    first = items[0]
    if all(is_number(item) and not hasattr(type(item), "__members__") for item in items):
        number_type = functools.reduce(join_number_types, dict.fromkeys(map(get_number_type, items)))
        return wrap_node(context.graph.look_up(index, list(map(to_node, items))), number_type)
    is_copied = isinstance(first, tuple | np.ndarray) or (isinstance(first, list) and len(items) > MAX_CHOICE_COUNT)
    if is_copied and all(type(item) is type(first) and len(item) == len(first) for item in items):
        columns = [look_up(index, column) for column in zip(*items, strict=True)]
        if isinstance(first, tuple):
            return tuple.__new__(type(first), columns)
        row = as_array(columns) if isinstance(first, np.ndarray) else columns
        cause = "it changes a row that a varying index has selected"
        heap.read_only[id(row)] = row, UntraceableError(cause, "assign to `table[row, column]` in one subscript")
        return row
    if any(isinstance(item, Unresolved) for item in items):
        return items[operator.index(Symbol(index, int))]
    conditions: dict[int, Node] = {}
    for condition, item in zip(list_cases(index, range(len(items))), items, strict=True):
        conditions[id(item)] = context.logic.apply("or", conditions.get(id(item), context.graph.zero), condition)
    distinct_items = {id(item): item for item in items}
    return build_choice([(condition, distinct_items[key]) for key, condition in conditions.items()])


def find_window(key: Any, length: int) -> list[Node] | None:
    """The indices of a slice with a varying start, if its width was constant and in range in the recorded steps."""
    if not (isinstance(key, slice) and isinstance(key.start, Symbol) and is_number(key.stop) and key.step is None):
        return None
    start, stop = to_node(key.start), to_node(key.stop)
    widths = context.sample(width := apply("sub", stop, start))
    if start.is_constant or not widths.size or not widths[0] > 0:
        return None
    is_inside = apply("and", apply("less_equal", 0, start), apply("less_equal", stop, length))
    is_valid = apply("and", is_inside, apply("equal", width, widths[0]))
    if context.is_sampled(apply("not", is_valid)):
        return None
    context.require(is_valid, "a slice is out of range, or has a new width")
    return [apply("add", start, offset) for offset in range(int(widths[0]))]


def is_mask(key: Any) -> bool:
    return is_lifted(key) and get_dtype(key).kind == "b"


def make_concrete(key: Any) -> Any:
    """A key that NumPy accepts. Raises `NeedsCases` for each element of it that is not yet fixed."""
    if isinstance(key, Symbol):
        return bool(key) if key.type in BOOLEAN_TYPES else operator.index(key)
    if type(key) in (list, tuple):
        return type(key)(map(make_concrete, key))
    if is_lifted(key):
        return np.array([make_concrete(item) for item in key.flat], get_dtype(key)).reshape(key.shape)
    return key


def find_symbolic_axis(keys: tuple[Any, ...]) -> int | None:
    """The first axis with a symbolic index, provided that only integers and slices precede it."""
    for axis, key in enumerate(keys):
        if isinstance(key, Symbol) and not to_node(key).is_constant:
            return axis
        if not (is_number(key) or isinstance(key, slice)):
            break
    return None


def get_array_item(array: Any, key: Any) -> Any:
    keys = key if isinstance(key, tuple) else (key,)
    if (axis := find_symbolic_axis(keys)) is not None:
        if len(keys) == array.ndim and all(map(is_number, keys)):
            index = context.graph.zero
            for item, length in zip(keys, array.shape, strict=True):
                index = apply("add", apply("mul", index, length), normalize_index(item, length))
            return look_up(index, list(array.flat))
        rows = [get_array_item(array, (*keys[:axis], row, *keys[axis + 1 :])) for row in range(array.shape[axis])]
        return look_up(normalize_index(keys[axis], len(rows)), rows)
    if array.ndim and (window := find_window(keys[0], len(array))):
        rows = list(array[(slice(None), *make_concrete(keys[1:]))])
        return as_array([look_up(index, rows) for index in window])
    if array.ndim == 1 and is_lifted(key) and not is_mask(key):
        return map_elements(functools.partial(get_array_item, array), key)
    result = array[make_concrete(key)]
    # A view of a numeric array stays one, so that a change to it is rejected.
    return result if np.may_share_memory(result, array) else lift_arrays(result)


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Opaque) or isinstance(key, Opaque):
        return container if isinstance(container, Opaque) else key
    if isinstance(key, np.ndarray) and not key.ndim:
        key = key[()]
    if isinstance(container, History):
        return container.get_item(key)
    if isinstance(container, np.ndarray):
        return restrict_value(get_array_item(container, key))
    if isinstance(container, (*SEQUENCE_TYPES, range, str)):
        if isinstance(key, Symbol):
            return look_up(normalize_index(key, len(container)), list(container))
        if isinstance(container, list | tuple) and (window := find_window(key, len(container))):
            return type(container[:0])(look_up(index, container) for index in window)
    if hasattr(container, "default_factory"):
        heap.touch(container)
    return restrict_value(container[key])


def set_array_item(array: Any, key: Any, value: Any) -> None:
    number_type = get_dtype(array).type
    value = map_elements(lambda item: cast_number(item, number_type), value)
    keys = key if isinstance(key, tuple) else (key,)
    if is_mask(key) and key.shape == array.shape and is_number(value):
        array[...] = map_elements(lambda flag, old: select_number(to_condition(flag), value, old), key, array)
    elif (axis := find_symbolic_axis(keys)) is not None:
        index = normalize_index(keys[axis], array.shape[axis])
        for row in range(array.shape[axis]):
            row_key = (*keys[:axis], row, *keys[axis + 1 :])
            selected = select_elements(apply("equal", index, row), value, get_array_item(array, row_key))
            set_array_item(array, row_key, selected)
    else:
        key = make_concrete(key)
        if not isinstance(array[key], np.ndarray):
            array[key] = value.reshape(())[()] if isinstance(value, np.ndarray) else value
        else:
            # NumPy would convert its own scalars to Python's.
            array[key] = value if is_lifted(value) else as_array(value)


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Unresolved):
        container.reject()
    if isinstance(container, History):
        raise UntraceableError("it changes an element of a list that grows at each step", HISTORY_ADVICE)
    with heap.change(container):
        if isinstance(container, np.ndarray):
            set_array_item(container, key, value)
        elif isinstance(container, list | deque) and isinstance(key, Symbol):
            index = normalize_index(key, len(container))
            for row, old in enumerate(list(container)):
                merger = Merger(apply("equal", index, row), context.path, context.path)
                container[row] = merger.merge_values(value, old)
        else:
            container[lower_arrays(key) if not isinstance(key, Symbol) else operator.index(key)] = value


def delete_item(container: Any, key: Any) -> None:
    with heap.change(container):
        del container[key]
