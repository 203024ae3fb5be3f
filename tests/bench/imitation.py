"""`evolve --teacher` beside its teacher, and beside DAgger on scikit-learn's tree with as many leaves.

    python tests/bench/imitation.py reacher
    python tests/bench/imitation.py lander --network lander.zip     # from train_lander.py

Every score is Gymnasium's, on the same seeds. Needs scikit-learn, and MuJoCo or Box2D and Stable-Baselines3.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import teachers
from common import print_header, print_row, treeforge
from search import FIRST_SEED, score_in_gymnasium
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

TASKS = {"reacher": ("Reacher-v5", "control_reacher"), "lander": ("LunarLander-v3", "LanderNetwork")}
ROUND_COUNT = 12


def export_weights(network, path):
    from stable_baselines3 import PPO

    policy = PPO.load(network).policy
    parameters = [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()]
    np.savez(path, *(parameter.detach().numpy() for parameter in parameters))


def run_episode(plant, controller, seed):
    observation, _ = plant.reset(seed=seed)
    observations, episode_return, is_done = [], 0.0, False
    while not is_done:
        observations.append(observation)
        action = controller(observation)
        if isinstance(plant.action_space, gym.spaces.Box):
            action = np.clip(action, plant.action_space.low, plant.action_space.high)
        observation, reward, terminated, truncated, _ = plant.step(action)
        episode_return += reward
        is_done = terminated or truncated
    return observations, episode_return


def format_score(plant, controller, episode_count):
    returns = [run_episode(plant, controller, FIRST_SEED + index)[1] for index in range(episode_count)]
    return f"{np.mean(returns):.2f} ± {np.std(returns) / episode_count**0.5:.2f}"


def build_controller(model):
    """`model.predict` for one row, without its checks, which take longer than a step of the plant."""
    tree = model.tree_

    def decide(observation):
        node = 0
        while tree.children_left[node] >= 0:
            is_left = observation[tree.feature[node]] <= tree.threshold[node]
            node = (tree.children_left if is_left else tree.children_right)[node]
        value = tree.value[node]
        return model.classes_[value.argmax()] if hasattr(model, "classes_") else value[:, 0]

    return decide


def run_dagger(plant, teacher, leaf_count, label_count, seed):
    """The tree of the round with the highest return on its own episodes."""
    is_discrete = isinstance(plant.action_space, gym.spaces.Discrete)
    model_type = DecisionTreeClassifier if is_discrete else DecisionTreeRegressor
    rng = np.random.default_rng(seed)
    controller, states, labels, students = teacher, [], [], []
    for round_index in range(1, ROUND_COUNT + 1):
        returns = []
        while not returns or len(states) < label_count * round_index / ROUND_COUNT:
            observations, episode_return = run_episode(plant, controller, int(rng.integers(2**30, 2**31)))
            states += observations
            labels += map(teacher, observations)
            returns.append(episode_return)
        if controller is not teacher:
            students.append((np.mean(returns), controller))
        controller = build_controller(model_type(max_leaf_nodes=leaf_count, random_state=seed).fit(states, labels))
    return max(students, key=lambda student: student[0])[1]


def run_benchmark(args, directory):
    name, teacher_name = TASKS[args.task]
    plant, teacher = gym.make(name), getattr(teachers, teacher_name)
    if args.task == "lander":
        os.environ["LANDER_WEIGHTS"] = str(directory / "weights.npz")
        export_weights(args.network, directory / "weights.npz")
        teacher = teacher()
    print(f"Teacher: {format_score(plant, teacher, args.episodes)}", flush=True)
    print_header("Seed", "Return", "Splits", "Complexity", "CPU-seconds", "Labels", "DAgger")
    for seed in range(args.first, args.first + args.seeds):
        output_directory = directory / f"{args.task}-{seed}"
        options = ["--teacher", f"py:{teachers.__file__}:{teacher_name}", "--python", sys.executable, "--seed", seed]
        options += ["--max-splits", 7, "--budget", args.budget, "--threads", 1, "--out", output_directory]
        run = treeforge("evolve", f"gym:{name}", *options, OPENBLAS_NUM_THREADS="1")
        score = score_in_gymnasium(name, output_directory / "best.policy", args.episodes)
        split_count, label_count = run.json["splits"], run.json["teacher"]["teacher_steps"]
        peer = "not run"
        if not args.no_peer:
            student = run_dagger(plant, teacher, max(2, split_count + 1), label_count, seed)
            peer = format_score(plant, student, args.episodes)
        cells = [f"{score['gymnasium_mean']:.2f} ± {score['gymnasium_error']:.2f}", split_count, run.json["complexity"]]
        print_row(seed, *cells, round(run.cpu_seconds), label_count, peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--network", type=Path, default=Path("lander.zip"), help="the lander's PPO network")
    parser.add_argument("--budget", default="1e6", help="the steps of each search")
    parser.add_argument("--seeds", type=int, default=3, help="how many search seeds")
    parser.add_argument("--first", type=int, default=0, help="the first search seed")
    parser.add_argument("--episodes", type=int, default=300, help="for each score")
    parser.add_argument("--no-peer", action="store_true", help="skip scikit-learn's DAgger")
    parser.add_argument("--keep", type=Path, help="a directory that keeps the runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = args.keep or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        run_benchmark(args, directory.resolve())


if __name__ == "__main__":
    main()
