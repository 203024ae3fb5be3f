"""Runs the real plant, and records its state and results."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treeforge_context import Draw
from treeforge_graph import Evaluator, Node
from treeforge_model import Episode, TraceRequest, UntraceableError
from treeforge_plant import Plant
from treeforge_random import GENERATOR_TYPES, GLOBAL_GENERATORS, get_generator_state, set_generator_state
from treeforge_signals import read_signal
from treeforge_slots import Slot, Walk
from treeforge_spaces import PlantError
from treeforge_views import Overlaps

# No new episode starts after this many slots have been recorded for one call.
MAX_VISITS = 1_000_000


class Recorder:
    """Adds rows to the slots under `root`, from copy 0 of `plant`."""

    def __init__(self, plant: Plant, request: TraceRequest, root: Slot) -> None:
        self.plant, self.request, self.root = plant, request, root
        for slot in root.list_slots():
            slot.clear_rows()
        self.is_first_row: list[bool] = []
        self.visit_count = 0
        self.overlaps = Overlaps()
        # The states of the global generators in each row, by the generator's type.
        self.global_states: dict[type, dict[int, Any]] = {type(generator): {} for generator in GLOBAL_GENERATORS}

    def record_row(self, is_first: bool, precedes_step: bool) -> int:
        walk = Walk(len(self.is_first_row), records_generators=precedes_step)
        self.is_first_row.append(is_first)
        self.root.record(self.plant.envs[0], walk)
        self.visit_count += walk.visit_count
        if len(walk.arrays) > 1:
            self.overlaps.record_arrays(walk.arrays)
        if precedes_step and self.plant.seeds_globals:
            for generator in GLOBAL_GENERATORS:
                self.global_states[type(generator)][walk.row] = get_generator_state(generator)
        return walk.row

    def reset_plant(self, seed: int) -> Any:
        try:
            return self.plant.reader.read_rows([self.plant.reset_copy(0, seed)])[0].copy()
        except Exception as error:
            raise UntraceableError(f"`reset` raises {error!r} on seed {seed}") from None

    def run_step(self, controls: Any) -> tuple[list[Any], bool] | None:
        """The results, and whether the episode has ended. If the plant raises, the search will trap there."""
        plant = self.plant
        try:
            observation, reward, terminated, truncated, info = plant.envs[0].step(
                plant.writer.decode(controls.tobytes())[0]
            )
            results = [np.asarray(reward, float).item(), bool(terminated), bool(truncated)]
            results += [read_signal(info, path) for _, path in self.request.signals]
        except Exception:
            return None
        try:
            inputs = plant.reader.read_rows([observation])[0].tolist()
        except PlantError:
            inputs = [math.nan] * len(plant.reader.inputs)
        return inputs + results, bool(terminated or truncated)

    def record_steps(self, episodes: Iterable[Episode], min_step_count: int) -> "Steps":
        table: list[tuple[int, ...]] = []
        controls, results = [], []
        max_visit_count = self.visit_count + MAX_VISITS
        for seed, actions in episodes:
            self.reset_plant(seed)
            row = first_row = self.record_row(is_first=True, precedes_step=True)
            for step_index, action in enumerate(actions):
                if (outcome := self.run_step(action)) is None:
                    break
                if is_last := step_index + 1 == self.request.max_steps:
                    # The step limit truncates the episode in any case.
                    outcome[0][len(self.plant.reader.inputs) + 2] = math.nan
                next_row = -1 if outcome[1] or is_last else self.record_row(is_first=False, precedes_step=True)
                table.append((seed, step_index, first_row, row, next_row))
                controls.append(action)
                results.append(outcome[0])
                if (row := next_row) < 0:
                    break
            if len(table) >= min_step_count or self.visit_count > max_visit_count:
                break
        if not table:
            raise UntraceableError("`step` raises at the start of every episode")
        return Steps(self, np.array(table).T, np.array(controls, float), np.array(results, float))


class Steps:
    """Recorded steps, one a sample."""

    def __init__(self, recorder: Recorder, table: Any, controls: Any, results: Any) -> None:
        self.recorder, self.controls, self.results = recorder, controls, results
        self.seeds, self.step_indices, self.first_rows, self.rows, self.next_rows = table

    def read_next_state(self, leaf: Node) -> Any:
        return leaf.attribute.series.read_rows(leaf.attribute.offset, self.next_rows, math.nan)


class LeafReader:
    """The leaves of one trace in recorded `steps`.

    A parameter has its value at the episode's start, so that a check fails if it changes unnoticed.
    """

    def __init__(self, steps: Steps, draws: Sequence[Draw]) -> None:
        self.steps, self.draws = steps, draws
        self.evaluator = Evaluator(self.read_leaf)
        self.drawn_values: list[Any] = []
        # For each source of draws, a generator and its state in each step after the draws so far.
        self.generators: dict[Any, tuple[Any, list[Any]]] = {}
        # Whether a step has drawn a value that the equations cannot draw, in the far tail of a distribution.
        self.is_unreachable = np.zeros(len(steps.rows), bool)

    def read_leaf(self, leaf: Node) -> Any:
        if leaf.operation == "control":
            return self.steps.controls[:, leaf.attribute]
        if leaf.operation in ("state", "parameter"):
            rows = self.steps.rows if leaf.operation == "state" else self.steps.first_rows
            return leaf.attribute.series.read_rows(leaf.attribute.offset, rows)
        draw_index, offset = leaf.attribute
        self.replay_draws(draw_index + 1)
        return self.drawn_values[draw_index][:, offset]

    def replay_draws(self, draw_count: int) -> None:
        while len(self.drawn_values) < draw_count:
            self.drawn_values.append(self.replay_draw(self.draws[len(self.drawn_values)]))

    def get_generator(self, source: Any) -> tuple[Any, list[Any]]:
        if source not in self.generators:
            if isinstance(source, Slot):
                states = source.generator_states
                example = next(item for item in source.examples.values() if isinstance(item, GENERATOR_TYPES))
            else:
                states = self.steps.recorder.global_states[source]
                example = next(item for item in GLOBAL_GENERATORS if type(item) is source)
            self.generators[source] = copy.deepcopy(example), [states.get(row) for row in self.steps.rows]
        return self.generators[source]

    def replay_draw(self, draw: Draw) -> Any:
        generator, states = self.get_generator(draw.source)
        path, *arguments = (
            np.broadcast_to(self.evaluator.evaluate(node), len(states)) for node in [draw.path, *draw.arguments]
        )
        values = np.full((len(states), len(draw.leaves)), 0.5)
        for index in np.flatnonzero(path):
            if states[index] is None:
                advice = "draw from `self.np_random`"
                raise UntraceableError("it draws from a global generator that `reset` does not seed", advice)
            set_generator_state(generator, states[index])
            values[index] = np.ravel(draw.replay(generator, *(argument[index] for argument in arguments)))
            states[index] = get_generator_state(generator)
        self.is_unreachable |= np.isnan(values).any(1)
        return np.nan_to_num(values, nan=0.5)
