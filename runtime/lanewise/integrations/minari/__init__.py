"""Trajectories as Minari datasets."""
