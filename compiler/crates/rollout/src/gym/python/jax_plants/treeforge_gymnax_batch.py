"""Episodes of a gymnax plant, compiled by XLA."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from treeforge_gymnax_functions import PlantFunctions, Transition

# `cost.rs` has the same limit. XLA's rounding may depend on an array's shape, so every call has this many rows.
BATCH_SIZE = 128


def vectorize(function: Any, *arguments: Any) -> Any:
    try:
        return jax.vmap(function)(*arguments)
    except NotImplementedError:
        # A primitive without a batching rule, such as a callback.
        return jax.lax.map(lambda row: function(*row), arguments)


def pad_rows(rows: Any) -> Any:
    """A free row repeats the first, so that the plant only ever sees states of real episodes."""
    padded = np.repeat(rows[:1], BATCH_SIZE, 0)
    padded[: len(rows)] = rows
    return padded


def flatten_rows(arrays: Sequence[Any], row_count: int) -> Any:
    """The first rows of `arrays` side by side, in double precision."""
    return np.hstack([np.asarray(array)[:row_count].reshape(row_count, -1) for array in arrays], dtype=float)


class BatchRunner:
    """A batch is a state whose arrays have BATCH_SIZE rows."""

    def __init__(self, functions: PlantFunctions) -> None:
        def step(batch: list[Any], rows: Any, controls: Any, parameters: list[Any]) -> tuple[list[Any], Any]:
            step_row = partial(functions.step, parameters)
            state, inputs, *scalars, signals = vectorize(step_row, [array[rows] for array in batch], controls)
            return state, jnp.column_stack([inputs, *scalars, signals])

        def merge(first: list[Any], second: list[Any], rows: Any) -> list[Any]:
            return [jnp.concatenate(arrays)[rows] for arrays in zip(first, second, strict=True)]

        self.input_count, self.parameters = len(functions.inputs), functions.parameters
        self.compiled_reset = jax.jit(lambda seed_words: vectorize(functions.reset, seed_words))
        self.compiled_step, self.compiled_merge = jax.jit(step), jax.jit(merge)

    def reset(self, seeds: Any) -> tuple[list[Any], Any]:
        """A batch whose first rows start with `seeds`, and their inputs."""
        batch, inputs = self.compiled_reset(pad_rows(np.array(seeds, "<u8").view("<u4").reshape(-1, 2)))
        return batch, np.asarray(inputs)[: len(seeds)]

    def step(self, batch: list[Any], rows: Any, controls: Any) -> tuple[list[Any], Any]:
        """Steps `rows` of `batch`, which become the first rows of the new batch. `split_results` names the rest."""
        padded_rows = pad_rows(np.asarray(rows, np.int32))
        batch, results = self.compiled_step(batch, padded_rows, pad_rows(controls), self.parameters)
        return batch, np.asarray(results)[: len(rows)]

    def merge(self, first: list[Any], second: list[Any], rows: Sequence[int]) -> list[Any]:
        """A batch of `rows`, where those of `second` are numbered from BATCH_SIZE."""
        return list(self.compiled_merge(first, second, pad_rows(np.asarray(rows, np.int32))))

    def split_results(self, results: Any) -> Transition:
        count = self.input_count
        reward, terminated, truncated = results[:, count : count + 3].T
        return Transition(None, results[:, :count], reward, terminated != 0, truncated != 0, results[:, count + 3 :])
