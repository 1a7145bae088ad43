"""Rows and columns: what a slice gives, what an agent is given, and calling that agent."""
