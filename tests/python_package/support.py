import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# Enough for a tree that is not a constant, on a plant that is cut off after a few steps.
QUICK = {"budget": 3000, "max_steps": 10, "threads": 1, "progress": False}


class DirectoryTestCase(unittest.TestCase):
    """Runs in an empty working directory, with an empty temporary directory that must stay empty."""

    def setUp(self):
        self.directory, temporary = (Path(self.enterContext(tempfile.TemporaryDirectory())) for _ in range(2))
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.directory)
        self.addCleanup(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(temporary)
        self.addCleanup(lambda: self.assertEqual(os.listdir(temporary), []))

    def run_python(self, *arguments):
        process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)
        return process
