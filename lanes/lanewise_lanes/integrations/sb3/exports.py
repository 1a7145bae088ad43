"""Play a network that was exported from Stable-Baselines3 as its checkpoint would be played."""

from __future__ import annotations

import re

from lanewise_lanes.agents.graph import Graph
from lanewise_lanes.integrations.sb3.observations import Normaliser
from lanewise_lanes.integrations.sb3.statistics import (
    find_statistics,
    possible_statistics,
    read_statistics,
)

_LAYERS = re.compile(rb"stable_baselines3|sb3_contrib|latent_pi|mlp_extractor|features_extractor")


def rescaling(graph: Graph, output: str) -> bool:
    """Return whether the output is a squashed actor's, which `predict` would rescale."""
    return bool(_LAYERS.search(graph.names)) and graph.is_squashed(output)


class VecNormalizeFile(Normaliser):
    """The statistics that lie beside an exported network."""

    argument = "vecnormalize"
    find = staticmethod(find_statistics)
    possible = staticmethod(possible_statistics)

    def __init__(self, path: str) -> None:
        super().__init__(read_statistics(path))
