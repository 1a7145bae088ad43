"""For training with Stable-Baselines3, which this module imports."""

from lanewise.pool.sb3 import VecEnv
from lanewise.training.callback import EvalCallback

__all__ = ["EvalCallback", "VecEnv"]
