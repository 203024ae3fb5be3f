"""What another machine needs to run a plant: its own files, and the versions of the packages that it imports."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

# The interpreter loads these by itself, and another one may load others.
STARTUP_MODULES = frozenset(sys.modules)
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def is_installed(filename: str) -> bool:
    return bool(re.search(r"\b(site|dist)-packages", filename))


def is_user_file(filename: str) -> bool:
    if is_installed(filename):
        return False
    return os.path.isfile(filename) and not Path(filename).resolve().is_relative_to(STANDARD_LIBRARY)


def iterate_module_files() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The name, the file and the attributes of each loaded module that has a file."""
    for name, module in list(sys.modules.items()):
        # A lazy module would be loaded by any ordinary attribute access.
        attributes = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if isinstance(filename := attributes.get("__file__"), str):
            yield name, filename, attributes


def build_inventory(source: str, read_paths: Iterable[str]) -> dict[str, Any]:
    """`source` is the module or file in the plant's name, and `read_paths` are the files that it has read."""
    versions = {"Python": sysconfig.get_python_version()}
    files, import_paths, implied_paths = set[str](), set[Path](), {Path.cwd()}
    if source.endswith(".py"):
        files.add(os.path.abspath(source))
        implied_paths.add(Path(os.path.abspath(source)).parent)
    for name, filename, attributes in iterate_module_files():
        if name not in STARTUP_MODULES and is_user_file(filename):
            files.add(path := os.path.abspath(filename))
            import_paths.update(Path(path).parents[name.count(".") + ("__path__" in attributes) :][:1])
        elif "." not in name and is_installed(filename) and isinstance(attributes.get("__version__"), str):
            versions[name] = attributes["__version__"]
    for path in filter(is_user_file, read_paths):
        if not (import_paths | implied_paths).isdisjoint(Path(path).parents):
            files.add(path)
    search_order = dict.fromkeys([*(Path(os.path.abspath(entry)) for entry in sys.path), *sorted(import_paths)])
    return {
        "files": sorted(files),
        "import_paths": [str(path) for path in search_order if path in import_paths - implied_paths],
        "versions": versions,
    }
