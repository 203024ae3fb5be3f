"""A stateful controller on a Cortex-M0: fixed point, beside the same controller in plain `float` C.

    python tests/bench/controller.py POLICY --env ENV [--scale NAME=STEP[,OFFSET] ...]

POLICY has outputs, and a range for each input. The baseline is generated from it as a person would write it: `float`
variables, and no guard against non-finite values or fused operations. Every form runs on the inputs of one episode,
and is measured as in device.py. Flash covers the reset and the step. The returns are those of `treeforge eval`.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import TREEFORGE
from cortex_m import build_c, build_rust, measure_cost, print_costs

HEADER = """#include "policy.h"
static policy_state state;
void setup(void) {{ policy_reset(&state); }}
{value} outputs[POLICY_OUTPUTS];
void decide(const {value} *inputs) {{ policy_decide(&state, inputs, outputs); }}
"""
MODULE = """mod policy;
static mut STATE: core::mem::MaybeUninit<policy::State> = core::mem::MaybeUninit::uninit();
#[unsafe(no_mangle)] static mut OUTPUTS: [i16; policy::OUTPUTS.len()] = [0; policy::OUTPUTS.len()];
#[unsafe(no_mangle)] extern "C" fn setup() { unsafe { STATE.write(policy::State::new()); } }
#[unsafe(no_mangle)] extern "C" fn decide(inputs: &[i16; policy::INPUTS.len()]) {
    unsafe { OUTPUTS = policy::decide(STATE.assume_init_mut(), inputs) }
}
"""
NUMBER = r"(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?"


def run_treeforge(*arguments: object) -> str:
    return subprocess.run([TREEFORGE, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def build_object(source: str) -> str:
    return build_c("M0", source, "-ffreestanding")


def measure(subject: str, rows: np.ndarray) -> tuple[int, float]:
    return measure_cost("M0", subject, rows, libraries="-nostdlib -lgcc")


def translate_line(name: str, form: str, limits: str | None) -> tuple[str, str]:
    """The statements that reset a `let` line, and those that compute it."""
    call = re.fullmatch(r"(\w+)\((.*?)(?:, (.*))?\)", form)
    if not call:
        return "", f"float {name} = " + (f"clamp({form}, {limits});" if limits else f"{form};")
    function, argument, setting = call.groups()
    memory = f"state.{name}"
    if function == "accumulate":
        increment = f"clamp({argument}, -{setting}, {setting})" if setting else f"({argument})"
        return f"{memory} = clamp(0, {limits});", f"float {name} = {memory} = clamp({memory} + {increment}, {limits});"
    if function == "previous":
        return "", f"float {name} = state.{argument};"
    first = f"float {name} = {argument}; if (!state.is_started) {memory} = {name};"
    if function == "lowpass":
        return "", f"{first} {name} = {memory} += {setting} * ({name} - {memory});"
    return "", f"{first} {{ float last = {memory}; {memory} = {name}; {name} -= last; }}"


def translate_to_plain_c(text: str) -> str:
    """`text` is a policy as treeforge prints it."""
    text = re.sub(r"^(#|env |period ).*\n", "", text, flags=re.MULTILINE)
    text = re.sub(NUMBER, lambda number: f"{float(number[0])!r}f", text)
    inputs, outputs, *rest = text.strip().splitlines()
    names = re.findall(r"(\w+) in \[", inputs)
    resets, steps = [], [f"float {name} = inputs[{index}];" for index, name in enumerate(names)]
    declared = re.findall(r"(\w+) in \[(.*?)\](?: slew ([^,]+))?", outputs)
    fields = [name for name, _, _ in declared]
    steps += [f"float {name};" for name in fields]
    for line in rest:
        if let := re.fullmatch(r"let (\w+) = (.*?)(?: in \[(.*)\])?", line):
            reset, step = translate_line(*let.groups())
            fields.append(let[1])
            resets.append(reset)
            steps.append(step)
        else:
            steps.append(re.sub(r"if (.*) \{", r"if (\1) {", line) + (";" if " = " in line else ""))
    for name, limits, slew in declared:
        value = f"clamp({name}, {limits})"
        resets.append(f"state.{name} = clamp(0, {limits});")
        limited = f"clamp({value}, state.{name} - {slew}, state.{name} + {slew})" if slew else value
        steps.append(f"state.{name} = {limited};")
    body = "\n".join(steps)
    return f"""struct {{ int is_started; float {", ".join(fields)}; }} state;
static inline float clamp(float x, float low, float high) {{ return x < low ? low : x > high ? high : x; }}
void setup(void) {{ state.is_started = 0; {" ".join(resets)} }}
void decide(const float *inputs) {{\n{body}\nstate.is_started = 1; }}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--env", required=True)
    parser.add_argument("--scale", action="append", default=[], metavar="NAME=STEP[,OFFSET]")
    parser.add_argument("--episodes", type=int, default=200)
    arguments = parser.parse_args()
    policy, plant = arguments.policy, ["--env", arguments.env]
    fixed = ["--fixed", *(f"--scale={scale}" for scale in arguments.scale)]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_treeforge("emit", policy, *fixed, *plant, "-o", directory / "fixed.blob")
        run_treeforge("emit", policy, "-o", directory / "float.blob")
        run_treeforge("trace", policy, *plant, "--episodes", 1, "-o", directory / "episode.csv")
        float_return, fixed_return = (
            json.loads(run_treeforge("eval", form, *plant, "--episodes", arguments.episodes, "--json"))["mean"]
            for form in (policy, directory / "fixed.blob")
        )
        os.chdir(directory)
        text = json.loads(run_treeforge("show", "float.blob", "--json"))["policy"]
        names = re.findall(r"(\w+) in \[", next(line for line in text.splitlines() if line.startswith("inputs")))
        with Path("episode.csv").open() as log:
            rows = np.array([[row[name] for name in names] for row in csv.DictReader(log)], np.float32)[:1000]
        plain = measure(build_object(translate_to_plain_c(text)), rows)
        run_treeforge("emit", "float.blob", "-o", "policy.h")
        emitted = measure(build_object(HEADER.format(value="float")), rows)
        for extension in ("h", "rs"):
            run_treeforge("emit", "fixed.blob", "--fixed", "-o", f"policy.{extension}")
        table = Path("policy.h").read_text().split("POLICY_INPUT_SCALES")[1].split(";")[0]
        offsets, steps = np.array(re.findall(r"\{(\S+)f, (\S+)f\}", table), np.float32).T
        integers = np.clip(np.round((rows - offsets) / steps), -32768, 32767).astype(np.int16)
        fixed_costs = {
            "c": measure(build_object(HEADER.format(value="int16_t")), integers),
            "rust": measure(build_rust("M0", MODULE), integers),
        }
    print(f"flash bytes / mean instructions, on {len(rows)} steps")
    print_costs("float", plain_c=plain, emitted_c=emitted)
    print_costs("fixed point", **fixed_costs)
    for form, (flash, instructions) in fixed_costs.items():
        print(f"{form}: {flash / plain[0]:.1%} of the flash, {instructions / plain[1]:.1%} of the instructions")
    change = (fixed_return - float_return) / abs(float_return)
    print(
        f"return on {arguments.episodes} episodes: float {float_return:.2f}, fixed {fixed_return:.2f} ({change:+.3%})"
    )


if __name__ == "__main__":
    main()
