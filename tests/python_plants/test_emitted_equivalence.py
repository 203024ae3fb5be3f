"""On random policies and plants, `eval` equals the return of the emitted Python in Gymnasium."""

import itertools
import random
import runpy

import generated
import numpy as np
from gymnasium import spaces
from support import Case

CASE_COUNT = 24
EPISODE_COUNT = 12


def list_leaves(space):
    return [space[key] for key in space] if isinstance(space, spaces.Dict) else [space]


def build_action(space, numbers):
    if isinstance(space, spaces.Dict):
        return {key: build_action(space[key], numbers) for key in space}
    return np.array(list(itertools.islice(numbers, int(np.prod(space.shape)))), space.dtype).reshape(space.shape)


def list_value_ranges(space):
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * space.n
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    return [range(start, start + count) for start, count in zip(np.ravel(space.start), counts, strict=True)]


def draw_sum(rng, inputs):
    # Multiples of a quarter make ties in rounding common.
    terms = [f"{rng.choice([0.25, 0.5, 1.5, 2.3])}*{name}" for name in rng.sample(inputs, min(len(inputs), 2))]
    return rng.choice([" + ", " - "]).join(terms)


def draw_tree(rng, inputs, draw_leaf, depth=2):
    if depth == 0:
        return draw_leaf()
    then_branch, else_branch = (draw_tree(rng, inputs, draw_leaf, rng.randrange(depth)) for _ in range(2))
    condition = f"{draw_sum(rng, inputs)} {rng.choice(['<', '<=', '>', '>='])} {rng.choice([0, 0.5, -0.3])}"
    return f"if {condition} {{ {then_branch} }} else {{ {else_branch} }}"


def draw_output_declaration(rng, name, is_integer):
    """A range that is narrower or wider than the plant's, whose ends lie within 3 of zero."""
    low, high = rng.choice([(0, 1), (-1, 0), (-2, 2), (-6, 5)])
    if is_integer or rng.random() < 0.25:
        return f"{name} in [{low}, {high}] integer"
    return f"{name} in [{low * 0.6:.1f}, {high * 0.6:.1f}]"


def draw_policy(rng, env):
    inputs = [f"i{index}" for index in range(spaces.flatdim(env.observation_space))]
    leaves = list_leaves(env.action_space)
    if isinstance(leaves[0], spaces.Box):
        kinds = [leaf.dtype.kind for leaf in leaves for _ in range(leaf.low.size)]
        names = [f"o{index}" for index in range(len(kinds))]
        declarations = [draw_output_declaration(rng, f"o{index}", kind != "f") for index, kind in enumerate(kinds)]
        controls = f"outputs {', '.join(declarations)}"
        tree = draw_tree(rng, inputs, lambda: ", ".join(f"{name} = {draw_sum(rng, inputs)} + 0.5" for name in names))
    else:
        combinations = itertools.product(*(values for leaf in leaves for values in list_value_ranges(leaf)))
        values = {f"c{index}": list(each) if len(each) > 1 else each[0] for index, each in enumerate(combinations)}
        controls = "actions " + ", ".join(f"{name} = {value}" for name, value in values.items())
        tree = draw_tree(rng, inputs, lambda: rng.choice(list(values)))
    return f"inputs {', '.join(inputs)}\n{controls}\n{tree}\n"


def run_episode(env, module, seed):
    observation, _ = env.reset(seed=seed)
    episode_return, step_count, terminated, truncated = 0.0, 0, False, False
    while not (terminated or truncated):
        decision = module["decide"](np.float32(spaces.flatten(env.observation_space, observation)).tolist())
        if isinstance(decision, int) and "ACTION_VALUES" in module:
            decision = module["ACTION_VALUES"][decision]
        action = build_action(env.action_space, iter(np.ravel(decision)))
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return, step_count = episode_return + reward, step_count + 1
    return episode_return, step_count, terminated


class EmittedEquivalence(Case):
    def test_eval_equals_the_emitted_python_in_gymnasium(self):
        for index in range(CASE_COUNT):
            env = generated.make_plant(index)
            policy = draw_policy(random.Random(index), env)
            with self.subTest(index=index, env=str(env), policy=policy):
                actual = self.score(f"generated:make_plant?index={index}", policy, episodes=EPISODE_COUNT)
                self.run_command("emit", "p.policy", "-o", f"emitted_{index}.py")
                module = runpy.run_path(str(self.directory / f"emitted_{index}.py"))
                episodes = [run_episode(env, module, seed) for seed in range(EPISODE_COUNT)]
                episode_returns, step_counts, terminations = zip(*episodes, strict=True)
                self.assertAlmostEqual(actual["mean"], np.mean(episode_returns), 9)
                self.assertEqual((actual["steps"], actual["terminated_count"]), (sum(step_counts), sum(terminations)))
