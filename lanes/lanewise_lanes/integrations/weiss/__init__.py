"""The weiss-sim card game engine."""
