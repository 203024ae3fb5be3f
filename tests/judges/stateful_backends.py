"""Compares every back end with the outside reader of `.policy` files, on random stateful policies.

    python tests/judges/stateful_backends.py [--policies N]

The reader is $SHARED/tools/gym_score.py. It starts each sum at +0.0, where treeforge starts at the first addend, so the
two zeros count as equal; every other bit must match. Needs numpy, rustc and cc.
"""

import argparse
import ctypes
import os
import random
import runpy
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("SHARED", ROOT.parent / "shared"))
TREEFORGE = os.environ.get("TREEFORGE", str(ROOT / "target/release/treeforge"))
RANGES = ["[-1, 1]", "[-3, 20]", "[2, 5]", "[-7, -1]", "[0, 4]"]
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 3e38, -3e38, 0.0, 1e-42]
RUN_COUNT, RUN_LENGTH = 4, 100
Floats = NDArray[np.float32]

# Each function runs one policy from its initial state, on rows of two inputs, and writes two floats a step.
C_FUNCTION = """#include "p{index}.h"
void c{index}(const float *rows, float *results, int count) {{
    p{index}_state state;
    p{index}_reset(&state);
    for (; count > 0; count--, rows += 2, results += 2) {statement};
}}
"""
RUST_PRELUDE = """use treeforge_runtime::{Controller, Decision, Float};
type Run = [[f32; 2]; RUN_LENGTH];
fn interpret(controller: &mut Controller<Float, 64>, rows: &Run) -> Run {
    rows.map(|row| match controller.decide(&row).unwrap() {
        Decision::Outputs(mut outputs) => [(); 2].map(|()| outputs.next().unwrap()),
        Decision::Action(action) => [action.into(), 0.0],
        Decision::Allowed(_) => unreachable!(),
    })
}
"""
RUST_FUNCTIONS = """mod p{index};
#[unsafe(no_mangle)] extern "C" fn rust{index}(rows: &Run, results: &mut Run, _: i32) {{
    let state = &mut p{index}::State::new();
    *results = rows.map(|row| {expression});
}}
#[unsafe(no_mangle)] extern "C" fn blob{index}(rows: &Run, results: &mut Run, _: i32) {{
    *results = interpret(&mut Controller::load(include_bytes!("p{index}.blob"), p{index}::FINGERPRINT).unwrap(), rows);
}}
"""


def generate_policy(rng: random.Random, *, has_outputs: bool) -> str:
    operands = ["x", "y"]

    def generate_terms() -> str:
        terms = (
            f"{rng.choice('+-')} {rng.uniform(0.05, 2):.6g}*{rng.choice(operands)}" for _ in range(rng.randint(1, 3))
        )
        return " ".join(terms).removeprefix("+ ")

    def generate_sum() -> str:
        return generate_terms() + rng.choice(["", f" + {rng.random():.6g}"])

    def generate_tree(depth: int) -> str:
        if depth == 0:
            return f"a = {generate_sum()}, b = {generate_sum()}" if has_outputs else rng.choice("abc")
        condition = f"{generate_terms()} {rng.choice(['<', '<=', '>', '>='])} {rng.uniform(-1, 1):.6g}"
        return f"if {condition} {{ {generate_tree(depth - 1)} }} else {{ {generate_tree(depth - 1)} }}"

    outputs = f"outputs a in {rng.choice(RANGES)} slew 0.3, b in {rng.choice(RANGES)}"
    lines = ["period 0.1", "inputs x, y", outputs if has_outputs else "actions a, b, c"]
    for index in range(rng.randint(2, 10)):
        total, limits = generate_sum(), rng.choice(RANGES)
        stateful_forms = [
            f"accumulate({total}) in {limits}",
            f"accumulate({total}, {rng.uniform(0.1, 2):.6g}) in {limits}",
            f"lowpass({total}, {rng.uniform(0.01, 1):.6g})",
            f"diff({total})",
            f"previous({rng.choice('ab')})",
        ]
        stateful_forms += [] if has_outputs else [f"dwell_steps() in [0, {rng.randint(1, 9)}]"]
        plain_forms = [total, f"{total} in {limits}"] if index > 0 else []
        lines.append(f"let v{index} = {rng.choice(stateful_forms + plain_forms)}")
        operands.append(f"v{index}")
    return "\n".join([*lines, generate_tree(rng.randint(0, 2) if has_outputs else 3), ""])


def build_libraries(policy_count: int) -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """Policies with even indices have outputs."""
    c_source, rust_source = "", f"const RUN_LENGTH: usize = {RUN_LENGTH};\n{RUST_PRELUDE}"
    for index in range(policy_count):
        c_call, rust_call = f"p{index}_decide(&state, rows", f"p{index}::decide(state, &row)"
        if index % 2 == 0:
            statement, expression = f"{c_call}, results)", rust_call
        else:
            statement, expression = f"*results = (float){c_call})", f"[f32::from({rust_call} as u8), 0.0]"
        c_source += C_FUNCTION.format(index=index, statement=statement)
        rust_source += RUST_FUNCTIONS.format(index=index, expression=expression)
    Path("all.c").write_text(c_source)
    Path("all.rs").write_text(rust_source)
    rustc = ["rustc", "--edition=2024", "-Copt-level=1"]
    for command in (
        ["cc", "-shared", "-fPIC", "-O2", "-ffp-contract=fast", "all.c", "-o", "c.so"],
        [
            *rustc,
            "--cap-lints=allow",
            "--crate-type=rlib",
            "--crate-name=treeforge_runtime",
            f"{ROOT}/runtime/src/lib.rs",
        ],
        [*rustc, "--crate-type=cdylib", "-L.", "--extern=treeforge_runtime", "all.rs", "-o", "rust.so"],
    ):
        subprocess.run(command, check=True)
    return ctypes.CDLL("./c.so"), ctypes.CDLL("./rust.so")


def run_compiled(function: Callable[..., object], rows: Floats) -> Floats:
    results = np.zeros_like(rows)
    function(ctypes.c_void_p(rows.ctypes.data), ctypes.c_void_p(results.ctypes.data), len(rows))
    return results


def run_python(decide: Callable[[Floats], int | Floats], rows: Floats) -> Floats:
    decisions = map(decide, rows)
    return np.array([[value, 0] if isinstance(value, int) else value for value in decisions], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--policies", type=int, default=60, metavar="N")
    policy_count = parser.parse_args().policies
    load = runpy.run_path(str(SHARED / "tools/gym_score.py"))["load"]
    rng = np.random.default_rng(0)
    np.seterr(all="ignore")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for index in range(policy_count):
            Path(f"p{index}.policy").write_text(generate_policy(random.Random(index), has_outputs=index % 2 == 0))
            for extension in ("rs", "h", "py", "blob"):
                command = [TREEFORGE, "emit", f"p{index}.policy", "--name", f"p{index}", "-o", f"p{index}.{extension}"]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        c_library, rust_library = build_libraries(policy_count)
        distinct_values: set[float] = set()
        for index, run in np.ndindex(policy_count, RUN_COUNT):
            rows = rng.normal(rng.normal(0, 0.5, 2), 1, (RUN_LENGTH, 2)).astype(np.float32)
            is_special = rng.random(rows.shape) < 0.05 * (run % 2)
            rows[is_special] = rng.choice(SPECIAL_VALUES, is_special.sum())
            expected = run_python(load(Path(f"p{index}.policy")).decide, rows)
            distinct_values.update(expected.ravel().tolist())
            for backend, actual in {
                "python": run_python(load(Path(f"p{index}.py")).decide, rows),
                "c": run_compiled(c_library[f"c{index}"], rows),
                "rust": run_compiled(rust_library[f"rust{index}"], rows),
                "blob": run_compiled(rust_library[f"blob{index}"], rows),
            }.items():
                np.testing.assert_array_equal(actual, expected, f"{backend}\n{Path(f'p{index}.policy').read_text()}")
    step_count = policy_count * RUN_COUNT * RUN_LENGTH
    print(f"4 back ends agree with the reader on {step_count} steps, with {len(distinct_values)} distinct values")


if __name__ == "__main__":
    main()
