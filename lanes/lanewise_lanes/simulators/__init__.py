"""The slice interface, and the simulators behind it."""
