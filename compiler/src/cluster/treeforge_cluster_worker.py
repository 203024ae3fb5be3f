"""The part that runs on Dask's workers. It is pickled by value, so they need not import it."""

import contextlib
import io
import os
import queue
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import distributed

if TYPE_CHECKING:
    from concurrent.futures import Future

LENGTH_FORMAT = "<I"
MAX_ERROR_BYTES = 16_000


def encode_frame(frame: bytes) -> bytes:
    return struct.pack(LENGTH_FORMAT, len(frame)) + frame


def read_frame(stream: IO[bytes]) -> bytes | None:
    """The next frame, or None at the end of `stream`."""
    header = stream.read(struct.calcsize(LENGTH_FORMAT))
    if len(header) < struct.calcsize(LENGTH_FORMAT):
        return None
    (length,) = struct.unpack(LENGTH_FORMAT, header)
    frame = stream.read(length)
    return frame if len(frame) == length else None


def find_executable(preferred: str | None, version: str) -> str:
    """The first `treeforge` command that has this `version`."""
    installed = shutil.which("treeforge", path=sysconfig.get_path("scripts"))
    mismatches = []
    for path in dict.fromkeys(filter(None, [preferred, installed, shutil.which("treeforge")])):
        with contextlib.suppress(OSError):
            words = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout.split()
            if words[-1:] == [version]:
                return path
            mismatches.append(f" ({path} is {' '.join(words) or 'not runnable'})")
    raise RuntimeError(f"it has no treeforge {version}{''.join(mismatches)}: install that for {sys.executable}")


def has_content(path: str, content: bytes) -> bool:
    try:
        return os.path.getsize(path) == len(content) and Path(path).read_bytes() == content
    except OSError:
        return False


class PlantProcess:
    """A `treeforge cluster-worker`, which has the plant open."""

    def __init__(self, command: list[str], directory: str, variables: dict[str, str], setup: bytes) -> None:
        # A file, since a plant that prints would fill a pipe.
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, cwd=directory, env=variables
        )
        assert self.process.stdin
        assert self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self.send_frame(setup)

    def send_frame(self, frame: bytes) -> None:
        # If the process has ended, the missing reply reports it.
        with contextlib.suppress(BrokenPipeError):
            self.requests.write(encode_frame(frame))
            self.requests.flush()

    def run_task(self, task: bytes) -> bytes:
        self.send_frame(task)
        if (reply := read_frame(self.replies)) is not None:
            return reply
        status = self.process.wait()
        self.log.seek(max(self.log.seek(0, io.SEEK_END) - MAX_ERROR_BYTES, 0))
        output = self.log.read().decode(errors="replace").strip()
        _, separator, message = f"\n{output}".partition("\nerror: ")
        raise RuntimeError(message if separator else f"treeforge ended with status {status}\n{output}".strip())

    def close(self) -> None:
        """The process exits at the end of its input, after it has closed the plant."""
        with contextlib.suppress(BrokenPipeError):
            self.requests.close()
        self.process.wait()
        self.replies.close()
        self.log.close()


class PlantPlugin(distributed.WorkerPlugin):
    """Keeps one `PlantProcess` for each thread. The scheduler also installs it on workers that join later."""

    def __init__(
        self, version: str, executable: str | None, files: dict[str, bytes], import_paths: list[str], setup: bytes
    ) -> None:
        self.version, self.executable, self.setup_frame = version, executable, setup
        self.files, self.import_paths, self.working_directory = files, import_paths, os.getcwd()

    def setup(self, worker: distributed.Worker) -> None:
        """Runs on the worker's event loop, so it waits for nothing. An error surfaces in the first task."""
        self.copy_directory = tempfile.mkdtemp(prefix="treeforge-", dir=worker.local_directory)
        self.executor = ThreadPoolExecutor(1)
        self.installation = self.executor.submit(self.install_plant)
        self.processes: queue.SimpleQueue[Future[PlantProcess]] = queue.SimpleQueue()
        self.process_count = worker.state.nthreads
        for _ in range(self.process_count):
            self.processes.put(self.executor.submit(self.start_process))

    def install_plant(self) -> tuple[str, str]:
        """The executable, and the prefix of the plant's paths. That is empty on a shared file system."""
        executable, files = find_executable(self.executable, self.version), self.files
        self.files = {}
        if os.path.isdir(self.working_directory) and all(has_content(*item) for item in files.items()):
            return executable, ""
        os.makedirs(self.copy_directory + self.working_directory, exist_ok=True)
        for path, content in files.items():
            copy = Path(self.copy_directory + path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            # It may be a solver that the plant starts.
            copy.touch(0o700)
            copy.write_bytes(content)
        return executable, self.copy_directory

    def start_process(self) -> PlantProcess:
        executable, root_directory = self.installation.result()
        import_paths = [*(root_directory + path for path in self.import_paths), os.environ.get("PYTHONPATH")]
        variables = {"TREEFORGE_PYTHON": sys.executable} | dict(os.environ)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, import_paths))
        command = [executable, "cluster-worker", "--threads=1", f"--root-directory={root_directory}"]
        return PlantProcess(command, root_directory + self.working_directory, variables, self.setup_frame)

    def run_task(self, task: bytes) -> bytes:
        process = self.processes.get()
        try:
            return process.result().run_task(task)
        except BaseException:
            if not process.exception():
                process.result().close()
            process = self.executor.submit(self.start_process)
            raise
        finally:
            self.processes.put(process)

    def teardown(self, worker: distributed.Worker) -> None:
        threading.Thread(target=self.close_processes, daemon=True).start()

    def close_processes(self) -> None:
        for _ in range(self.process_count):
            if not (process := self.processes.get()).exception():
                process.result().close()
        self.executor.shutdown()
        shutil.rmtree(self.copy_directory, ignore_errors=True)


def run_task(task: bytes, plugin_name: str) -> bytes:
    worker = distributed.get_worker()
    try:
        return cast("PlantPlugin", worker.plugins[plugin_name]).run_task(task)
    except (RuntimeError, OSError) as error:
        raise RuntimeError(f"on the worker {worker.address}: {error}") from None
