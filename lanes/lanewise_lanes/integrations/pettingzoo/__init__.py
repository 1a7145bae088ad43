"""PettingZoo's games."""
