"""Imports the user's module or file. It needs no Gymnasium."""

import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


class SourceError(Exception):
    """The name of a module or a file leads to neither."""


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SourceError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))
    # Under its own name, an entry point or a sibling module that imports it does not run it again.
    name = path.stem if path.stem not in sys.modules else "treeforge_user_plant"
    spec: Any = importlib.util.spec_from_file_location(name, path.resolve())
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_source(source: str, name_syntax: str) -> ModuleType:
    """Imports the user's module or file. Nothing else puts the working directory on `sys.path`."""
    sys.path.insert(0, os.getcwd())
    if source.endswith(".py"):
        return import_file(Path(source))
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", source):
        raise SourceError(f"`{source}` is neither a module nor a .py file: {name_syntax}")
    return importlib.import_module(source)
