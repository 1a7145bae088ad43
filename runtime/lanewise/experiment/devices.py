"""Choose the device that an agent runs on. It is part of the experiment, unless it is the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lanewise.experiment.agents import Agent
from lanewise.store.schema import Entry
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import simulator_for
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.system.devices import CPU
from lanewise_lanes.system.faults import as_input_error


def chosen_device(
    agent: Agent, arguments: Mapping[str, Any], asked: str | None, is_here: bool = True
) -> str | None:
    """Return the device to give the agent, or None if it is the CPU or the agent's own affair.

    Whether a device is there is found when the agent is built. Only one that `is_here`, in this
    Python on this machine, gets a GPU without asking.
    """
    if "device" in arguments:
        if asked not in (None, arguments["device"]):
            raise InputError("--device and --agent-arg device differ; give only --device")
        return None
    if asked == CPU or (asked is None and not is_here):
        return None
    if (default := agent.hook("default_device")) is None:
        if asked is None:
            return None
        fix = "give it to the server" if agent.is_served else "your own class can take --agent-arg"
        raise InputError(f"this agent takes no --device; leave that out ({fix})")
    assert agent.plugin
    with as_input_error("looking for a GPU"), agent.plugin.explaining_imports():
        device: str = asked or default()
    return None if device == CPU else device


def takes_gpu(env: Any, arguments: Mapping[str, Any]) -> bool:
    """Return whether each lane's simulator will be on the GPU, so that an agent can share it."""
    plugin = simulator_for(env)[0]
    with suppress(InputError):  # only the lanes' Python may have the simulator
        if plugin and getattr(plugin.load(), "takes_gpu", False):
            return bool(arguments.get("device") != CPU)
    return False


def on_device(recipe: AgentRecipe, device: str | None) -> AgentRecipe:
    return replace(recipe, arguments={**recipe.arguments, "device": device}) if device else recipe


def device_played_on(entry: Entry) -> str | None:
    """Return the `device` setting that plays a stored task as before, whatever this machine has."""
    return None if "device" in (entry.agent_arg or {}) else entry.device or CPU
