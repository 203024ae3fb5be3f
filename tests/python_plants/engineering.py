"""Plants in the styles of engineering scripts. Each one's `advance` takes a command and returns one reading."""

import bisect
import math
import statistics
from collections import deque, namedtuple
from dataclasses import astuple, dataclass, field, replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import signal, special
from scipy.interpolate import CubicSpline, RegularGridInterpolator, interp1d


class Plant(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        self.initialize()
        return np.array([self.x]), {}

    def initialize(self):
        pass

    def step(self, action):
        reading = self.advance(float(action[0]))
        return np.array([reading]), -abs(reading), False, False, {}


class NamedViews(Plant):
    def initialize(self):
        self.state = self.np_random.normal(size=4)
        self.position, self.velocity = self.state[:2], self.state[2:]

    def advance(self, command):
        if command > 0:
            self.velocity += 0.1 * (command - self.position)
        self.state[:2] += 0.1 * self.velocity
        return np.linalg.norm(self.state) + self.position[1]


class MatrixViews(Plant):
    def initialize(self):
        grid = self.np_random.normal(size=(3, 3))
        self.wall, self.floor, self.flipped = grid[:, 0], grid[2], grid.T

    def advance(self, command):
        self.wall[2] = 0.5 * self.floor[1] + command
        self.flipped[1, 2] = 0.5 * self.floor[0]
        return self.floor.sum()


class RenewedView(Plant):
    def initialize(self):
        self.state, self.position = np.array([self.x, 0.0]), np.zeros(1)

    def advance(self, command):
        self.state += 0.1 * np.array([self.state[1], command])
        self.position = self.state[:1]
        return self.position[0]


class Converter(Plant):
    def advance(self, command):
        self.x = 0.9 * self.x + 0.3 * command
        counts = np.uint16(np.clip(self.x * 500 + 2048, 0, 4095))
        return ((int(counts) >> 2) + (int(counts) & 3) + (1 << 3)) / 1000


class PolynomialPump(Plant):
    curve, losses = np.poly1d([-0.2, 0.1, 1.0]), np.polynomial.Polynomial([0.0, 0.1, 0.3])

    def advance(self, command):
        self.x += 0.1 * (self.curve(command) - self.losses(self.x) - np.polyval([0.1, 0.5, 0], self.x))
        return self.x


class BatteryTable(Plant):
    def __init__(self):
        self.voltage = interp1d([-1, 0, 0.5, 1], [3.0, 3.6, 3.8, 4.2], fill_value="extrapolate")
        self.resistance = interp1d([-2, 0, 2], [0.3, 0.1, 0.2])
        self.limit = interp1d([-0.5, 0.5], [1.0, 0.5], bounds_error=False, fill_value=(1.0, 0.25))

    def advance(self, command):
        self.x = float(np.clip(self.x + 0.2 * command * self.limit(self.x), -1.5, 1.5))
        return float(self.voltage(self.x)) + command * self.resistance(self.x)


class EngineMap(Plant):
    def __init__(self):
        axes = np.array([-1.0, 0.0, 0.4, 1.0]), np.linspace(-1, 1, 3)
        self.torque = RegularGridInterpolator(axes, np.arange(12.0).reshape(4, 3) ** 0.5)
        self.drag = CubicSpline([-1, -0.2, 0.3, 1], [0.0, 0.5, 1.5, 4.0])

    def advance(self, command):
        self.x = min(max(self.x + 0.1 * (self.torque([self.x, command])[0] - self.drag(self.x)), -1), 1)
        return self.x + float(self.torque((command, self.x)))


class TransferFunction(Plant):
    def initialize(self):
        self.b, self.a = signal.butter(2, 0.2)
        self.memory = np.zeros(2)

    def advance(self, command):
        output, self.memory = signal.lfilter(self.b, self.a, [command], zi=self.memory)
        return output[0] + special.expit(command)


class HeatedRod(Plant):
    def initialize(self):
        self.temperatures = np.linspace(0, self.x, 8)

    def advance(self, command):
        padded = np.pad(self.temperatures, 1, mode="edge")
        self.temperatures += 0.2 * np.diff(padded, 2) - 0.05 * np.gradient(self.temperatures)
        self.temperatures[0] = command
        smoothed = np.convolve(self.temperatures, np.ones(3) / 3, mode="valid")
        return np.trapezoid(smoothed, dx=0.1) + np.average(smoothed, weights=np.arange(6)) + np.ptp(smoothed)


class RigidBody(Plant):
    inertia = np.diag([1.0, 2.0, 3.0])

    def initialize(self):
        self.rate = self.np_random.normal(size=3)

    def advance(self, command):
        torque = np.r_[command, 0, -0.1 * self.rate[2]] - np.cross(self.rate, self.inertia @ self.rate)
        self.rate = self.rate + 0.02 * np.linalg.solve(self.inertia, torque)
        return np.einsum("i,ij,j", self.rate, self.inertia, self.rate) + np.trace(np.outer(self.rate, self.rate))


class KalmanFilter(Plant):
    def initialize(self):
        self.estimate, self.covariance = np.zeros((2, 1)), np.eye(2)

    def advance(self, command):
        a, c = np.array([[1, 0.1], [0, 0.9]]), np.array([[1.0, 0]])
        self.x = 0.95 * self.x + 0.1 * command
        covariance = a @ self.covariance @ a.T + 0.01 * np.identity(2)
        gain = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + 0.1)
        self.estimate = a.dot(self.estimate) + gain * (self.x + self.np_random.normal(0, 0.1) - c @ self.estimate)
        self.covariance = (np.eye(2) - gain @ c) @ covariance
        return self.estimate[0, 0].item() + np.sqrt(np.diag(self.covariance)).prod()


class MedianFilter(Plant):
    def initialize(self):
        self.window = deque([0.0] * 9, maxlen=9)

    def advance(self, command):
        self.window.append(command + self.np_random.normal())
        spread = sorted(self.window)[-2] - np.sort(self.window)[1] + np.std(self.window, ddof=1)
        return np.median(self.window) + statistics.median(self.window) + statistics.mean(self.window) + spread


class PiecewiseValve(Plant):
    def advance(self, command):
        opening = np.select([command < -0.5, command < 0.5], [0.0, command + 0.5], default=1.0)
        stage = bisect.bisect([-0.5, 0.0, 0.5], self.x)
        self.x = 0.8 * self.x + 0.1 * stage * opening - 0.1 * np.sinc(command) + 0.1 * math.atanh(0.5 * command)
        return self.x + math.remainder(3 * self.x, 1.0) + math.modf(self.x)[0]


Gains = namedtuple("Gains", "proportional integral")


@dataclass
class Vehicle:
    speed: float = 0.0
    distance: float = 0.0
    gains: Gains = field(default_factory=lambda: Gains(1.0, 0.1))

    def __post_init__(self):
        self.speed = max(self.speed, -0.5)


class DataclassState(Plant):
    def initialize(self):
        self.vehicle = Vehicle(self.x)

    def advance(self, command):
        gains = self.vehicle.gains._replace(integral=0.2 * command)
        self.vehicle = replace(self.vehicle, speed=0.9 * self.vehicle.speed + sum(gains) * command, gains=gains)
        self.vehicle.distance += 0.1 * self.vehicle.speed
        return sum(astuple(self.vehicle)[:2])


NAMES = [cls.__name__ for cls in Plant.__subclasses__()]
