"""Answers treeforge's requests to a user's controller. A process runs one episode at a time."""

import functools
import inspect
import json
import math
import random
import reprlib
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from treeforge_imports import SourceError, import_source
from treeforge_serving import format_failure, run_request_loop

OPEN, START = b"OR"
NAME_SYNTAX = "a Python controller is py:MODULE:NAME or py:FILE.py:NAME"
# The number of steps of the first episode that are repeated, to detect state that outlives an episode.
REPEATED_STEPS = 64

Layout = dict[str, Any]


class ControllerError(Exception):
    """A fault of the controller that needs no traceback."""


def load_object(address: str) -> Any:
    source, _, name = address.rpartition(":")
    if not source or not name:
        raise ControllerError(NAME_SYNTAX)
    try:
        module = import_source(source, NAME_SYNTAX)
    except SourceError as error:
        raise ControllerError(str(error)) from None
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        message = f"{error} in the working directory or on PYTHONPATH: name its file, as py:FILE.py:NAME"
        raise ControllerError(message) from None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ControllerError(f"{getattr(module, '__file__', source)} has no `{name}`") from None


def build_observation(layout: Layout, row: Any, offset: int = 0) -> tuple[Any, int]:
    """The observation whose numbers start at `offset` in `row`, and the offset after them."""
    if "members" in layout:
        members = {}
        for key, member_layout in layout["members"]:
            members[key], offset = build_observation(member_layout, row, offset)
        return members if layout["is_dict"] else tuple(members.values()), offset
    if layout.get("is_one_hot"):
        integers = []
        for low, high in zip(layout["low"], layout["high"], strict=True):
            integers.append(low + row[offset : offset + high - low + 1].argmax())
            offset += high - low + 1
        values = np.array(integers)
    else:
        values = row[offset : offset + math.prod(layout["shape"])]
        offset += len(values)
        # Sensor noise can move an integer.
        if not layout["dtype"].startswith("float"):
            values = values.round().clip(layout.get("low", -np.inf), layout.get("high", np.inf))
    observation = values.astype(layout["dtype"]).reshape(layout["shape"])
    return observation.item() if layout.get("is_scalar") else observation, offset


def flatten_action(layout: Layout, action: Any) -> list[tuple[Layout, Any]]:
    """The layout and the numbers of each array in `action`. Raises if it does not fit `layout`."""
    if "members" in layout:
        return [leaf for key, member in layout["members"] for leaf in flatten_action(member, action[key])]
    values = np.ravel(action)
    if values.dtype.kind not in "biuf" or values.size != math.prod(layout["shape"]):
        raise ValueError
    return [(layout, values)]


def describe_action(layout: Layout) -> str:
    if "members" in layout:
        members = ", ".join(f"{key!r}: {describe_action(member)}" for key, member in layout["members"])
        return f"{{{members}}}"
    if "low" in layout:
        bounds = zip(layout["low"], layout["high"], strict=True)
        return " and ".join(f"an integer from {low} to {high}" for low, high in bounds)
    count = math.prod(layout["shape"])
    return f"{count} number{'s' * (count != 1)}"


def encode_action(layout: Layout, action: Any) -> bytes:
    """The outputs, or the index of the combination of integers."""
    leaves = flatten_action(layout, action)
    if "low" not in leaves[0][0]:
        outputs = [values.astype(np.float32).tobytes() for _, values in leaves]
        return b"".join(outputs)
    index = 0
    for leaf, values in leaves:
        for value, low, high in zip(values.tolist(), leaf["low"], leaf["high"], strict=True):
            index = index * (high - low + 1) + range(low, high + 1).index(value)
    return bytes(np.float32(index).tobytes())


def list_parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


class Controller:
    """A function, or an object with `predict` or `__call__`. `predict` may follow Stable-Baselines3."""

    def __init__(self, instance: Any) -> None:
        self.function = getattr(instance, "predict", instance)
        if not callable(self.function):
            raise ControllerError(f"it is a {type(instance).__name__}, which has neither `predict` nor `__call__`")
        self.reset_method = getattr(instance.__self__ if inspect.ismethod(instance) else instance, "reset", None)
        parameters = list_parameters(self.function)
        self.is_recurrent = "state" in parameters[1:] and "episode_start" in parameters
        self.initial_arguments: dict[str, Any] = {"deterministic": True} if "deterministic" in parameters else {}
        self.arguments = self.initial_arguments

    def reset(self) -> None:
        self.arguments = self.initial_arguments
        if self.is_recurrent:
            self.arguments = self.arguments | {"state": None, "episode_start": np.ones(1, bool)}
        if self.reset_method is not None:
            self.reset_method()

    def compute_action(self, observation: Any) -> Any:
        result = self.function(observation, **self.arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and (self.is_recurrent or result[1] is None)):
            return result
        if self.is_recurrent:
            self.arguments = self.arguments | {"state": result[1], "episode_start": np.zeros(1, bool)}
        return result[0]


def seed_global_generators(seed: int) -> None:
    """Offset from the plant's seed, so that a stochastic controller does not repeat the plant's draws."""
    random.seed(f"controller {seed}")
    np.random.seed(random.getrandbits(32))


class Worker:
    def __init__(self) -> None:
        self.seed: int | None = None
        self.episode_count = 0
        self.first_steps: list[tuple[bytes, bytes]] = []

    def open_controller(self, request: dict[str, Any]) -> None:
        self.address, self.layout = request["address"], request["layout"]
        seed_global_generators(0)
        self.loaded_object = load_object(self.address)
        self.is_class = inspect.isclass(self.loaded_object)
        self.controller = Controller(self.loaded_object() if self.is_class else self.loaded_object)

    def reset_controller(self, seed: int) -> None:
        self.seed = seed
        seed_global_generators(seed)
        if self.is_class and self.controller.reset_method is None:
            self.controller = Controller(self.loaded_object())
        self.controller.reset()

    def start_episode(self, seed: int) -> None:
        if self.episode_count == 1 and self.seed is not None:
            self.reset_controller(self.seed)
            if any(self.compute_action(inputs) != action for inputs, action in self.first_steps):
                print(
                    f"note: py:{self.address} acts differently when an episode is repeated, so its results depend on "
                    "the order of the episodes: clear all of its state in a `reset` method",
                    file=sys.stderr,
                )
        self.episode_count += 1
        self.reset_controller(seed)

    def compute_action(self, inputs: bytes) -> bytes:
        observation, _ = build_observation(self.layout["observation"], np.frombuffer(inputs, np.float32))
        action = self.controller.compute_action(observation)
        try:
            return encode_action(self.layout["action"], action)
        except (LookupError, TypeError, ValueError):
            expected = describe_action(self.layout["action"])
            raise ControllerError(f"it returned {reprlib.repr(action)}, but the plant takes {expected}") from None

    def answer_request(self, kind: int, body: bytes) -> bytes:
        if kind == OPEN:
            self.open_controller(json.loads(body))
            return b""
        if kind == START:
            self.start_episode(int.from_bytes(body, sys.byteorder))
            return b""
        action = self.compute_action(body)
        if self.episode_count == 1 and len(self.first_steps) < REPEATED_STEPS:
            self.first_steps.append((body, action))
        return action

    def describe_error(self, error: BaseException) -> str:
        return format_failure(error, self.seed, not isinstance(error, ControllerError))


def serve_requests(requests: BinaryIO, replies: BinaryIO, _before_close: Callable[[], object]) -> None:
    worker = Worker()
    run_request_loop(requests, replies, worker.answer_request, worker.describe_error)
