"""List the code, files and objects that a task names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lanewise.experiment.agents import Located, locate
from lanewise.experiment.names import holds_object, stored
from lanewise.experiment.objects import Fingerprint, fingerprint
from lanewise.experiment.recipes import RecipeError, describe, read_recipe
from lanewise_lanes import plugins
from lanewise_lanes.agents.loading import check_name, is_checkpoint
from lanewise_lanes.agents.recipe import Recipe
from lanewise_lanes.faults import as_input_error
from lanewise_lanes.job import AgentRecipe
from lanewise_lanes.loading import names
from lanewise_lanes.plugins import Plugin

# The prefixes of the roles that belong to each part of a task.
ENV_ROLES: tuple[str, ...] = ("env", "wrapper", "adapter", "reset", "options")
AGENT_ROLES: tuple[str, ...] = ("agent", "checkpoint", "vecnormalize")
OPPONENT_ROLES: tuple[str, ...] = ("opponent",)

_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".pkl", ".zip", ".onnx")


@dataclass
class Needs:
    """What a task or a served agent names, by role. Nothing has been read yet."""

    code: dict[str, tuple[str, str | None]] = field(default_factory=dict)  # (file, module or None)
    checkpoints: dict[str, str] = field(default_factory=dict)
    plugins: dict[str, Plugin] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)  # any text in one may name a path
    objects: dict[str, Fingerprint] = field(default_factory=dict)
    registered: dict[str, Fingerprint] = field(default_factory=dict)  # Gymnasium's specs, by id
    commits: dict[str, str] = field(default_factory=dict)  # of the players that are on the Hub
    notes: list[str] = field(default_factory=list)  # what to tell the user of the recipe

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
        """Add an environment, wrapper, adapter or reset function, by name or as an object."""
        if not isinstance(code, str):
            if code is not None:
                self.objects[role] = fingerprint(code)
            return
        code = names.split_arguments(code)[0] if role.startswith("wrapper") else code
        plugin, name = plugins.simulator_for(code) if role == "env" else (None, "")
        if plugin is not None and names.may_be_in_own_module(plugin.name, name):
            self.plugins[role] = plugin  # and a module of that name, which may define the rest
        elif plugin is not None:
            # What follows the scheme may be the user's code, or a file of data.
            self.plugins[role], code = plugin, name if ":" in name else f"{name}:env"
            is_its_own = name.startswith(f"{plugin.name}.") and ".py:" not in code
            if is_its_own or not names.source_file(code, role):
                return self.arguments.update({role: name} if "." in name or os.sep in name else {})
        elif role.startswith("wrapper") and ":" not in code and not code.endswith(".py"):
            return self._add_dotted(role, code)
        if path := names.source_file(code, role):
            source = names.split(code)[0]
            self.code[role] = path, None if source.endswith(".py") else source

    def add_agent(self, agent: Any, arguments: dict[str, Any]) -> AgentRecipe:
        """Add an agent that has no task, as a server's, with the agent's part of its recipe."""
        located, recipe = locate(agent), Recipe()
        try:
            recipe = read_recipe(located, None)
        except RecipeError as error:  # the environment is the run's concern, not the server's
            self.notes.append(f"serving without the recipe: {error}")
        own = dict(recipe.settings.get("agent_arg", {}))
        if recipe.source and own.keys() - arguments.keys():
            self.checkpoints["checkpoint recipe"] = recipe.source
        if recipe.source:
            self.notes.append(
                f"{describe(recipe)}\n  --agent-arg is applied here; give the run the other flags"
            )
        return self.add_player(located, {**own, **arguments} if own else arguments)

    def add_player(
        self, located: Located, arguments: dict[str, Any], prefix: str = ""
    ) -> AgentRecipe:
        """Add an agent or, with the prefix `opponent `, an opponent. Return how to build it.

        A checkpoint's files are chosen now, so that those which appear later change nothing.
        """
        agent = located.local
        if located.commit:
            self.commits[prefix.strip() or "agent"] = located.commit
        plugin, name = plugins.loader_for(agent)
        if isinstance(agent, str):
            check_name(agent)
        if plugin is not None:
            self.plugins[f"{prefix}agent"] = plugin
        elif isinstance(agent, str):
            self.add_code(f"{prefix}agent", agent)
        companions: dict[str, Any] = {}
        if plugin is not None and is_checkpoint(agent):
            agent = self.checkpoints[f"{prefix}checkpoint"] = names.existing_file(agent, "agent")
            with as_input_error(f"finding the files that go with {name}"):
                companions = getattr(plugin.load(), "companions", lambda *_: {})(name, arguments)
        elif plugin is not None:
            self.arguments[f"{prefix}agent"] = name
        for argument, path in companions.items():
            if path:
                self.checkpoints[prefix + companion_role(argument)] = os.fspath(path)
        others = {key: value for key, value in arguments.items() if key not in companions}
        self.add_arguments(f"{prefix}agent_arg", others)
        return AgentRecipe(agent, {**arguments, **companions} if companions else arguments)

    def remarks(self) -> list[str]:
        """Say which recipe and files go with the checkpoints, as the user may not know."""
        return self.notes + [
            f"using {path} as the checkpoint's {role.rpartition(' ')[2]}"
            for role, path in self.checkpoints.items()
            if role not in ("checkpoint", "opponent checkpoint", "checkpoint recipe")
        ]

    def add_arguments(self, setting: str, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            self.arguments[f"{setting} {name}"] = value
            if holds_object(stored(value)):
                self.objects[f"{setting} {name}"] = fingerprint(value)

    def _add_dotted(self, role: str, name: str) -> None:
        """Add a wrapper that is written `module.name`."""
        if module := name.rpartition(".")[0]:
            self.objects[role] = Fingerprint(name, modules={module})


def companion_role(argument: str) -> str:
    """Return the role of a file that goes with a checkpoint. `vecnormalize` has no prefix."""
    return argument if argument in AGENT_ROLES else f"checkpoint {argument}"
