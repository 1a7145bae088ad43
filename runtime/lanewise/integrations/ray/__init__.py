"""Lanes on a Ray cluster."""
