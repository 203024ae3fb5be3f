"""Answers treeforge's requests to a plant."""

import contextlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from treeforge_files import FileTracker
from treeforge_inventory import build_inventory
from treeforge_layout import describe_layout
from treeforge_loader import Address, Loader
from treeforge_mujoco import apply_model_names
from treeforge_names import build_name, deduplicate_names
from treeforge_plant import Plant, close_copies, seed_global_generators
from treeforge_probe import MAX_STEP_COUNT, probe_plant, run_random_steps
from treeforge_serving import format_failure, run_request_loop
from treeforge_spaces import PlantError, Signal, build_reader, has_sorted_keys, list_keys
from treeforge_wrappers import find_action_space, find_unflattened_space

PROBE, REPLAY, LAYOUT, INVENTORY, SELECT, STEP = b"PWYILS"


def deduplicate_signals(signals: list[Signal]) -> list[Signal]:
    names = deduplicate_names(signal.name for signal in signals)
    return [signal._replace(name=name) for signal, name in zip(signals, names, strict=True)]


def list_sorted_members(env: Any, plant: Plant) -> tuple[list[Any], list[Any]]:
    """Each input's and each control's own name and Dict key; none if no Dict can have reordered them."""
    inputs, controls = [], []
    if has_sorted_keys(space := find_unflattened_space(env)):
        # A wrapper may have made usable what is not usable as it stands.
        with contextlib.suppress(PlantError):
            names = deduplicate_names(signal.name for signal in build_reader(space).inputs)
            if len(names) == len(plant.reader.inputs):
                inputs = list(zip(names, list_keys(space), strict=True))
    if has_sorted_keys(env.action_space):
        names = [signal.name for signal in deduplicate_signals(plant.writer.outputs)]
        keys = list_keys(env.action_space) if names else plant.writer.actions
        controls = list(zip(names or keys, keys, strict=True))
    return inputs, controls


def build_declaration(plant: Plant) -> dict[str, Any]:
    env = plant.envs[0]
    input_members, control_members = list_sorted_members(env, plant)
    inputs, outputs = apply_model_names(env, plant.reader.inputs, plant.writer.outputs)

    def build_naming(metadata_key: str, sorted_members: list[Any]) -> dict[str, Any]:
        names = deduplicate_names(build_name("", name, "_") for name in env.metadata.get(metadata_key, ()))
        return {"metadata_names": names, "sorted_members": sorted_members}

    return {
        "address": str(plant.loader.address),
        "inputs": deduplicate_signals(inputs),
        "actions": plant.writer.actions,
        "action_values": plant.writer.action_values,
        "outputs": deduplicate_signals(outputs),
        "max_steps": None if plant.limit is None else min(plant.limit, MAX_STEP_COUNT),
        "input_naming": build_naming("input_names", input_members),
        "control_naming": build_naming("action_names", control_members),
        "source_digest": plant.loader.compute_source_digest(),
    }


class Worker:
    plant: Plant
    file_tracker: FileTracker

    def __init__(self) -> None:
        self.envs: list[Any] = []
        self.is_open = False
        self.replies: Iterator[bytes] = iter(())

    def import_plant(self, loader_class: type[Loader], request: dict[str, Any]) -> Any:
        # Whatever the module draws on import must be the same in every worker.
        seed_global_generators(0)
        self.address = Address(request["address"], request["arguments"], request["root_directory"])
        self.file_tracker = FileTracker()
        loader = loader_class(self.address)
        self.file_tracker.end_import()
        return loader

    def open_plant(self, request: dict[str, Any]) -> dict[str, Any]:
        self.plant = Plant(self.import_plant(Loader, request), self.envs)
        self.is_open = True
        self.plant.seeds_globals = request["seeds_globals"]
        self.plant.checks_masks &= request["checks_masks"]
        return build_declaration(self.plant)

    def replay_steps(self, request: dict[str, Any]) -> int:
        if request["first_seed"] is not None:
            self.replies = run_random_steps(self.plant, 0, request["first_seed"])
        return zlib.crc32(b"".join(itertools.islice(self.replies, request["step_count"])))

    def answer_request(self, kind: int, body: bytes) -> bytes:
        if not self.is_open:
            return json.dumps(self.open_plant(json.loads(body))).encode()
        if kind in (PROBE, REPLAY):
            result = probe_plant(self.plant) if kind == PROBE else {"digest": self.replay_steps(json.loads(body))}
            return json.dumps(result | {"changed_paths": self.file_tracker.hash_changed_paths()}).encode()
        if kind == LAYOUT:
            layouts = (describe_layout(env.observation_space, find_action_space(env)) for env in self.envs)
            return json.dumps(next(layouts, None)).encode()
        if kind == INVENTORY:
            read_paths = [*self.file_tracker.imported_paths, *self.file_tracker.read_paths]
            return json.dumps(build_inventory(self.address.local_source, read_paths)).encode()
        if kind == SELECT:
            request = json.loads(body)
            self.plant.signal_paths, self.plant.reads_last_inputs = request["signal_paths"], request["reads_inputs"]
            return b""
        copies, rest = body[1 : 1 + body[0]], body[1 + body[0] :]
        if kind == STEP:
            return self.plant.step(copies, rest)
        self.file_tracker.is_active = False
        return self.plant.start(copies, memoryview(rest).cast("Q"))

    def describe_error(self, error: BaseException) -> str:
        copy = self.plant.running if self.is_open else None
        seed = None if copy is None else self.plant.seeds[copy]
        return format_failure(error, seed, not isinstance(error, PlantError))


def serve_requests(
    requests: BinaryIO, replies: BinaryIO, before_close: Callable[[], object], worker_class: type[Worker] = Worker
) -> None:
    worker = worker_class()
    run_request_loop(requests, replies, worker.answer_request, worker.describe_error)
    close_copies(worker.envs, before_close)
