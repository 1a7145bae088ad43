"""Evaluate reinforcement-learning and robot policies: the same answer, nothing lost, at full speed.

These names, and those of `lanewise.adapters` and `lanewise.sb3`, are the whole public interface.
"""

from typing import TYPE_CHECKING, Any

from lanewise.connections.server import serve
from lanewise.data.buffer import ReplayBuffer
from lanewise.data.trajectories import TrajectoryBatch, Transition
from lanewise.driver.registry import EpisodeRegistry
from lanewise.pool.blocking import Pool
from lanewise.pool.settings import Layout
from lanewise.pool.step import FaultError, Step
from lanewise.results.comparison import Comparison, compare
from lanewise.results.reading import Result, load
from lanewise.results.record import Record
from lanewise.runtime import Runtime, evaluate, run
from lanewise_lanes.agents.batch import Batch
from lanewise_lanes.agents.choices import Choice
from lanewise_lanes.errors import InputError, LanewiseError, RunError
from lanewise_lanes.slices.custom import Slice

if TYPE_CHECKING:
    from lanewise.pool.vector import VectorEnv

__all__ = [
    "Batch",
    "Choice",
    "Comparison",
    "EpisodeRegistry",
    "FaultError",
    "InputError",
    "LanewiseError",
    "Layout",
    "Pool",
    "Record",
    "ReplayBuffer",
    "Result",
    "RunError",
    "Runtime",
    "Slice",
    "Step",
    "TrajectoryBatch",
    "Transition",
    "VectorEnv",
    "compare",
    "evaluate",
    "load",
    "run",
    "serve",
]


def __getattr__(name: str) -> Any:
    # It needs Gymnasium, which a driver can otherwise do without importing.
    if name == "VectorEnv":
        from lanewise.pool.vector import VectorEnv

        return VectorEnv
    raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
