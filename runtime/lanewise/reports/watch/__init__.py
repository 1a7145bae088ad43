"""Serve the report of a run that is going on, and keep it up to date."""
