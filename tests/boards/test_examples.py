"""The C, Arduino and MicroPython examples in closed loop, against `treeforge decide`.

Run it through `.ci/run boards`, which builds the examples in the working directory.
"""

import itertools
import os
import subprocess
import unittest
from pathlib import Path

TREEFORGE = os.environ["TREEFORGE"]
BOARDS = Path(__file__).parent
STEP_COUNT = 300
FAULTY_STEPS = range(150, 153)
SETPOINT = 210


def run_closed_loop(command, directory, encode_inputs, full_scale):
    """The temperature (None during the fault), the set point and the duty at each step; then the remaining output.

    `encode_inputs` gives the board's line of input for a temperature, and the two values that the firmware should read.
    """
    rows, block, sensor = [], 22.0, 22.0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, text=True, **pipes) as board:
        counts = (int(line.split()[1]) for line in board.stdout if line.startswith("pwm "))
        for step in range(STEP_COUNT):
            line, temperature, setpoint = encode_inputs(0 if step in FAULTY_STEPS else sensor)
            print(line, file=board.stdin, flush=True)
            duty = next(counts) / full_scale
            rows.append((None if step in FAULTY_STEPS else temperature, setpoint, duty))
            block += (330 * duty + 22 - block) / 110
            sensor += (block - sensor) / 6
        board.stdin.close()
        return rows, list(counts)


class ExampleTest(unittest.TestCase):
    def check_rows(self, rows, policy, tolerance):
        self.assertEqual([step for step, row in enumerate(rows) if row[0] is None], list(FAULTY_STEPS))
        self.assertEqual(len(rows), STEP_COUNT)
        # The controller starts again after the fault.
        for is_faulty, group in itertools.groupby(rows, lambda row: row[0] is None):
            run = list(group)
            expected = [0] * len(run)
            if not is_faulty:
                log = "temp,setpoint\n" + "".join(f"{temperature},{setpoint}\n" for temperature, setpoint, _ in run)
                expected = subprocess.check_output([TREEFORGE, "decide", policy, "-"], input=log, text=True).split()
            for row, duty in zip(run, expected, strict=True):
                self.assertAlmostEqual(row[2], float(duty), delta=tolerance, msg=row)
        self.assertAlmostEqual(rows[-1][0], SETPOINT, delta=1)

    def test_c_firmware_in_qemu(self):
        lines = Path("c/output").read_text().splitlines()
        rows = [
            [int(cell) / 1000 if cell else None for cell in line.split(",")] for line in lines if line.count(",") == 2
        ]
        self.check_rows(rows, "hotend.policy", 0.000501)

    def test_arduino_sketch_in_simavr(self):
        def encode_inputs(temperature):
            millivolts = [round(10 * temperature), 2503]
            # simavr's converter divides the reference by 1023.
            counts = [value * 1023 // 5000 for value in millivolts]
            return "{} {}".format(*millivolts), counts[0] * 500 / 1024, 180 + counts[1] * 60 / 1024

        rows, _ = run_closed_loop(["./uno", "sketch.elf"], "arduino", encode_inputs, 255)
        self.check_rows(rows, "arduino/hotend.blob", 1e-6)

    def test_micropython_program_in_the_unix_port(self):
        def encode_inputs(temperature):
            count = round(temperature / 330 * 65535)
            return f"{count} 32768", 330 * count / 65535, 180 + 60 * 32768 / 65535

        rows, final_counts = run_closed_loop(["micropython", BOARDS / "pico.py"], "micropython", encode_inputs, 65535)
        self.check_rows(rows, "hotend.policy", 0.51 / 65535)
        self.assertEqual(final_counts, [0])
