"""MuJoCo, and robosuite on it: drawing."""
