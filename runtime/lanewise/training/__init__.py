"""Evaluation from inside a training loop."""
