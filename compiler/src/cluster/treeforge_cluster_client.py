"""Submits treeforge's tasks to a Dask scheduler. A request and its reply are lists of `protocol.rs`'s frames."""

import concurrent.futures
import contextlib
import io
import json
import logging
import os
import struct
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import distributed
from distributed.comm.core import CommClosedError
from treeforge_cluster_worker import LENGTH_FORMAT, PlantPlugin, encode_frame, read_frame, run_task
from treeforge_serving import MAX_FAILURE_CHARACTERS, run_request_loop

MAX_BUNDLE_BYTES = 1 << 30
# Dask runs a task again if it raises, since a node that is shutting down can end the plant before the worker.
RETRY_COUNT = 2
POLL_SECONDS = 2.0


def read_files(paths: list[str]) -> dict[str, bytes]:
    """The content of each file in `paths`, or below a directory in it, by its absolute path."""
    files: dict[str, bytes] = {}
    remaining_bytes = MAX_BUNDLE_BYTES
    for path in map(Path, map(os.path.abspath, paths)):
        for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
            if str(file) not in files:
                if (remaining_bytes := remaining_bytes - file.stat().st_size) < 0:
                    raise RuntimeError(
                        f"with {file}, the plant's files exceed the limit of {MAX_BUNDLE_BYTES >> 20} MiB"
                    )
                files[str(file)] = file.read_bytes()
    return files


def check_python_versions(client: distributed.Client) -> None:
    """The tasks are pickled bytecode, which another minor version cannot run."""
    versions: Any = client.get_versions()
    nodes = {"the scheduler": versions["scheduler"]} | {
        f"the worker {key}": item for key, item in versions["workers"].items()
    }
    expected = "{}.{}".format(*sys.version_info)
    for name, node in nodes.items():
        if (actual := ".".join(node["packages"]["python"].split(".")[:2])) != expected:
            raise RuntimeError(f"{name} has Python {actual}, but the search runs with Python {expected}")


class Session:
    def __init__(self) -> None:
        self.client: Any = None
        self.plugin_name = f"treeforge-{uuid.uuid4().hex}"
        self.batch_count = 0
        self.thread_count, self.counted_at = 0, 0.0

    def connect(self, settings: dict[str, Any], setup: bytes) -> None:
        files, address = read_files(settings["files"]), settings["address"]
        is_file = address.endswith(".json")
        if is_file and not os.path.isfile(address):
            raise RuntimeError("there is no such scheduler file")
        try:
            location = {"scheduler_file" if is_file else "address": address}
            self.client = distributed.Client(**location, name="treeforge")  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise RuntimeError(f"no connection to its scheduler: {error}") from None
        self.wait_for_worker()
        check_python_versions(self.client)
        plugin = PlantPlugin(settings["version"], settings["executable"], files, settings["import_paths"], setup)
        self.client.register_plugin(plugin, name=self.plugin_name)

    def count_threads(self) -> int:
        self.thread_count, self.counted_at = sum(self.client.nthreads().values()), time.monotonic()
        return self.thread_count

    def wait_for_worker(self) -> None:
        if not self.count_threads():
            print("note: the cluster has no workers; waiting for one", file=sys.stderr)
            while not self.count_threads():
                time.sleep(POLL_SECONDS / 4)

    def run_tasks(self, tasks: list[bytes]) -> list[bytes]:
        self.batch_count += 1
        keys = [(self.plugin_name + str(self.batch_count), index) for index in range(len(tasks))]
        futures = self.client.map(run_task, tasks, key=keys, retries=RETRY_COUNT, plugin_name=self.plugin_name)
        results: list[bytes] = self.client.gather(futures)
        return results

    def answer_request(self, _kind: int, body: bytes) -> bytes:
        stream, results = io.BytesIO(body), []
        frames = list(iter(lambda: read_frame(stream), None))
        if self.client is None:
            self.connect(json.loads(frames[0]), frames[1])
        else:
            results = self.run_tasks(frames)
        if time.monotonic() - self.counted_at > POLL_SECONDS:
            self.count_threads()
        return struct.pack(LENGTH_FORMAT, self.thread_count) + b"".join(map(encode_frame, results))

    def is_disconnected(self) -> bool:
        return self.client is not None and (self.client.status != "running" or self.client.scheduler_comm.closed())

    def describe_error(self, error: BaseException) -> str:
        if isinstance(error, distributed.KilledWorker):
            return f"{error.allowed_failures + 1} workers died while they ran the same episodes; see their logs"
        if isinstance(error, concurrent.futures.CancelledError | CommClosedError) or self.is_disconnected():
            return "the connection to its scheduler was lost"
        text = str(error) if type(error) is RuntimeError else f"{type(error).__name__}: {error}"
        return text[:MAX_FAILURE_CHARACTERS]

    def close(self) -> None:
        if self.client is not None and not self.is_disconnected():
            with contextlib.suppress(Exception):
                self.client.unregister_worker_plugin(self.plugin_name)
            self.client.close()


def serve_requests(requests: BinaryIO, replies: BinaryIO, before_close: Callable[[], object]) -> None:
    # Dask pickles by value only what it cannot import.
    del sys.modules[run_task.__module__]
    # Every failure reaches the user as one message.
    logging.disable(logging.CRITICAL)
    warnings.filterwarnings("ignore", message="Sending large graph")
    session = Session()
    run_request_loop(requests, replies, session.answer_request, session.describe_error)
    before_close()
    session.close()
