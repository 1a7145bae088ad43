"""Resolve each name that a task gives into the code, files and objects that it stands for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from typing import Any

from lanewise.experiment.agents import Agent, AgentKind
from lanewise.experiment.names import holds_object, stored
from lanewise.experiment.objects import Fingerprint, fingerprint, registered
from lanewise.experiment.recipes import RecipeError, describe, read_recipe
from lanewise.experiment.script import ScriptValues, script_modules, script_values
from lanewise.settings import Settings
from lanewise.settings.merging import merged
from lanewise_lanes.agents.recipe import Recipe
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import names
from lanewise_lanes.loading.entry_points import Plugin
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.loading.modules import source_of
from lanewise_lanes.loading.sources import entry_point_module, follow_imports, imports_in
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import state_class, value_class
from lanewise_lanes.wire.tree import leaves

# The prefixes of the roles that belong to each part of a task.
ENV_ROLES: tuple[str, ...] = ("env", "wrapper", "adapter", "reset", "options")
AGENT_ROLES: tuple[str, ...] = ("agent", "checkpoint", "vecnormalize")
OPPONENT_ROLES: tuple[str, ...] = ("opponent",)

_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".pkl", ".zip", ".onnx")


@value_class
class Code:
    """Modules that a role imports, and the file that its name points to, if there is one."""

    role: str
    modules: tuple[str, ...] = ()  # none for a `file.py`, whose source says what it imports
    file: str | None = None

    @property
    def folder(self) -> str | None:
        """Where its imports are looked for first."""
        return os.path.dirname(self.file) if self.file and not self.modules else None


@value_class
class Data:
    """Texts of one role, each of which may be the path of a file or a folder."""

    role: str
    names: tuple[str, ...]
    is_checkpoint: bool = False  # so it has to be there, and is no log
    is_weights: bool = False  # so a change makes another experiment
    can_be_copied: bool = True  # as it reaches the user's code as an argument


@state_class
class Needs:
    """What a task or a served agent names. A `Snapshot` reads it.

    A role is a part of the task, such as `env`, `wrapper 1` or `agent_arg weights`.
    """

    code: list[Code] = field(default_factory=list)
    data: list[Data] = field(default_factory=list)
    objects: dict[str, Fingerprint] = field(default_factory=dict)  # by role
    registered: dict[str, str] = field(default_factory=dict)  # digests of Gymnasium's specs, by id
    commits: dict[str, str] = field(default_factory=dict)  # of the players that were fetched
    values: ScriptValues = field(default_factory=ScriptValues)
    notes: list[str] = field(default_factory=list)  # what to tell the user of the recipe

    def add_environment(self, env: Any, settings: Settings) -> None:
        """Add an environment, with its wrappers, adapter, reset function and arguments."""
        parts = {"env": env, "adapter": settings.adapter, "reset": settings.reset}
        parts.update({f"wrapper {n}": each for n, each in enumerate(settings.wrapper, 1)})
        for role, code in parts.items():
            if code is None:
                continue
            if not isinstance(code, str):
                self._add_object(role, fingerprint(code))
            elif role == "env":
                self._add_env(code)
            elif role.startswith("wrapper"):
                self._add_wrapper(role, code)
            else:
                self._add_name(role, code)
        self._add_arguments("env_arg", settings.env_arg or {})
        self._add_arguments("options", {str(n): e for n, e in enumerate(settings.options, 1)})
        # A variable's folder is more often a cache, or a list of libraries, than an input.
        variables = (settings.env_var or {}).items()
        self._add_arguments("env_var", {k: text for k, text in variables if os.path.isfile(text)})
        texts = {env} if isinstance(env, str) else set()
        for found in self.objects.values():
            texts |= found.texts | found.constants
        for name, spec in registered().items():
            if name in texts:
                self.registered[name] = (found := fingerprint(spec)).sha256
                modules = filter(None, [*found.modules, entry_point_module(spec.entry_point)])
                self.code.append(Code("env", tuple(modules)))

    def add_served(self, agent: Agent, arguments: dict[str, Any]) -> AgentRecipe:
        """Add an agent that has no task, as a server's, with the agent's part of its recipe."""
        recipe = Recipe()
        try:
            recipe = read_recipe(agent, None)
        except RecipeError as error:  # the environment is the run's concern, not the server's
            self.notes.append(f"serving without the recipe: {error}")
        own = dict(recipe.settings.get("agent_arg", {}))
        if recipe.source and own.keys() - arguments.keys():
            self.data.append(Data("checkpoint recipe", (recipe.source,), is_checkpoint=True))
        if recipe.source:
            self.notes.append(
                f"{describe(recipe)}\n  --agent-arg is applied here; give the run the other flags"
            )
        both = merged(recipe={"agent_arg": own}, given={"agent_arg": arguments})
        return self.add_player(agent, both["agent_arg"])

    def add_player(self, agent: Agent, arguments: dict[str, Any], prefix: str = "") -> AgentRecipe:
        """Add an agent or, with the prefix `opponent `, an opponent. Return how to build it.

        A checkpoint's files are chosen now, so that those which appear later change nothing.
        """
        agent.check()
        role, companions = f"{prefix}agent", {}
        if agent.commit:
            self.commits[prefix.strip() or "agent"] = agent.commit
        if agent.plugin:
            self._add_plugin(role, agent.plugin)
        if agent.kind is AgentKind.CODE:
            self._add_name(role, agent.local)
        elif agent.kind is AgentKind.SCHEME:
            self.data.append(Data(role, (agent.path,)))
        elif agent.kind is AgentKind.CHECKPOINT:
            self.data.append(Data(f"{prefix}checkpoint", (agent.file,), is_checkpoint=True))
            with as_input_error(f"finding the files that go with {agent.path}"):
                companions = agent.hook("companions", lambda *_: {})(agent.path, arguments)
        for name, path in companions.items():
            if path:
                own = name if name in AGENT_ROLES else f"checkpoint {name}"
                self.data.append(Data(prefix + own, (os.fspath(path),), is_checkpoint=True))
        others = {key: value for key, value in arguments.items() if key not in companions}
        self._add_arguments(f"{role}_arg", others)
        return agent.recipe({**arguments, **companions} if companions else arguments)

    def add_script_values(self, settings: Settings, in_lanes: Mapping[str, Any]) -> None:
        """Add what the script has changed in the modules of all this, and of live players."""
        if not (imported := script_modules()):
            return
        live = [Code(role, tuple(fingerprint(each).modules)) for role, each in in_lanes.items()]
        roles: dict[str, str] = {}
        for code in sorted([*self.code, *live], key=lambda c: not c.role.startswith(ENV_ROLES)):
            wanted = imports_in(source_of(code.file)) if code.file and code.folder else code.modules
            paths = [code.file, *follow_imports(wanted, code.folder, source_of).modules.values()]
            roles = {**{path: code.role for path in paths if path in imported}, **roles}
        self.values = script_values({imported[p]: role for p, role in roles.items()}, settings)

    def remarks(self) -> list[str]:
        """Say which recipe, files and values are used, as the user may not know."""
        companions = [
            f"using {each.names[0]} as the checkpoint's {each.role.rpartition(' ')[2]}"
            for each in self.data
            if each.is_checkpoint and not each.role.endswith(("checkpoint", "checkpoint recipe"))
        ]
        return [*self.notes, *companions, *self.values.remarks]

    def _add_wrapper(self, role: str, name: str) -> None:
        name = names.split_arguments(name)[0]
        if (plugin := plugins.named(plugins.WRAPPERS, name)) and not plugin.is_ours:
            self._add_plugin(role, plugin)
        elif ":" in name or name.endswith(".py"):
            self._add_name(role, name)
        elif module := name.rpartition(".")[0]:  # module.Name; a bare name is Gymnasium's or ours
            self._add_object(role, Fingerprint(name, modules={module}))

    def _add_env(self, name: str) -> None:
        plugin, rest = plugins.simulator_for(name)
        if plugin is not None:
            self._add_plugin("env", plugin)
        # The user's own module may have the scheme's name, and define the rest.
        if plugin is None or names.may_be_in_own_module(plugin.name, rest):
            self._add_name("env", name)
        elif _is_code(plugin, rest, as_code := rest if ":" in rest else f"{rest}:env"):
            self._add_name("env", as_code)
        elif "." in rest or os.sep in rest:
            self.data.append(Data("env", (rest,)))

    def _add_name(self, role: str, name: str) -> None:
        if path := names.source_file(name, role):
            source = names.split(name)[0]
            self.code.append(Code(role, () if source.endswith(".py") else (source,), path))

    def _add_plugin(self, role: str, plugin: Plugin) -> None:
        self.code.append(Code(role, (plugin.module,)))

    def _add_object(self, role: str, found: Fingerprint) -> None:
        self.objects[role] = found
        self.code.append(Code(role, tuple(found.modules)))
        # A word in the code is seldom meant as the folder that happens to have that name.
        constants = (each for each in found.constants if os.sep in each or os.path.isfile(each))
        texts = tuple(sorted({*found.texts, *constants}))
        self.data.append(Data(f"{role} data", texts, can_be_copied=False))

    def _add_arguments(self, setting: str, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            parts = leaves(value, lambda each: isinstance(each, (dict, list, tuple)))
            texts = tuple(os.fsdecode(e) for e in parts if isinstance(e, (str, os.PathLike)))
            is_weights = (
                setting.endswith("agent_arg")
                and isinstance(value, (str, os.PathLike))
                and texts[0].endswith(_WEIGHTS)
                and not os.path.isdir(value)
            )
            self.data.append(Data(f"{setting} {name}", texts, is_weights=is_weights))
            if holds_object(stored(value)):
                self._add_object(f"{setting} {name}", fingerprint(value))


def _is_code(plugin: Plugin, rest: str, as_code: str) -> bool:
    """Return whether what follows a simulator's scheme names a module or a file of code."""
    is_its_own = rest.startswith(f"{plugin.name}.") and ".py:" not in as_code
    if is_its_own or not names.source_file(as_code, "env"):
        return False
    if rest.isidentifier():  # a module may have a task's name by chance
        with suppress(InputError):  # only the lanes' Python may have the simulator
            return bool(getattr(plugin.load(), "takes_modules", False))
    return True
