"""A Dask cluster of separate processes, which listen only on 127.0.0.1 and have no dashboard."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class LocalCluster:
    def __init__(self, directory):
        self.directory, self.processes = Path(directory), []
        self.directory.mkdir()
        self.scheduler_file = self.directory / "scheduler.json"
        self.scheduler = self.start_process("dask_scheduler", "--port", "0", "--scheduler-file", self.scheduler_file)
        while not self.scheduler_file.exists() or not self.scheduler_file.read_text().endswith("}"):
            assert self.scheduler.poll() is None, (self.directory / "log").read_text()
            time.sleep(0.05)
        self.address = json.loads(self.scheduler_file.read_text())["address"]

    def start_process(self, module, *arguments, **variables):
        with (self.directory / "log").open("a") as log:
            command = [sys.executable, "-m", f"distributed.cli.{module}", *LOOPBACK_OPTIONS, *arguments]
            environment = os.environ | variables
            self.processes.append(subprocess.Popen(command, cwd=self.directory, env=environment, stderr=log))
        return self.processes[-1]

    def start_worker(self, thread_count=1, **variables):
        options = ["--no-nanny", "--nthreads", str(thread_count), "--local-directory", self.directory]
        return self.start_process("dask_worker", self.address, *options, **variables)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
