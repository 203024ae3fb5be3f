"""`python -m treeforge` runs the command, also where its directory is not on PATH."""

import os
import subprocess
import sys

from treeforge._command import find_executable

if __name__ == "__main__":
    command = [find_executable(), *sys.argv[1:]]
    os.environ.setdefault("TREEFORGE_PYTHON", sys.executable)
    if sys.platform == "win32":
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
