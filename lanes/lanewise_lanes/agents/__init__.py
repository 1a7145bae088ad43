"""Agents: how they are loaded, what they are given and what they return."""
