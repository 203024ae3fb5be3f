"""Finds and runs the `treeforge` command."""

import contextlib
import functools
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from treeforge._errors import InputError, ToolError, build_error, rename_options

# A process that the command started may keep its standard error open.
RELAY_TIMEOUT_SECONDS = 1.0

Json = dict[str, Any]


def read_version() -> str:
    try:
        return importlib.metadata.version("treeforge")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


@functools.cache
def find_executable() -> str:
    """The command that was installed with this package; in a checkout, the one on PATH."""
    name = "treeforge.exe" if sys.platform == "win32" else "treeforge"
    # `pip install --target` puts it here, and records another path.
    paths = [Path(__file__).parents[1] / "bin" / name]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        paths += [Path(file.locate()) for file in importlib.metadata.files("treeforge") or () if file.name == name]
    executable = next((str(path.resolve()) for path in paths if path.is_file()), None) or shutil.which(name)
    if executable is None:
        raise ToolError("the `treeforge` command is missing: install the package again")
    return executable


def relay_messages(lines: Iterable[str], error_lines: list[str]) -> None:
    """Prints `lines` where a notebook shows them. From the first error on, they go to `error_lines` instead."""
    for line in lines:
        if error_lines or line.startswith("error: "):
            error_lines.append(line)
        else:
            tqdm.write(line, file=sys.stderr, end="")


def run_command(
    arguments: Sequence[str],
    variables: Mapping[str, str] | None = None,
    on_progress: Callable[[Json], None] = lambda _: None,
) -> Json:
    """The JSON result, also if a check did not hold. Any exception here, as from Ctrl-C, ends the command."""
    process = subprocess.Popen(
        [find_executable(), "--json", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TREEFORGE_PYTHON": sys.executable, **(variables or {})},
        encoding="utf-8",
        errors="replace",
    )
    error_lines: list[str] = []
    relay = threading.Thread(target=relay_messages, args=(process.stderr, error_lines), daemon=True)
    reply: Json = {}
    with process:
        try:
            relay.start()
            for line in process.stdout or ():
                # Only a killed command leaves a partial line.
                message = json.loads(line) if line.endswith("\n") else {}
                if list(message) == ["progress"]:
                    on_progress(message["progress"])
                else:
                    reply = message
            status = process.wait()
        finally:
            process.kill()
            process.wait()
            relay.join(RELAY_TIMEOUT_SECONDS)
            if relay.is_alive():
                # Closing the stream would wait for the thread that reads it.
                process.stderr = None
    error_text = "".join(error_lines)
    if status in (0, 1) and reply:
        print(error_text, end="", file=sys.stderr)
        return reply
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if "error" in reply:
        raise build_error(reply)
    if status == 2:
        # The argument parser's message, without its usage.
        raise InputError(rename_options(error_text.removeprefix("error: ").partition("\n\n")[0]))
    raise ToolError(f"the `treeforge` command ended with status {status}\n{error_text}".rstrip())
