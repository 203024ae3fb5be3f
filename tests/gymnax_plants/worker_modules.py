"""Makes the worker's modules, and the helpers of the other Python tests, importable."""

import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
WORKER = TESTS.parent / "compiler/crates/rollout/src/gym/python"
sys.path[:0] = map(str, [WORKER, WORKER / "jax_plants", WORKER / "tracer", TESTS / "python_plants"])

import treeforge_jax_setup  # noqa: E402, F401
