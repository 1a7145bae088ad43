"""Turn what the user called an agent into something that can be called."""

from __future__ import annotations

import inspect
import os
import re
from functools import partial
from typing import Any

from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import names
from lanewise_lanes.loading.inputs import build_from
from lanewise_lanes.loading.job import ANY_HORIZON, AgentRecipe
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.system.generators import building

VARYING = object()  # the `horizon` of one of our agents whose chunks differ in length


def is_checkpoint(agent: Any) -> bool:
    """Return whether the agent is a file whose suffix has a plug-in."""
    plugin, _ = plugins.loader_for(agent)
    return bool(plugin and plugin.suffix)


def check_name(name: str) -> None:
    """Raise `InputError` if the name cannot be an agent's. Nothing is imported."""
    if is_checkpoint(name):
        names.existing_file(name, "agent")
    elif name not in BUILT_IN and not names.split(name)[0]:
        loaders = plugins.in_group(plugins.AGENTS)
        claimed = list(dict.fromkeys(each.suffix or each.spelling for each in loaders))
        files = [name + suffix for suffix in claimed if os.path.isfile(name + suffix)]
        hint = suggest(name, BUILT_IN) or (f" Did you mean {files[0]}?" if files else "")
        fetched = [each.spelling + name for each in plugins.in_group(plugins.SOURCES)]
        if fetched and not hint and re.fullmatch(r"[\w-]+/[\w-]+", name):
            hint = f" For a repository, write {' or '.join(fetched)}."
        raise InputError(
            f"there is no agent {name!r}.{hint} Give random, first-legal, module:name, "
            f"file.py:name, a checkpoint ({', '.join(claimed)}), or an address such as "
            "tcp://HOST:PORT."
        )


def find(recipe: AgentRecipe) -> Any:
    """Return the class, function or object that the user named. Nothing is built yet."""
    if not isinstance(agent := recipe.agent, str):
        return agent
    check_name(agent)
    if plugin := _loader_of(recipe)[0]:
        return plugin.load()
    if agent in BUILT_IN:
        return BUILT_IN[agent]
    with building():  # a module may make a network with random weights
        return names.find(agent, "agent")


def load(recipe: AgentRecipe) -> Any:
    """Build the agent, from the run's copies of any files that have changed since it started."""
    found, (plugin, name) = find(recipe), _loader_of(recipe)

    def build(given: list[Any]) -> Any:
        path, arguments = given
        if plugin is None:
            return _built(found, arguments)
        path = names.existing_file(path, "agent") if is_checkpoint(recipe.agent) else path
        _check_call(found, arguments, path)
        with as_input_error(f"loading {recipe.agent}"), plugin.explaining_imports():
            return _built(found(path, **arguments), {})

    with names.no_arguments():
        return build_from(recipe.inputs, [name, recipe.arguments], build, is_agent=True)


def _loader_of(recipe: AgentRecipe) -> tuple[plugins.Plugin | None, str]:
    """Keep to the driver's choice, since the file or its neighbours may have changed since."""
    plugin, name = plugins.loader_for(recipe.agent)
    if plugin and plugin.suffix:
        plugin = recipe.plugin or plugins.claimant(plugin, name)
    return plugin, name


def _built(agent: Any, arguments: dict[str, Any]) -> Any:
    if isinstance(agent, type):
        _check_call(agent, arguments)
        with as_input_error(f"building the agent {agent.__name__}"), building():
            agent = agent(**arguments)
    elif arguments:
        if not inspect.isfunction(agent):
            raise InputError(
                "--agent-arg needs a class or a function, but this agent is an object that is "
                "already built; give its class, or leave --agent-arg out"
            )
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
    """Return the agent's `batch_size` or `horizon`, or None if it has none."""
    value = getattr(agent, name, None)
    if value is VARYING:
        return ANY_HORIZON
    if value is not None and not (hasattr(value, "__index__") and value > 0):
        raise InputError(f"the agent's {name} is {value!r}; it must be a whole number from 1")
    return None if value is None else int(value)


def claims(agent: Any, name: str) -> bool:
    """Return the agent's `any_row` or `row_state`, or False if it has none."""
    value = getattr(agent, name, False)
    if not isinstance(value, bool):
        raise InputError(f"the agent's {name} is {value!r:.80}; it must be True or False")
    return value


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
