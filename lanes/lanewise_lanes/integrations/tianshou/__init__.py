"""Tianshou's checkpoints."""
