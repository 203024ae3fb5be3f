"""`evolve --teacher` with teachers in Python."""

from pathlib import Path

from support import IN_PYTHON, Case

OVEN = Path(__file__).resolve().parents[2] / "compiler/examples/plants/oven.plant"

TEACHERS = """
import random

def balance(observation):
    return int(observation[2] + 0.3 * observation[3] + 0.02 * observation[1] > 0)

def balance_with_noise(observation):
    return balance(observation) if random.random() < 0.9 else random.randrange(2)

def expect_normalized_inputs(observation):
    return int(observation[2] + 0.3 * observation[3] > 1.5)

def fail(observation):
    raise ValueError("no weights")

class Pi:
    def __init__(self):
        self.integral = 0.0

    def __call__(self, observation):
        error = float(observation[1] - observation[0])
        self.integral = min(max(self.integral + 0.002 * error, 0), 0.8)
        return [0.03 * error + self.integral]
"""


class Teachers(Case):
    def evolve(self, plant, teacher, *options, status=0):
        (self.directory / "teachers.py").write_text(TEACHERS)
        arguments = ("--teacher", f"py:teachers.py:{teacher}", "--max-splits", "1", "--out", "run", *options)
        return self.run_command("evolve", str(plant), *arguments, status=status)

    def test_a_student_outscores_a_noisy_teacher_on_a_python_plant(self):
        options = ("--budget", "20000", "--max-steps", "100", *IN_PYTHON)
        result = self.evolve("gym:CartPole-v1", "balance_with_noise", *options)
        self.assertGreaterEqual(result["teacher"]["students"][-1]["score"]["mean"], result["teacher"]["score"]["mean"])
        self.assertGreater(result["mean"], 95)
        self.assertNotIn("warning", self.stderr)

    def test_a_teacher_that_expects_normalized_inputs_is_noticed(self):
        result = self.evolve("CartPole-v1", "expect_normalized_inputs", "--budget", "50000")
        self.assertFalse(result["teacher"]["is_better_than_baseline"])
        self.assertRegex(self.stderr, r"^Teacher: mean .*\nwarning: the teacher is not clearly better .* normalized")

    def test_students_of_a_teacher_with_state_have_state(self):
        result = self.evolve(OVEN, "Pi", "--budget", "150000", "--teacher-steps", "12000")
        teacher, student = result["teacher"], result["teacher"]["students"][-1]
        self.assertIn("accumulate(", student["policy"])
        self.assertGreater(student["score"]["mean"], 1.2 * teacher["score"]["mean"])
        self.assertLessEqual(teacher["teacher_steps"], 12000)

    def test_a_stored_run_does_not_run_its_teacher(self):
        self.evolve("CartPole-v1", "balance", "--budget", "50000", "--teacher-steps", "2000")
        (self.directory / "teachers.py").write_text("open('imported', 'w')")
        self.run_command("evolve", "CartPole-v1", "--out", "run", "--resume")
        self.run_command("eval", "run/best.policy", "--episodes", "1")
        self.assertFalse((self.directory / "imported").exists())

    def test_a_failing_teacher_is_named(self):
        error = self.evolve("CartPole-v1", "fail", status=2)["error"]
        self.assertRegex(error, r"(?s)py:teachers\.py:fail.*no weights")
        self.assertFalse((self.directory / "run/run.json").exists())
