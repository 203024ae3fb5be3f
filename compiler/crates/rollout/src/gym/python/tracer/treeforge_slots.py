"""The state of a plant: every value that its attributes reach, and the forms that each can take.

A `Slot` is a position in the object graph, such as `self.pipe[2]`. It records real values, builds the symbolic value
before a step, and takes the symbolic value after it. If that has a new form, the step must be traced again.
"""

import copy
import functools
import math
import types
from collections import deque
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from treeforge_arrays import MAX_LIFTED_SIZE, build_array, get_dtype, is_lifted
from treeforge_calls import is_plant_class
from treeforge_context import MAX_INTEGER_CASES, context
from treeforge_graph import Node
from treeforge_heap import get_content, get_fields, heap, set_content
from treeforge_indexing import History
from treeforge_model import UntraceableError
from treeforge_paths import build_choice, list_cases, list_options
from treeforge_random import GENERATOR_TYPES, Source, build_source, get_generator_state
from treeforge_series import Column, Series
from treeforge_spaces import NUMERIC_KINDS
from treeforge_symbols import (
    MISSING,
    NUMBER_TYPES,
    Opaque,
    Symbol,
    cast_number,
    get_number_type,
    is_number,
    to_node,
)

# The kinds of a variant, which is a tuple of its kind and what else tells it from the slot's other variants.
NUMBER, ARRAY, SEQUENCE, BLOCK, MAPPING, RECORD, GENERATOR, ALIAS, CONSTANT = range(9)
Variant = tuple[Any, ...]
MAX_VARIANTS = MAX_INTEGER_CASES
# A list of anything but numbers that has had more lengths than this is a log.
MAX_OBJECT_LIST_VARIANTS = 16
# A longer sequence of numbers is recorded as one block, and a still longer one is assumed not to change.
MAX_ELEMENT_SLOTS = 130
MAX_BLOCK_SIZE = 1 << 16
MAX_DEPTH = 64


class LayoutChangedError(Exception):
    """A slot now records its values in another way, so all rows must be recorded again."""


@functools.cache
def get_kind(cls: Any) -> int:
    if issubclass(cls, Enum | Space | EnvSpec):
        return CONSTANT
    kinds: list[tuple[Any, int]] = [
        ((Symbol, *NUMBER_TYPES), NUMBER),
        (np.ndarray, ARRAY),
        ((list, tuple, deque), SEQUENCE),
        (dict, MAPPING),
        ((Source, *GENERATOR_TYPES), GENERATOR),
        ((History, types.SimpleNamespace), RECORD),
    ]
    for classes, kind in kinds:
        if issubclass(cls, classes):
            return kind
    is_plain = all(base.__new__ is object.__new__ for base in cls.__mro__)
    return RECORD if is_plain and is_plant_class(cls) else CONSTANT


def find_variant(value: Any, items: Any = None) -> Variant:
    """`items` are a sequence's elements, if they are not those of `value`."""
    cls: Any = type(value)
    kind = get_kind(cls)
    if kind == NUMBER:
        return (NUMBER,)
    if kind == ARRAY and value.size <= MAX_BLOCK_SIZE and (dtype := get_dtype(value)).kind in NUMERIC_KINDS:
        return ARRAY if value.size <= MAX_ELEMENT_SLOTS else BLOCK, cls, value.shape, dtype.kind
    if kind == SEQUENCE and len(items := value if items is None else items) <= MAX_BLOCK_SIZE:
        is_block = len(items) > MAX_ELEMENT_SLOTS and all(get_kind(item) == NUMBER for item in set(map(type, items)))
        return BLOCK if is_block else SEQUENCE, cls, (len(items),), getattr(value, "maxlen", None)
    if kind in (MAPPING, RECORD):
        return kind, cls
    if kind == GENERATOR:
        return kind, type(value.generator if isinstance(value, Source) else value)
    if isinstance(value, set):
        return CONSTANT, frozenset(value)
    return CONSTANT, value if isinstance(value, str | bytes | range | frozenset | types.MethodType) else id(value)


class Walk:
    """One pass over the state. `owners` has the slot, variant and condition of each mutable object seen so far."""

    def __init__(self, row: int = 0, records_generators: bool = False) -> None:
        self.row, self.records_generators = row, records_generators
        self.owners: dict[int, tuple[Slot, Variant, Any]] = {}
        self.visit_count = 0
        self.arrays: list[tuple[Slot, Any]] = []
        # The values after the step, each with its condition.
        self.writes: dict[Column, list[tuple[Node, Node]]] = {}
        self.has_changed_layout = False


class Slot:
    def __init__(self, name: str, depth: int = 0) -> None:
        self.name, self.depth = name, depth
        self.children: dict[Any, Slot] = {}
        self.first_member_count = 0
        self.is_history = False
        self.opaque = Opaque(f"`{name}`, which is nested too deeply") if depth > MAX_DEPTH else None
        self.clear_rows()

    def clear_rows(self) -> None:
        # The tag of each variant, and a value that has it.
        self.variants: dict[Variant, int] = {}
        self.examples: dict[Variant, Any] = {}
        self.tags, self.numbers = Series(f"the type of {self.name}"), Series(self.name)
        self.tags.types[int] = None
        self.blocks: dict[Variant, Series] = {}
        # The number of rows that lack any attribute or item that appears from now on.
        self.member_row_count = 0
        self.last_list: Any = None
        self.last_variant: Variant = ()
        self.generator_states: dict[int, Any] = {}
        self.built_values: dict[Variant, Any] = {}

    def list_slots(self) -> list["Slot"]:
        return [self, *(slot for child in self.children.values() for slot in child.list_slots())]

    def list_series(self) -> list[Series]:
        return [series for slot in self.list_slots() for series in (slot.tags, slot.numbers, *slot.blocks.values())]

    def get_child(self, key: Any, kind: int) -> "Slot":
        """A sequence's elements, a mapping's items and an object's attributes are separate."""
        if (child := self.children.get((kind, key))) is None:
            name = self.name + (f".{key}" if kind == RECORD else f"[{key!r}]")
            child = self.children[kind, key] = Slot(name, self.depth + 1)
            if kind != SEQUENCE and self.member_row_count:
                child.add_variant(find_variant(MISSING), MISSING)
                child.tags.rows, child.tags.values = (
                    self.tags.rows[: self.member_row_count],
                    [0] * self.member_row_count,
                )
        return child

    def add_variant(self, variant: Variant, example: Any) -> int:
        if variant not in self.variants:
            self.variants[variant], self.examples[variant] = len(self.variants), example
            if variant[0] == BLOCK:
                self.blocks[variant] = Series(self.name, math.prod(variant[2]))
            is_list = isinstance(example, list | deque) and getattr(example, "maxlen", None) is None
            is_numeric = not is_list or not example or is_number(example[-1])
            if len(self.variants) > (MAX_VARIANTS if is_numeric else MAX_OBJECT_LIST_VARIANTS):
                self.is_history = is_list
                if not is_list:
                    advice = "make it a number, or an array of one length"
                    self.opaque = Opaque(f"`{self.name}`, which is a new object or has a new length too often", advice)
                raise LayoutChangedError
        return self.variants[variant]

    def list_members(self, value: Any, kind: int) -> list[tuple["Slot", Any]]:
        """Each known attribute or item, and each new one, with its value."""
        members = value if kind == MAPPING else get_fields(value)
        if len(members) > MAX_BLOCK_SIZE or len(self.children) > MAX_ELEMENT_SLOTS + self.first_member_count:
            self.opaque = Opaque(f"`{self.name}`, which gains too many keys", "use an array of a fixed length")
            raise LayoutChangedError
        for key in members:
            if (kind, key) not in self.children:
                self.get_child(key, kind)
        self.first_member_count = self.first_member_count or len(members)
        self.member_row_count = len(self.tags.rows)
        return [(child, members.get(key, MISSING)) for (other, key), child in self.children.items() if other == kind]

    def record(self, value: Any, walk: Walk) -> None:
        if self.opaque is not None:
            return
        walk.visit_count += 1
        if self.is_history and isinstance(value, list | deque):
            value = History(value)
        if owner := walk.owners.get(id(value)):
            variant: Variant = (ALIAS, *owner[:2])
        else:
            # A long list is compared more quickly than it is converted.
            is_repeated = self.last_list is not None and type(value) is list and value == self.last_list
            variant = self.last_variant if is_repeated else find_variant(value)
        tag, kind = self.variants.get(variant), variant[0]
        self.tags.values.append(self.add_variant(variant, value) if tag is None else tag)
        self.tags.rows.append(walk.row)
        if kind == NUMBER:
            self.numbers.rows.append(walk.row)
            self.numbers.values.append(value)
            self.numbers.types[type(value)] = None
        elif kind < ALIAS:
            if not isinstance(value, tuple):
                # The value is kept, so that no other one gets its `id`.
                walk.owners[id(value)] = self, variant, value
            if isinstance(value, np.ndarray):
                walk.arrays.append((self, value))
            if kind in (MAPPING, RECORD):
                for child, member in self.list_members(value, kind):
                    child.record(member, walk)
            elif kind in (ARRAY, SEQUENCE):
                for index, item in enumerate(value.flat if kind == ARRAY else value):
                    self.get_child(index, SEQUENCE).record(item, walk)
            elif kind == BLOCK:
                self.record_block(self.blocks[variant], value, walk, is_repeated)
                self.last_variant = variant if type(value) is list else self.last_variant
            elif walk.records_generators:
                self.generator_states[walk.row] = get_generator_state(value)

    def record_block(self, series: Series, value: Any, walk: Walk, is_repeated: bool) -> None:
        walk.visit_count += series.width // 200
        if not is_repeated:
            block = np.array(value)
            series.types[block.dtype.type if isinstance(value, np.ndarray) else type(block.flat[0].item())] = None
            if not series.blocks or block.tobytes() != series.blocks[-1].tobytes():
                series.blocks.append(block.reshape(-1))
                walk.visit_count += series.width // 8
            if type(value) is list:
                self.last_list = list(value)
        series.rows.append(walk.row)
        series.values.append(len(series.blocks) - 1)

    def build_value(self) -> Any:
        """The symbolic value before a step."""
        if self.opaque is not None:
            return self.opaque
        if not self.variants:
            return MISSING
        conditions = list_cases(self.build_tag(), range(len(self.variants)))
        options = [option for option in zip(conditions, self.variants, strict=True) if option[0].high]
        return build_choice([(condition, self.build_variant(variant)) for condition, variant in options])

    def build_tag(self) -> Node:
        if len(self.variants) == 1:
            return context.graph.zero
        return self.tags.build_node(0, (0, len(self.variants) - 1, True))

    def build_variant(self, variant: Variant) -> Any:
        if variant in self.built_values:
            return self.built_values[variant]
        kind, example = variant[0], self.examples[variant]
        if kind == NUMBER:
            return self.numbers.build_numbers()[0]
        if kind == ALIAS:
            return variant[1].build_variant(variant[2])
        if kind == CONSTANT:
            return frozenset(example) if isinstance(example, set) else example
        if kind == GENERATOR:
            return self.built_values.setdefault(variant, build_source(self, copy.deepcopy(example)))
        if kind in (MAPPING, RECORD):
            value = copy.copy(example) if kind == MAPPING else variant[1].__new__(variant[1])
            self.built_values[variant] = heap.clones[id(example)] = value
            set_content(
                value, {key: child.build_value() for (other, key), child in self.children.items() if other == kind}
            )
            return value
        _, cls, shape, detail = variant
        if kind != BLOCK:
            items = [self.get_child(index, SEQUENCE).build_value() for index in range(math.prod(shape))]
        elif cls is np.ndarray and math.prod(shape) > MAX_LIFTED_SIZE and self.blocks[variant].is_constant():
            return self.built_values.setdefault(variant, self.blocks[variant].blocks[0].reshape(shape).copy())
        else:
            items = self.blocks[variant].build_numbers()
        if issubclass(cls, np.ndarray):
            value = build_array((cast_element(item, get_dtype(example).type) for item in items), shape)
        elif issubclass(cls, tuple):
            value = tuple.__new__(cls, items)
        else:
            value = deque(items, detail) if issubclass(cls, deque) else items
        return self.built_values.setdefault(variant, value)

    def assign(self, value: Any, path: Node, walk: Walk) -> None:
        """Takes the symbolic `value` that the slot has after a step, wherever `path` holds."""
        logic = context.logic
        for guard, option in list_options(value, path) if self.opaque is None else []:
            option_path = logic.apply("and", path, guard)
            owner = walk.owners.get(id(option))
            if isinstance(option, Opaque):
                self.opaque, walk.has_changed_layout = option, True
            elif owner and logic.decide(owner[2], option_path):
                self.assign_variant((ALIAS, *owner[:2]), option, option_path, walk)
            elif isinstance(option, list | deque):
                for content_guard, items in list_options(get_content(option), option_path):
                    self.assign_list(option, items, logic.apply("and", option_path, content_guard), walk)
            else:
                self.assign_content(option, option, option_path, walk)

    def assign_list(self, value: Any, items: tuple[Any, ...], path: Node, walk: Walk) -> None:
        if self.is_history:
            self.assign(History(items), path, walk)
            return
        variant = find_variant(value, items)
        is_own = any(value is built for built in self.built_values.values())
        if variant not in self.variants and is_own and id(value) not in heap.edited_keys:
            if getattr(value, "maxlen", None) is None:
                self.is_history = True
                raise LayoutChangedError
            # No recorded episode was long enough to fill it.
            for length in range(len(items) + 1, value.maxlen + 1):
                self.assign_content(value, items + items[-1:] * (length - len(items)), path, walk)
        elif variant not in self.variants and sum(other[:2] == variant[:2] for other in self.variants) > 1:
            advice = "give it its full length in `reset`"
            context.add_trap(path, UntraceableError(f"`{self.name}` reaches the length {len(items)}", advice))
            return
        self.assign_content(value, items, path, walk)

    def assign_content(self, value: Any, items: Any, path: Node, walk: Walk) -> None:
        variant = find_variant(value, items)
        is_numeric_array = isinstance(value, np.ndarray) and not is_lifted(value)
        kind, is_unchanged = variant[0], is_numeric_array and value is self.built_values.get(variant)
        self.assign_variant(variant, value, path, walk)
        if NUMBER < kind < ALIAS and not isinstance(value, tuple):
            walk.owners[id(value)] = self, variant, path
        if isinstance(value, np.ndarray):
            walk.arrays.append((self, value))
        elements = items.flat if isinstance(items, np.ndarray) else items
        if kind == NUMBER:
            assign_numbers(self.numbers, [value], path, walk)
        elif kind == BLOCK and not is_unchanged:
            assign_numbers(self.blocks[variant], list(elements), path, walk)
        elif kind in (ARRAY, SEQUENCE):
            for index, item in enumerate(elements):
                self.get_child(index, SEQUENCE).assign(item, path, walk)
        elif kind in (MAPPING, RECORD):
            for child, member in self.list_members(value, kind):
                child.assign(member, path, walk)

    def assign_variant(self, variant: Variant, value: Any, path: Node, walk: Walk) -> None:
        if variant not in self.variants:
            walk.has_changed_layout = True
            self.tags.state_offsets.update([0] * bool(self.variants))
        tag = self.add_variant(variant, value)
        if len(self.variants) == 1:
            return
        old = self.build_tag()
        if not context.logic.decide(list_cases(old, range(len(self.variants)))[tag], path):
            walk.has_changed_layout |= 0 not in self.tags.state_offsets
            self.tags.state_offsets.add(0)
        walk.writes.setdefault(Column(self.tags, 0), []).append((path, context.graph.add_constant(tag)))


def cast_element(item: Any, number_type: Any) -> Any:
    return cast_number(item, number_type) if is_number(item) else item


def assign_numbers(series: Series, values: list[Any], path: Node, walk: Walk) -> None:
    old_type = series.number_type if series.types else None
    series.types |= dict.fromkeys(map(get_number_type, values))
    walk.has_changed_layout |= old_type is None or np.dtype(old_type).kind != np.dtype(series.number_type).kind
    for offset, value in enumerate(values):
        node = context.logic.restrict(to_node(value), path)
        is_state = offset in series.state_offsets or not series.rows
        if not is_state and node is not context.logic.restrict(series.build_node(offset), path):
            series.state_offsets.add(offset)
            walk.has_changed_layout = is_state = True
        if is_state:
            walk.writes.setdefault(Column(series, offset), []).append((path, node))
