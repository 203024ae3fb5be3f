"""FMUs against FMPy: trajectories, exported controllers, and steps per CPU-second.

With --check it only asserts the agreement. If `omc` is on the PATH, an OpenModelica FMU is compared too.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import fmpy
import numpy as np
from common import ROOT, print_header, print_row, treeforge
from fmpy.validation import validate_fmu

MODELS = ROOT / "tests/fmus"
# Half a unit in the last place of an f32, for a reading and for each value that the FMU receives.
TOLERANCE = 3e-7

BLOCK_PLANT = """period 0.5  max_steps 200  outputs duty in [0, 1]
model "{archive}"
param gain = uniform(90, 120)
set model.gain = gain
connect model.duty = duty
input temp = model.temp
reward -abs(model.temp - 60)
"""
BLOCK_READINGS = """input gain = gain  input wall = model.wall.layer[1].temp  input slope = model.der(temp)
input is_hot = model.is_hot  input count = model.step_count
connect model.fan = duty < 0.5
"""
BLOCK_POLICY = """inputs temp, gain, wall, slope, is_hot, count  outputs duty in [0, 1]
let integral = accumulate(60 - temp) in [-99, 99]  duty = 0.01*integral - 0.05*temp + 3"""
MOTOR_PLANT = """period 0.01  max_steps 200  outputs voltage in [-24, 24]
model "Motor.fmu"
param resistance = uniform(1, 2)
set model.resistance = resistance
connect model.voltage = voltage
connect model.brake = voltage < 12
input speed = model.speed  input resistance = resistance  input first_speed = model.mass[1].speed
input slope = model.der(current)  input is_fast = model.is_fast
reward -abs(model.speed - 30)
"""
MOTOR_POLICY = (
    "inputs speed, resistance, first_speed, slope, is_fast  outputs voltage in [-24, 24]  voltage = 32 - speed"
)
CONTROLLERS = {
    "actions": "inputs a, b  actions left, coast, right  if a - b > 0 { left } else if a < -1 { coast } else { right }",
    "outputs": "inputs a, θ  outputs u in [-1, 1], n in [-5, 5] integer  u = 0.3*a - θ + 0.1, n = 2*a",
    "stateful actions": """period 0.1  inputs a, b  actions off, on  let dwell = dwell_steps() in [0, 9]
        let was_on = previous(on)  if dwell + a - was_on > 2 { on } else { off }""",
    "stateful outputs": """period 0.02  inputs a, b  outputs u in [-2, 2] slew 0.4  let error = a - b
        let sum = accumulate(error) in [-3, 3]  let rate = diff(b)  u = 0.7*error + 0.2*sum - 0.1*rate""",
}


def get_header(version):
    return Path(fmpy.__file__).parent / f"c-code/fmi{version}Functions.h"


def list_functions(version):
    return set(re.findall(r"_Export \w+TYPE +(\w+);", get_header(version).read_text()))


def build_block(directory, version):
    library, archive = directory / "block.so", directory / f"block{version}.fmu"
    flags = ["-O2", "-shared", "-fPIC", f"-DFMI_VERSION={version}"]
    # FMPy looks up every function. Those that the model lacks become its reset, which aborts.
    missing = list_functions(version) - set(re.findall(r"\w+", (MODELS / "block.c").read_text()))
    flags += [f"-Wl,--defsym={function}=fmi{version}Reset" for function in missing]
    subprocess.run(["cc", *flags, "-o", library, MODELS / "block.c"], check=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as output:
        output.write(MODELS / f"block{version}.xml", "modelDescription.xml")
        output.write(library, f"binaries/{fmpy.platform if version == 2 else fmpy.platform_tuple}/block.so")
        output.writestr("resources/capacity.txt", "30")
    return archive


def build_motor(directory):
    script = (
        f'loadFile("{MODELS}/Motor.mo"); buildModelFMU(Motor, version="2.0", fmuType="cs", platforms={{"static"}});'
    )
    (directory / "build.mos").write_text(script)
    subprocess.run(["omc", "build.mos"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return directory / "Motor.fmu"


def simulate(archive, period, inputs, **options):
    """FMPy's result under the columns `inputs`. Row 0 is the start, and row n follows the inputs of row n - 1."""
    experiment = fmpy.read_model_description(archive).defaultExperiment
    start = float(experiment.startTime or 0) if experiment else 0.0
    count = len(next(iter(inputs.values())))
    signals = np.rec.fromarrays([start + period * np.arange(count), *inputs.values()], names=["time", *inputs])
    stop = start + period * count
    return fmpy.simulate_fmu(str(archive), stop_time=stop, output_interval=period, input=signals, **options)


def compare_trajectories(archive, period, plant, policy, parameter, build_inputs, readings):
    """The largest difference from FMPy under the same commands, as a fraction of the variable's largest value."""
    plant_path, policy_path, log = (archive.with_suffix(suffix) for suffix in (".plant", ".policy", ".csv"))
    plant_path.write_text(plant)
    policy_path.write_text(policy)
    treeforge("trace", policy_path, "--env", plant_path, "--episodes", 3, "-o", log)
    rows = np.genfromtxt(log, delimiter=",", names=True, dtype=np.float32)
    errors = []
    for run in np.unique(rows["run"]):
        episode = rows[rows["run"] == run]
        start_values = {parameter: float(str(episode[parameter][0]))}
        result = simulate(
            archive, period, build_inputs(episode), start_values=start_values, output=list(readings.values())
        )
        for column, variable in readings.items():
            # FMPy initializes with the first command and treeforge with none, which shows in a derivative.
            first = int(variable.startswith("der("))
            expected = result[variable][first : len(episode)].astype(float)
            assert np.ptp(expected) > 0, variable
            errors.append(np.abs(episode[column][first:] - expected).max() / np.abs(expected).max())
    return max(errors)


def compare_models(directory):
    print_header("FMU", "Largest relative difference from FMPy")
    readings = {
        "temp": "temp",
        "wall": "wall.layer[1].temp",
        "slope": "der(temp)",
        "is_hot": "is_hot",
        "count": "step_count",
    }
    cases = {}
    for version in (2, 3):
        archive = build_block(directory, version)
        cases[f"C, FMI {version}.0"] = (
            *(archive, 0.5, BLOCK_PLANT.format(archive=archive.name) + BLOCK_READINGS, BLOCK_POLICY, "gain"),
            lambda rows: {
                "duty": rows["action_duty"].astype(float),
                "fan": rows["action_duty"] < 0.5,
                "stage": np.ones(len(rows), int),
            },
            readings,
        )
    if shutil.which("omc"):
        cases["OpenModelica, FMI 2.0"] = (
            *(build_motor(directory), 0.01, MOTOR_PLANT, MOTOR_POLICY, "resistance"),
            lambda rows: {"voltage": rows["action_voltage"].astype(float), "brake": rows["action_voltage"] < 12},
            {"speed": "speed", "first_speed": "mass[1].speed", "slope": "der(current)", "is_fast": "is_fast"},
        )
    for name, case in cases.items():
        error = compare_trajectories(*case)
        print_row(name, f"{error:.1e}")
        assert error < TOLERANCE


def check_signatures(archive, version):
    """Compiles the FMU's source after the standard's header, which rejects any other signature."""
    sources = archive.with_suffix("") / "sources"
    zipfile.ZipFile(archive).extractall(sources.parent)
    flags = ["-std=c99", "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *flags, "-include", get_header(version), sources / "all.c"], check=True)
    symbols = subprocess.check_output(["nm", "-D", *sources.parent.glob("binaries/*/*")], text=True).split()
    missing = list_functions(version) - set(symbols)
    # FMI 2 has separate functions for Model Exchange.
    assert len(missing) == (10 if version == 2 else 0), missing


def is_same_decision(row, decision):
    """Whether FMPy's `row` shows the host's `decision`: an action's name, or the outputs."""
    if isinstance(decision, str):
        flags = [name for name in row.dtype.names if row.dtype[name] == np.bool_]
        return [name for name in flags if row[name]] == [decision] == [flags[row["action"]]]
    return list(row)[1:] == [float(np.float32(value)) for value in decision]


def compare_controllers(directory):
    print_header("Exported policy", "FMI", "Problems", "Decisions that differ from the host's")
    generator = np.random.default_rng(0)
    for name, text in CONTROLLERS.items():
        policy, archive, log = directory / "law.policy", directory / "law.fmu", directory / "inputs.csv"
        policy.write_text(text)
        columns = ["a", "θ" if "θ" in text else "b"]
        values = generator.normal(size=(1000, 2)).astype(np.float32).astype(float)
        np.savetxt(log, values, delimiter=",", header=",".join(columns), comments="", encoding="utf-8")
        decisions = treeforge("decide", policy, log).json["decisions"]
        assert len(set(map(str, decisions))) > 1
        for version in (2, 3):
            treeforge("emit", policy, "-o", archive, "--fmi-version", version)
            problems = validate_fmu(str(archive))
            experiment = fmpy.read_model_description(archive).defaultExperiment
            period = float(experiment.stepSize) if experiment else 1.0
            result = simulate(archive, period, dict(zip(columns, values.T, strict=True)))[1:]
            differing_count = sum(not is_same_decision(*pair) for pair in zip(result, decisions, strict=True))
            print_row(name, version, len(problems), f"{differing_count} of {len(decisions)}")
            assert not problems and differing_count == 0, problems
            check_signatures(archive, version)
            shutil.rmtree(archive.with_suffix(""))


def measure_fmpy_speed(archive, version):
    """Steps per CPU-second of a closed loop on FMPy's low-level interface, without any start-up."""
    description = fmpy.read_model_description(archive)
    model = fmpy.instantiate_fmu(fmpy.extract(archive, archive.with_suffix("")), description)
    if version == 2:
        model.setupExperiment(tolerance=1e-7, startTime=0)
        model.enterInitializationMode()
    else:
        model.enterInitializationMode(tolerance=1e-7)
    model.exitInitializationMode()
    get_values, set_values = (model.getReal, model.setReal) if version == 2 else (model.getFloat64, model.setFloat64)
    step_count, start, episode_return = 200_000, time.process_time(), 0.0
    for step in range(step_count):
        (temp,) = get_values([2])
        set_values([0], [min(max(3.4 - 0.05 * temp, 0.0), 1.0)])
        model.doStep(0.5 * step, 0.5)
        episode_return -= abs(temp - 60)
    return step_count / (time.process_time() - start)


def measure_speed(directory, budget):
    print_header("FMI", "FMPy, steps per CPU-second", "A whole `evolve`", "Ratio")
    for version in (2, 3):
        archive, plant = directory / f"block{version}.fmu", directory / "speed.plant"
        plant.write_text(BLOCK_PLANT.format(archive=archive.name))
        run = treeforge("evolve", plant, "--budget", budget, "--threads", 1, "--force", "--out", directory / "run")
        peer_speed, speed = measure_fmpy_speed(archive, version), run.json["steps"] / run.cpu_seconds
        print_row(version, f"{peer_speed:,.0f}", f"{speed:,.0f}", f"{speed / peer_speed:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--budget", default="1e8", help="the steps of each timed search")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        compare_models(Path(name))
        compare_controllers(Path(name))
        if not arguments.check:
            measure_speed(Path(name), arguments.budget)
