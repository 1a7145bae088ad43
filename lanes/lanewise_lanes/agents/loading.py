"""Build an agent from its recipe. The driver has already worked out what its name stands for."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from lanewise_lanes.agents.builtin import BUILT_IN
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import names
from lanewise_lanes.loading.inputs import build_from
from lanewise_lanes.loading.job import ANY_HORIZON, AgentRecipe
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.system.generators import building

VARYING = object()  # the `horizon` of one of our agents whose chunks differ in length


def find(recipe: AgentRecipe) -> Any:
    """Return the class, function or object that the user named. Nothing is built yet."""
    if recipe.plugin:
        return recipe.plugin.load()
    if not isinstance(agent := recipe.agent, str):
        return agent
    if agent in BUILT_IN:
        return BUILT_IN[agent]
    with building():  # a module may make a network with random weights
        return names.find(agent, "agent")


def load(recipe: AgentRecipe) -> Any:
    """Build the agent, from the run's copies of any files that have changed since it started."""
    found, plugin = find(recipe), recipe.plugin

    def build(given: list[Any]) -> Any:
        path, arguments = given
        if plugin is None:
            return _built(found, arguments)
        path = names.existing_file(path, "agent") if plugin.suffix else path
        _check_call(found, arguments, path)
        with as_input_error(f"loading {recipe.agent}"), plugin.explaining_imports():
            return _built(found(path, **arguments), {})

    with names.no_arguments():
        return build_from(recipe.inputs, [recipe.path, recipe.arguments], build, is_agent=True)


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
