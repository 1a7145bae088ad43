"""Evaluate reinforcement-learning and robot policies: the same answer, nothing lost, at full speed.

These names, and those of `lanewise.adapters`, are the whole public interface.
"""

from lanewise.connections.server import serve
from lanewise.driver.registry import EpisodeRegistry
from lanewise.results.reading import Result, load
from lanewise.results.record import Record
from lanewise.runtime import Runtime, evaluate, run
from lanewise_lanes.agents.batch import Batch
from lanewise_lanes.errors import InputError, LanewiseError, RunError

__all__ = [
    "Batch",
    "EpisodeRegistry",
    "InputError",
    "LanewiseError",
    "Record",
    "Result",
    "RunError",
    "Runtime",
    "evaluate",
    "load",
    "run",
    "serve",
]
