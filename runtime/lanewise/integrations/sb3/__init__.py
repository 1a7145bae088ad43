"""Training with Stable-Baselines3: its `VecEnv` on a pool, and evaluation from a callback."""
