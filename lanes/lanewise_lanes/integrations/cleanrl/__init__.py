"""The checkpoints of CleanRL's scripts."""
