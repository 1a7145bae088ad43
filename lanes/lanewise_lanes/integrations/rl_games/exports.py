"""Recognise a network that rl_games trained."""

from __future__ import annotations

from lanewise_lanes.agents.graph import Graph


def rescaling(graph: Graph, output: str) -> str | None:
    """Return why the user has to say whether to rescale, since only its configuration tells."""
    is_own = b"a2c_network" in graph.names and not graph.is_squashed(output)
    return "are rl_games', whose player usually rescales them" if is_own else None
