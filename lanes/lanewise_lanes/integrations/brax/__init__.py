"""The checkpoints of Brax's trainers."""
