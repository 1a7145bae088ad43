"""Start or accept lanes, watch them, and tell when one is lost."""
