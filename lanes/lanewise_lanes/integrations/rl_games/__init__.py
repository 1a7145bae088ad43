"""rl_games: its exported networks."""
