"""List the code, files and objects that a task names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lanewise.plan.fingerprint import Fingerprint, fingerprint
from lanewise.plan.names import holds_object, stored
from lanewise_lanes.agents.loading import check_name, is_checkpoint
from lanewise_lanes.agents.sb3.files import find_statistics
from lanewise_lanes.job import AgentRecipe
from lanewise_lanes.loading import names
from lanewise_lanes.simulators.loading import split_scheme

# How the roles of each part of a task start.
ENV_ROLES: tuple[str, ...] = ("env", "wrapper", "adapter", "reset", "options")
AGENT_ROLES: tuple[str, ...] = ("agent", "checkpoint", "vecnormalize")
OPPONENT_ROLES: tuple[str, ...] = ("opponent",)

_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".pkl", ".zip", ".onnx")


@dataclass
class Needs:
    """What a task or a served agent names, by role. Nothing has been read yet."""

    code: dict[str, tuple[str, str | None]] = field(default_factory=dict)  # file, module if by that
    checkpoints: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)  # any text in one may name a path
    objects: dict[str, Fingerprint] = field(default_factory=dict)
    registered: dict[str, Fingerprint] = field(default_factory=dict)  # Gymnasium's specs, by id

    @property
    def weights(self) -> set[str]:
        """The roles of the players' arguments that name a file of weights, which is never code."""
        return {
            role
            for role, value in self.arguments.items()
            if "agent_arg " in role
            and isinstance(value, (str, os.PathLike))
            and os.fspath(value).endswith(_WEIGHTS)
            and not os.path.isdir(value)
        }

    def add_code(self, role: str, code: Any) -> None:
        """An environment, wrapper, adapter or reset function: its name, or the object itself."""
        if not isinstance(code, str):
            if code is not None:
                self.objects[role] = fingerprint(code)
            return
        scheme, rest = split_scheme(code)
        if scheme and (scheme != "pettingzoo" or rest.startswith(scheme)):
            return self.arguments.update({role: rest} if "." in rest else {})
        if scheme:
            code = rest if ":" in rest else f"{rest}:env"
        elif role.startswith("wrapper") and ":" not in code and not code.endswith(".py"):
            return self._add_dotted(role, code)
        if path := names.source_file(code, role):
            place = names.split(code)[0]
            self.code[role] = path, None if place.endswith(".py") else place

    def add_agent(self, agent: Any, arguments: dict[str, Any], prefix: str = "") -> None:
        """`prefix` is `opponent ` for one. A live object cannot be told from another."""
        if isinstance(agent, str):
            check_name(agent)
        if not is_checkpoint(agent):
            if isinstance(agent, str):
                self.add_code(f"{prefix}agent", agent)
            return self.add_arguments(f"{prefix}agent_arg", arguments)
        self.checkpoints[f"{prefix}checkpoint"] = names.existing_file(agent, "agent")
        if agent.lower().endswith(".zip") and (
            found := find_statistics(agent, arguments.get("vecnormalize"))
        ):
            self.checkpoints[f"{prefix}vecnormalize"] = found

    def recipe_of(self, agent: Any, arguments: dict[str, Any], prefix: str = "") -> AgentRecipe:
        """A checkpoint's files are settled now, so that those which appear later change nothing."""
        path = self.checkpoints.get(f"{prefix}checkpoint")
        if path and path.lower().endswith(".zip"):
            arguments = {
                **arguments,
                "vecnormalize": self.checkpoints.get(f"{prefix}vecnormalize", False),
            }
        return AgentRecipe(path or agent, arguments)

    def add_arguments(self, setting: str, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            self.arguments[f"{setting} {name}"] = value
            if holds_object(stored(value)):
                self.objects[f"{setting} {name}"] = fingerprint(value)

    def _add_dotted(self, role: str, name: str) -> None:
        """A wrapper may be written `module.name`."""
        if module := name.rpartition(".")[0]:
            self.objects[role] = Fingerprint(name, modules={module})
