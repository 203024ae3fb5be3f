"""Times `identify` beside SciPy on the two-heater log, and alone on a long synthetic log.

With --check it only asserts that the two fits agree, and times nothing.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SHARED, TREEFORGE, print_header, print_row, treeforge
from scipy.optimize import least_squares

PLANT = SHARED / "data/tclab/two_heaters.plant"
LOG = SHARED / "data/tclab/two_heaters.csv"
PERIOD = 3.0
# Each parameter's bounds, as in the plant, and a good start for SciPy.
PARAMETERS = {
    "gain_1": (0.1, 2, 0.6),
    "gain_2": (0.1, 2, 0.3),
    "coupling": (0, 2, 0.3),
    "body_tau": (30, 400, 150),
    "sensor_tau": (3, 100, 20),
    "ambient": (10, 30, 21),
    "initial_1": (10, 30, 21),
    "initial_2": (10, 30, 20),
}
REPETITION_COUNT = 5


def simulate(parameters, commands):
    """The two temperatures before each row of commands, by one Runge-Kutta step a row."""
    gain_1, gain_2, coupling, body_tau, sensor_tau, ambient, initial_1, initial_2 = parameters

    def compute_slopes(state, heater_1, heater_2):
        body_1, body_2, sensor_1, sensor_2 = state
        flow = coupling * (body_2 - body_1)
        return np.array(
            [
                (gain_1 * heater_1 + ambient - body_1 + flow) / body_tau,
                (gain_2 * heater_2 + ambient - body_2 - flow) / body_tau,
                (body_1 - sensor_1) / sensor_tau,
                (body_2 - sensor_2) / sensor_tau,
            ]
        )

    state = np.array([initial_1, initial_2, initial_1, initial_2])
    temperatures = []
    for heaters in commands:
        temperatures.append(state[2:])
        k1 = compute_slopes(state, *heaters)
        k2 = compute_slopes(state + PERIOD / 2 * k1, *heaters)
        k3 = compute_slopes(state + PERIOD / 2 * k2, *heaters)
        k4 = compute_slopes(state + PERIOD * k3, *heaters)
        state = state + PERIOD / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.array(temperatures)


def compute_residuals(parameters, rows):
    return (simulate(parameters, rows[:, 1:3]) - rows[:, 3:5]).ravel()


def compute_rmse(parameters, rows):
    return float(np.sqrt(np.mean(compute_residuals(parameters, rows) ** 2)))


def fit_with_scipy(rows):
    """The parameters, and the CPU seconds of the fit alone."""
    low, high, start = zip(*PARAMETERS.values(), strict=True)
    start_time = time.process_time()
    result = least_squares(compute_residuals, start, bounds=(low, high), args=(rows,))
    return result.x, time.process_time() - start_time


def check_agreement(rows):
    expected, _ = fit_with_scipy(rows)
    fit = json.loads(subprocess.check_output([TREEFORGE, "identify", PLANT, LOG, "--json"]))
    actual = [fit["parameters"][name] for name in PARAMETERS]
    errors = [fit["rmse"], compute_rmse(actual, rows), compute_rmse(expected, rows)]
    print("RMSE: reported {:.4f}, simulated in Python {:.4f}, SciPy's {:.4f}".format(*errors))
    assert max(errors) - min(errors) < 0.001
    np.testing.assert_allclose(actual, expected, rtol=0.02)


def time_identify(label, log):
    runs = [treeforge("identify", PLANT, log) for _ in range(REPETITION_COUNT)]
    run = min(runs, key=lambda run: run.cpu_seconds)
    print_row(label, f"{run.json['rmse']:.4f}", f"{run.cpu_seconds:.3f}", f"{run.megabytes:.0f} MB")


def write_long_log(path, parameters, row_count):
    rng = np.random.default_rng(0)
    commands = rng.uniform(0, 100, (row_count // 50, 2)).round(1).repeat(50, axis=0)
    temperatures = simulate(parameters, commands) + rng.normal(0, 0.2, (row_count, 2))
    header = "time,heater_1,heater_2,temperature_1,temperature_2"
    rows = np.column_stack([PERIOD * np.arange(row_count), commands, temperatures])
    np.savetxt(path, rows, fmt="%.2f", delimiter=",", header=header, comments="")


def run_benchmark(rows):
    print_header("Fit", "RMSE (K)", "CPU seconds", "Peak memory")
    parameters, seconds = min((fit_with_scipy(rows) for _ in range(REPETITION_COUNT)), key=lambda fit: fit[1])
    print_row("SciPy, from a good start", f"{compute_rmse(parameters, rows):.4f}", f"{seconds:.3f}", "")
    time_identify("`identify`, from the bounds", LOG)
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory) / "long.csv"
        write_long_log(log, parameters, 100_000)
        time_identify("`identify`, 100,000 synthetic rows with noise of 0.2 K", log)


if __name__ == "__main__":
    logged_rows = np.loadtxt(LOG, delimiter=",", skiprows=1)
    (check_agreement if "--check" in sys.argv else run_benchmark)(logged_rows)
