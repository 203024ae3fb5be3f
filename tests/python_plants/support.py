"""Runs $TREEFORGE in a temporary directory."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
# For tests of the worker, which would only be slowed by tracing.
IN_PYTHON = ("--plant-backend", "python")
PUSH = "inputs x actions a, b b"


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.python_path = [str(HERE), str(HERE.parent / "plants")]

    def start(self, *arguments):
        # Each thread starts Python and imports Gymnasium, which takes most of a short command's time.
        thread_options = [] if "--threads" in arguments else ["--threads", "1"]
        return subprocess.Popen(
            [os.environ["TREEFORGE"], *arguments, *thread_options, "--json"],
            cwd=self.directory,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(self.python_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_command(self, *arguments, status=0):
        process = self.start(*arguments)
        output, self.stderr = process.communicate(timeout=100)
        self.assertEqual(process.returncode, status, output + self.stderr)
        return json.loads(output)

    def eval_arguments(self, plant, policy, *options, episodes=20):
        (self.directory / "p.policy").write_text(policy)
        return "eval", "p.policy", "--env", f"gym:{plant}", "--episodes", str(episodes), *options

    def score(self, plant, policy=PUSH, *options, episodes=20):
        return self.run_command(*self.eval_arguments(plant, policy, *options, episodes=episodes))

    def assert_fails(self, plant, mentions, *options):
        error = self.run_command(*self.eval_arguments(plant, PUSH, *options), status=2)["error"]
        for mention in mentions:
            self.assertIn(mention, error)
        return error
