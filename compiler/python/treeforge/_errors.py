"""The exceptions, and their construction from the command's errors."""

import re
from collections.abc import Mapping
from typing import Any

from treeforge._options import KEYWORDS_BY_FLAG


class TreeforgeError(Exception):
    """The base of every exception that treeforge defines."""


class InputError(TreeforgeError, ValueError):
    """An argument, or the content of a file, is invalid."""


class ParseError(InputError):
    """A policy, a `.plant` file or a constraint has an error at `line` and `column`, which count from 1."""

    line: int
    column: int


class PlantError(TreeforgeError, RuntimeError):
    """A plant or a Python controller raised, hung or broke its contract. The message holds its traceback."""


class ToolError(TreeforgeError, RuntimeError):
    """Another program is missing or has failed."""


class FileError(TreeforgeError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class ResultsExistError(FileError, FileExistsError):
    """`output_directory` already holds results."""


class CheckFailedWarning(UserWarning):
    """A policy violated a constraint or its shield, or its emitted code failed verification."""


ERROR_CLASSES: dict[str, type[TreeforgeError]] = {
    "results_exist": ResultsExistError,
    "not_found": MissingFileError,
    "io": FileError,
    "plant": PlantError,
    "tool": ToolError,
}


def rename_options(message: str) -> str:
    """`message`, with the keyword argument in place of each command-line option."""
    # The command's advice for such a plant is a shell command.
    message = re.sub(r"only --env opens it\. If you trust it.*", "pass the plant as --env", message, flags=re.DOTALL)
    return re.sub(
        r"(?<![\w-])'?`?(--[a-z][a-z-]*)(?: <[^>\n]*>)?(?:[`'](?!\w))?",
        lambda match: f"`{KEYWORDS_BY_FLAG[match[1]]}`" if match[1] in KEYWORDS_BY_FLAG else match[0],
        message,
    )


def build_error(reply: Mapping[str, Any]) -> TreeforgeError:
    """The exception for the command's JSON `reply`."""
    if reply["kind"] == "syntax":
        error = ParseError(reply["error"])
        error.line, error.column = reply["line"], reply["column"]
        return error
    return ERROR_CLASSES.get(reply["kind"], InputError)(rename_options(reply["error"]))
