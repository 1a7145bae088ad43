"""rl_games: its checkpoints, and its exported networks."""
