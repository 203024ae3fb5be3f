"""A Gymnasium plant as a `Model`. `step` is traced, and `reset` runs in Python to fill the pool."""

import functools
import math
import time
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from treeforge_context import Draw, context
from treeforge_equations import Equations, Variable
from treeforge_graph import Evaluator, Graph, Node, list_nodes
from treeforge_heap import heap
from treeforge_model import FIRST_POOL_SEED, Episode, RecordedSteps, TraceRequest, UntraceableError, draw_episodes
from treeforge_mujoco import is_mujoco_plant
from treeforge_paths import PathEnded
from treeforge_plant import Plant
from treeforge_probe import Meter
from treeforge_recording import LeafReader, Recorder, Steps
from treeforge_series import Column, Series
from treeforge_slots import LayoutChangedError, Slot
from treeforge_step import merge_writes, trace_step
from treeforge_views import reject_stale_reads
from treeforge_wrappers import find_box2d_world

MAX_LAYOUT_CHANGES = 40
MAX_TRACE_COUNT = 200
SURVEY_FIRST_ROW, SURVEY_EPISODE_COUNT = 1 << 20, 256
MIN_ROW_COUNT = 64
MAX_POOL_VALUES = 1 << 22
# The estimated time for filling the pool, and that of recording one slot.
MAX_POOL_NANOS, SLOT_NANOS = 1.2e9, 700


class GymnasiumModel:
    def __init__(self, plant: Plant, request: TraceRequest) -> None:
        self.plant, self.request = plant, request
        if (is_mujoco := is_mujoco_plant(plant.envs[0])) or find_box2d_world(plant.envs[0]) is not None:
            engine = "MuJoCo" if is_mujoco else "Box2D"
            raise UntraceableError(f"it simulates with {engine}", "write its dynamics with `math` and NumPy")
        root = Slot("env")
        for _ in range(MAX_LAYOUT_CHANGES):
            self.recorder = Recorder(plant, request, root)
            try:
                episodes = draw_episodes(request, SURVEY_FIRST_ROW, SURVEY_EPISODE_COUNT)
                survey = self.recorder.record_steps(episodes, request.sample_step_count)
                # A plant that cannot be traced fails before the pool is filled, which takes most of the time.
                self.trace_until_stable(survey)
                self.fill_pool()
                self.build_equations(*self.trace_until_stable(survey))
            except LayoutChangedError:
                continue
            return
        raise UntraceableError(
            f"over {MAX_LAYOUT_CHANGES} of its attributes keep growing", "keep only the latest values"
        )

    def trace_until_stable(self, survey: Steps) -> tuple[list[Node], dict[Column, list[tuple[Node, Node]]]]:
        is_first_row = np.array(self.recorder.is_first_row)
        for series in self.recorder.root.list_series():
            series.find_states(is_first_row)
        for _ in range(MAX_TRACE_COUNT):
            self.graph, self.draws = Graph(), list[Draw]()
            context.start(self.graph, LeafReader(survey, self.draws).evaluator, self.draws)
            heap.start()
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    results, walk = trace_step(self.plant, self.request, self.recorder.root, self.recorder.overlaps)
            except UntraceableError as error:
                error.location = error.location or context.location
                raise
            except LayoutChangedError:
                raise
            except (Exception, PathEnded) as error:
                raise UntraceableError(f"the trace raised {error!r}", location=context.location) from error
            finally:
                # The trace may have changed an object that it shares with the real plant.
                heap.restore({})
            if not walk.has_changed_layout:
                return results, walk.writes
        raise UntraceableError("its state takes a new form at every step", "give each attribute one type and length")

    def choose_row_count(self) -> int:
        """From counts, which every run repeats. The time is used only for a `reset` that computes outside Python."""
        recorder, meter = self.recorder, Meter(self.plant.envs[0], is_tracing=True)
        meter.reset(seed=FIRST_POOL_SEED, **self.plant.reset_arguments)
        first_visit_count, times = recorder.visit_count, []
        for seed in range(FIRST_POOL_SEED, FIRST_POOL_SEED + 4):
            start_time = time.process_time_ns()
            recorder.reset_plant(seed)
            times.append(time.process_time_ns() - start_time)
            recorder.record_row(is_first=True, precedes_step=False)
        nanos = 20_000 + 150 * meter.events.total() + SLOT_NANOS * (recorder.visit_count - first_visit_count) / 4
        if min(times) > 10 * nanos:
            nanos = 10 ** math.ceil(math.log10(min(times)) - 0.5)
        width = sum(series.width for series in recorder.root.list_series() if series.rows and not series.is_constant())
        count = min(MAX_POOL_NANOS / nanos, MAX_POOL_VALUES / max(width, 1), self.request.max_row_count)
        return max(1 << int(math.log2(max(count, 1))), MIN_ROW_COUNT)

    def fill_pool(self) -> None:
        self.row_count = self.choose_row_count()
        inputs, rows = [], []
        for seed in range(FIRST_POOL_SEED, FIRST_POOL_SEED + self.row_count):
            inputs.append(self.recorder.reset_plant(seed))
            rows.append(self.recorder.record_row(is_first=True, precedes_step=False))
        self.first_inputs = Series("the first observation", len(self.plant.reader.inputs))
        self.first_inputs.rows, self.first_inputs.values, self.first_inputs.blocks = (
            rows,
            list(range(len(rows))),
            inputs,
        )
        self.pool = Evaluator(functools.partial(read_column, np.array(rows)))

    def build_equations(self, results: list[Node], writes: dict[Column, list[tuple[Node, Node]]]) -> None:
        graph, input_count = self.graph, len(self.plant.reader.inputs)
        reward, terminated, truncated, *signals = results[input_count:]
        is_trapped = graph.zero
        for trap in context.traps:
            is_trapped = context.logic.apply("or", is_trapped, trap.condition)
        self.trap_causes = list(dict.fromkeys(trap.cause for trap in context.traps))
        states: dict[Node, Variable] = {}
        visited_nodes: set[Node] = set()
        roots = [*results, is_trapped]
        while nodes := list_nodes(roots, visited_nodes.__contains__):
            visited_nodes.update(nodes)
            for leaf in (leaves := [node for node in nodes if node.operation == "state"]):
                following = merge_writes(writes[leaf.attribute]) if leaf.attribute in writes else leaf
                states[leaf] = Variable(graph.add_leaf("parameter", leaf.attribute), following)
            roots = [states[leaf].next for leaf in leaves]
        reject_stale_reads(visited_nodes)
        first_inputs = (graph.add_leaf("parameter", Column(self.first_inputs, index)) for index in range(input_count))
        self.equations = Equations(
            control_count=len(self.request.output_ranges) or 1,
            states=states,
            inputs=list(map(Variable, first_inputs, results)),
            reward=graph.apply("select", is_trapped, math.inf, reward),
            terminated=graph.apply("or", terminated, is_trapped),
            truncated=truncated,
            signals={name: node for (name, _), node in zip(self.request.signals, signals, strict=True)},
        )

    def record_steps(self, episodes: Iterable[Episode], min_step_count: int) -> RecordedSteps:
        try:
            steps = self.recorder.record_steps(episodes, min_step_count)
        except LayoutChangedError:
            raise UntraceableError("its state has taken a form that the trace has not seen") from None
        reader = LeafReader(steps, self.draws)
        reader.replay_draws(len(self.draws))
        steps.results[reader.is_unreachable], steps.next_rows[reader.is_unreachable] = math.nan, -1
        return RecordedSteps(steps.seeds, steps.step_indices, reader.read_leaf, steps.read_next_state, steps.results)


def read_column(rows: Any, leaf: Node) -> Any:
    return leaf.attribute.series.read_rows(leaf.attribute.offset, rows)
