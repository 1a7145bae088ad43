"""OpenSpiel's games, and its bots as agents."""
