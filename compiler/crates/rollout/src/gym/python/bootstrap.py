"""A treeforge worker. This part readies the process, then loads the rest from standard input."""

# ruff: noqa: E402
import sys

# A file in the working directory must not shadow a library, unless the user names a module of their own.
sys.path[:] = filter(None, sys.path)

import contextlib
import faulthandler
import json
import os
import select
import signal
import threading
import types
from typing import BinaryIO

GREETING = b"\ntreeforge worker\n"
GRACE_SECONDS = 1.0
CLOSING, CLOSED = b"c", b"d"


def fork_under_supervision(close_timeout: float) -> int:
    """Returns in a child. The parent ends it, and all that it started, when treeforge hangs up or dies.

    Only another process can do that whatever the plant does, even if it spins in C with the interpreter locked.
    The child gets a file descriptor. Each CLOSING that it writes there gives it `close_timeout` more seconds.
    """
    # In a group of its own, it outlives the signal that ends treeforge.
    os.setpgid(0, 0)
    progress_reader, progress_writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        os.close(progress_reader)
        # A shell starts a background job with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return progress_writer

    def kill_group() -> None:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    def wait_for_progress(seconds: float) -> bool:
        return bool(select.select([progress_reader], [], [], seconds)[0])

    def await_hang_up() -> None:
        requests = select.poll()
        requests.register(0, select.POLLHUP)
        requests.poll()
        with contextlib.suppress(OSError):
            if not wait_for_progress(GRACE_SECONDS):
                # The plant is still inside a call. Once interrupted, it can be closed.
                os.kill(child, signal.SIGINT)
            seconds = GRACE_SECONDS
            while wait_for_progress(seconds):
                seconds = close_timeout if os.read(progress_reader, 1) == CLOSING else GRACE_SECONDS
            if seconds > GRACE_SECONDS:
                note = f"note: the plant's `close` did not return within the plant timeout of {seconds:g} s"
                print(note, file=sys.stderr)
        kill_group()

    os.close(1)
    threading.Thread(target=await_hang_up, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill_group()
    os._exit(code if code >= 0 else 128 - code)


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keeps both streams for the protocol. The plant reads nothing, and what it prints goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def main() -> None:
    close_timeout = float(sys.argv.pop())
    progress = os.open(os.devnull, os.O_WRONLY) if sys.platform == "win32" else fork_under_supervision(close_timeout)
    faulthandler.enable()
    requests, replies = take_standard_streams()
    requirement, sources = json.loads(requests.readline())
    try:
        for name, source in sources:
            module = sys.modules[name] = types.ModuleType(name)
            exec(compile(source, f"<{name}>", "exec"), module.__dict__)
    except ImportError as error:
        advice = f"run `pip install {requirement.lower()}`, or use another Python interpreter"
        replies.write(f"{sys.executable} cannot import {requirement} ({error}): {advice}".encode(errors="replace"))
        replies.flush()
        return
    replies.write(GREETING)
    replies.flush()

    def announce_close() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.write(progress, CLOSING)

    module.serve_requests(requests, replies, announce_close)
    os.write(progress, CLOSED)


main()
