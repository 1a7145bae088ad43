"""Stable-Baselines3 and the RL Zoo: their checkpoints, statistics and wrappers."""
