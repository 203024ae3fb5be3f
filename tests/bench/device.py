"""Flash bytes and instructions per decision on Cortex-M, beside emlearn.

    python tests/bench/device.py [--random N]

Both sides are built from the same scikit-learn trees, linked by the same linker and fed the same inputs. Instructions
are counted from QEMU's trace by $SHARED/tools/count_instructions.py, not by treeforge. Needs emlearn, scikit-learn,
arm-none-eabi-gcc with newlib, qemu-system-arm, and Rust's two Arm targets.
"""

import argparse
import ctypes
import os
import tempfile
from pathlib import Path

import emlearn
import numpy as np
from common import TREEFORGE
from cortex_m import CORES, build_c, build_rust, measure_cost, print_costs, run_shell
from sklearn.tree import DecisionTreeClassifier

EMLEARN_OPTIONS = f"-I{emlearn.includedir}"
ROWS = 200
# Inputs lie in [-1, 1]. This is the scale that `--fixed` gives them, and emlearn's int16 tree is fitted on it.
INTEGER_SCALE = 16384

COMPILED = 'mod policy;\n#[unsafe(no_mangle)] extern "C" fn decide(x: &[%s; %d]) -> u32 { policy::decide(x) as u32 }'
INTERPRETED = """
use treeforge_runtime::{Bare, Decision, Policy};
mod policy;
static mut LOADED: Option<Policy<Bare>> = None;
#[unsafe(no_mangle)] extern "C" fn setup() {
    let blob = core::hint::black_box(&include_bytes!("policy.blob")[..]);
    unsafe { LOADED = Policy::load(blob, policy::FINGERPRINT).ok() }
}
#[unsafe(no_mangle)] extern "C" fn decide(x: &[f32; %d]) -> u32 {
    match unsafe { LOADED }.map(|policy| policy.decide(x)) { Some(Ok(Decision::Action(a))) => a.into(), _ => loop {} }
}
"""


def emit_policy(inputs, tree, options=""):
    names = ", ".join(f"x{index} in [-1, 1]" for index in range(inputs))
    Path("tree.policy").write_text(f"inputs {names}\nactions a0, a1, a2, a3\n{tree}")
    for extension in ("rs", "h", "blob"):
        run_shell(f"{TREEFORGE} emit tree.policy -o policy.{extension} {options}")


def round_down_to_f32(value):
    """The largest f32 that is at most `value`: scikit-learn compares f32 inputs with f64 thresholds."""
    nearest = np.float32(value)
    return nearest if float(nearest) <= value else np.nextafter(nearest, np.float32(-np.inf))


def format_tree(tree, node=0):
    if tree.children_left[node] < 0:
        return f"a{tree.value[node].argmax()}"
    then_branch, else_branch = (format_tree(tree, child[node]) for child in (tree.children_left, tree.children_right))
    threshold = round_down_to_f32(tree.threshold[node])
    return f"if x{tree.feature[node]} <= {threshold!s} {{ {then_branch} }} else {{ {else_branch} }}"


def count_threshold_mismatches(source, model, rows):
    """Of 600 inputs at and next to thresholds, the number that the C `source` and `model` classify differently."""
    tree, probes = model.tree_, []
    visits = model.decision_path(rows).toarray()
    for row, visited in zip(rows, visits, strict=True):
        splits = [node for node in np.flatnonzero(visited) if tree.children_left[node] >= 0]
        node = splits[len(probes) // 3 % len(splits)]
        threshold = np.float32(tree.threshold[node])
        for value in (np.nextafter(threshold, np.float32(-2)), threshold, np.nextafter(threshold, np.float32(2))):
            probes.append(row.copy())
            probes[-1][tree.feature[node]] = value
    with tempfile.NamedTemporaryFile(suffix=".so", dir=".", delete=False) as library:
        Path("host.c").write_text(source)
        run_shell(f"cc -shared -fPIC -O2 -I{emlearn.includedir} host.c -o {library.name} -lm")
    decide = ctypes.CDLL(library.name).decide
    actual = [decide(ctypes.c_void_p(probe.ctypes.data)) for probe in probes]
    return int((model.predict(np.array(probes)) != actual).sum())


def compare_with_emlearn(seed, leaves, inputs, classes):
    random = np.random.default_rng(seed)
    samples = random.uniform(-1, 1, (4000, inputs)).astype(np.float32)
    labels = np.sin(samples @ random.normal(0, 1.5, (inputs, classes))).argmax(axis=1)
    rows = random.uniform(-1, 1, (ROWS, inputs)).astype(np.float32)
    model, on_integers = (DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0) for _ in range(2))
    model.fit(samples, labels)
    on_integers.fit((samples * INTEGER_SCALE).astype(np.int16), labels)
    emit_policy(inputs, format_tree(model.tree_))

    inline = emlearn.convert(model, method="inline", dtype="float").save(name="model")
    inline += f"\nint decide(const float *x) {{ return model_tree_0(x, {inputs}); }}"
    loadable = emlearn.convert(on_integers, method="loadable", dtype="int16_t").save(name="model")
    loadable += f"\nint decide(const int16_t *x) {{ return model_predict(x, {inputs}); }}"
    header = '#include "policy.h"\nint decide(const float *x) { return policy_decide(x); }'

    print(f"{leaves} leaves, {inputs} inputs, {classes} actions (seed {seed})")
    for core in CORES:
        print_costs(
            f"compiled, {core}",
            emlearn=measure_cost(core, build_c(core, inline, EMLEARN_OPTIONS), rows),
            rust=measure_cost(core, build_rust(core, COMPILED % ("f32", inputs)), rows),
            c=measure_cost(core, build_c(core, header), rows),
        )
    print_costs(
        "interpreted, M0",
        emlearn=measure_cost("M0", build_c("M0", loadable, EMLEARN_OPTIONS), (rows * INTEGER_SCALE).astype(np.int16)),
        blob=measure_cost("M0", build_rust("M0", INTERPRETED % inputs), rows),
    )
    emlearn_mismatches, treeforge_mismatches = (
        count_threshold_mismatches(source, model, rows) for source in (inline, header)
    )
    print(f"  wrong of {3 * ROWS} at thresholds: emlearn {emlearn_mismatches}, c {treeforge_mismatches}")


def benchmark_oblique_tree(seed, leaves=8, inputs=4):
    random = np.random.default_rng(seed)

    def generate_tree(leaves):
        if leaves == 1:
            return f"a{random.integers(4)}"
        terms = " + ".join(f"{weight:.3f}*x{index}" for index, weight in enumerate(random.uniform(-1, 1, inputs)))
        then_branch, else_branch = generate_tree(leaves // 2), generate_tree(leaves - leaves // 2)
        while else_branch == then_branch:
            else_branch = generate_tree(1)
        return f"if {terms} < {random.uniform(-0.3, 0.3):.3f} {{ {then_branch} }} else {{ {else_branch} }}"

    tree, rows = generate_tree(leaves), random.uniform(-1, 1, (ROWS, inputs)).astype(np.float32)
    integers = (rows * INTEGER_SCALE).astype(np.int16)
    emit_policy(inputs, tree)
    float_cost = measure_cost("M0", build_rust("M0", COMPILED % ("f32", inputs)), rows)
    emit_policy(inputs, tree, "--fixed")
    header = '#include "policy.h"\nint decide(const int16_t *x) { return policy_decide(x); }'
    print(f"oblique, {leaves} leaves, {inputs} inputs (seed {seed})")
    print_costs(
        "compiled, M0",
        f32=float_cost,
        fixed_rust=measure_cost("M0", build_rust("M0", COMPILED % ("i16", inputs)), integers),
        fixed_c=measure_cost("M0", build_c("M0", header), integers),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=6, metavar="N", help="further trees, of random shape")
    count = parser.parse_args().random
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for leaves in (3, 8, 32):
            compare_with_emlearn(0, leaves, inputs=4, classes=3)
        benchmark_oblique_tree(0)
        for seed in range(1, count + 1):
            leaves, inputs, classes = np.random.default_rng([seed]).integers((2, 2, 2), (65, 9, 5)).tolist()
            compare_with_emlearn(seed, leaves, inputs, classes)


if __name__ == "__main__":
    main()
