"""Checks `rules fit` against Z3: on the shared traces, and on seeded random templates and traces.

Usage: rules_z3.py TREEFORGE SHARED [CASES [FIRST_SEED]]
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TREEFORGE, SHARED = sys.argv[1], Path(sys.argv[2])
sys.path.insert(0, str(SHARED / "tools"))
import z3_fit  # noqa: E402

VELOCITY = ["velocity_1", "velocity_2", "velocity_3", "velocity_shield", "velocity_linear"]
# Z3's optima, which take it too long to find on every run.
OPTIMA = {
    "velocity_authors_350.csv": dict(zip(VELOCITY, [7, 2, 41, 3, 48], strict=True)),
    "velocity_360.csv": dict(zip(VELOCITY, [2, 1, 48, 1, 49], strict=True)),
    "velocity_1008.csv": dict(zip(VELOCITY, [9, 4, 90, 8, 100], strict=True)),
    "velocity_3600.csv": dict(zip(VELOCITY, [24, 16, 389, 21, 411], strict=True)),
    "tiger_sample.csv": {"tiger": 28},
    "tiger_sample.xes": {"tiger": 28},
    "tiger_3622.csv": {"tiger": 252},
}
COLUMNS = ["a", "b", "c"]
ACTIONS = ["go", "wait", "stop"]


def fit(template, trace, *options):
    done = subprocess.run([TREEFORGE, "rules", "fit", template, trace, "--json", *options], capture_output=True)
    assert done.returncode in (0, 2), done.stderr
    return json.loads(done.stdout)


def random_template(rng):
    variables = [f"x{index}" for index in range(rng.randint(1, 5))]
    several = rng.random() < 0.5

    def weighted(names, count):
        terms = [rng.choice(["", "", "2 * ", "3 * ", "0.1 * "]) + name for name in rng.sample(names, count)]
        return terms[0] + "".join(rng.choice([" + ", " - "]) + term for term in terms[1:])

    def free():
        if rng.random() < 0.6:
            return rng.choice(variables)
        return weighted(variables, rng.randint(1, min(3, len(variables))) if several else 1)

    def operator():
        return rng.choice(["<", "<=", ">", ">="] * 3 + ["=="])

    def on_columns():
        if rng.random() < 0.1:
            return f"step {operator()} {rng.randint(0, 5)}"
        sides = [rng.choice(COLUMNS) if rng.random() < 0.7 else weighted(COLUMNS, 2), free()]
        rng.shuffle(sides)
        return f"{sides[0]} {operator()} {sides[1]}" + rng.choice(["", "", "", " + 0.1"])

    def on_variables():
        return f"{free()} {operator()} {rng.choice([free(), str(rng.randint(-2, 10) / 10)])}"

    def formula(comparison, depth):
        if depth == 0 or rng.random() < 0.25:
            return comparison()
        parts = [formula(comparison, depth - 1) for _ in range(rng.randint(2, 3))]
        return rng.choice(["", "", "not "]) + "(" + rng.choice([" and ", " or "]).join(parts) + ")"

    lines = [f"select {action} when {formula(on_columns, 2)}" for action in ACTIONS[: rng.randint(1, 3)]]
    lines += [f"where {formula(on_variables, rng.randint(0, 1))}" for _ in range(rng.randint(0, 2))]
    return "\n".join(lines) + "\n"


def random_trace(rng):
    digits, noise = rng.choice([1, 1, 2, 6]), rng.choice([0.05, 0.2, 0.5])
    rows = ["run,step,action," + ",".join(COLUMNS)]
    for index in range(rng.randint(5, 30)):
        a, b, c = (round(rng.random(), digits) for _ in COLUMNS)
        action = "go" if a > 0.6 else "wait" if b + c > 1 else "stop"
        action = ACTIONS[index] if index < len(ACTIONS) else rng.choice(ACTIONS) if rng.random() < noise else action
        rows.append(f"{index // 6},{index % 6},{action},{a},{b},{c}")
    return "\n".join(rows) + "\n"


def check_random_case(seed, directory):
    rng = random.Random(seed)
    template, trace, fitted = directory / "t.rules", directory / "t.csv", directory / "fitted.rules"
    template.write_text(random_template(rng))
    trace.write_text(random_trace(rng))
    actual, steps = fit(template, trace, "-o", fitted), z3_fit.read_trace(trace)
    context = f"seed {seed}\n{template.read_text()}{actual}"
    try:
        expected = z3_fit.fit(z3_fit.parse_template(template.read_text()), steps)
    except ValueError:
        assert "contradict" in actual.get("error", ""), context
        return False
    assert (actual.get("failures"), actual.get("optimal")) == (expected.failures, True), f"{context}\nZ3: {expected}"
    recount = z3_fit.fit(z3_fit.parse_template(fitted.read_text()), steps)
    assert recount.failures == expected.failures, f"{context}\nZ3's count for the saved rules: {recount}"
    return True


def main():
    traces = SHARED / "data/traces"
    for trace, optima in OPTIMA.items():
        for template, optimum in optima.items():
            actual = fit(traces / f"{template}.rules", traces / trace)
            assert (actual.get("failures"), actual.get("optimal")) == (optimum, True), (template, trace, actual)
    cases = int(sys.argv[3]) if len(sys.argv) > 3 else 150
    first = int(sys.argv[4]) if len(sys.argv) > 4 else 0
    with tempfile.TemporaryDirectory() as directory:
        solved = sum(check_random_case(seed, Path(directory)) for seed in range(first, first + cases))
    assert solved > cases / 2
    print(f"rules fit equals Z3 on the shared traces and on {cases} random cases ({cases - solved} unsatisfiable)")


main()
