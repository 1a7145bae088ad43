"""What a checkpoint's own files say about how to run it. A plug-in's `recipe` returns one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Defaults for a task, read from a checkpoint's files. What the user gives overrides them."""

    source: str | None = None
    """The file that it was read from. Without one, only the training figures are used."""
    env: str | None = None
    """The environment, as `--env` takes it."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `lanewise.run`, such as `env_arg`, `wrapper` and `agent_arg`, as plain data."""
    notes: Sequence[str] = ()
    """Each guess or substitution, in a sentence for the user."""
    training_rewards: Sequence[float] = ()
    """The total rewards of the last training episodes, to check the score against."""
    training_steps: int = 0
    """The length of the longest of those episodes. A lower `--max-steps` turns the check off."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """Which training saved it, for `compare`: any of its `id`, `seed` and `steps` so far."""
