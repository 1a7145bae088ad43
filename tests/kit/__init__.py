"""Environments, agents and tools that the tests share."""
