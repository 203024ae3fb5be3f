"""Variants of one heater, each of which relies on or violates a part of Gymnasium's contract."""

import os
import time
import uuid
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

STEP_LIMIT = 12


class Heater(gymnasium.Env):
    observation_space = spaces.Box(-20, 20, (1,))
    action_space = spaces.Discrete(2)

    def get_observation(self):
        return np.float32([self.error])

    def get_power(self, action):
        return action - 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.step_count = self.np_random.uniform(-3, 3), 0
        return self.get_observation(), {}

    def step(self, action):
        self.error = min(max(self.error + float(self.get_power(action)), -20), 20)
        self.step_count += 1
        return self.get_observation(), -abs(self.error), False, False, {}


class Pendulum(Heater):
    """Has the name of one of Gymnasium's ids."""


class Scheduled(Heater):
    """Pays for staying alive, and has no data past its step limit."""

    REWARDS = (1.0,) * STEP_LIMIT

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, self.REWARDS[self.step_count - 1], abs(self.error) > 4, False, {}


class TruncationBonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward + 100 * truncated, terminated, truncated, info


class DoubleRate(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class HalfRate(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.result = None
        return self.env.reset(**arguments)

    def step(self, action):
        if self.result:
            result, self.result = self.result, None
            return result
        self.result = self.env.step(action)
        return self.result[0], 0.0, False, False, {}


def make_limited(wrapper="TruncationBonus"):
    return globals()[wrapper](wrappers.TimeLimit(Heater(), STEP_LIMIT))


def make_nested_limits():
    return wrappers.TimeLimit(wrappers.TimeLimit(Heater(), 5), 9)


class TwoSensors(Heater):
    observation_space = spaces.Dict({"room": spaces.Box(-20, 20, (1,)), "outdoor": spaces.Box(0, 9, (1,))})

    def __init__(self, names=("room", "outdoor")):
        self.metadata = {"input_names": names}

    def get_observation(self):
        return {"room": np.float32([self.error]), "outdoor": np.float32([4])}


def make_flattened():
    return wrappers.FlattenObservation(TwoSensors())


class UnicodeKeys(Heater):
    observation_space = spaces.Dict([(key, Heater.observation_space) for key in ["Δt", "température", "a b", "a-b"]])

    def get_observation(self):
        return dict.fromkeys(self.observation_space, np.float32([self.error]))


class Dimmer(Heater):
    """Raises on an action outside its space, unless its dtype is an integer."""

    def __init__(self, bound=0.3, dtype="float64"):
        self.action_space = spaces.Box(-bound, bound, (1,), dtype)

    def get_power(self, action):
        assert action.dtype.kind == "i" or self.action_space.contains(action), action
        return action[0]


def make_clipped():
    return wrappers.RecordEpisodeStatistics(wrappers.ClipAction(Dimmer(0.5)))


class Fuse(Dimmer):
    """Every action above a thousandth of the range terminates the episode in the same way."""

    def step(self, action):
        return self.get_observation(), *((-1.0, True) if abs(action[0]) > 3e-4 else (0.0, False)), False, {}


class Masked(Heater):
    def __init__(self, source="info", on_seed=None, is_advisory=False):
        self.source, self.on_seed, self.metadata = source, on_seed, {"action_mask_is_advisory": is_advisory}
        if source == "method":
            self.action_masks = self.get_mask

    def get_mask(self):
        return np.array([True, self.step_count < 3 or self.on_seed not in (None, self.np_random_seed)])

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.get_mask()} if self.source == "info" else {}


class WrongObservation(Heater):
    CASES: ClassVar = {
        "none": (Heater.observation_space, [0], None),
        "text": (Heater.observation_space, [0], ["1.5"]),
        "state": (spaces.Discrete(3), 0, 3),
        "member": (spaces.Dict(mode=spaces.Discrete(2)), {"mode": 0}, {"mode": -1}),
        "key": (spaces.Dict(mode=spaces.Discrete(2)), {"mode": 0}, {"mood": 0}),
    }

    def __init__(self, case, is_final=False):
        self.observation_space, self.valid, self.invalid = self.CASES[case]
        self.is_final = is_final

    def get_observation(self):
        return self.valid if self.step_count < 4 else self.invalid

    def step(self, action):
        return super().step(action)[0], 1.0, self.is_final and self.step_count == 4, False, {}


class NarrowBounds(Heater):
    observation_space = spaces.Box(0, 1, (1,))


class RequiredKeywords(Heater):
    def reset(self, *, seed, options):
        return super().reset(seed=seed, options=options)


class NoSeed(Heater):
    def reset(self, options=None):
        return super().reset()


class RunningOffset(Heater):
    """A running normalization that is no wrapper of Gymnasium's."""

    offset = 0.0

    def get_observation(self):
        self.offset += 0.01 * (self.error - self.offset)
        return np.float32([self.error - self.offset])


def make_normalized(wrapper):
    return getattr(wrappers, wrapper)(Heater())


class ExternalSolver(Heater):
    """Passes its state through a file: within one step, or from one step to the next by means that no hook sees."""

    def __init__(self, is_private=False, is_persistent=False):
        self.path, self.is_persistent = Path(f"state-{os.getpid() * is_private}"), is_persistent

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        if self.is_persistent:
            self.save_link()
        return result

    def save_link(self):
        self.path.unlink(missing_ok=True)
        self.path.symlink_to(repr(self.error))

    def step(self, action):
        if not self.is_persistent:
            self.path.write_text(repr(self.error))
        self.error = float(os.readlink(self.path) if self.is_persistent else self.path.read_text())
        result = super().step(action)
        if self.is_persistent:
            self.save_link()
        return result


class Licensed(Heater):
    """Holds a file under ./licences until its slow `close`."""

    def __init__(self, close_seconds=0.25, fault=None):
        self.close_seconds, self.fault, self.path = close_seconds, fault, Path("licences", uuid.uuid4().hex)
        self.path.parent.mkdir(exist_ok=True)
        self.path.touch()

    def step(self, action):
        if self.np_random_seed == 7 and self.fault == "raises":
            raise RuntimeError("element burnt out")
        if self.np_random_seed == 7 and self.fault == "blocks":
            Path("blocked").touch()
            time.sleep(600)
        return super().step(action)

    def close(self):
        time.sleep(self.close_seconds)
        self.path.unlink()


gymnasium.register("Heater-v0", Heater, max_episode_steps=STEP_LIMIT)
gymnasium.register("Scheduled-v0", Scheduled, max_episode_steps=STEP_LIMIT)
