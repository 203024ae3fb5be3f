"""Times each interface on small and large inputs: the command line, the library, emitted code and the interpreter.

Usage: interfaces.py [PART...]    parts: commands trees wide (default: all)

Needs numpy, scikit-learn and Gymnasium.
"""

import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ROOT, TREEFORGE, print_header, print_row, time_command, treeforge
from sklearn.tree import DecisionTreeClassifier

# Leaves and inputs.
TREES = [(1, 2), (6, 2), (51, 8), (501, 8), (501, 64), (5001, 8)]
ROWS, ROUNDS = 10_000, 100
LIBRARY = [
    "cargo",
    "bench",
    "--quiet",
    "--manifest-path",
    ROOT / "Cargo.toml",
    "--workspace",
    "--bench",
    "library",
    "--",
]

# Each harness prints the nanoseconds of a decision, and the sum of the actions of one round.
RUST = """mod policy;
fn main() {
    let bytes = std::fs::read("rows.bin").unwrap();
    let numbers: Vec<f32> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();
    let (start, mut sum) = (std::time::Instant::now(), 0);
    for _ in 0..ROUNDS {
        for row in std::hint::black_box(&numbers).as_chunks().0 { sum += policy::decide(row) as u64 }
    }
    println!("{} {}", start.elapsed().as_nanos() as f64 / (ROUNDS * ROWS) as f64, sum / ROUNDS);
}"""
C = """#include <stdio.h>
#include <time.h>
#include "policy.h"
static float rows[ROWS][INPUTS];
int main(void) {
    long sum = 0;
    if (fread(rows, sizeof rows, 1, fopen("rows.bin", "rb")) != 1) return 1;
    clock_t start = clock();
    for (int round = 0; round < ROUNDS; round++) {
        __asm__ volatile("" : : "r"(rows) : "memory");
        for (int row = 0; row < ROWS; row++) sum += policy_decide(rows[row]);
    }
    printf("%f %ld", (clock() - start) * 1e9 / CLOCKS_PER_SEC / ROUNDS / ROWS, sum / ROUNDS);
}"""


def benchmark_commands():
    Path("car.policy").write_text(
        "env MountainCar-v0\ninputs x in [-2, 1], v in [-1, 1]\nactions left, coast, right\n"
        "if v > 0 { right } else if x - 4*v < -0.9 { right } else { left }"
    )
    Path("car.rules").write_text("select right when v > least")
    treeforge("trace", "car.policy", "--episodes", 2, "-o", "car.csv")
    treeforge("rules", "fit", "car.rules", "car.csv", "-o", "fitted.rules")
    print_header("Command", "Wall time, best of 10", "Peak memory")
    for command in [
        "envs",
        "show car.policy",
        "eval car.policy",
        "decide car.policy car.csv",
        "simplify car.policy -o out.policy",
        *(f"emit car.policy -o out.{extension}" for extension in ["rs", "h", "py", "blob"]),
        "trace car.policy --episodes 2 -o out.csv",
        "distill car.csv -o out.policy",
        "rules fit car.rules car.csv",
        "rules shield fitted.rules -o out.policy",
        "check-plant MountainCar-v0",
        "report car.policy --no-verify -o out.html",
        "verify car.policy",
    ]:
        best = min((treeforge(*command.split()) for _ in range(10)), key=lambda run: run.wall_seconds)
        print_row(f"`{command}`", f"{1000 * best.wall_seconds:.0f} ms", f"{best.megabytes:.0f} MB")


def write_fitted_tree(leaves, inputs):
    """Writes a tree that scikit-learn fitted to a noisy rule, and rows to decide on."""
    rng = np.random.default_rng(leaves + inputs)
    samples = rng.uniform(-1, 1, (60_000, inputs)).astype(np.float32)
    labels = (samples @ rng.normal(size=(inputs, 3)) + rng.normal(size=(len(samples), 3))).argmax(1)
    model = DecisionTreeClassifier(max_leaf_nodes=max(leaves, 2), min_impurity_decrease=float(leaves == 1))
    tree = model.fit(samples, labels).tree_

    def format_tree(node):
        if tree.children_left[node] < 0:
            return "abc"[tree.value[node].argmax()]
        then_branch, else_branch = format_tree(tree.children_left[node]), format_tree(tree.children_right[node])
        return f"if x{tree.feature[node]} <= {tree.threshold[node]} {{ {then_branch} }} else {{ {else_branch} }}"

    names = ",".join(f"x{index}" for index in range(inputs))
    Path("tree.policy").write_text(f"inputs {names}\nactions a, b, c\n{format_tree(0)}")
    rows = rng.uniform(-1, 1, (ROWS, inputs)).astype(np.float32)
    rows.tofile("rows.bin")
    block = "".join(",".join(map(str, row)) + "\n" for row in rows)
    Path("rows.csv").write_text(names + "\n" + block * ROUNDS)
    return model, rows


def time_python_decisions(decide_all):
    start_time = time.process_time()
    action_sum = sum(decide_all())
    return (time.process_time() - start_time) * 1e9 / ROWS, action_sum


def time_emitted_code(rows):
    """The nanoseconds of a decision and the sum of the actions, in emitted Rust, C and Python."""
    Path("main.rs").write_text(f"const ROUNDS: u64 = {ROUNDS}; const ROWS: u64 = {ROWS}; {RUST}")
    Path("main.c").write_text(f"enum {{ ROUNDS = {ROUNDS}, ROWS = {ROWS}, INPUTS = {rows.shape[1]} }};\n{C}")
    time_command("rustc", "--edition", "2024", "-O", "main.rs", "-o", "rust")
    time_command("cc", "-O2", "main.c", "-o", "c")
    specification = importlib.util.spec_from_file_location("policy", "policy.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    lists = rows.tolist()
    compiled = [tuple(map(float, time_command(program).output.split())) for program in ["./rust", "./c"]]
    return [*compiled, time_python_decisions(lambda: map(module.decide, lists))]


def measure_tree(leaves, inputs):
    model, rows = write_fitted_tree(leaves, inputs)
    cells = {}
    for name, command in {
        "`show`": "show",
        "`simplify`": "simplify -o small.policy",
        "`emit`, Rust": "emit -o policy.rs",
        "`emit`, C": "emit -o policy.h",
        "`emit`, Python": "emit -o policy.py",
        "`emit`, blob": "emit -o policy.blob",
        "`report --no-verify`": "report --no-verify -o page.html",
        "`verify`, with its compilers": "verify",
        "`decide`, a million rows": "decide rows.csv",
    }.items():
        first, *rest = command.split()
        run = time_command(TREEFORGE, first, "tree.policy", *rest)
        cells[name] = f"{1000 * run.wall_seconds:,.0f} ms, {run.megabytes:.0f} MB"
    library = time_command(*LIBRARY, "tree", Path.cwd()).json
    for name in ["parse", "simplify", "emit Rust", "load the blob"]:
        cells[f"Library: {name}"] = f"{library[name] * 1e6:,.1f} µs"
    decisions = {
        "the library": library["library"],
        "the interpreter": library["interpreter"],
        **dict(zip(["emitted Rust", "emitted C", "emitted Python"], time_emitted_code(rows), strict=True)),
        "scikit-learn, in a batch": time_python_decisions(lambda: [model.predict(rows).sum()]),
    }
    assert len({action_sum for _, action_sum in decisions.values()}) == 1, decisions
    return cells | {f"A decision in {name}": f"{nanos:,.1f} ns" for name, (nanos, _) in decisions.items()}


def benchmark_trees():
    columns = [measure_tree(*size) for size in TREES]
    print_header("Nodes, inputs", *(f"{2 * leaves - 1:,}, {inputs}" for leaves, inputs in TREES))
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


def benchmark_wide_plants():
    print_header("Plant", "Inputs", "Steps a CPU-second", "Peak memory", "Return", "The best rule's")
    for inputs in [2, 8, 64]:
        result = time_command(*LIBRARY, "wide", inputs, RAYON_NUM_THREADS="1").json
        rate = result["steps"] / result["seconds"] / 1e6
        print_row("Rust", inputs, f"{rate:.0f} M", "", f"{result['mean']:.2f}", f"{result['best']:.2f}")
    for inputs in [2, 8, 64]:
        plant = ["gym:drift:Drift-v0", "--env-arg", f"inputs={inputs}", "--python", sys.executable]
        environment = {"PYTHONPATH": str(ROOT / "tests/bench")}
        run = treeforge("evolve", *plant, "--budget", "1e6", "--out", inputs, **environment)
        names = ",".join(f"x{index}" for index in range(inputs))
        Path("best.policy").write_text(f"inputs {names} actions a, b if x0 + x{inputs - 1} < 0 {{ b }} else {{ a }}")
        best = treeforge("eval", "best.policy", "--env", *plant, "--episodes", run.json["episodes"], **environment).json
        rate = run.json["steps"] / run.cpu_seconds / 1e3
        print_row(
            "Python",
            inputs,
            f"{rate:.0f} k",
            f"{run.megabytes:.0f} MB",
            f"{run.json['mean']:.2f}",
            f"{best['mean']:.2f}",
        )


PARTS = {"commands": benchmark_commands, "trees": benchmark_trees, "wide": benchmark_wide_plants}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            PARTS[name]()
