"""Stable-Baselines3 checkpoints. Only `files` may be imported without torch."""
