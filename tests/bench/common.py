"""The benchmarks' paths, and the timing of a command. Needs GNU time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("SHARED", ROOT.parent / "shared"))
TREEFORGE = Path(os.environ.get("TREEFORGE", ROOT / "target/release/treeforge"))
PROCESS_PLANTS = (
    *("first_order", "cstr", "four_tank", "ph_neutralization", "distillation", "reactor"),
    *("glass_furnace", "hvac", "cement_kiln", "boiler_drum", "wind_turbine", "battery"),
)


@dataclass
class TimedCommand:
    """A finished command. Its CPU time and its peak memory cover the programs that it started."""

    output: bytes
    wall_seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def json(self):
        return json.loads(self.output)


def time_command(*command, output=subprocess.PIPE, **environment):
    # A child of this process would inherit its peak memory, so a small intermediate process starts the command.
    with tempfile.NamedTemporaryFile("r") as peak:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            ["time", "--format", "%M", "--output", peak.name, *map(str, command)],
            stdout=output,
            env=os.environ | environment,
        )
        text = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start_time
        assert status == 0, command
        return TimedCommand(text, wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


def treeforge(*arguments, **environment):
    return time_command(TREEFORGE, *arguments, "--json", **environment)


def run_on_process_plant(*arguments):
    return treeforge(*arguments, "--python", sys.executable, PYTHONPATH=str(SHARED / "tools"))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
