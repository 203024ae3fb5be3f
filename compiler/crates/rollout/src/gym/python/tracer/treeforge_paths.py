"""Runs each side of a branch from the same state, and merges the results where the sides meet again."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from treeforge_arrays import get_dtype, is_lifted, lift_arrays, map_elements
from treeforge_context import context
from treeforge_graph import Node
from treeforge_heap import Link, Snapshot, VariableContent, get_content, heap, set_content
from treeforge_model import UntraceableError
from treeforge_symbols import (
    MISSING,
    Choice,
    NeedsCases,
    Opaque,
    Symbol,
    apply,
    is_number,
    select_number,
    wrap_node,
)

Thunk = Callable[[], Any]
# A longer argument is not searched for lists whose length varies.
MAX_SEARCHED_LENGTH = 16


class PathEnded(BaseException):
    """No path reaches the next statement: each has trapped, or has been saved as an `Exit`."""


class Exit(NamedTuple):
    """A path that waits to be merged. `condition`, if it is known, tells it from the later ones."""

    path: Node
    snapshot: Snapshot
    value: Any
    condition: Node | None = None


def list_options(value: Any, path: Node) -> list[tuple[Node, Any]]:
    """The values that `value` can have on `path`, each with its condition."""
    if not isinstance(value, Choice):
        return [(context.graph.one, value)]
    options = [option for option in value.options if not context.logic.are_exclusive(option[0], path)]
    return options if len(options) > 1 else [(context.graph.one, (options or value.options)[0][1])]


def build_choice(options: list[tuple[Node, Any]]) -> Any:
    return options[0][1] if len(options) == 1 else Choice(options)


def restrict_value(value: Any, path: Node | None = None) -> Any:
    """`value` without the cases that `path`, or else the current path, excludes."""
    path = path or context.path
    if isinstance(value, Symbol):
        node = context.logic.restrict(value.node, path)
        return value if node is value.node else wrap_node(node, value.type)
    return build_choice(list_options(value, path)) if isinstance(value, Choice) else value


def get_merge_key(value: Any) -> Any:
    """Values with equal keys merge into one. Mutable ones keep their identity, except arrays, which are linked."""
    if is_number(value) and not isinstance(value, Enum):
        return "number"
    if isinstance(value, tuple):
        return type(value), len(value)
    if isinstance(value, np.ndarray) and (dtype := get_dtype(value)).kind in "biuf":
        return value.shape, dtype.kind
    if isinstance(value, Opaque):
        return "opaque"
    return ("text", value) if type(value) is str else id(value)


class Merger(NamedTuple):
    """Merges the values of two paths. `condition` holds on the first and not on the second."""

    condition: Node
    first_path: Node
    second_path: Node

    def merge_values(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        zero, logic = context.graph.zero, context.logic
        options, others = [], list_options(b, self.second_path)
        keys = [get_merge_key(value) for _, value in others]
        for guard, value in list_options(a, self.first_path):
            other_guard = zero
            if (key := get_merge_key(value)) in keys:
                other_guard, other = others.pop(keys.index(key))
                keys.remove(key)
                value = self.merge_alike(value, other)
            options.append((guard, other_guard, value))
        options += [(zero, guard, value) for guard, value in others]
        return build_choice([(logic.apply("select", self.condition, x, y), value) for x, y, value in options])

    def merge_alike(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if is_number(a):
            a, b = restrict_value(a, self.first_path), restrict_value(b, self.second_path)
            return select_number(self.condition, a, b)
        if isinstance(a, tuple):
            return tuple.__new__(type(a), map(self.merge_values, a, b))
        if not isinstance(a, np.ndarray) or not a.size:
            return a
        merged = lift_arrays(np.asarray(map_elements(self.merge_alike, a, b)))
        for array, path in [(a, self.first_path), (b, self.second_path)]:
            if is_lifted(array):
                heap.links.append(Link(merged, array, path))
        return merged

    def merge_heap(self, first_snapshot: Snapshot) -> None:
        """The heap has the second path's contents. Arrays go first, since a merge of references reads them."""
        differences = heap.list_differences(first_snapshot)
        for container, a, b in sorted(differences, key=lambda triple: not isinstance(triple[0], np.ndarray)):
            if isinstance(a, dict):
                content = {key: self.merge_values(a.get(key, MISSING), b.get(key, MISSING)) for key in a | b}
            else:
                content = self.merge_values(a, b)
            heap.touch(container)
            set_content(container, content)


def join_exits(exits: Sequence[Exit]) -> Any:
    """Continues on the union of the paths of `exits`, and returns their merged value."""
    if not exits:
        raise PathEnded
    path, snapshot, value, _ = exits[-1]
    heap.restore(snapshot)
    for item in reversed(exits[:-1]):
        merger = Merger(item.condition or context.logic.separate(item.path, path), item.path, path)
        merger.merge_heap(item.snapshot)
        value = merger.merge_values(item.value, value)
        path = context.logic.apply("or", item.path, path)
    context.path = path
    return value


def trap_path(error: BaseException) -> None:
    """Ends the current path, on which the plant raises or the trace fails."""
    if not isinstance(error, UntraceableError):
        error = UntraceableError(f"{type(error).__name__}: {error}".removesuffix(": "))
    context.add_trap(context.graph.one, error)


def fork(cases: Iterable[tuple[Node, Thunk]]) -> Any:
    """Runs each case whose condition can hold. Exactly one of the conditions must hold."""
    path, location = context.path, context.location
    feasible_cases = [case for case in cases if not context.logic.are_exclusive(case[0], path)]
    if len(feasible_cases) == 1:
        return feasible_cases[0][1]()
    snapshot, exits, complete_count = heap.save(), [], 0
    for condition, run_case in feasible_cases:
        heap.restore(snapshot)
        context.path = case_path = context.logic.apply("and", path, condition)
        context.location = location
        try:
            value = run_case()
            exits.append(Exit(context.path, heap.save(), value, condition))
            complete_count += context.path is case_path
        except PathEnded:
            pass
        except (Exception, UntraceableError) as error:
            trap_path(error)
    context.location = location
    value = join_exits(exits)
    if complete_count == len(feasible_cases):
        context.path = path
    return value


def branch(condition: Node, if_true: Thunk, if_false: Thunk) -> Any:
    if condition.is_constant:
        return if_true() if condition.attribute else if_false()
    return fork([(condition, if_true), (context.logic.apply("not", condition), if_false)])


def split_value(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function(value)`, once for each option of a `Choice`."""
    if not isinstance(value, Choice):
        return function(value)
    return fork((guard, functools.partial(function, option)) for guard, option in value.options)


def merge_elements(value: Any) -> Any:
    """`value`, or a copy of it if it is a sequence with a `Choice` among its elements, which is then merged."""
    if type(value) not in (list, tuple, deque) or not any(type(item) is Choice for item in value):
        return value
    return [split_value(item, lambda option: option) for item in value]


def list_cases(node: Node, values: Sequence[int]) -> list[Node]:
    """The condition that `node` equals each of `values`, given that it equals one of them."""
    conditions = [apply("equal", node, value) for value in values[:-1]]
    last = context.graph.one
    for condition in conditions:
        last = context.logic.apply("and", last, context.logic.apply("not", condition))
    return [*conditions, last]


def split_integer(node: Node, run_case: Thunk) -> Any:
    def assume_value(value: int) -> Any:
        context.assumed_values[node] = value
        try:
            return run_case()
        finally:
            del context.assumed_values[node]

    values = context.list_integers(node)
    return fork(zip(list_cases(node, values), (functools.partial(assume_value, item) for item in values), strict=True))


def find_variable_container(values: Iterable[Any], depth: int) -> tuple[Any, Choice] | None:
    """A container in `values` whose length or keys differ between steps, and its possible contents."""
    for value in values:
        if isinstance(value, list | deque) and len(value) == 1 and isinstance(value[0], VariableContent):
            return value, get_content(value)
        if type(value) is dict:
            for key, item in value.items():
                if isinstance(item, Choice) and any(option is MISSING for _, option in item.options):
                    return value, Choice([(guard, value | {key: option}) for guard, option in item.options])
        is_searched = depth and type(value) in (list, tuple) and len(value) <= MAX_SEARCHED_LENGTH
        if is_searched and (found := find_variable_container(value, depth - 1)):
            return found
    return None


def resolve(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, once for each type and length that the operands can have, and for each `NeedsCases`."""
    for index, operand in enumerate(operands):
        if isinstance(operand, Choice):
            before, after = operands[:index], operands[index + 1 :]
            return split_value(operand, functools.partial(resolve_option, function, before, after))
    if found := find_variable_container(operands, 1):

        def assume_content(content: Any) -> Any:
            heap.touch(found[0])
            set_content(found[0], content)
            return resolve(function, *operands)

        return split_value(found[1], assume_content)
    snapshot, draw_count = heap.save(), len(context.draws)
    try:
        return function(*operands)
    except NeedsCases as request:
        node, is_condition = request.node, request.is_condition
    if len(context.draws) > draw_count:
        raise UntraceableError("a library function branches on a random draw that it has made")
    if is_condition:
        context.count_library_branch()
    heap.restore(snapshot)
    retry = functools.partial(resolve, function, *operands)
    return branch(node, retry, retry) if is_condition else split_integer(node, retry)


def resolve_option(function: Callable[..., Any], before: Sequence[Any], after: Sequence[Any], option: Any) -> Any:
    return resolve(function, *before, option, *after)
