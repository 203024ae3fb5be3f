"""Runs the tracer in this process, without treeforge."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parents[1] / "compiler/crates/rollout/src/gym/python"
sys.path += [str(SOURCES), str(SOURCES / "tracer"), str(HERE.parent / "plants")]

import numpy as np  # noqa: E402
from treeforge_comparison import format_state  # noqa: E402
from treeforge_graph import list_nodes  # noqa: E402
from treeforge_loader import Address, Loader  # noqa: E402
from treeforge_model import TraceRequest, UntraceableError  # noqa: E402
from treeforge_numerics import sort_numbers  # noqa: E402
from treeforge_plant import Plant  # noqa: E402
from treeforge_tracer import TracedPlant  # noqa: E402

__all__ = ["UntraceableError", "count_operations", "find_mismatch", "sort_numbers", "trace_plant"]


def trace_plant(address, max_steps=60, sample_step_count=600, signals=(), max_row_count=64):
    plant = Plant(Loader(Address(address, [])), [])
    plant.seeds_globals = plant.envs[0].metadata.get("uses_global_generators", False)
    request = TraceRequest(
        max_steps=plant.limit or max_steps,
        output_ranges=[(output.low, output.high) for output in plant.writer.outputs],
        action_count=len(plant.writer.actions),
        sample_step_count=sample_step_count,
        signals=[(name, [name]) for name in signals],
        max_row_count=max_row_count,
    )
    return TracedPlant(plant, request)


def count_operations(traced):
    """The operations of a step, apart from leaves and from what is computed once an episode."""
    nodes = list_nodes(traced.equations.list_roots(), lambda node: node.is_invariant)
    return sum(bool(node.operands) for node in nodes)


def find_mismatch(traced):
    """The first value in which the equations, in double precision, differ from random steps of the real plant."""
    comparison = traced.compare_random_steps()
    expected, _, is_wrong = comparison.compute_deviations()
    assert np.isfinite(expected[:, len(traced.equations.states) :]).mean() > 0.8
    if not is_wrong.any():
        return None
    step, column = np.argwhere(is_wrong)[0]
    names = [*map(format_state, traced.equations.states), *(f"result {index}" for index in range(len(expected[0])))]
    return f"{names[column]} at step {comparison.steps.step_indices[step]}, and {is_wrong.sum() - 1} other values"
