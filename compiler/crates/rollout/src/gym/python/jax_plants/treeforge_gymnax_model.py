"""A gymnax plant as the `Model` that treeforge checks and searches on."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from treeforge_affine import collapse_affine_regions
from treeforge_gymnax_batch import BATCH_SIZE, BatchRunner, flatten_rows
from treeforge_gymnax_equations import Column, ImportedStep
from treeforge_gymnax_functions import PlantFunctions
from treeforge_jax_random import (
    SAMPLERS,
    Key,
    RandomElement,
    RandomValues,
    find_repeated_draws,
    get_key_type,
    list_sources,
)
from treeforge_jaxpr import Unsupported, find_source_line

from treeforge_equations import Equations, Variable
from treeforge_graph import Node, list_nodes
from treeforge_model import FIRST_POOL_SEED, Episode, RecordedSteps, TraceRequest, UntraceableError, draw_episodes
from treeforge_optimizer import MAX_SCHEDULE_STEPS, fold_schedule, rewrite_nodes, tabulate_states

MAX_ROW_COUNT = 4096
MAX_POOL_VALUES = 1 << 22
SURVEY_EPISODE_COUNT = 8
# A check holds every operation's value at every recorded step.
MAX_CHECKED_VALUES = 1 << 24


@dataclasses.dataclass(frozen=True)
class TableEntry:
    """The attribute of a parameter: the value of a draw at one step."""

    draw: Node
    step_index: int


def find_used_samples(roots: list[Node], values: RandomValues) -> dict[Node, Any]:
    """For each node, the samples in which its value reaches `roots`, and is not discarded by a condition."""
    masks: dict[Node, Any] = dict.fromkeys(roots, True)
    for node in reversed(list_nodes(roots)):
        conditions: list[Any] = [True] * len(node.operands)
        if node.operation == "select":
            is_true = np.not_equal(values.evaluate(node.operands[0]), 0)
            conditions[1:] = is_true, ~is_true
        elif node.operation in ("and", "or"):
            conditions[1] = np.not_equal(values.evaluate(node.operands[0]), 0) == (node.operation == "and")
        for operand, condition in zip(node.operands, conditions, strict=True):
            masks[operand] = masks.get(operand, False) | (masks[node] & condition)
    return masks


class GymnaxModel:
    def __init__(self, functions: PlantFunctions, runner: BatchRunner, request: TraceRequest) -> None:
        self.runner, self.request = runner, request
        self.trap_causes: list[str] = []
        # A first import shows which numbers of the state are parameters, which the second can then hoist.
        changing_indices = ImportedStep(functions, (), request.output_ranges).find_changing_indices()
        self.step = ImportedStep(functions, changing_indices, request.output_ranges)
        self.graph, self.changing_indices = self.step.graph, sorted(changing_indices)
        column_count = len(self.step.leaves) + len(functions.inputs)
        self.initial_rows = self.collect_initial_rows(self.choose_row_count(column_count))
        self.signal_indices = [functions.signal_paths.index(tuple(path)) for _, path in request.signals]
        equations = self.build_equations(functions)
        self.check_primitives(equations)
        is_schedulable = request.max_steps <= MAX_SCHEDULE_STEPS
        dtype = float if jax.config.jax_enable_x64 else np.float32
        self.schedule = tabulate_states(equations, request.max_steps, dtype) if is_schedulable else {}
        self.equations = equations.map_roots(lambda node: node)

        draws = self.list_step_draws()
        scheduled_draws = list(filter(self.is_scheduled, draws)) if is_schedulable else []
        tabulated_draws = find_repeated_draws(self.evaluate_schedule(2), dict.fromkeys(scheduled_draws, True))
        if BATCH_SIZE * (entry_count := len(tabulated_draws) * request.max_steps) > MAX_POOL_VALUES:
            raise self.build_repetition_error(tabulated_draws[0])
        self.row_count = self.choose_row_count(column_count + entry_count)
        self.pool = RandomValues(self.read_parameter, self.row_count)
        self.tables = self.tabulate_draws(tabulated_draws)
        if len(scheduled_draws) < len(draws):
            self.check_independence()
        if is_schedulable:
            self.equations = fold_schedule(self.graph, self.equations, request.max_steps, dtype)
        self.equations = collapse_affine_regions(self.graph, self.equations)

    def choose_row_count(self, column_count: int) -> int:
        power_of_two = 1 << (MAX_POOL_VALUES // column_count).bit_length() >> 1
        return int(max(BATCH_SIZE, min(self.request.max_row_count, MAX_ROW_COUNT, power_of_two)))

    def collect_initial_rows(self, row_count: int) -> Any:
        """The flat state and the inputs after each reset."""
        seeds = FIRST_POOL_SEED + np.arange(row_count).reshape(-1, BATCH_SIZE)
        return np.vstack(
            [flatten_rows([*batch, inputs], BATCH_SIZE) for batch, inputs in map(self.runner.reset, seeds)]
        )

    def build_variable(self, column: Column, next_value: Node) -> Variable:
        values = self.initial_rows[:, column.index]
        is_constant = (values == values[0]).all()
        initial = self.graph.add_constant(values[0]) if is_constant else self.graph.add_leaf("parameter", column)
        return Variable(initial, next_value)

    def build_equations(self, functions: PlantFunctions) -> Equations:
        signal_names = [name for name, _ in self.request.signals]
        leaves, transition = self.step.leaves, self.step.transition
        return Equations(
            functions.control_count,
            {
                leaves[at]: self.build_variable(leaves[at].attribute, transition.state[at])
                for at in self.changing_indices
            },
            [
                self.build_variable(Column(len(leaves) + index, signal.name), node)
                for index, (signal, node) in enumerate(zip(functions.inputs, transition.inputs, strict=True))
            ],
            transition.reward,
            transition.terminated,
            transition.truncated,
            {name: transition.signals[index] for name, index in zip(signal_names, self.signal_indices, strict=True)},
        )

    def check_primitives(self, equations: Equations) -> None:
        """Raises if a result depends on an unsupported primitive, at this step or through a state."""
        roots = equations.list_results()
        leaves: set[Node] = set()
        while roots:
            sources = set(list_sources(roots)) - leaves
            leaves |= sources
            roots = [equations.states[leaf].next for leaf in sources if leaf in equations.states]
        if unsupported := [leaf for leaf in leaves if isinstance(leaf.attribute, Unsupported)]:
            first = min(unsupported, key=lambda leaf: leaf.index).attribute
            raise UntraceableError(first.cause, first.advice, first.location)

    def list_step_draws(self) -> list[Node]:
        leaves = [node for node in list_nodes(self.equations.list_roots()) if node.operation in ("uniform", "normal")]
        if any(leaf.attribute.call.function not in SAMPLERS for leaf in leaves):
            raise UntraceableError("a step computes with the bits of a key", "draw with the samplers of `jax.random`")
        return leaves

    def is_scheduled(self, draw: Node) -> bool:
        """Whether the key of `draw` depends on the episode and the time alone."""
        return all(leaf.is_invariant or leaf in self.schedule for leaf in list_sources([draw]))

    def evaluate_schedule(self, row_count: int) -> RandomValues:
        """One sample for each step of each of the pool's first rows."""

        def read_source(leaf: Node) -> Any:
            if leaf in self.schedule:
                return np.tile(self.schedule[leaf], row_count)
            return np.repeat(self.initial_rows[:row_count, leaf.attribute.index], self.request.max_steps)

        return RandomValues(read_source, row_count * self.request.max_steps)

    def tabulate_draws(self, draws: list[Node]) -> dict[Node, Any]:
        """Replaces `draws`, which are not independent from step to step, by tables of their real values."""
        if not draws:
            return {}
        graph, steps = self.graph, range(self.request.max_steps)
        step_index = graph.add_leaf("step_index", len(steps), (0, len(steps) - 1, True))
        replacements = {
            draw: graph.look_up(step_index, [graph.add_leaf("parameter", TableEntry(draw, step)) for step in steps])
            for draw in draws
        }
        self.equations = rewrite_nodes(graph, self.equations, lambda node: replacements.get(node, node))
        values = self.evaluate_schedule(self.row_count)
        return {draw: values.evaluate(draw).reshape(self.row_count, -1) for draw in draws}

    def read_parameter(self, leaf: Node) -> Any:
        if isinstance(leaf.attribute, TableEntry):
            return self.tables[leaf.attribute.draw][:, leaf.attribute.step_index]
        return self.initial_rows[: self.row_count, leaf.attribute.index]

    def check_independence(self) -> None:
        """The equations draw a new number at each step, so no real episode may use a key twice."""
        episodes = draw_episodes(self.request, 0, SURVEY_EPISODE_COUNT)
        steps = self.record_steps(episodes, self.request.sample_step_count, is_complete=True)
        values = RandomValues(steps.read_leaf, len(steps.seeds))
        draws = self.list_step_draws()
        if find_repeated_draws(values, dict.fromkeys(draws, True)):
            masks = find_used_samples(self.equations.list_roots(), values)
            if repeated_draws := find_repeated_draws(values, {draw: masks[draw] for draw in draws}):
                raise self.build_repetition_error(repeated_draws[0])

    def build_repetition_error(self, draw: Node) -> UntraceableError:
        element: RandomElement = draw.attribute
        equation = self.step.importer.sampler_calls[Key(element.call.arguments[: get_key_type()[1]])]
        return UntraceableError(
            f"`jax.random.{element.call.function}` gets the same key at several steps",
            "derive its key from the step's, or keep the drawn number in the state",
            find_source_line(equation),
        )

    def run_episodes(self, episodes: list[Episode]) -> list[Any]:
        """One row for each step, by episode: the seed, the step index, the controls, both states and the results."""
        seeds = np.array([seed for seed, _ in episodes])
        batch, _ = self.runner.reset(seeds)
        running = rows = np.arange(len(episodes))
        state = flatten_rows(batch, len(rows))[:, self.changing_indices]
        parts = []
        for step_index in itertools.count():
            has_controls = np.array([step_index < len(episodes[index][1]) for index in running], bool)
            running, rows = running[has_controls], rows[has_controls]
            if not len(running):
                break
            controls = np.array([np.ravel(episodes[index][1][step_index]) for index in running], np.float32)
            batch, results = self.runner.step(batch, rows, controls)
            old_state, state = state[rows], flatten_rows(batch, len(rows))[:, self.changing_indices]
            parts.append((running, seeds[running], np.full(len(rows), step_index), controls, old_state, state, results))
            transition = self.runner.split_results(results)
            rows = np.flatnonzero(~(transition.terminated | transition.truncated))
            running = running[rows]
        episode_indices, *columns = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(episode_indices, kind="stable")
        return [column[order] for column in columns]

    def record_steps(
        self, episodes: Iterable[Episode], min_step_count: int, is_complete: bool = False
    ) -> RecordedSteps:
        """Unless `is_complete`, a large plant keeps only each episode's first and last step, and a sample."""
        parts: list[list[Any]] = []
        pending, step_count = iter(episodes), 0
        while step_count < min_step_count:
            chunk: list[Episode] = []
            for episode in itertools.islice(pending, BATCH_SIZE):
                chunk.append(episode)
                if step_count + sum(len(controls) for _, controls in chunk) >= min_step_count:
                    break
            if not chunk:
                break
            parts.append(self.run_episodes(chunk))
            step_count += len(parts[-1][0])
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        is_first = columns[1] == 0
        stride = math.ceil(step_count * len(list_nodes(self.equations.list_roots())) / MAX_CHECKED_VALUES)
        is_kept = is_complete | is_first | np.roll(is_first, -1) | (np.arange(step_count) % stride == 0)
        seeds, step_indices, controls, old_states, new_states, results = (column[is_kept] for column in columns)
        state_columns = {index: column for column, index in enumerate(self.changing_indices)}

        def read_source(leaf: Node) -> Any:
            if leaf.operation == "control":
                return controls[:, leaf.attribute].astype(float)
            if leaf.operation == "step_index":
                return step_indices.astype(float)
            if leaf.operation == "parameter":
                return self.read_parameter(leaf)[seeds % self.row_count]
            return old_states[:, state_columns[leaf.attribute.index]]

        first_signal = self.runner.input_count + 3
        return RecordedSteps(
            seeds,
            step_indices,
            RandomValues(read_source, len(seeds)).evaluate,
            lambda leaf: new_states[:, state_columns[leaf.attribute.index]],
            results[:, [*range(first_signal), *(first_signal + index for index in self.signal_indices)]].astype(float),
        )
