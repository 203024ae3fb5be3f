"""Train the PPO teacher of `imitation.py` on LunarLander-v3. Needs Stable-Baselines3 and Box2D.

python tests/bench/train_lander.py lander.zip [STEPS]
"""

import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

DEFAULT_STEP_COUNT = 1_000_000


def main():
    torch.set_num_threads(1)
    step_count = int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_STEP_COUNT
    plants = make_vec_env("LunarLander-v3", n_envs=16, seed=0)
    settings = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    PPO("MlpPolicy", plants, seed=0, verbose=1, **settings).learn(step_count).save(sys.argv[1])


if __name__ == "__main__":
    main()
