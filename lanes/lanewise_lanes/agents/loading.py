"""Turn what the user called an agent into something that can be called."""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any

from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.faults import as_input_error
from lanewise_lanes.job import AgentRecipe
from lanewise_lanes.loading import names
from lanewise_lanes.loading.inputs import build_from

CHECKPOINT_SUFFIXES = (".zip", ".onnx")


def is_checkpoint(agent: Any) -> bool:
    return isinstance(agent, str) and agent.lower().endswith(CHECKPOINT_SUFFIXES)


def check_name(name: str) -> None:
    """Refuse a name that cannot be an agent's, without importing anything."""
    if is_checkpoint(name):
        names.existing_file(name, "agent")
    elif name not in BUILT_IN and not names.split(name)[0]:
        hint = suggest(name, BUILT_IN) or (
            f" Did you mean {name}.zip?" if os.path.isfile(f"{name}.zip") else ""
        )
        raise InputError(
            f"there is no agent {name!r}.{hint} Give random, first-legal, module:name, "
            "file.py:name, a .zip or .onnx checkpoint, or an address such as tcp://HOST:PORT."
        )


def find(agent: Any) -> Any:
    """The class, function or object. Nothing is built yet."""
    if not isinstance(agent, str):
        return agent
    check_name(agent)
    if agent in BUILT_IN:
        return BUILT_IN[agent]
    return agent if is_checkpoint(agent) else names.find(agent, "agent")


def load(recipe: AgentRecipe) -> Any:
    named = [recipe.agent, recipe.arguments]
    return build_from(recipe.inputs, named, lambda given: _load(*given), is_agent=True)


def _load(agent: Any, arguments: dict[str, Any]) -> Any:
    agent = find(agent)
    if is_checkpoint(agent):
        arguments = {"path": names.existing_file(agent, "agent"), **arguments}
        agent = _checkpoint_class(agent)
    if isinstance(agent, type):
        _check_call(agent, arguments)
        with as_input_error(f"building the agent {agent.__name__}"), names.no_arguments():
            agent = agent(**arguments)
    elif arguments:
        if not inspect.isfunction(agent):
            raise InputError("--agent-arg needs a class or a function, but this agent is built")
        _check_call(agent, arguments, "observation")
        agent = partial(agent, **arguments)
        agent.__dict__.update(agent.func.__dict__)
    if not callable(agent) and not callable(getattr(agent, "act", None)):
        raise InputError(
            f"the agent is a {type(agent).__name__}; it must be a function of an observation, "
            "or have a method act(batch)"
        )
    return agent


def declared(agent: Any, name: str) -> int | None:
    """The agent's `batch_size` or `horizon`, if it has one."""
    value = getattr(agent, name, None)
    if value is not None and not (hasattr(value, "__index__") and value > 0):
        raise InputError(f"the agent's {name} is {value!r}; it must be a whole number from 1")
    return None if value is None else int(value)


def claims(agent: Any, name: str) -> bool:
    """The agent's `any_row` or `row_state`."""
    value = getattr(agent, name, False)
    if not isinstance(value, bool):
        raise InputError(f"the agent's {name} is {value!r:.80}; it must be True or False")
    return value


def _checkpoint_class(path: str) -> type:
    onnx = path.lower().endswith(".onnx")
    try:
        if onnx:
            from lanewise_lanes.agents.onnx import OnnxAgent

            return OnnxAgent
        from lanewise_lanes.agents.sb3.agent import Checkpoint

        return Checkpoint
    except ModuleNotFoundError as error:
        package = "onnxruntime" if onnx else "stable-baselines3 sb3-contrib"
        raise InputError(f"{path} needs {error.name}: pip install {package}") from None


def _check_call(target: Any, arguments: dict[str, Any], *positional: Any) -> None:
    signature = inspect.signature(target)
    try:
        signature.bind(*positional, **arguments)
    except TypeError as error:
        hint = "".join(
            suggest(name, signature.parameters)
            for name in arguments
            if name not in signature.parameters
        )
        raise InputError(f"agent {target.__name__}: {error}.{hint} Check --agent-arg.") from None
