"""Builds treeforge and runs every benchmark of speed and size, each beside its peer where it has one."""

import subprocess
import sys

from common import ROOT

build = ["cargo", "build", "--release", "--workspace", "--bins", "--examples", "--bench", "library"]
subprocess.run(build, cwd=ROOT, check=True)
for name in ["interfaces", "decisions", "plants", "python_plant", "pandemic", "device", "identify", "fmu"]:
    print(f"\n## {name}.py\n", flush=True)
    subprocess.run([sys.executable, ROOT / f"tests/bench/{name}.py"], check=True)
