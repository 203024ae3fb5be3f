"""Speed control of gym-electric-motor's `Cont-SC-PermExDc-v0`, against a load torque that is not measured.

All values are fractions of their limits. A current past its limit trips the drive, which is the worst outcome.
"""

from typing import ClassVar

import gym_electric_motor as gem
import gymnasium
import numpy as np
from gym_electric_motor.physical_systems import MechanicalLoad
from gym_electric_motor.reference_generators import ConstReferenceGenerator


class ConstantTorqueLoad(MechanicalLoad):
    torque = 0.0

    def mechanical_ode(self, t, mechanical_state, torque):
        return np.array([(torque - self.torque) / self.j_total])


class Drive(gymnasium.Env):
    metadata: ClassVar = {
        "render_modes": [],
        "input_names": ["omega", "current", "reference"],
        "action_names": ["duty"],
    }

    def __init__(self):
        self.load = ConstantTorqueLoad(j_load=1e-4)
        self.motor = gem.make(
            "Cont-SC-PermExDc-v0",
            load=self.load,
            reference_generator=ConstReferenceGenerator("omega", 0.0),
            state_filter=["omega", "i"],
            visualization=(),
            calc_jacobian=False,
            disable_env_checker=True,
        ).unwrapped
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reference, self.load.torque = self.np_random.uniform([-0.08, -12], [0.08, 12]).tolist()
        (state, _), _ = self.motor.reset(seed=0)
        return np.append(state, self.reference), {}

    def step(self, action):
        (state, _), _, is_tripped, _, _ = self.motor.step(action)
        reward = -10 * abs(self.reference - state[0]) - 1000 * is_tripped
        return np.append(state, self.reference), reward, bool(is_tripped), False, {}


class Cascade:
    """A PI speed loop with conditional integration, a limited current reference, and a PI current loop with back-EMF
    feed-forward. Tuned by differential evolution, with no trip allowed."""

    SETTINGS = (1910, 429, 0.998, 0.634, 0.0555, 1.08)

    def __init__(self):
        self.reset()

    def reset(self):
        self.speed_integral = self.current_integral = 0.0

    def __call__(self, observation):
        omega, current, reference = observation
        speed_gain, speed_rate, limit, current_gain, current_rate, feed_forward = self.SETTINGS
        demand = speed_gain * (reference - omega) + self.speed_integral
        self.speed_integral += speed_rate * (reference - omega) * (abs(demand) < limit)
        error = np.clip(demand, -limit, limit) - current
        self.current_integral += current_rate * error
        return np.clip([current_gain * error + self.current_integral + feed_forward * omega], -1, 1)


gymnasium.register("Drive-v0", Drive, max_episode_steps=500)
