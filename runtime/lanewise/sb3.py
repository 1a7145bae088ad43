"""For training with Stable-Baselines3, which this module imports."""

from lanewise.integrations.sb3.callback import EvalCallback
from lanewise.integrations.sb3.vec_env import VecEnv

__all__ = ["EvalCallback", "VecEnv"]
