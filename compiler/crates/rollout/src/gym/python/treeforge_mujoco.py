"""Names for the inputs and outputs of a MuJoCo plant, from the joints and actuators of its model."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from treeforge_names import build_name
from treeforge_spaces import Signal

SAMPLE_COUNT = 4
QUATERNION, ANGULAR_VELOCITY = ["qw", "qx", "qy", "qz"], ["wx", "wy", "wz"]
# The suffixes of a joint's entries in `qpos` and in `qvel`, by its `mjtJoint`: free, ball, slide and hinge.
JOINT_SUFFIXES = [
    (["x", "y", "z", *QUATERNION], ["vx", "vy", "vz", *ANGULAR_VELOCITY]),
    (QUATERNION, ANGULAR_VELOCITY),
    (["position"], ["velocity"]),
    (["angle"], ["velocity"]),
]


def is_mujoco_plant(env: Any) -> bool:
    return isinstance(env.unwrapped, getattr(sys.modules.get("gymnasium.envs.mujoco.mujoco_env"), "MujocoEnv", ()))


def get_joint_name(model: Any, index: int) -> str:
    return build_name("", model.joint(index).name.removesuffix("_joint") or f"joint_{index}", "joint_")


def iterate_coordinates(model: Any, data: Any) -> Iterator[tuple[str, float]]:
    """Each quantity that an observation commonly holds, with its name."""
    for index in range(model.njnt):
        name, (position_suffixes, velocity_suffixes) = (
            get_joint_name(model, index),
            JOINT_SUFFIXES[model.jnt_type[index]],
        )
        positions, velocities = data.joint(index).qpos, data.joint(index).qvel
        yield from zip((f"{name}_{suffix}" for suffix in position_suffixes), positions, strict=True)
        yield from zip((f"{name}_{suffix}" for suffix in velocity_suffixes), velocities, strict=True)
        if position_suffixes == ["angle"]:
            yield from [(f"{name}_sin", np.sin(positions[0])), (f"{name}_cos", np.cos(positions[0]))]


def name_inputs(env: Any, inputs: list[Signal]) -> list[Signal]:
    """An input is named only if it equals a coordinate after several resets, so no wrapper can make a name wrong."""
    observations, samples = [], []
    for seed in range(SAMPLE_COUNT):
        observations.append(np.ravel(env.reset(seed=seed, options=None)[0]))
        samples.append(dict(iterate_coordinates(env.unwrapped.model, env.unwrapped.data)))
    coordinates = {name: np.array([sample[name] for sample in samples], np.float32) for name in samples[0]}
    names = {values.tobytes(): name for name, values in reversed(coordinates.items()) if np.ptp(values)}
    columns = np.array(observations, np.float32).T
    return [
        signal._replace(name=names.get(column.tobytes(), signal.name))
        for signal, column in zip(inputs, columns, strict=True)
    ]


def get_actuator_name(model: Any, index: int) -> str:
    actuator = model.actuator(index)
    if actuator.name or actuator.trntype[0] != sys.modules["mujoco"].mjtTrn.mjTRN_JOINT:
        return build_name("", actuator.name or f"u{index}", "u")
    return get_joint_name(model, actuator.trnid[0])


def apply_model_names(env: Any, inputs: list[Signal], outputs: list[Signal]) -> tuple[list[Signal], list[Signal]]:
    """`inputs` and `outputs`, renamed if `env` is one of Gymnasium's MuJoCo environments or is built like them."""
    if not is_mujoco_plant(env):
        return inputs, outputs
    if env.observation_space.shape == (len(inputs),):
        inputs = name_inputs(env, inputs)
    model = env.unwrapped.model
    if env.action_space is env.unwrapped.action_space and len(outputs) == model.nu:
        names = (f"{get_actuator_name(model, index)}_control" for index in range(model.nu))
        outputs = [signal._replace(name=name) for signal, name in zip(outputs, names, strict=True)]
    return inputs, outputs
