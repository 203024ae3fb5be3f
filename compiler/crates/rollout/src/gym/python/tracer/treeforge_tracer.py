"""A worker that also traces its plant, and records the steps that check the trace. `traced/` makes the requests."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np

import treeforge_worker
from treeforge_comparison import Comparison
from treeforge_equations import Serializer, encode_message
from treeforge_gymnasium import GymnasiumModel
from treeforge_model import Episode, Model, TraceRequest, UntraceableError, draw_episodes
from treeforge_optimizer import optimize
from treeforge_serving import MAX_FAILURE_CHARACTERS

TRACE, CHECK = b"TC"
# The interpreter takes about twenty frames for each of the plant's.
RECURSION_LIMIT = 5000
MAX_CHECK_EPISODES = 256


class TracedPlant:
    def __init__(self, plant: Any, request: TraceRequest) -> None:
        self.request = request
        self.model: Model = plant.trace(request) if hasattr(plant, "trace") else GymnasiumModel(plant, request)
        model = self.model
        self.equations = optimize(model.graph, model.equations, model.pool, request.max_steps, request.action_count)
        self.serializer = Serializer(self.equations)

    def encode_equations(self) -> bytes:
        model = self.model
        header = {"equations": self.serializer.document, "row_count": model.row_count, "trap_causes": model.trap_causes}
        return encode_message(header, self.serializer.compute_pool(model.pool, model.row_count))

    def compare_steps(self, episodes: Iterable[Episode]) -> Comparison:
        return Comparison(self.equations, self.model.record_steps(episodes, self.request.sample_step_count))

    def compare_random_steps(self) -> Comparison:
        comparison = self.compare_steps(draw_episodes(self.request, 0, min(self.model.row_count, MAX_CHECK_EPISODES)))
        comparison.check_precision()
        return comparison

    def encode_check(self, episodes: list[Any] | None) -> bytes:
        """`episodes` has a seed and the concatenated controls for each. With none, the actions are random."""
        if episodes is None:
            comparison = self.compare_random_steps()
        else:
            width = self.equations.control_count
            arrays = [(seed, np.array(controls, np.float32).reshape(-1, width)) for seed, controls in episodes]
            comparison = Comparison(self.equations, self.model.record_steps(arrays, sys.maxsize))
        return comparison.encode_rows(self.model.graph, self.serializer)


class Tracer(treeforge_worker.Worker):
    traced_plant: TracedPlant

    def answer_request(self, kind: int, body: bytes) -> bytes:
        if kind not in (TRACE, CHECK):
            return super().answer_request(kind, body)
        self.file_tracker.is_active = False
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        try:
            if kind == CHECK:
                return self.traced_plant.encode_check(json.loads(body))
            self.traced_plant = TracedPlant(self.plant, TraceRequest(**json.loads(body)))
            return self.traced_plant.encode_equations()
        except UntraceableError as error:
            return encode_message({"untraceable": str(error)[:MAX_FAILURE_CHARACTERS]})


def serve_requests(requests: BinaryIO, replies: BinaryIO, before_close: Callable[[], object]) -> None:
    treeforge_worker.serve_requests(requests, replies, before_close, Tracer)
