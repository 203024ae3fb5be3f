"""The default search on target-gym's process plants, scored by the outside judge beside their PID and MPC.

    python tests/bench/process_control.py [PLANT...] [--out DIRECTORY] [-- EVOLVE OPTIONS]

Flash and instructions are those of the emitted Rust on a Cortex-M4F. Needs `cargo build --release`, QEMU, and the
packages in `tests/gymnax_plants/requirements.txt`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import PROCESS_PLANTS, SHARED, print_header, print_row, run_on_process_plant

TARGET = "thumbv7em-none-eabihf"
RUST_NAMES = ("rust", "policy.rs")


def measure_plant(name, directory, options):
    plant, policy = f"gymnax:process_plants:{name}", directory / "best.policy"
    run = run_on_process_plant("evolve", plant, "--out", directory, *options)
    checks = run_on_process_plant("verify", policy, "--env", plant, "--target", TARGET).json["checks"]
    cost = next(
        check for check in checks if "flash_bytes" in check and check["artifact"].lower().startswith(RUST_NAMES)
    )
    judge = [sys.executable, SHARED / "tools/process_plants.py", name, policy]
    score = json.loads(subprocess.run(judge, check=True, stdout=subprocess.PIPE).stdout)
    print_row(
        f"`{name}`",
        f"{score['mean']:.1f}",
        f"{score['pid']:.1f}",
        f"{score['mean'] - score['pid']:+.1f} ± {score['lead_error']:.1f}",
        f"{score['mean_on_ten']:.1f}",
        f"{score['mpc_on_ten']:.1f}",
        f"{score['gap_closed']:.0%}",
        run.json["splits"],
        f"{run.wall_seconds:.0f}",
        cost["flash_bytes"],
        f"{cost['mean_instructions']:.0f}",
        run.json["plant_backend"],
    )


def main():
    arguments, options = sys.argv[1:], []
    if "--" in arguments:
        arguments, options = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plants", nargs="*", default=PROCESS_PLANTS)
    parser.add_argument("--out", type=Path, help="keep each plant's run directory in this one")
    arguments = parser.parse_args(arguments)
    scores = "Return", "PID", "Difference", "Return, seeds 0 to 9", "MPC, seeds 0 to 9", "Gap closed"
    print_header("Plant", *scores, "Splits", "Seconds", "Flash bytes", "Instructions", "Back end")
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.plants:
            measure_plant(name, (arguments.out or Path(directory)) / name, options)


if __name__ == "__main__":
    main()
