"""MuJoCo: whether it can draw on this machine."""
