"""A task as the user gave it: checked, and copied as it was at the call."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lanewise.plan.copies import copy_for_lanes
from lanewise.plan.identity import agent_files, code_file, is_address, short_name
from lanewise.plan.options import checked
from lanewise.plan.settings import Settings
from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.agents.opponents import HEURISTIC
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import AgentRecipe, EnvRecipe
from lanewise_lanes.names import file_sha256
from lanewise_lanes.threads import torch_grad


@dataclass(frozen=True)
class Player:
    """The agent, or its opponent."""

    agent: Any  # replicas are a tuple of addresses, even if there is only one
    arguments: dict[str, Any]
    lane_copy: bytes | None  # if it is already known that the lanes run it
    files: dict[str, str]  # by role

    @property
    def recipe(self) -> AgentRecipe:
        return AgentRecipe(self.agent, self.arguments)


@dataclass(frozen=True)
class Task:
    name: str
    env: Any
    player: Player
    opponent: Player | None
    settings: Settings
    env_recipe: EnvRecipe | bytes
    files: dict[str, str]  # by role, the players' included
    torch_grad: bool
    place: tuple[int, int] | None = None  # in its suite, and of how many

    @cached_property
    def sha256(self) -> dict[str, str]:
        """Of `files`, as they are when first asked. A large checkpoint makes that slow."""
        return {role: file_sha256(path) for role, path in self.files.items()}


def make_task(env: Any, agent: Any, options: Mapping[str, Any], masks: bool = True) -> Task:
    """Without `masks`, an environment is not asked for its legal actions."""
    settings = checked(Settings, options)
    player = _player(agent, settings.agent_arg or {}, settings)
    if isinstance(player.agent, tuple) and settings.placement == "lane":
        raise InputError(
            "an agent behind a socket cannot be placed in lanes; leave --placement out"
        )
    opponent = None
    if isinstance(settings.opponent, str) and settings.opponent == HEURISTIC:
        opponent = Player(HEURISTIC, {}, copy_for_lanes(AgentRecipe(HEURISTIC), settings), {})
    elif settings.opponent is not None:
        opponent = _player(settings.opponent, settings.opponent_arg or {}, settings, "opponent ")
    if not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset"):
        settings = _for_instance(settings)
    elif not (isinstance(env, str) and env.strip()) and not callable(env):
        raise InputError(f"env is {env!r:.80}; give a Gymnasium id, or a function that builds one")
    files = {**player.files, **(opponent.files if opponent else {})}
    wrappers = {f"wrapper {place}": each for place, each in enumerate(settings.wrapper, 1)}
    for role, name in {
        "env": env,
        "adapter": settings.adapter,
        "reset": settings.reset,
        **wrappers,
    }.items():
        if isinstance(name, str) and (path := code_file(name, role)):
            files[role] = path
    recipe = EnvRecipe(
        env if settings.lane_python else _registered_here(env) or env,
        settings.env_arg or {},
        settings.wrapper,
        settings.fresh_env,
        settings.adapter,
        settings.reset,
        settings.options,
        settings.video,
        masks,
    )
    return Task(
        short_name(env),
        env,
        player,
        opponent,
        settings,
        recipe if settings.in_process else copy_for_lanes(recipe, settings),
        files,
        torch_grad(),
    )


def _player(agent: Any, arguments: dict[str, Any], settings: Settings, prefix: str = "") -> Player:
    if addresses := _addresses(agent):
        if arguments:
            raise InputError("arguments cannot reach a served agent; give them to the server")
        return Player(addresses, {}, None, {})
    agent = os.fspath(agent) if isinstance(agent, os.PathLike) else agent
    files = {prefix + role: path for role, path in agent_files(agent, arguments).items()}
    in_lanes = placement_of(agent, settings) == "lane"
    lane_copy = copy_for_lanes(AgentRecipe(agent, arguments), settings) if in_lanes else None
    return Player(agent, arguments, lane_copy, files)


def placement_of(agent: Any, settings: Settings) -> str:
    """A name's class or object may still ask for `lane` once it is loaded."""
    if settings.lane_python:  # which is the simulator's, and may have nothing that a policy needs
        return settings.placement or (
            "lane" if isinstance(agent, str) and agent in BUILT_IN else "driver"
        )
    ours = isinstance(agent, str) and (agent in BUILT_IN or is_checkpoint(agent))
    wish = getattr(agent, "placement", None)
    return settings.placement or (
        "lane" if ours or (isinstance(wish, str) and wish == "lane") else "driver"
    )


def _addresses(agent: Any) -> tuple[str, ...]:
    several = isinstance(agent, (list, tuple))
    given = tuple(agent) if several else (agent,)
    if not given or not all(map(is_address, given)):
        if several:
            raise InputError("several agents must all be addresses, of replicas of one agent")
        return ()
    return given


def _for_instance(settings: Settings) -> Settings:
    if not settings.in_process:
        raise InputError(
            "an environment instance needs in_process=True, since copying one can lose its "
            "settings; to use every core, pass a function that builds it"
        )
    if settings.env_arg or settings.fresh_env:
        raise InputError("env_arg and fresh_env need an id or a factory, not an instance")
    return replace(settings, slots=1)


def _registered_here(env: Any) -> Any:
    """The spec of an id that this program registered, which a lane would not know."""
    gymnasium = sys.modules.get("gymnasium")
    spec = getattr(gymnasium, "registry", {}).get(env) if isinstance(env, str) else None
    return spec
