"""rsl_rl: its checkpoints."""
