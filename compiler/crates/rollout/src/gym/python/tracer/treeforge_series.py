"""The recorded values of one number, or of one long array, of a plant's state."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from treeforge_context import context
from treeforge_graph import BOOLEAN, Bounds, Node
from treeforge_symbols import BOOLEAN_TYPES, join_number_types, wrap_node


class Column(NamedTuple):
    """The key of a `state` or `parameter` leaf."""

    series: "Series"
    offset: int

    def __str__(self) -> str:
        return self.series.name if self.series.width == 1 else f"{self.series.name}[{self.offset}]"


class Series:
    """A row is one recorded state of the plant. A number is a constant if all rows agree, a state if a step changes
    it, and otherwise a parameter of the episode."""

    def __init__(self, name: str, width: int = 1) -> None:
        self.name, self.width = name, width
        self.rows: list[int] = []
        # For each of `rows`, the number or an index into `blocks`.
        self.values: list[Any] = []
        self.blocks: list[Any] = []
        self.types: dict[Any, None] = {}
        self.state_offsets: set[int] = set()
        self.summarized_count = -1

    @property
    def number_type(self) -> Any:
        return functools.reduce(join_number_types, self.types)

    def summarize(self) -> None:
        """Converts the recorded values to arrays: `matrix[matrix_rows[i]]` holds the numbers of `row_array[i]`."""
        if self.summarized_count == len(self.rows):
            return
        self.summarized_count = len(self.rows)
        self.row_array = np.array(self.rows, int)
        self.matrix = np.array(self.blocks or self.values, float).reshape(-1, self.width)
        self.matrix_rows = np.array(self.values, int) if self.blocks else np.arange(len(self.rows))
        if self.rows:
            self.low, self.high = self.matrix.min(0), self.matrix.max(0)
            self.is_integer = (self.matrix == np.floor(self.matrix)).all(0)

    def find_states(self, is_first_row: Any) -> None:
        """Adds to `state_offsets` what has changed within a recorded episode."""
        self.summarize()
        is_step = (np.diff(self.row_array) == 1) & ~is_first_row[self.row_array[1:]] & (np.diff(self.matrix_rows) != 0)
        before, after = self.matrix[self.matrix_rows[:-1][is_step]], self.matrix[self.matrix_rows[1:][is_step]]
        is_changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
        self.state_offsets.update(np.flatnonzero(is_changed.any(0)).tolist())

    def read_rows(self, offset: int, rows: Any, absent_value: float | None = None) -> Any:
        """A row in which the number does not exist has `absent_value`, or else that of another row."""
        self.summarize()
        if not self.rows:
            return np.full(len(rows), absent_value or 0.0)
        positions = np.maximum(np.searchsorted(self.row_array, rows, "right") - 1, 0)
        values = self.matrix[self.matrix_rows[positions], offset]
        return values if absent_value is None else np.where(self.row_array[positions] == rows, values, absent_value)

    def is_constant(self) -> bool:
        self.summarize()
        return bool(self.rows) and not self.state_offsets and bool((self.low == self.high).all())

    def build_node(self, offset: int, state_bounds: Bounds | None = None) -> Node:
        self.summarize()
        if offset in self.state_offsets or not self.rows:
            is_integer = not issubclass(self.number_type, float | np.floating)
            bounds = BOOLEAN if self.number_type in BOOLEAN_TYPES else (-math.inf, math.inf, is_integer)
            return context.graph.add_leaf("state", Column(self, offset), state_bounds or bounds)
        low, high = float(self.low[offset]), float(self.high[offset])
        if low == high or (math.isnan(low) and np.isnan(self.matrix[:, offset]).all()):
            return context.graph.add_constant(low)
        bounds = (-math.inf, math.inf, False) if math.isnan(low) else (low, high, bool(self.is_integer[offset]))
        return context.graph.add_leaf("parameter", Column(self, offset), bounds)

    def build_numbers(self) -> list[Any]:
        number_type = self.number_type
        return [wrap_node(self.build_node(offset), number_type) for offset in range(self.width)]
