"""LeRobot's policies: `lerobot:PATH`.

The driver imports this module too, so LeRobot and torch are imported where they are used.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise_lanes.integrations.lerobot import files as lerobot_files
from lanewise_lanes.integrations.lerobot.release import import_lerobot
from lanewise_lanes.plugins import Batch, InputError, warn_user
from lanewise_lanes.system.devices import default_for_torch

# Padding costs a CPU as much as a live row, and a GPU next to nothing.
_CPU_ROWS, _ACCELERATOR_ROWS = 4, 16
_MOST_BYTES_IN_A_LANE = 1 << 29


class LeRobotAgent:
    """A checkpoint with its own processors. Any other argument overrides a field of its config."""

    recognises = staticmethod(lerobot_files.recognises)
    recipe = staticmethod(lerobot_files.recipe)
    check_settings = staticmethod(lerobot_files.check_settings)
    default_device = staticmethod(default_for_torch)

    @staticmethod
    def placement(path: str, arguments: Mapping[str, Any]) -> str:
        """Copy only a small policy on the CPU into each lane."""
        files = lerobot_files.policy_folder(path).glob("*.safetensors")
        sizes = {each.name: each.stat().st_size for each in files}
        is_small = "model.safetensors" in sizes and sum(sizes.values()) <= _MOST_BYTES_IN_A_LANE
        return "lane" if is_small and arguments.get("device", "cpu") == "cpu" else "driver"

    def __init__(
        self,
        path: str,
        /,
        device: str = "cpu",
        rename_map: Mapping[str, str] | None = None,
        batched: bool = True,
        partial_weights: bool = False,
        **overrides: Any,
    ) -> None:
        folder = lerobot_files.policy_folder(path)
        for name, value in {"batched": batched, "partial_weights": partial_weights}.items():
            if not isinstance(value, bool):
                raise InputError(f"--agent-arg {name} is {value!r}; give true or false")
        if rename_map is not None and not (
            isinstance(rename_map, Mapping)
            and all(isinstance(name, str) for pair in rename_map.items() for name in pair)
        ):
            raise InputError(
                "--agent-arg rename_map must map the environment's names to the checkpoint's, as "
                """in 'rename_map={"observation.images.top": "observation.images.camera1"}'"""
            )
        import_lerobot("policies", other_fix=". If --lane-python has it, give --placement lane.")
        from lanewise_lanes.integrations.lerobot.calls import OneAtATime, caller_for
        from lanewise_lanes.integrations.lerobot.policy import Policy

        self._policy = Policy(folder, str(device), rename_map, overrides, partial_weights)
        self._caller = caller_for(self._policy) if batched else OneAtATime(self._policy)
        self.horizon = self._caller.horizon
        self.row_state = isinstance(self._caller, OneAtATime)
        rows = _CPU_ROWS if device == "cpu" else _ACCELERATOR_ROWS
        self.batch_size = 1 if self.row_state else rows

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self._policy.check_fit(observation_space, action_space)

    def act(self, batch: Batch) -> Any:
        while self._policy.warnings:
            warn_user(batch, self._policy.warnings.pop(0))
        with self._policy.inferring():
            return self._caller.act(batch)
