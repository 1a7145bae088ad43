"""A Stable-Baselines3 model that was saved in memory, and plays as its checkpoint would."""

from __future__ import annotations

import io
from typing import Any

from lanewise_lanes.integrations.sb3.agent import Checkpoint
from lanewise_lanes.integrations.sb3.files import read_policy
from lanewise_lanes.integrations.sb3.statistics import StatisticsUnpickler, read_statistics
from lanewise_lanes.plugins import InputError


class SavedModel(Checkpoint):
    """Each model gets a subclass that holds it, so that `agent_arg` can still say how it plays."""

    content: bytes  # as `model.save` wrote it
    statistics: bytes | None  # its pickled VecNormalize
    frames: int
    doubt: str | None  # why its statistics, or its lack of them, cannot be right

    def __init__(
        self,
        deterministic: bool = True,
        vecnormalize: str | bool | None = None,
        device: str = "cpu",
        frame_stack: int | None = None,
        rescale: bool | None = None,
    ) -> None:
        name, frames = f"the {type(self).__name__} model", frame_stack or self.frames
        super().__init__(name, deterministic, vecnormalize, device, frames, rescale)

    def _read(self, path: str, vecnormalize: Any, device: str) -> tuple[Any, dict[str, Any], Any]:
        statistics = None
        if vecnormalize not in (None, True, False):
            statistics = read_statistics(str(vecnormalize))
        elif vecnormalize is not False and self.statistics and not self.doubt:
            statistics = StatisticsUnpickler(io.BytesIO(self.statistics)).load()
        elif vecnormalize or (vecnormalize is None and self.doubt):
            raise InputError(
                f"{path} {self.doubt or 'has no VecNormalize'}. Give it the environment of its "
                'training with model.set_env, or give agent_arg={"vecnormalize": PATH} with the '
                "file that VecNormalize.save() wrote, or False for raw observations."
            )
        return (*read_policy(io.BytesIO(self.content), device), statistics)
