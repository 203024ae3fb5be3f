"""Plants in the styles that engineers write, all of which the tracer must accept."""

import copy
import enum
import logging
import math
import random
from collections import deque
from dataclasses import dataclass, field, replace
from math import exp
from typing import ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

logger = logging.getLogger(__name__)


def build_box(size, bound=np.inf):
    return spaces.Box(-bound, bound, (size,), np.float32)


class StateSpace(gym.Env):
    """Matrix products, correlated noise, a quadratic cost, and an array that is updated in place."""

    observation_space, action_space = build_box(2), build_box(2, 1)
    B = np.array([[0, 0], [0.1, 0], [0, 0.2]])

    def __init__(self):
        self.C, self.Q = np.eye(3)[:2], np.diag([1, 0.1, 0.5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.A = np.array([[1, 0.1, 0], [-0.1 * self.np_random.uniform(1, 2), 0.98, 0.1], [0, 0, 0.9]])
        self.x = self.np_random.normal(size=3)
        return self.C @ self.x, {}

    def step(self, action):
        u = np.clip(action, self.action_space.low, self.action_space.high)
        self.x[:] = self.A @ self.x + self.B.dot(u)
        self.x[1:] += self.np_random.multivariate_normal([0, 0], [[1e-4, 5e-5], [5e-5, 2e-4]])
        cost = self.x.T @ self.Q @ self.x + 0.01 * np.sum(u**2)
        return (self.C @ self.x).astype(np.float32), -cost.item(), bool(np.linalg.norm(self.x) > 4), False, {}


class Mode(enum.Enum):
    IDLE, HEATING, LOCKED = range(3)


class Thermostat(gym.Env):
    """A state machine of enums and strings, a clock in seconds, `None` until first use, and a Dict observation."""

    observation_space = spaces.Dict(temp=build_box(1), mode=spaces.Discrete(3))
    action_space = spaces.Discrete(2)
    TARIFFS: ClassVar = {"day": 0.3, "night": 0.1}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temp, self.mode, self.time, self.switched_at = self.np_random.uniform(15, 22), Mode.IDLE, 0, None
        self.period = "night"
        return self.observe(), {}

    def observe(self):
        return {"temp": np.array([round(self.temp, 1)], np.float32), "mode": self.mode.value}

    def step(self, action):
        assert self.action_space.contains(action), f"invalid action {action!r}"
        match self.mode:
            case Mode.IDLE if action == 1:
                self.mode = Mode.HEATING
            case Mode.HEATING if not action:
                self.mode, self.switched_at = Mode.LOCKED, self.time
            case Mode.LOCKED:
                if self.switched_at is not None and self.time - self.switched_at > 0.25:
                    self.mode = Mode.IDLE
        self.time += 0.1
        self.period = "day" if 1.0 <= self.time < 3.0 else "night"
        power = 2.0 if self.mode is Mode.HEATING else 0.0
        self.temp += 0.1 * (power - 0.1 * (self.temp - 10))
        logger.debug("temp %.2f", self.temp)
        return self.observe(), -abs(self.temp - 21) - self.TARIFFS[self.period] * power, False, self.time >= 5.0, {}


@dataclass
class Motor:
    resistance: float
    current: float = 0.0
    speed: float = 0.0

    @property
    def torque(self):
        return 0.05 * self.current

    def advance(self, volts, load, dt):
        self.current += dt * (volts - self.resistance * self.current - 0.05 * self.speed) / 0.01
        self.speed += dt * (self.torque - load - math.copysign(0.002, self.speed)) / 1e-3


@dataclass(slots=True)
class Filter:
    value: float | None = None
    samples: deque = field(default_factory=lambda: deque(maxlen=4))

    def __call__(self, sample):
        self.samples.append(sample)
        mean = sum(self.samples) / len(self.samples)
        self.value = mean if self.value is None else 0.7 * self.value + 0.3 * mean
        return self.value


class Drive(gym.Env):
    """Nested objects, substeps, a deque that fills up, a private attribute and the global generators."""

    metadata: ClassVar = {"uses_global_generators": True}
    observation_space, action_space = build_box(2), build_box(1, 12)

    def reset(self, *, seed=None, options=None):
        self.motor, self.filter = Motor(random.uniform(0.8, 1.2)), Filter()
        self.__target = np.random.uniform(20, 60)
        return np.float32([0, self.__target]), {}

    def step(self, action):
        (volts,) = action
        load = 0.01 + 0.02 * (np.random.rand() < 0.1) + random.choice([0, 0.001, 0.004])
        for _ in range(5):
            self.motor.advance(volts, load, 1e-3)
        measured = self.filter(self.motor.speed + random.gauss(0, 0.1))
        return np.float32([measured, self.__target]), -((self.motor.speed - self.__target) ** 2), False, False, {}


class Pipeline(gym.Env):
    """Delay lines of per-episode lengths: a deque, a rolled array, a ring buffer, and a list that fills up."""

    observation_space, action_space = build_box(4), build_box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        first, second, third, self.lag = self.np_random.integers(2, 7, 4)
        self.queue = deque([0.0] * first, maxlen=int(first))
        self.rolled, self.ring, self.head, self.pending = np.zeros(second), np.zeros(third), 0, []
        return np.zeros(4, np.float32), {}

    def step(self, action):
        first = self.queue[0]
        self.queue.append(action[0])
        self.rolled = np.roll(self.rolled, 1)
        second, self.rolled[0] = self.rolled[0], first
        third, self.ring[self.head] = self.ring[self.head], second
        self.head = (self.head + 1) % len(self.ring)
        self.pending.append(third)
        fourth = self.pending.pop(0) if len(self.pending) > self.lag else 0.0
        return np.array([first, second, third, fourth], dtype=np.float32), -abs(fourth - 0.5), False, False, {}


class Logged(gym.Env):
    """Logs that grow at each step, one of which is also the delay line."""

    observation_space, action_space = build_box(2), build_box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.delay = 0.0, int(self.np_random.integers(1, 5))
        self.commands, self.events, self.history = [], [], {"level": []}
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.commands.append(float(action[0]))
        inflow = self.commands[-self.delay] if len(self.commands) >= self.delay else 0
        self.level += 0.2 * (inflow - self.level)
        self.history["level"].append(self.level)
        if self.level > 0.5:
            self.events.append({"text": f"high level {self.level:.2f}", "step": len(self.commands)})
        return np.float32([self.level, np.mean(self.history["level"][-3:])]), -abs(self.level - 0.4), False, False, {}


PRICES = 0.2 + 0.1 * np.sin(np.arange(500) / 4)


class Storage(gym.Env):
    """A shared table read from a random start, a forecast window, a table of rows, and interpolation."""

    observation_space, action_space = build_box(6), spaces.Discrete(3)
    POWERS: ClassVar = {0: -1.0, 1: 0.0, 2: 0.8}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.step_count, self.charge = self.np_random.integers(400), 0, 0.5
        self.weather = self.np_random.random((100, 2))
        return self.observe(), {}

    def observe(self):
        hour = self.start + self.step_count
        return np.concatenate([[self.charge], PRICES[hour : hour + 3], self.weather[self.step_count]])

    def step(self, action):
        power = self.POWERS[int(action)] + 0.2 * self.weather[self.step_count, 0]
        efficiency = np.interp(self.charge, [0, 0.2, 0.8, 1], [0.8, 0.95, 0.95, 0.7])
        self.charge = float(np.clip(self.charge + 0.1 * power * (efficiency if power > 0 else 1 / efficiency), 0, 1))
        reward = -power * PRICES[self.start + self.step_count]
        self.step_count += 1
        return self.observe(), reward, False, False, {"charge": self.charge}


class Arm(gym.Env):
    """A mass matrix, Runge-Kutta with a nested function, masks, and angles wrapped by loops."""

    observation_space, action_space = build_box(6), build_box(2, 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.append(self.np_random.uniform(-3, 3, 2), [0, 0])
        return self.observe(), {}

    def observe(self):
        return np.hstack([np.cos(self.state[:2]), np.sin(self.state[:2]), self.state[2:]])

    def step(self, action):
        def compute_rates(state, damping=0.3):
            coupling = 0.4 * np.cos(state[1])
            mass = np.array([[1.5 + 2 * coupling, 0.5 + coupling], [0.5 + coupling, 0.9]])
            return np.r_[state[2:], np.linalg.solve(mass, action - damping * state[2:])]

        state = self.state + 0.1 * compute_rates(self.state + 0.05 * compute_rates(self.state))
        speeds = state[2:]
        speeds[speeds > 3] = 3
        speeds[:] = np.where(speeds < -3, -3, speeds)
        for joint in range(2):
            while abs(state[joint]) > math.pi:
                state[joint] -= 2 * math.pi * np.sign(state[joint])
        self.state = state
        return self.observe(), -np.abs(state[:2]).max(), False, False, {}


class Inventory(gym.Env):
    """Integers, several discrete distributions, a loop of a varying count, and a MultiDiscrete action."""

    observation_space, action_space = spaces.MultiDiscrete([31, 31]), spaces.MultiDiscrete([3, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.rate = np.array([10, 10]), self.np_random.uniform(1, 2)
        return self.stock.copy(), {}

    def step(self, action):
        rng = self.np_random
        demand = np.array([rng.poisson(self.rate), rng.binomial(3, 0.4) + rng.choice(2, p=[0.8, 0.2])])
        sold = np.minimum(self.stock, demand)
        self.stock = np.minimum(self.stock - sold + action, 30)
        cost = rng.exponential(0.1) + rng.gamma(2.0, 0.1) + rng.integers(0, 3)
        for truck in range(action[1]):
            cost += 0.5**truck
        shortage_count = sum(1 for have, need in zip(sold, demand, strict=True) if have < need)
        return self.stock.copy(), sold.sum() - cost - shortage_count, False, False, {}


class Pose(NamedTuple):
    x: float
    y: float
    heading: float


@dataclass(frozen=True)
class Progress:
    waypoint: int = 0
    distance: float = 0.0


class Rover(gym.Env):
    """Immutable states, early returns, a search with `break`, and a Dict action."""

    observation_space = spaces.Tuple([build_box(3), spaces.Discrete(4)])
    action_space = spaces.Dict(speed=spaces.Box(0, 1, ()), steering=build_box(1, 1))
    WAYPOINTS = ((1, 0), (2, 0.5), (3, 0), (9, 9))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pose, self.progress = Pose(0.0, 0.0, self.np_random.normal(0, 0.2)), Progress()
        self.obstacles = [tuple(point) for point in self.np_random.uniform(-3, 3, (4, 2))]
        return (np.array(self.pose), 0), {}

    def step(self, action):
        x, y, heading = self.pose
        stride = 0.3 * float(action["speed"])
        self.pose = self.pose._replace(x=x + stride * math.cos(heading), y=y + stride * math.sin(heading))
        self.pose = Pose(*self.pose[:2], heading + 0.2 * action["steering"].item())
        self.progress = replace(self.progress, distance=self.progress.distance + stride)
        for obstacle in self.obstacles:
            if math.hypot(x - obstacle[0], y - obstacle[1]) < 0.3:
                break
        else:
            target = self.WAYPOINTS[self.progress.waypoint]
            if (distance := math.dist((x, y), target)) < 0.6 and self.progress.waypoint < 3:
                self.progress = Progress(self.progress.waypoint + 1, self.progress.distance)
                return (np.array(self.pose), self.progress.waypoint), 10, False, False, {}
            return (np.array(self.pose), self.progress.waypoint), -distance, False, False, {}
        return (np.array(self.pose), self.progress.waypoint), -50, True, False, {"distance": self.progress.distance}


class Neutralizer(gym.Env):
    """Newton's method, a median filter, its own generator, and a handler that guards a division."""

    observation_space, action_space = build_box(1), build_box(1, 1)

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.RandomState(seed % 2**32)
        self.state = {"excess": self.rng.uniform(-1, 1), "readings": [0.0] * 3}
        return np.zeros(1), {}

    def step(self, action):
        previous = copy.deepcopy(self.state)
        self.state["excess"] += 0.2 * (action[0] - self.state["excess"]) + 0.01 * self.rng.randn()
        root = 0.0
        while abs(residual := root**3 + root - self.state["excess"]) > 1e-3:
            root -= residual / (3 * root**2 + 1)
        self.state["readings"] = [*self.state["readings"][1:], root]
        try:
            gain = 1 / (1 + exp(previous["excess"]))
        except OverflowError:
            gain = 0.0
        if not -5 < root < 5:
            raise ValueError(f"the solver diverged at {root}")
        return np.array([sorted(self.state["readings"])[1]]), -gain * root**2, False, False, {}


class Aliased(gym.Env):
    """Arrays that are the same object on one path only, and an attribute that the first step creates."""

    observation_space, action_space = build_box(4), spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.right = self.np_random.normal(size=2), np.zeros(2)
        if hasattr(self, "last_action"):
            del self.last_action
        return np.append(self.left, self.right), {}

    def step(self, action):
        side = self.left if action[0] else self.right
        side += 0.1
        if action[1]:
            self.left *= 0.5
        change = np.abs(action - getattr(self, "last_action", action)).sum()
        self.last_action = action.copy()
        return np.append(self.left, self.right), -side[0] - change, False, False, {}


class Switches(gym.Env):
    """Forty independent branches, which have 2^40 paths."""

    observation_space, action_space = build_box(1), build_box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = self.np_random.normal(size=40).tolist()
        return np.zeros(1), {}

    def step(self, action):
        reward = 0
        for index, level in enumerate(self.levels):
            if level > action[0]:
                self.levels[index] -= 0.1
                continue
            reward += 1
        return np.array([self.levels[0]]), reward, False, False, {}


def make_wrapped_pendulum():
    env = wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1)
    env = wrappers.ClipReward(wrappers.TransformReward(env, lambda reward: 0.1 * reward), -1, 0)
    env = wrappers.TimeAwareObservation(wrappers.ClipAction(env))
    return wrappers.RecordEpisodeStatistics(wrappers.FrameStackObservation(env, 3))


def make_wrapped_thermostat():
    env = wrappers.StickyAction(wrappers.FlattenObservation(Thermostat()), 0.25)
    return wrappers.DelayObservation(wrappers.DtypeObservation(env, np.float64), 2)


NAMES = [
    *(cls.__name__ for cls in list(globals().values()) if isinstance(cls, type) and issubclass(cls, gym.Env)),
    "make_wrapped_pendulum",
    "make_wrapped_thermostat",
]
