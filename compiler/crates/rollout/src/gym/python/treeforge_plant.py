"""Copies of one environment, which start and step in batches."""

import array
import random
import re
import struct
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treeforge_loader import Loader
from treeforge_signals import SignalPath, read_signal
from treeforge_spaces import NUMERIC_KINDS, PlantError, build_reader, build_writer
from treeforge_wrappers import (
    RecreateOnReset,
    check_action_masks,
    check_layers,
    find_action_space,
    find_box2d_world,
    has_advisory_masks,
    requires_reset_options,
    strip_outer_limits,
)

RUNNING, TERMINATED, TRUNCATED = range(3)


class Plant:
    """The copies are numbered from 0, and each is made when it is first started."""

    def __init__(self, loader: Loader, envs: list[Any]) -> None:
        """The caller owns the list `envs`, so that it can close a copy that this constructor rejects."""
        self.loader, self.envs = loader, envs
        self.seconds_to_make = 0.0
        self.limit = self.add_copy()
        first = envs[0]
        check_layers(first)
        self.reader, self.writer = build_reader(first.observation_space), build_writer(find_action_space(first))
        self.reset_arguments = {"options": None} if requires_reset_options(first) else {}
        self.seeds: dict[int, int] = {}
        self.seeds_globals = False
        self.checks_masks = bool(self.writer.actions) and not has_advisory_masks(first)
        self.has_masks = False
        # What constraints read after each step.
        self.signal_paths: list[SignalPath] = []
        self.reads_last_inputs = False
        self.last_info: Any = None
        # The copy that is being called, so that an error can name its seed.
        self.running: int | None = None

    def add_copy(self) -> int | None:
        """Appends a copy to `envs`, and returns its step limit."""
        # Whatever the constructor draws must be the same in every copy.
        seed_global_generators(0)
        start_time = time.perf_counter()
        env, limit = strip_outer_limits(self.loader.make_environment())
        self.seconds_to_make = time.perf_counter() - start_time
        if find_box2d_world(env) is not None:
            env = RecreateOnReset(env, lambda: strip_outer_limits(self.loader.make_environment())[0])
        self.envs.append(env)
        return limit

    def reset_copy(self, copy: int, seed: int) -> Any:
        self.running, self.seeds[copy] = copy, seed
        if self.seeds_globals:
            seed_global_generators(seed)
        try:
            result = self.envs[copy].reset(seed=seed, **self.reset_arguments)
        except TypeError as error:
            if match := re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
                self.running = None
                raise PlantError(
                    f"its `reset` takes no `{match[1]}`: declare `def reset(self, *, seed=None, options=None)`, "
                    "and call `super().reset(seed=seed)` in it"
                ) from None
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
            raise PlantError(f"`reset` must return (observation, info), but returned {result!r}")
        if self.checks_masks:
            self.has_masks |= check_action_masks(self.envs[copy], *result)
        self.running = None
        return result[0]

    def start(self, copies: Sequence[int], seeds: Sequence[int]) -> bytes:
        """The first inputs of each copy."""
        while len(self.envs) <= max(copies):
            self.add_copy()
        observations = [self.reset_copy(copy, seed) for copy, seed in zip(copies, seeds, strict=True)]
        return self.pack_inputs(copies, observations, bytes(len(copies)))

    def step(self, copies: Sequence[int], actions: bytes) -> bytes:
        """Each copy's inputs, then each one's selected signals, then each one's reward, then each one's status."""
        envs, results, decoded = self.envs, [], self.writer.decode(actions)
        signal_paths, signals = self.signal_paths, array.array("f")
        try:
            for copy, action in zip(copies, decoded, strict=True):
                result = envs[copy].step(action)
                # At once, since copies may share one dict.
                if signal_paths:
                    signals.extend([read_signal(result[-1], path) for path in signal_paths])
                results.append(result)
        except BaseException:
            self.running = copies[len(results)]
            raise
        try:
            observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise PlantError("`step` must return (observation, reward, terminated, truncated, info)") from None
        self.last_info = infos[-1]
        flags = zip(terminations, truncations, strict=True)
        statuses = bytes([TERMINATED if one else TRUNCATED if other else RUNNING for one, other in flags])
        if self.checks_masks:
            for copy, observation, info, status in zip(copies, observations, infos, statuses, strict=True):
                self.has_masks |= status == RUNNING and check_action_masks(envs[copy], observation, info)
        return self.pack_inputs(copies, observations, statuses) + signals.tobytes() + pack_rewards(rewards) + statuses

    def pack_inputs(self, copies: Sequence[int], observations: Sequence[Any], statuses: bytes) -> bytes:
        try:
            return self.reader.read_rows(observations).tobytes()  # type: ignore[no-any-return]
        except PlantError:
            # No policy reads an episode's last observation, so that one may lie outside the space.
            if len(copies) == 1 and statuses[0] != RUNNING and not self.reads_last_inputs:
                return bytes(4 * len(self.reader.inputs))
            if len(copies) == 1:
                self.running = copies[0]
                raise
        parts = [slice(index, index + 1) for index in range(len(copies))]
        return b"".join(self.pack_inputs(copies[part], observations[part], statuses[part]) for part in parts)


def close_copies(envs: list[Any], before_close: Callable[[], object] = lambda: None) -> None:
    """Closes and removes every copy, even if one raises."""
    failure = None
    while envs:
        before_close()
        try:
            envs.pop().close()
        except Exception as error:
            failure = error
    if failure:
        print(f"note: the plant's `close` raised {failure!r}", file=sys.stderr)


def pack_rewards(rewards: Sequence[Any]) -> bytes:
    try:
        return struct.pack(f"={len(rewards)}d", *rewards)
    except (struct.error, TypeError):
        for reward in rewards:
            if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in NUMERIC_KINDS:
                raise PlantError(f"a reward must be one number, but it gave {reward!r}") from None
        return pack_rewards([np.asarray(reward).item() for reward in rewards])


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
