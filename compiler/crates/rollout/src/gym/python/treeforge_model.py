"""What a tracer gives treeforge: equations, a pool of initial states, and recorded steps to check them against."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from treeforge_equations import Equations
from treeforge_graph import Evaluator, Graph, Node

# Row `i` of the pool is the reset with seed `FIRST_POOL_SEED + i`. The row count must be a power of two.
FIRST_POOL_SEED = 1 << 30
# A seed, and the `f32` controls of each step. The plant may end the episode before they run out.
Episode: TypeAlias = tuple[int, Any]


class UntraceableError(BaseException):
    """The plant cannot become equations. It is no `Exception`, so that the plant's own handlers do not catch it."""

    def __init__(self, cause: str, advice: str = "", location: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.advice, self.location = cause, advice, location

    def __str__(self) -> str:
        return ": ".join(part for part in (self.location, self.cause, self.advice) if part)


class TraceRequest(NamedTuple):
    max_steps: int
    # The range to which the controller clamps each output; empty for discrete actions.
    output_ranges: list[tuple[float, float]]
    action_count: int
    # The number of real steps that a survey or a check can afford.
    sample_step_count: int
    max_row_count: int
    # The name and the path in `info` of each signal that the equations must have.
    signals: list[tuple[str, list[str | int]]]


class RecordedSteps(NamedTuple):
    """Steps of the real plant. Each array has one row a step, and an expected value of NaN is not compared."""

    seeds: Any
    step_indices: Any
    # The value of a `state`, `parameter`, `control`, `uniform` or `normal` leaf before the step.
    read_leaf: Callable[[Node], Any]
    # The value of a `state` leaf after the step.
    read_next_state: Callable[[Node], Any]
    # One column for each of `Equations.list_results()`.
    results: Any


class Model(Protocol):
    """A traced plant. `str` of a `state` leaf's key names the state in messages."""

    graph: Graph
    equations: Equations
    # The parameters, with one sample for each row of the pool.
    pool: Evaluator
    row_count: int
    # Why the real plant must run a step, for each way to reach a trap. A step that traps has the reward +inf.
    trap_causes: list[str]

    def record_steps(self, episodes: Iterable[Episode], min_step_count: int) -> RecordedSteps:
        """Runs `episodes` on the real plant, and starts no new one after `min_step_count` steps."""


def draw_episodes(request: TraceRequest, first_row: int, episode_count: int) -> Iterator[Episode]:
    """Random actions of several amplitudes, each held for a random time. The first episode is the longest."""
    for row in range(first_row, first_row + episode_count):
        rng = np.random.default_rng(row)
        length = min(request.max_steps, max(request.sample_step_count // (2 if row == first_row else 12), 1))
        if request.action_count:
            actions = rng.integers(request.action_count, size=(length, 1)).astype(float)
        else:
            low, high = np.transpose(request.output_ranges)
            low, high = np.clip(0, low, high) + np.clip([low, high] - np.clip(0, low, high), -1e6, 1e6)
            fractions = 0.5 + (1.2, 1, 0.2)[row % 3] * rng.uniform(-0.5, 0.5, (length, len(low)))
            actions = low + np.clip(fractions, 0, 1) * (high - low)
        is_new = rng.random(length) < (0.3, 1, 0.1, 0.02)[row % 4]
        yield FIRST_POOL_SEED + row, actions[np.maximum.accumulate(np.arange(length) * is_new)].astype(np.float32)
