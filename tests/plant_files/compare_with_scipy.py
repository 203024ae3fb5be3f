"""Checks that the `der` lines of .plant files agree with SciPy's `solve_ivp` on the same commands."""

import csv
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

STEP_COUNT = 100


@dataclass
class Case:
    """A plant with the states `a` and `b` and the output `u`, in both notations."""

    name: str
    period: float
    lines: str
    derivatives: Callable[[float, np.ndarray, float], list[float]]
    law: str


def compute_reactor_derivatives(_time: float, state: np.ndarray, command: float) -> list[float]:
    """Return the slopes of a stirred tank's concentration and temperature."""
    concentration, kelvin = state
    rate = 7.2e10 * np.exp(-8750 / kelvin) * concentration
    return [1 - concentration - rate, 350 - kelvin + 209 * rate + 2.09 * (295 + 5 * command - kelvin)]


CASES = [
    Case(
        "pendulum",
        0.25,
        "state a = 2  state b = 0  der a = b  der b = u - 9.81*sin(a) - 0.8*b + cos(2*time)",
        lambda time, y, u: [y[1], u - 9.81 * np.sin(y[0]) - 0.8 * y[1] + np.cos(2 * time)],
        "u = -0.3*b",
    ),
    Case(
        "reactor",
        0.4,
        "state a = 0.6  state b = 310  let rate = 7.2e10*exp(-8750/b)*a  der a = 1 - a - rate"
        "  der b = 350 - b + 209*rate + 2.09*(295 + 5*u - b)",
        compute_reactor_derivatives,
        "u = 32 - 0.1*b",
    ),
]


def compute_error(case: Case, substeps: int, directory: Path) -> float:
    """Return the largest error of a state over one episode, as a fraction of that state's range."""
    plant, policy, trace = (directory / f"{case.name}.{end}" for end in ("plant", "policy", "csv"))
    plant.write_text(
        f"period {case.period}  max_steps {STEP_COUNT}  substeps {substeps}  outputs u in [-1, 1]\n"
        f"input a = a  input b = b  reward 0\n{case.lines}\n"
    )
    policy.write_text(f"inputs a, b\noutputs u in [-1, 1]\n{case.law}\n")
    trace.unlink(missing_ok=True)
    command = [os.environ["TREEFORGE"], "trace", policy, "--env", plant, "--episodes", "1", "-o", trace]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with trace.open() as file:
        rows = np.array([[float(row[key]) for key in ("a", "b", "action_u")] for row in csv.DictReader(file)])
    assert len(rows) == STEP_COUNT
    expected = [rows[0, :2]]
    for step, value in enumerate(rows[:-1, 2]):
        span = (step * case.period, (step + 1) * case.period)
        solution = solve_ivp(case.derivatives, span, expected[-1], "DOP853", args=(value,), rtol=1e-11, atol=1e-12)
        expected.append(solution.y[:, -1])
    return float(np.max(np.abs(rows[:, :2] - expected) / np.ptp(expected, axis=0)))


def main() -> None:
    """Check that the error falls with the fourth power of the step, until `f32` rounding limits it."""
    with tempfile.TemporaryDirectory() as directory:
        for case in CASES:
            errors = [compute_error(case, substeps, Path(directory)) for substeps in (1, 2, 16)]
            print(f"{case.name}: errors with 1, 2 and 16 substeps:", *(f"{error:.1e}" for error in errors))
            assert errors[0] > 10 * errors[1]
            assert errors[2] < 1e-4


if __name__ == "__main__":
    main()
