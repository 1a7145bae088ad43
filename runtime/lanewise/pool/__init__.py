"""Pools: environments in lanes, which the caller steps."""
