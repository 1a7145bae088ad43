"""Turn an environment's name into its tasks, by asking its plug-in if that lists any."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from functools import cache, partial
from typing import Any

from lanewise.experiment.agents import Agent, resolve_agent
from lanewise.experiment.names import short_name
from lanewise.experiment.recipes import Followed, follow
from lanewise.plan.launch import Launch, start_python
from lanewise.plan.task import Task, make_task
from lanewise.settings import Settings
from lanewise.settings.merging import merged
from lanewise.settings.secrets import masked
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import names
from lanewise_lanes.loading.listing import Listing, Request
from lanewise_lanes.loading.sources import base_path
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import value_class

log = logging.getLogger("lanewise")

_OF_THE_LAUNCH = ("lane_python", "env_var", "threads", "step_timeout")
_SHOWN_OUTPUT = 2_000
_SINGLE_TASK = Listing({"": {}})


@value_class
class NamedTask:
    """A task that is named, but not yet checked or copied."""

    name: str
    key: str  # in its plug-in's listing; it is empty if the environment is a single task
    build: Callable[[], Task]
    base: str = ""  # the name of the task that it is a condition of


def tasks_of(
    env: Any, agent: Any, options: Mapping[str, Any], name: str | None = None
) -> list[NamedTask]:
    """Return the tasks that the environment stands for. `name` is its name in a suite file."""
    resolved = resolve_agent(agent)
    followed = follow(env, resolved, options, name)
    listing = _listing(followed, resolved)
    unsaid = [*followed.remarks, *listing.notes]  # they are said once, with the first task

    @cache
    def listing_for(server: str) -> Listing:
        assert listing.for_server is not None
        fitted = listing.for_server(json.loads(server))
        for note in fitted.notes:
            log.warning("%s", note)
        return fitted

    def fitted_task(key: str, server: Mapping[str, Any] | None) -> Task:
        own = listing if server is None else listing_for(json.dumps(server))
        if key not in own.tasks:
            raise InputError(f"with what the server asks for, {followed.env} has no task {key!r}")
        settings = dict(own.tasks[key])
        own_env = settings.pop("env", followed.env)
        task = make_task(own_env, resolved, merged(listing=settings, given=followed.options))
        task.needs.notes += unsaid
        unsaid.clear()
        suite = own.suite or (short_name(masked(followed.env)) if key else None)
        return replace(
            task,
            noted={**followed.noted, **({"suite": suite} if suite else {})},
            suite=suite,
            warnings=tuple(own.warnings),
        )

    # Apart from `fitted_task`: a function that named itself would keep the agent in a cycle.
    def build(key: str) -> Task:
        for_server = partial(fitted_task, key) if listing.for_server else None
        return replace(fitted_task(key, None), for_server=for_server)

    stem = name or short_name(masked(followed.env))
    return [
        NamedTask(f"{stem}/{key}" if key else stem, key, partial(build, key))
        for key in listing.tasks
    ]


def _listing(followed: Followed, agent: Agent) -> Listing:
    plugin, name = plugins.suites_for(followed.env)
    if plugin is None:
        return _SINGLE_TASK
    given = merged(given=followed.options)
    launch = Settings(**{key: given[key] for key in _OF_THE_LAUNCH if key in given})

    def listed(settings: Mapping[str, Any]) -> Listing:
        request = Request(name, settings, agent.scheme, partial(_call, plugin, launch))
        with as_input_error(f"listing the tasks of {followed.env}"), plugin.explaining_imports():
            listing: Listing = plugin.load()(request)
        if not listing.tasks:
            raise InputError(f"{followed.env} has no tasks; check --env-arg")
        return listing

    # The user's own module may have the scheme's name, and define what the plug-in does not know.
    if names.may_be_in_own_module(plugin.name, name):
        try:
            listed({})
        except InputError:
            return _SINGLE_TASK
    return listed(given)


def _call(
    plugin: plugins.Plugin, settings: Settings, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Call a plug-in's function in a new process of the lanes' Python, and return its result."""
    launch, doing = Launch.of(settings), f"listing the tasks of {plugin.spelling}"
    try:
        sent = json.dumps(arguments, default=os.fspath)
    except (TypeError, ValueError):
        raise InputError(f"{plugin.spelling} takes only plain data as --env-arg") from None
    with tempfile.NamedTemporaryFile() as reply, tempfile.TemporaryFile() as output:
        call = function.__module__, function.__name__, sent, doing, reply.name
        process = start_python(
            "loading.listing",
            *call,
            None if launch.python else base_path(),
            list(map(astuple, plugins.installed())),
            python=launch.python,
            env=launch.environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            ending = f"ended with status {process.wait(settings.build_seconds)}"
        except subprocess.TimeoutExpired:
            ending = f"took more than {settings.build_seconds:g} s (see --step-timeout)"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not (text := reply.read()):
            output.seek(0)
            said = output.read().decode(errors="replace")[-_SHOWN_OUTPUT:]
            raise InputError(f"{doing} {ending}:\n{said}")
    answer = json.loads(text)
    if "missing" in answer:
        raise InputError(_how_to_install(plugin, answer["missing"], launch.python))
    if "error" in answer:
        raise InputError(answer["error"])
    return answer["result"]


def _how_to_install(plugin: plugins.Plugin, module: str, python: str | None) -> str:
    where = f"in {python}" if python else "here, or give --lane-python a Python that has it"
    extra = f" The plug-in itself needs {', '.join(plugin.requirements)}." * bool(
        plugin.requirements
    )
    return f"{plugin.spelling} needs the module {module}; install its package {where}.{extra}"
