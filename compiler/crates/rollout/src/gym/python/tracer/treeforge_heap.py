"""The mutable objects of a trace. They change in place, and each path saves and restores their contents."""

import contextlib
import functools
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treeforge_arrays import MAX_LIFTED_SIZE, is_lifted, map_elements
from treeforge_context import context
from treeforge_graph import Node
from treeforge_model import UntraceableError
from treeforge_symbols import MISSING, Choice, select_number

# The content of each changed object, by its `id`.
Snapshot: TypeAlias = dict[int, Any]


class VariableContent(Choice):
    """The only element of a list or deque whose length differs between steps. Each option is a tuple of elements."""


class Link(NamedTuple):
    """`merged` and `source` are the same array of the real plant where `condition` holds."""

    merged: Any
    source: Any
    condition: Node


def get_owner(container: Any) -> Any:
    """The array whose memory a view uses, or else `container`."""
    while isinstance(container, np.ndarray) and isinstance(container.base, np.ndarray):
        container = container.base
    return container


@functools.cache
def get_slots(cls: Any) -> dict[str, Any]:
    members = (item for base in cls.__mro__ for item in vars(base).items()) if hasattr(cls, "__slots__") else ()
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def get_fields(instance: Any) -> dict[str, Any]:
    """An object's attributes. The result may be its own `__dict__`."""
    if not (slots := get_slots(instance.__class__)):
        own_fields: dict[str, Any] = vars(instance)
        return own_fields
    fields = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
    return fields | getattr(instance, "__dict__", {})


def get_content(container: Any) -> Any:
    """A tuple of elements, a `Choice` of such tuples, or a dict of items or attributes."""
    if isinstance(container, np.ndarray):
        return tuple(container.flat)
    if isinstance(container, list | deque):
        is_variable = len(container) == 1 and isinstance(container[0], VariableContent)
        return Choice(container[0].options) if is_variable else tuple(container)
    return dict(container if isinstance(container, dict) else get_fields(container))


def set_content(container: Any, content: Any) -> None:
    if isinstance(container, np.ndarray):
        for index, item in zip(np.ndindex(container.shape), content, strict=True):
            container[index] = item
    elif isinstance(container, list | deque):
        container.clear()
        container.extend([VariableContent(content.options)] if isinstance(content, Choice) else content)
    elif isinstance(container, dict):
        container.clear()
        container.update({key: value for key, value in content.items() if value is not MISSING})
    else:
        for name in list(get_fields(container)):
            object.__delattr__(container, name)
        slots = get_slots(container.__class__)
        for name, value in content.items():
            if value is not MISSING and name in slots:
                slots[name].__set__(container, value)
            elif value is not MISSING:
                vars(container)[name] = value


class Heap:
    def start(self) -> None:
        # Each changed object, with its content before the first change.
        self.originals: dict[int, tuple[Any, Any]] = {}
        # Kept alive, since snapshots still hold their `id`s.
        self.forgotten: list[Any] = []
        self.snapshot: Snapshot = {}
        self.dirty_keys: dict[int, None] = {}
        self.links: list[Link] = []
        # For an array of the state, each that shares its memory, and a function that updates it under a condition.
        self.overlaps: dict[int, list[tuple[Any, Callable[[Node], None]]]] = {}
        # The objects that must not change, each with the error for a change.
        self.read_only: dict[int, tuple[Any, UntraceableError]] = {}
        # The lists that have been changed by anything but `append`.
        self.edited_keys: set[int] = set()
        # The object that stands for each one of the real environment.
        self.clones: dict[int, Any] = {}

    def touch(self, container: Any) -> None:
        """Must precede a change of `container`."""
        key = id(container)
        if key not in self.originals:
            self.originals[key] = container, get_content(container)
        self.dirty_keys[key] = None

    @contextlib.contextmanager
    def change(self, container: Any, is_append: bool = False) -> Iterator[None]:
        """Surrounds a change that the plant makes."""
        owner = get_owner(container)
        if id(owner) in self.read_only:
            raise self.read_only[id(owner)][1]
        if isinstance(owner, np.ndarray) and owner.size and not is_lifted(owner):
            raise UntraceableError(
                f"it changes an array that is not its own state, or has over {MAX_LIFTED_SIZE} elements",
                "keep only the values that later steps read, in an attribute of the environment",
            )
        if not is_append:
            self.edited_keys.add(id(owner))
        self.touch(owner)
        yield
        if isinstance(owner, np.ndarray):
            for key, condition in self.propagate_change(owner).items():
                for other, update in self.overlaps.get(key, ()):
                    self.touch(other)
                    update(context.logic.restrict(condition, context.path))
                    self.propagate_change(other)

    def propagate_change(self, owner: Any) -> dict[int, Node]:
        """Copies a change to the arrays that `owner` was merged from, and then to all that were merged from those.

        Returns the condition under which each array has changed, by its `id`.
        """
        conditions = {id(owner): context.path}
        downward = [(link.merged, link.source, link.condition) for link in reversed(self.links)]
        for changed, other, link_condition in downward + [
            (link.source, link.merged, link.condition) for link in self.links
        ]:
            if (other_owner := get_owner(other)) is owner or id(get_owner(changed)) not in conditions:
                continue
            condition = context.logic.apply("and", conditions[id(get_owner(changed))], link_condition)
            if condition.high:
                self.touch(other_owner)
                other[...] = select_elements(context.logic.restrict(condition, context.path), changed, other)
                conditions[id(other_owner)] = context.logic.apply(
                    "or", conditions.get(id(other_owner), condition), condition
                )
        return conditions

    def forget(self, container: Any) -> None:
        """Stops tracking an object that nothing reads any more."""
        self.originals.pop(id(container), None)
        self.dirty_keys.pop(id(container), None)
        self.forgotten.append(container)

    def save(self) -> Snapshot:
        if self.dirty_keys:
            self.snapshot = self.snapshot | {key: get_content(self.originals[key][0]) for key in self.dirty_keys}
            self.dirty_keys.clear()
        return self.snapshot

    def list_differences(self, other: Snapshot) -> list[tuple[Any, Any, Any]]:
        """Each object whose content in `other` is not its current one, with both contents."""
        current = self.save()
        if other is current:
            return []
        triples = (
            (item, other.get(key, first), current.get(key, first)) for key, (item, first) in self.originals.items()
        )
        return [triple for triple in triples if triple[1] is not triple[2]]

    def restore(self, snapshot: Snapshot) -> None:
        for container, content, _ in self.list_differences(snapshot):
            set_content(container, content)
        self.snapshot = snapshot

    def import_value(self, value: Any, name: str) -> Any:
        """What the trace sees for a global variable or a class attribute, which no episode owns."""
        if id(value) in self.clones:
            return self.clones[id(value)]
        if isinstance(value, list | dict | deque) or hasattr(value, "__dict__"):
            advice = "keep the state in attributes of the environment, and set them in `reset`"
            self.read_only[id(value)] = value, UntraceableError(f"it changes the global object `{name}`", advice)
        return value


def select_elements(condition: Node, a: Any, b: Any) -> Any:
    return map_elements(lambda x, y: select_number(condition, x, y), a, b)


heap = Heap()
