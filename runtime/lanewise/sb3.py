"""For training with Stable-Baselines3, which this module imports."""

from lanewise.pool.sb3 import VecEnv

__all__ = ["VecEnv"]
