"""Agents: how they are loaded, and kept from hiding state."""
