"""A short trial of a plant: what a step costs, whether its copies can share a process, and what it declares wrongly."""

import contextlib
import pickle
import random
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from treeforge_plant import RUNNING, TERMINATED, Plant, close_copies
from treeforge_signals import SignalPath, list_number_paths, name_signals
from treeforge_spaces import PlantError, Writer
from treeforge_wrappers import find_inner_limit

STEPS = 256
FIRST_SEED = 1 << 29
MAX_STEP_COUNT = 2**32 - 1
# A slow plant's trial ends early: after this many traced events, which is repeatable, or else seconds.
MAX_EVENTS = 100_000
MAX_SECONDS = 0.5

# Takes the number of steps in the episode so far, and the inputs that a policy would read next.
Callback = Callable[[int, bytes], None]


def draw_action(writer: Writer, rng: random.Random) -> bytes:
    if writer.actions:
        return struct.pack("=f", rng.randrange(len(writer.actions)))
    values = []
    for _, low, high, _ in writer.outputs:
        centre = min(max(0.0, low), high)
        wide = high - low > 1e30
        values.append(rng.uniform(max(low, centre - 1), min(high, centre + 1)) if wide else rng.uniform(low, high))
    return struct.pack(f"={len(values)}f", *values)


def run_random_steps(
    plant: Plant, copy: int = 0, first_seed: int = FIRST_SEED, on_inputs: Callback = lambda *_: None
) -> Iterator[bytes]:
    """The replies to random actions. The plant's own exception only ends the episode, as no policy need cause it."""
    rng = random.Random(first_seed)
    seed, length, reply = first_seed, 0, b""
    for _ in range(STEPS):
        if length == 0:
            reply = plant.start([copy], [seed])
            on_inputs(0, reply)
            seed += 1
        try:
            step_reply = plant.step([copy], draw_action(plant.writer, rng))
        except PlantError:
            raise
        except Exception:
            step_reply, plant.running = bytes([TERMINATED]), None
        length = 0 if step_reply[-1] != RUNNING or length + 1 == plant.limit else length + 1
        if length:
            on_inputs(length, step_reply[: 4 * len(plant.reader.inputs)])
        yield reply + step_reply
        reply = b""


class Meter:
    """Stands in for an environment, and counts the time or the interpreter's events inside its methods."""

    def __init__(self, env: Any, is_tracing: bool) -> None:
        self.env, self.is_tracing = env, is_tracing
        self.events: Counter[str] = Counter()
        self.nanos: list[int] = []

    def count(self, _frame: object, event: str, _argument: object) -> Any:
        self.events[event] += 1
        return self.count

    def call(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        tracer, profiler = sys.gettrace(), sys.getprofile()
        if self.is_tracing:
            sys.settrace(self.count)
            sys.setprofile(self.count)
        began = time.perf_counter_ns()
        try:
            return method(*arguments, **keywords)
        finally:
            self.nanos.append(time.perf_counter_ns() - began)
            sys.setprofile(profiler)
            sys.settrace(tracer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **arguments: Any) -> Any:
        return self.call(self.env.reset, **arguments)

    def step(self, action: Any) -> Any:
        return self.call(self.env.step, action)


def measure_steps(
    plant: Plant,
    is_tracing: bool = False,
    on_inputs: Callback = lambda *_: None,
    on_info: Callable[[Any], None] = lambda _: None,
) -> tuple[list[bytes], Meter]:
    meter = plant.envs[0] = Meter(plant.envs[0], is_tracing)
    replies = []
    start_time = time.perf_counter()
    max_seconds = MAX_SECONDS * (1 + 3 * is_tracing)
    try:
        for reply in run_random_steps(plant, on_inputs=on_inputs):
            replies.append(reply)
            on_info(plant.last_info)
            if meter.events.total() > MAX_EVENTS or time.perf_counter() - start_time > max_seconds:
                break
    finally:
        plant.envs[0] = meter.env
    return replies, meter


class DeclarationMonitor:
    """Compares the steps of copy 0 with the inputs' declared ranges, and with a TimeLimit under its wrappers."""

    def __init__(self, plant: Plant) -> None:
        self.env = plant.envs[0]
        self.low, self.high = np.array([(signal.low, signal.high) for signal in plant.reader.inputs], np.float32).T
        self.is_out_of_range = np.zeros(len(self.low), bool)
        layer = find_inner_limit(self.env)
        self.inner_limit = layer and min(layer._max_episode_steps, MAX_STEP_COUNT)

    def record_inputs(self, step_count: int, inputs: bytes) -> None:
        row = np.frombuffer(inputs, np.float32)
        self.is_out_of_range |= (row < self.low) | (row > self.high)
        # A limit that advances more slowly than the policy's steps is no bound on them.
        if self.inner_limit and (find_inner_limit(self.env)._elapsed_steps or 0) < step_count:
            self.inner_limit = None


def dump_global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def are_copies_independent(plant: Plant, expected_replies: list[bytes]) -> bool:
    with contextlib.suppress(Exception):
        # Copies that fill one observation array show it only when they are asked together.
        together = plant.start([0, 1], [FIRST_SEED, FIRST_SEED + 1])
        if together != plant.start([0], [FIRST_SEED]) + plant.start([1], [FIRST_SEED + 1]):
            return False
        other_replies = run_random_steps(plant, 1, FIRST_SEED + STEPS)
        interleaved = zip(expected_replies, run_random_steps(plant), other_replies, strict=False)
        return all(expected == actual for expected, actual, _ in interleaved)
    return False


def measure_close_seconds(plant: Plant) -> float:
    copy_count, start_time = len(plant.envs), time.perf_counter()
    close_copies(plant.envs)
    seconds = (time.perf_counter() - start_time) / copy_count
    plant.add_copy()
    return seconds


def probe_plant(plant: Plant) -> dict[str, Any]:
    generator_state = dump_global_generators()
    signal_paths: dict[SignalPath, None] = {}
    first_replies, _ = measure_steps(
        plant, on_info=lambda info: signal_paths.update(dict.fromkeys(list_number_paths(info)))
    )
    plant.seeds_globals = dump_global_generators() != generator_state
    timed = [measure_steps(plant) for _ in range(3)]
    monitor = DeclarationMonitor(plant)
    traced, tracer = measure_steps(plant, True, monitor.record_inputs)
    step_count = min(len(replies) for replies, _ in timed)
    # Each call's least time is the one that other processes disturbed least.
    nanos = sum(map(min, *(meter.nanos for _, meter in timed)))
    runs = [replies for replies, _ in timed] + ([] if plant.seeds_globals else [first_replies])
    repeats = all(len(set(replies)) == 1 for replies in zip(*runs, strict=False))
    can_share = not plant.seeds_globals and repeats and are_copies_independent(plant, runs[0])
    plant.running = None
    plant.checks_masks = plant.has_masks
    return {
        "lines": tracer.events["line"] / len(traced),
        "calls": (tracer.events["call"] / 2 + tracer.events["c_call"]) / len(traced),
        "nanos": nanos / step_count,
        "step_count": step_count,
        "uses_globals": plant.seeds_globals,
        "repeats": repeats,
        "can_share": can_share,
        "has_masks": plant.has_masks,
        "inner_limit": monitor.inner_limit,
        "out_of_range_inputs": np.flatnonzero(monitor.is_out_of_range).tolist(),
        "seconds_per_copy": plant.seconds_to_make + (measure_close_seconds(plant) if can_share else 0),
        "signals": list(name_signals(signal_paths).items()),
        "source_digest": plant.loader.compute_source_digest(),
    }
