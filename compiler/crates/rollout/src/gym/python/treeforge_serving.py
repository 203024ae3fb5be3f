"""The loop that answers treeforge's requests. `protocol.rs` describes the messages."""

import contextlib
import struct
import sys
import traceback
from collections.abc import Callable
from typing import BinaryIO

HEADER = struct.Struct("=BI")
FAILURE = ord("E")
MAX_FAILURE_CHARACTERS = 8000


def format_failure(error: BaseException, seed: int | None, has_traceback: bool) -> str:
    """The error, with the seed of its episode and optionally the traceback of the user's own code."""
    episode = "" if seed is None else f"on seed {seed}"
    if not has_traceback:
        return f"{episode}, {error}".removeprefix(", ")[:MAX_FAILURE_CHARACTERS]
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(("<treeforge", "<frozen importlib")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return f"it raised {type(error).__name__} {episode}".rstrip() + f"\n{text[-MAX_FAILURE_CHARACTERS:]}"


def run_request_loop(
    requests: BinaryIO,
    replies: BinaryIO,
    answer_request: Callable[[int, bytes], bytes],
    describe_error: Callable[[BaseException], str],
) -> None:
    """Returns when treeforge hangs up or interrupts the process."""
    with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
        while len(header := requests.read(HEADER.size)) == HEADER.size:
            kind, length = HEADER.unpack(header)
            try:
                reply = answer_request(kind, requests.read(length))
            except BaseException as error:
                kind, reply = FAILURE, describe_error(error).encode(errors="replace")
            sys.stdout.flush()
            replies.write(HEADER.pack(kind, len(reply)) + reply)
            replies.flush()
