"""A gymnax plant, with the interface of `treeforge_plant.Plant`."""

import math
import numbers
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from treeforge_gymnax_batch import BATCH_SIZE, BatchRunner
from treeforge_gymnax_equations import suggest_names
from treeforge_gymnax_functions import PlantFunctions
from treeforge_gymnax_loader import GymnaxLoader
from treeforge_gymnax_model import GymnaxModel
from treeforge_jaxpr import count_operations

from treeforge_model import TraceRequest, UntraceableError
from treeforge_names import build_name, deduplicate_names
from treeforge_plant import RUNNING, TERMINATED, TRUNCATED
from treeforge_probe import FIRST_SEED, MAX_STEP_COUNT, draw_action
from treeforge_signals import SignalPath
from treeforge_spaces import Signal

PROBE_EPISODE_COUNT = 16
PROBE_STEP_COUNT = 64


def rename_signals(signals: list[Signal], names: Sequence[str | None], prefix: str, used: list[str]) -> list[Signal]:
    """Replaces each default name, which is `prefix` and the index, and avoids the names in `used`."""
    chosen = [
        name if name and signal.name == f"{prefix}{index}" else signal.name
        for index, (signal, name) in enumerate(zip(signals, names, strict=False))
    ]
    unique = deduplicate_names([*used, *chosen])[len(used) :]
    return [signal._replace(name=name) for signal, name in zip(signals, unique, strict=True)]


def find_positive_number(*candidates: Any) -> float | None:
    for value in candidates:
        number = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(number, numbers.Real) and 0 < float(number) < math.inf:
            return float(number)
    return None


class GymnaxPlant:
    """Its copies are rows of one batch. A step must include every copy whose episode is to continue."""

    def __init__(self, loader: GymnaxLoader) -> None:
        self.loader = loader
        self.functions = PlantFunctions(*loader.make_environment())
        self.runner, self.writer = BatchRunner(self.functions), self.functions.writer
        self.batch: list[Any] = []
        self.rows: dict[int, int] = {}
        self.signal_paths: list[SignalPath] = []
        self.signal_indices = {path: index for index, path in enumerate(self.functions.signal_paths)}
        self.reads_last_inputs = False
        # A failure of a batch has no one seed.
        self.running: int | None = None

    def build_declaration(self) -> dict[str, Any]:
        functions, writer = self.functions, self.writer
        env, params = functions.env, functions.params
        metadata = metadata if isinstance(metadata := getattr(env, "metadata", None), Mapping) else {}
        try:
            input_names, output_names = suggest_names(functions)
        except (UntraceableError, Exception):
            # A jaxpr that cannot be read still runs in JAX.
            input_names, output_names = [None] * len(functions.inputs), [None] * functions.control_count
        inputs = rename_signals(functions.inputs, input_names, "x", writer.actions)

        def build_naming(key: str) -> dict[str, Any]:
            names = deduplicate_names(build_name("", name, "_") for name in metadata.get(key, ()))
            return {"metadata_names": names, "sorted_members": []}

        limit = find_positive_number(getattr(params, "max_steps_in_episode", None))
        return {
            "address": str(self.loader.address),
            "inputs": inputs,
            "actions": writer.actions,
            "action_values": writer.action_values,
            "outputs": rename_signals(writer.outputs, output_names, "u", [signal.name for signal in inputs]),
            "max_steps": limit and min(int(limit), MAX_STEP_COUNT),
            "period": find_positive_number(
                metadata.get("period"), *(getattr(item, "dt", None) for item in (params, env))
            ),
            "input_naming": build_naming("input_names"),
            "control_naming": build_naming("action_names"),
            "source_digest": self.loader.compute_source_digest(),
        }

    def probe(self) -> dict[str, Any]:
        """Pure functions cannot share state, so only the inputs' ranges need a trial."""
        rng = random.Random(FIRST_SEED)
        batch, inputs = self.runner.reset(range(FIRST_SEED, FIRST_SEED + PROBE_EPISODE_COUNT))
        rows, observed = np.arange(len(inputs)), [inputs]
        limit = find_positive_number(getattr(self.functions.params, "max_steps_in_episode", None)) or math.inf
        while len(rows) and len(observed) < max(min(limit, PROBE_STEP_COUNT), 2):
            actions = np.frombuffer(b"".join(draw_action(self.writer, rng) for _ in rows), np.float32)
            batch, results = self.runner.step(batch, rows, actions.reshape(len(rows), -1))
            transition = self.runner.split_results(results)
            rows = np.flatnonzero(~(transition.terminated | transition.truncated))
            observed.append(transition.inputs[rows])
        low, high = np.array([(signal.low, signal.high) for signal in self.functions.inputs], np.float32).T
        inputs = np.vstack(observed)
        return {
            "batched_operation_count": sum(map(count_operations, self.functions.step_jaxpr.eqns)),
            "repeats": True,
            "can_share": True,
            "out_of_range_inputs": np.flatnonzero(((inputs < low) | (inputs > high)).any(0)).tolist(),
            "signals": list(self.functions.signals.items()),
            "source_digest": self.loader.compute_source_digest(),
        }

    def start(self, copies: Sequence[int], seeds: Sequence[int]) -> bytes:
        """The first inputs of each copy."""
        batch, inputs = self.runner.reset(seeds)
        started = set(copies)
        if kept := {copy: row for copy, row in self.rows.items() if copy not in started}:
            # The other copies' rows follow the new ones.
            rows = [*range(len(copies)), *(BATCH_SIZE + row for row in kept.values())]
            batch = self.runner.merge(batch, self.batch, rows)
        self.batch, self.rows = batch, {copy: row for row, copy in enumerate([*copies, *kept])}
        return bytes(inputs.tobytes())

    def step(self, copies: Sequence[int], actions: bytes) -> bytes:
        """Each copy's inputs, then each one's selected signals, then each one's reward, then each one's status."""
        controls = np.frombuffer(actions, np.float32).reshape(len(copies), -1)
        self.batch, results = self.runner.step(self.batch, [self.rows[copy] for copy in copies], controls)
        self.rows = dict(zip(copies, range(len(copies)), strict=True))
        _, inputs, rewards, terminated, truncated, signals = self.runner.split_results(results)
        signals = signals[:, [self.signal_indices[tuple(path)] for path in self.signal_paths]]
        statuses = np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, RUNNING))
        parts = zip((inputs, signals, rewards, statuses), (np.float32, np.float32, float, np.uint8), strict=True)
        return b"".join(array.astype(dtype).tobytes() for array, dtype in parts)

    def trace(self, request: TraceRequest) -> GymnaxModel:
        return GymnaxModel(self.functions, self.runner, request)
