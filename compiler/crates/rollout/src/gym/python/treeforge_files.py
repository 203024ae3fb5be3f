"""Finds the files that a plant reads and changes. Two processes that change one would corrupt each other's episodes."""

import os
import sys
import zlib
from typing import Any

MAX_PATH_COUNT = 4096


def get_modification_time(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


class FileTracker:
    """Records the files that Python opens, from now until `is_active` is cleared."""

    def __init__(self) -> None:
        self.is_active = True
        self.written_paths: set[str] = set()
        # A solver in another process or in C writes unseen, but Python then reads the result.
        self.read_paths: dict[str, int | None] = {}
        self.imported_paths: list[str] = []
        sys.addaudithook(self.record_event)

    def end_import(self) -> None:
        """A file that a module writes once, on import, is no state of an episode."""
        self.imported_paths = list(self.read_paths)
        self.written_paths, self.read_paths = set(), {}

    def record_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self.is_active or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path, flags = os.path.abspath(os.fsdecode(arguments[0])), arguments[2]
        is_full = len(self.written_paths) + len(self.read_paths) >= MAX_PATH_COUNT
        is_virtual = path == os.devnull or path.startswith("/proc/")
        if is_full or is_virtual or path.endswith(".py") or "__pycache__" in path or os.path.isdir(path):
            return
        if not flags & (os.O_WRONLY | os.O_RDWR):
            self.read_paths.setdefault(path, get_modification_time(path))
        elif not flags & os.O_APPEND:
            self.written_paths.add(path)

    def hash_changed_paths(self) -> list[int]:
        changed = {path for path, time in self.read_paths.items() if get_modification_time(path) != time}
        return sorted(zlib.crc32(os.fsencode(path)) for path in self.written_paths | changed)
