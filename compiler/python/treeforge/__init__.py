"""Evolves small, readable controllers for a plant, and compiles them for microcontrollers.

result = treeforge.evolve(lambda: gymnasium.make("MountainCar-v0"))
action, _ = result.policy.predict(observation)
"""

from treeforge._command import read_version
from treeforge._distill import Distillation, DistilledPolicy, distill
from treeforge._emit import emit
from treeforge._errors import (
    CheckFailedWarning,
    FileError,
    InputError,
    MissingFileError,
    ParseError,
    PlantError,
    ResultsExistError,
    ToolError,
    TreeforgeError,
)
from treeforge._evaluate import Comparison, Evaluation, PairedDifference, compare, evaluate
from treeforge._evolve import evolve
from treeforge._policy import Policy, load
from treeforge._results import FrontEntry, HistoryPoint, Result, Study

__version__ = read_version()
__all__ = [
    "CheckFailedWarning",
    "Comparison",
    "Distillation",
    "DistilledPolicy",
    "Evaluation",
    "FileError",
    "FrontEntry",
    "HistoryPoint",
    "InputError",
    "MissingFileError",
    "PairedDifference",
    "ParseError",
    "PlantError",
    "Policy",
    "Result",
    "ResultsExistError",
    "Study",
    "ToolError",
    "TreeforgeError",
    "compare",
    "distill",
    "emit",
    "evaluate",
    "evolve",
    "load",
]
