"""Batch observations for an agent outside the lanes: in a thread, or behind a socket."""
