"""`evolve --cluster` on a real Dask cluster, against a local run."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

from local_cluster import LocalCluster

sys.path.append(str(Path(__file__).resolve().parents[1] / "python_plants"))
from support import HERE, Case, wait_until

PLANT_SOURCE = """
import os, pathlib, time
import gymnasium, solver
from physics.heat import compute_loss

GAIN = float(pathlib.Path("data/gain.txt").read_text())

class Oven(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Box(-1, 1, (1,))
    reset_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Oven.reset_count += 1
        if Oven.reset_count == 40 and (pause_file := os.environ.get("PAUSE_FILE")):
            pathlib.Path(pause_file).touch()
            while os.path.exists(pause_file):
                time.sleep(0.05)
        if seed == 3 and os.environ.get("HAS_NO_LICENCE"):
            raise RuntimeError("no licence")
        self.error = self.np_random.uniform(-1, 1) + float(os.environ.get("OFFSET", 0))
        return [self.error], {}

    def step(self, action):
        self.error += GAIN * float(action[0]) - compute_loss(self.error) + self.np_random.normal(0, 0.02)
        return [self.error], -abs(self.error), False, False, {"power": abs(action[0])}
"""
FMUS = HERE.parent / "fmus"
FMU_PLANT = """
period 0.5
max_steps 10
step_cost 1e-3
outputs duty in [0, 1]
model "{}"
set model.gain = uniform(90, 120)
connect model.duty = duty
input temp = model.temp + normal(0, 0.1)
reward -abs(model.temp - 60)
"""
OPTIONS = ["--max-steps", "8", "--budget", "3000", "--plant-backend", "python", "--constraint", "power <= 0.9"]


class Cluster(Case):
    def setUp(self):
        super().setUp()
        self.project = self.directory / "project"
        for name, text in [
            ("project/oven.py", PLANT_SOURCE),
            ("project/library/physics/__init__.py", ""),
            ("project/library/physics/heat.py", "def compute_loss(error): return 0.1 * error"),
            ("data/gain.txt", "0.4"),
            ("site-packages/solver.py", "__version__ = '1.0'"),
            ("old/site-packages/solver.py", "__version__ = '0.9'"),
        ]:
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)
        self.python_path = [str(self.project / "library"), str(self.directory / "site-packages")]
        self.plant, self.pause_file = f"gym:{self.project}/oven.py:Oven", self.directory / "paused"

    def start_cluster(self):
        self.cluster = LocalCluster(self.directory / "cluster")
        self.addCleanup(self.cluster.close)

    def start_worker(self, packages="site-packages", **options):
        return self.cluster.start_worker(PYTHONPATH=str(self.directory / packages), **options)

    def start_without_workers(self, *arguments):
        """Returns once the command has read the plant's files, and waits for a worker."""
        process = self.start(*arguments)
        while "no workers" not in (line := process.stderr.readline()):
            self.assertTrue(line)
        return process

    def list_arguments(self, name, *options):
        return ["evolve", self.plant, *OPTIONS, "--out", name, *options]

    def read_results(self, name):
        directory = self.directory / name
        contents = {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*.*")}
        contents["run.json"] = json.loads(contents["run.json"]) | {"seconds": 0}
        contents["report.html"] = contents["report.html"].replace(f"{name}/".encode(), b"")
        return contents

    def test_run_has_the_bytes_of_a_local_one_whatever_is_killed(self):
        self.run_command(*self.list_arguments("local-run"))
        expected = self.read_results("local-run")
        self.start_cluster()

        with self.subTest("the workers lack the files, and one is killed"):
            process = self.start_without_workers(*self.list_arguments("first-run", "--cluster", self.cluster.address))
            hidden = shutil.move(self.project, self.directory / "hidden")
            victim = self.start_worker(PAUSE_FILE=str(self.pause_file))
            self.assertTrue(wait_until(self.pause_file.exists, 200))
            survivor = self.start_worker(thread_count=2)
            victim.kill()
            self.pause_file.unlink()
            output, errors = process.communicate(timeout=200)
            shutil.move(hidden, self.project)
            self.assertEqual(process.returncode, 0, output + errors)
            self.assertEqual(self.read_results("first-run"), expected)
            survivor.kill()

        with self.subTest("the scheduler is killed, and the run is resumed"):
            self.start_worker(PAUSE_FILE=str(self.pause_file))
            process = self.start(*self.list_arguments("second-run", "--cluster", str(self.cluster.scheduler_file)))
            self.assertTrue(wait_until(self.pause_file.exists, 200))
            self.cluster.scheduler.kill()
            self.pause_file.unlink()
            error = json.loads(process.communicate(timeout=200)[0])["error"]
            self.assertEqual(process.returncode, 2)
            self.assertRegex(error, "the connection to its scheduler was lost\n.*--resume")
            self.run_command(*self.list_arguments("second-run", "--resume"))
            self.assertEqual(self.read_results("second-run"), expected)

    def test_fmu_that_the_worker_lacks_gives_the_bytes_of_a_local_run(self):
        library, archive_path = self.directory / "block.so", self.project / "block.fmu"
        subprocess.run(["cc", "-shared", "-fPIC", "-DFMI_VERSION=2", "-o", library, FMUS / "block.c"], check=True)
        with zipfile.ZipFile(archive_path, "w") as archive:
            archive.write(library, "binaries/linux64/block.so")
            archive.write(FMUS / "block2.xml", "modelDescription.xml")
            archive.writestr("resources/capacity.txt", "30")
        (self.directory / "block.plant").write_text(FMU_PLANT.format(archive_path))
        arguments = ["evolve", "block.plant", "--budget", "3000", "--out"]
        self.run_command(*arguments, "local-run")
        self.start_cluster()
        process = self.start_without_workers(*arguments, "other-run", "--cluster", self.cluster.address)
        archive_path.unlink()
        self.start_worker()
        output, errors = process.communicate(timeout=200)
        self.assertEqual(process.returncode, 0, output + errors)
        self.assertEqual(self.read_results("other-run"), self.read_results("local-run"))

    def test_fault_on_a_worker_is_named(self):
        self.start_cluster()
        for options, mention in [
            ({"packages": "old/site-packages"}, "it has solver 0.9, but the search runs with solver 1.0"),
            ({"OFFSET": "0.5"}, "gives another episode there"),
            ({"HAS_NO_LICENCE": "1"}, "RuntimeError on seed 3"),
        ]:
            with self.subTest(mention):
                worker = self.start_worker(**options)
                arguments = ["evolve", self.plant, "--max-steps", "2", "--budget", "100", "--out", "run", "--force"]
                arguments += ["--plant-backend", "python", "--cluster", self.cluster.address]
                error = self.run_command(*arguments, status=2)["error"]
                worker.kill()
                self.assertIn("on the worker tcp://127.0.0.1:", error)
                self.assertIn(mention, error)

    def test_request_that_no_cluster_can_serve_is_rejected(self):
        self.start_cluster()
        self.cluster.close()
        address = ["--out", "run", "--cluster", self.cluster.address]
        for arguments, mention in [
            (["CartPole-v1", *address], "Python plants and FMUs"),
            ([self.plant, "--method", "paper", *address], "the default method"),
            ([self.plant, "--cluster-file", "absent.csv", *address], "absent.csv"),
            ([self.plant, *address], "no connection to its scheduler"),
        ]:
            with mock.patch.dict(os.environ, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="1s"):
                self.assertIn(mention, self.run_command("evolve", *arguments, status=2)["error"])
