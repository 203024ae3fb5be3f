"""The teachers of `imitation.py`."""

import math
import os

import numpy as np

LINK_LENGTHS = (0.1, 0.11)
# The proportional and derivative gain of each joint, tuned by Nelder-Mead on the mean return.
GAINS = ((0.31, 0.054), (0.27, 0.048))


def control_reacher(observation):
    """PD control of both joints of Reacher-v5, towards the nearer solution of the inverse kinematics."""
    cos_shoulder, cos_elbow, sin_shoulder, sin_elbow, x, y, *speeds = observation[:8].tolist()
    shoulder, elbow = math.atan2(sin_shoulder, cos_shoulder), math.atan2(sin_elbow, cos_elbow)
    upper, lower = LINK_LENGTHS
    bend = math.acos(min(max((x * x + y * y - upper**2 - lower**2) / (2 * upper * lower), -0.99), 1))

    def compute_errors(target_elbow):
        offset = math.atan2(lower * math.sin(target_elbow), upper + lower * math.cos(target_elbow))
        return math.remainder(math.atan2(y, x) - offset - shoulder, math.tau), target_elbow - elbow

    errors = min(compute_errors(bend), compute_errors(-bend), key=lambda pair: math.hypot(*pair))
    return [kp * error - kd * speed for (kp, kd), error, speed in zip(GAINS, errors, speeds, strict=True)]


class LanderNetwork:
    """The greedy action of the network in $LANDER_WEIGHTS. It starts far faster in NumPy than in PyTorch."""

    def __init__(self):
        with np.load(os.environ["LANDER_WEIGHTS"]) as arrays:
            self.layers = [(arrays[f"arr_{index}"], arrays[f"arr_{index + 1}"]) for index in (0, 2, 4)]

    def reset(self):
        """With this method, one instance serves all episodes."""

    def __call__(self, observation):
        *hidden_layers, (last_weights, last_biases) = self.layers
        for weights, biases in hidden_layers:
            observation = np.tanh(weights @ observation + biases)
        return int((last_weights @ observation + last_biases).argmax())
