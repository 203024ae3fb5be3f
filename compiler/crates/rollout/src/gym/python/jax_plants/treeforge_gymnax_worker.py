"""Answers treeforge's requests to a gymnax plant."""

import json
from collections.abc import Callable
from typing import Any, BinaryIO

from treeforge_gymnax_loader import GymnaxLoader
from treeforge_gymnax_plant import GymnaxPlant

import treeforge_worker
from treeforge_tracer import Tracer


class GymnaxWorker(Tracer):
    plant: Any

    def open_plant(self, request: dict[str, Any]) -> dict[str, Any]:
        self.plant = plant = GymnaxPlant(self.import_plant(GymnaxLoader, request))
        self.is_open = True
        return plant.build_declaration()

    def answer_request(self, kind: int, body: bytes) -> bytes:
        if self.is_open and kind == treeforge_worker.PROBE:
            return json.dumps(self.plant.probe()).encode()
        return super().answer_request(kind, body)


def serve_requests(requests: BinaryIO, replies: BinaryIO, before_close: Callable[[], object]) -> None:
    treeforge_worker.serve_requests(requests, replies, before_close, GymnaxWorker)
