"""Times the commands that read and make logs of decisions, beside their peers.

Usage: decisions.py [PART...]    parts: fit scale plan shield wrong read distill (default: all)

Needs z3-solver for `fit`, and numpy and scikit-learn for `distill`. Times are CPU seconds of the entire command.
"""

import csv
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from common import SHARED, TREEFORGE, time_command, treeforge

TRACES = SHARED / "data/traces"


def run_json(*arguments):
    run = treeforge(*arguments)
    return run.json, run.cpu_seconds, run.megabytes


def benchmark_fit(directory):
    sys.path.insert(0, str(SHARED / "tools"))
    import z3
    import z3_fit

    search_seconds = []
    check = z3.Optimize.check

    def timed_check(solver):
        start = time.process_time()
        outcome = check(solver)
        search_seconds.append(time.process_time() - start)
        return outcome

    z3.Optimize.check = timed_check
    linked_template = directory / "three_linked.rules"
    linked_template.write_text(
        "select fast when p0 >= a or p2 <= b - c\nselect slow when p1 >= b + c or p2 >= c - a + 1\n"
        "where a + b + c <= 1.05 and c >= 0\n"
    )
    templates = [TRACES / f"velocity_{name}.rules" for name in ["1", "2", "3", "shield", "linear"]]
    pairs = [(template, f"velocity_{steps}.csv") for steps in (1008, 3600) for template in templates]
    for template, trace in [*pairs, (linked_template, "velocity_1008.csv"), (TRACES / "tiger.rules", "tiger_3622.csv")]:
        runs = [run_json("rules", "fit", template, TRACES / trace) for _ in range(5)]
        treeforge_seconds = statistics.median(seconds for _, seconds, _ in runs)
        z3_result = z3_fit.fit(z3_fit.parse_template(template.read_text()), z3_fit.read_trace(TRACES / trace))
        assert (runs[0][0]["failures"], runs[0][0]["optimal"]) == (z3_result.failures, True)
        z3_seconds = search_seconds[-1]
        print(f"{template.stem} on {trace}: {z3_result.failures} failures", end=", ")
        print(f"{treeforge_seconds * 1000:.1f} ms, Z3 {z3_seconds:.2f} s, {z3_seconds / treeforge_seconds:.0f} times")


def benchmark_long_fit(directory):
    trace = directory / "long.csv"
    run_json("plan", "VelocityRegulation", "--runs", 2778, "--simulations", 1024, "-o", trace)
    result, seconds, megabytes = run_json("rules", "fit", TRACES / "velocity_3.rules", trace)
    print(f"velocity_3 on {result['steps']} steps: {result['failures']} failures", end=", ")
    print(f"optimal {result['optimal']}, {seconds:.2f} s, {megabytes:.0f} MB")


def benchmark_planner(directory):
    for problem, runs in [("Tiger", 1000), ("VelocityRegulation", 10)]:
        result, seconds, _ = run_json("plan", problem, "--runs", runs, "-o", directory / "plan.csv")
        rate = result["simulations"] / seconds / 1e6
        print(f"{problem}: {rate:.1f} M simulations a CPU-second, {result['mean']:.2f} ± {result['error']:.2f}")


def read_tiger_steps(trace):
    """Each step's action, and the difference between the sides' observation counts that its belief implies."""
    with open(trace, newline="") as file:
        beliefs = [(row["action"], min(max(float(row["p_left"]), 1e-6), 1 - 1e-6)) for row in csv.DictReader(file)]
    return [
        (action, round(math.log(probability / (1 - probability)) / math.log(0.85 / 0.15)))
        for action, probability in beliefs
    ]


def benchmark_shield(directory):
    rules = directory / "shield.rules"
    rules.write_text(
        "select listen when p_left <= 0.865 and p_right <= 0.865\n"
        "select open_left when p_right >= 0.957\nselect open_right when p_left >= 0.957\n"
    )
    for options in [["--exploration", 40, "--shield", rules], ["--exploration", 40], []]:
        result, _, _ = run_json("plan", "Tiger", "--runs", 5000, "-o", directory / "tiger.csv", *options)
        print(f"Tiger {' '.join(map(str, options[:3]))}: {result['mean']:.2f} ± {result['error']:.2f}")


def benchmark_error_detection(directory):
    template, trusted, trace = TRACES / "tiger.rules", directory / "trusted.rules", directory / "tiger.csv"
    run_json("plan", "Tiger", "--runs", 1000, "-o", trace)
    run_json("rules", "fit", template, trace, "-o", trusted)
    votes = defaultdict(Counter)
    for action, lead in read_tiger_steps(trace):
        votes[lead][action] += 1
    for exploration in [80, 60, 40]:
        run_json("plan", "Tiger", "--runs", 1000, "--exploration", exploration, "-o", trace)
        steps = read_tiger_steps(trace)
        expected_actions = [votes[max(min(lead, max(votes)), min(votes))].most_common(1)[0][0] for _, lead in steps]
        wrong_indices = {index for index, (action, _) in enumerate(steps) if action != expected_actions[index]}
        print(f"exploration {exploration}: {len(wrong_indices)} wrong of {len(steps)}")
        for rules, tolerance in [(template, 0.1), (template, 0), (trusted, 0.1)]:
            result, _, _ = run_json("rules", "fit", rules, trace, "--tolerance", tolerance)
            flagged = {failure["index"] for failure in result["unexpected"]}
            true_positives = len(flagged & wrong_indices)
            print(f"  {rules.name}, tolerance {tolerance}", end=": ")
            precision, recall = (true_positives / max(len(indices), 1) for indices in (flagged, wrong_indices))
            print(f"precision {precision:.3f}, recall {recall:.3f}")


def benchmark_reading(directory):
    rng, rows = random.Random(0), 5_000_000
    block = "".join(",".join(f"{rng.uniform(-1, 1):.6f}" for _ in range(4)) + "\n" for _ in range(10_000))
    (directory / "p.policy").write_text(
        "inputs a, b, c, d  actions left, right  if a + 2*b < 0 { left } else if c - d < 0 { right } else { left }"
    )
    for decimal_mark, separators in [("points", {}), ("commas", str.maketrans(",.", ";,"))]:
        with open(directory / "rows.csv", "w") as file:
            file.writelines(["a,b,c,d\n".translate(separators), *[block.translate(separators)] * (rows // 10_000)])
        run = time_command(
            TREEFORGE, "decide", directory / "p.policy", directory / "rows.csv", output=subprocess.DEVNULL
        )
        rate = rows / run.cpu_seconds / 1e6
        print(f"decide, decimal {decimal_mark}: {rate:.1f} M rows per second, {run.megabytes:.0f} MB")
    (directory / "car.policy").write_text(
        "env MountainCar-v0\ninputs x, v  actions left, coast, right  if v - 0.01*x > 0 { right } else { left }"
    )
    result, seconds, megabytes = run_json(
        "trace", directory / "car.policy", "--episodes", 7000, "-o", directory / "car.csv"
    )
    print(f"trace of {result['steps']} steps: {seconds:.2f} s, {megabytes:.0f} MB")
    result, seconds, megabytes = run_json("distill", directory / "car.csv", "-o", directory / "again.policy")
    print(f"distill on it: accuracy {result['accuracy']:.4f}, {seconds:.2f} s, {megabytes:.0f} MB")
    head, _, rest = (TRACES / "tiger_sample.xes").read_text().partition("<trace>")
    body = "<trace>" + rest.rpartition("</log>")[0]
    with open(directory / "big.xes", "w") as file:
        file.writelines([head, *[body] * (200_000_000 // len(body) + 1), "</log>"])
    result, seconds, megabytes = run_json("rules", "fit", TRACES / "tiger.rules", directory / "big.xes")
    print(f"rules fit on 200 MB of XES, {result['steps']} steps: {seconds:.2f} s, {megabytes:.0f} MB")


def generate_teacher_logs(rows):
    """Logs of controllers that no small tree can match: name, inputs, decisions."""
    import numpy as np

    rng = np.random.default_rng(0)

    def sample_network(width, outputs):
        inputs = rng.normal(size=(rows, width))
        hidden = np.tanh(inputs @ rng.normal(size=(width, 16)) / width**0.5 + rng.normal(size=16) / 2)
        return inputs, hidden @ rng.normal(size=(16, outputs)) / 4

    for width, actions in [(4, 3), (8, 4), (32, 2)]:
        inputs, scores = sample_network(width, actions)
        yield f"network, {width} inputs, {actions} actions", inputs, (scores - scores.mean(0)).argmax(1)
    inputs = rng.uniform(-1, 1, size=(rows, 6))
    a, b, c, d, *_ = inputs.T
    boxes = np.where(a < 0.3, np.where(b < -0.2, 0, np.where(c < 0.5, 1, 2)), np.where(d < 0, 2, c < -0.6))
    yield "thresholds, a tenth at random", inputs, np.where(rng.random(rows) < 0.1, rng.integers(3, size=rows), boxes)
    yield "rings", inputs, (np.hypot(a, b) * 2.5).astype(int) % 2
    inputs, outputs = sample_network(4, 1)
    yield "network, 4 inputs, continuous", inputs, outputs[:, 0].clip(-0.8, 0.8)


def benchmark_distill(directory):
    import numpy as np
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    rows = 100_000
    for name, inputs, decisions in generate_teacher_logs(2 * rows):
        inputs, is_continuous = inputs.round(6), decisions.dtype.kind == "f"
        header = ",".join([f"x{index}" for index in range(inputs.shape[1])] + ["action", "run"])
        table = np.column_stack([inputs, decisions, np.arange(2 * rows) // 100])
        for file, part in [("train.csv", table[:rows]), ("test.csv", table[rows:])]:
            np.savetxt(directory / file, part, fmt="%.7g", delimiter=",", header=header, comments="")
        for options in [[], ["--grammar", "orthogonal"]]:
            result, seconds, _ = run_json("distill", directory / "train.csv", "-o", directory / "d.policy", *options)
            lines = (
                time_command(TREEFORGE, "decide", directory / "d.policy", directory / "test.csv")
                .output.decode()
                .split()
            )
            actual, expected = np.array([float(line.removeprefix("action_")) for line in lines]), decisions[rows:]
            score = (
                1 - np.mean((actual - expected) ** 2) / expected.var() if is_continuous else np.mean(actual == expected)
            )
            learner = DecisionTreeRegressor if is_continuous else DecisionTreeClassifier
            peer = learner(max_leaf_nodes=max(result["splits"] + 1, 2), random_state=0)
            peer_score = peer.fit(inputs[:rows], decisions[:rows]).score(inputs[rows:], expected)
            print(f"{name} {' '.join(map(str, options))}: {result['splits']} splits, {score:.4f}", end=" ")
            print(f"(reported {result['accuracy']:.4f}), scikit-learn {peer_score:.4f}, {seconds:.1f} s", flush=True)


PARTS = {
    "read": benchmark_reading,
    "scale": benchmark_long_fit,
    "plan": benchmark_planner,
    "shield": benchmark_shield,
    "wrong": benchmark_error_detection,
    "fit": benchmark_fit,
    "distill": benchmark_distill,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))
