"""Evaluate reinforcement-learning and robot policies: the same answer, nothing lost, at full speed.

These names, those of `lanewise.adapters`, `lanewise.plugins` and `lanewise.sb3`, and
`lanewise.cli.main.main` are the whole public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanewise.api import Runtime, evaluate, explain, run, sweep, tournament, verify
    from lanewise.calls.comparing import Comparison, compare
    from lanewise.calls.explaining.explanation import Explanation
    from lanewise.calls.explaining.findings import Finding
    from lanewise.calls.loading import SweepResult, load
    from lanewise.calls.reporting import ReportFile, RunTable, TableRow, report, table
    from lanewise.calls.tournaments import TournamentResult
    from lanewise.calls.verification import TaskVerification, Verification
    from lanewise.data.buffer import ReplayBuffer
    from lanewise.data.trajectories import TrajectoryBatch, Transition
    from lanewise.driver.registry import EpisodeRegistry
    from lanewise.inference.server import serve
    from lanewise.pool.blocking import Pool
    from lanewise.pool.step import FaultError, Step
    from lanewise.pool.vector import VectorEnv
    from lanewise.results import Result
    from lanewise.settings.layout import Layout
    from lanewise.store.record import Record
    from lanewise_lanes.batch.batch import Batch
    from lanewise_lanes.batch.choices import Choice
    from lanewise_lanes.errors import InputError, LanewiseError, RunError
    from lanewise_lanes.simulators.arrays import ArraySlice
    from lanewise_lanes.simulators.custom import Slice

__all__ = [
    "ArraySlice",
    "Batch",
    "Choice",
    "Comparison",
    "EpisodeRegistry",
    "Explanation",
    "FaultError",
    "Finding",
    "InputError",
    "LanewiseError",
    "Layout",
    "Pool",
    "Record",
    "ReplayBuffer",
    "ReportFile",
    "Result",
    "RunError",
    "RunTable",
    "Runtime",
    "Slice",
    "Step",
    "SweepResult",
    "TableRow",
    "TaskVerification",
    "TournamentResult",
    "TrajectoryBatch",
    "Transition",
    "VectorEnv",
    "Verification",
    "compare",
    "evaluate",
    "explain",
    "load",
    "report",
    "run",
    "serve",
    "sweep",
    "table",
    "tournament",
    "verify",
]

# Each is imported on use. A lane that loads a user's file needs only `Batch`, or `Slice`.
_MODULES = {
    "lanewise.inference.server": ("serve",),
    "lanewise.data.buffer": ("ReplayBuffer",),
    "lanewise.data.trajectories": ("TrajectoryBatch", "Transition"),
    "lanewise.driver.registry": ("EpisodeRegistry",),
    "lanewise.pool.blocking": ("Pool",),
    "lanewise.settings.layout": ("Layout",),
    "lanewise.pool.step": ("FaultError", "Step"),
    "lanewise.pool.vector": ("VectorEnv",),
    "lanewise.calls.comparing": ("Comparison", "compare"),
    "lanewise.calls.explaining.explanation": ("Explanation",),
    "lanewise.calls.explaining.findings": ("Finding",),
    "lanewise.results": ("Result",),
    "lanewise.store.record": ("Record",),
    "lanewise.api": ("Runtime", "evaluate", "explain", "run", "sweep", "tournament", "verify"),
    "lanewise.calls.reporting": ("ReportFile", "RunTable", "TableRow", "report", "table"),
    "lanewise.calls.loading": ("SweepResult", "load"),
    "lanewise.calls.tournaments": ("TournamentResult",),
    "lanewise.calls.verification": ("TaskVerification", "Verification"),
    "lanewise_lanes.batch.batch": ("Batch",),
    "lanewise_lanes.batch.choices": ("Choice",),
    "lanewise_lanes.errors": ("InputError", "LanewiseError", "RunError"),
    "lanewise_lanes.simulators.arrays": ("ArraySlice",),
    "lanewise_lanes.simulators.custom": ("Slice",),
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(module), name)
                return value
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
