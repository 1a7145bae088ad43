"""A task as the user gave it: checked, and copied as it was at the call."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

from lanewise.experiment.agents import Agent, AgentKind, resolve_agent
from lanewise.experiment.devices import chosen_device, on_device, takes_gpu
from lanewise.experiment.identity import EXPERIMENT_SETTINGS
from lanewise.experiment.names import short_name, stored
from lanewise.experiment.needs import Needs
from lanewise.experiment.objects import copy_for_lanes, registered, specs_for_lanes
from lanewise.experiment.snapshot import Contents
from lanewise.settings import Settings
from lanewise.settings.kinds import Use, checked, options_of
from lanewise.settings.secrets import masked
from lanewise.store.schema import Entry, parse
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.loading.job import AgentRecipe, EnvRecipe
from lanewise_lanes.loading.sources import environ
from lanewise_lanes.system.devices import CPU
from lanewise_lanes.system.threads import torch_grad
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Ready
from lanewise_lanes.wire.rules import HEURISTIC, SELF

if TYPE_CHECKING:
    from lanewise.plan.sampling import Sampling


@value_class
class Player:
    """The agent, or its opponent."""

    resolved: Agent
    arguments: dict[str, Any]  # as they were given, whatever building the agent does to them
    recipe: AgentRecipe  # with the caller's own objects
    lane_copy: bytes | None = None  # if it is already known that the lanes run it
    device: str | None = None  # unless it is the CPU
    info: tuple[str, ...] = ()  # keys that it alone is shown, besides those of --info

    @property
    def agent(self) -> Any:
        """Its name or object. Replicas are a tuple of addresses, even if there is only one."""
        return self.resolved.name


@value_class
class Task:
    """An environment with its players and settings, checked and ready to play."""

    name: str
    env: Any
    player: Player
    opponent: Player | None
    settings: Settings
    env_recipe: EnvRecipe | bytes
    needs: Needs
    torch_grad: bool
    place: tuple[int, int] | None = None  # in its suite, and of how many
    noted: dict[str, Any] = field(default_factory=dict)  # what run.json keeps of the recipe
    suite: str | None = None  # the name of its suite, for a server that asks
    warnings: tuple[str, ...] = ()  # of the plug-in that listed it
    for_server: Callable[[Mapping[str, Any]], Task] | None = None  # builds it as a server asks
    sampling: Sampling | None = None
    environ: dict[str, str] = field(default_factory=environ, repr=False)  # for lanes; never stored


def make_task(env: Any, agent: Any, options: Mapping[str, Any], masks: bool = True) -> Task:
    """Check the input and build a task. Without `masks`, legal actions are not asked for."""
    sampling = None
    if options.get("sample"):
        from lanewise.plan.sampling import Sampling

        agent = resolve_agent(agent)
        sampling, options = Sampling.of(options, lambda own: make_task(env, agent, own).needs)
    settings, needs = checked(Settings, options), Needs()
    agent, arguments = resolve_agent(agent), settings.agent_arg or {}
    are_apart = settings.lane_python or settings.listen or settings.ray
    is_here = not (are_apart and settings.placement == "lane")
    device = chosen_device(agent, arguments, settings.device, is_here)
    if device and not settings.device:
        needs.notes.append(f"the agent runs on {device}; for the CPU, give --device cpu")
    settings = replace(settings, device=device)
    player = _player(agent, arguments, settings, needs, device=device, env=env)
    if player.resolved.is_served and settings.placement == "lane":
        raise InputError("a served agent cannot be placed in lanes; leave --placement out")
    opponent = None
    if isinstance(settings.opponent, str) and settings.opponent in (HEURISTIC, SELF):
        own = Agent(AgentKind.BUILT_IN, settings.opponent, settings.opponent)
        opponent = Player(own, {}, own.recipe({}), copy_for_lanes(own.recipe({}), settings))
    elif settings.opponent is not None:
        arguments = settings.opponent_arg or {}
        opponent = _player(
            resolve_agent(settings.opponent), arguments, settings, needs, "opponent "
        )
    player, opponent = _with_info(player, env), opponent and _with_info(opponent, env)
    if not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset"):
        settings = _for_instance(settings)
    elif not (isinstance(env, str) and env.strip()) and not callable(env):
        raise InputError(f"env is {env!r:.80}; give a Gymnasium id, or a function that builds one")
    needs.add_environment(env, settings)
    players = {"agent": player, "opponent": opponent}
    needs.add_script_values(settings, {k: v.agent for k, v in players.items() if v and v.lane_copy})
    specs = {} if settings.lane_python else registered()
    spec = specs.get(env) if isinstance(env, str) else None
    may_name_ids = specs and (spec is None or settings.wrapper or callable(spec.entry_point))
    recipe = EnvRecipe(
        spec or env,
        settings.env_arg or {},
        settings.wrapper,
        settings.fresh_env,
        settings.adapter,
        settings.reset,
        settings.options,
        settings.video,
        masks,
        specs_for_lanes(needs.registered) if may_name_ids and not settings.in_process else (),
    )
    copied = recipe if settings.in_process else copy_for_lanes(recipe, settings)
    name = short_name(masked(env))
    return Task(
        name, env, player, opponent, settings, copied, needs, torch_grad(), sampling=sampling
    )


def under(task: Task, condition: dict[str, Any], **changes: Any) -> Task:
    """Return the task with these of its sampled settings fixed, and with no search."""
    from lanewise.plan.sampling import with_condition

    options = {name: getattr(task.settings, name) for name in options_of(Settings)}
    options.update(agent_arg=task.player.arguments or None, search=None, **changes)
    for name, value in task.sampling.unsampled.items() if task.sampling else ():
        if not isinstance(options[name], dict):  # a server may have added to a table
            options[name] = value
    options = {name: value for name, value in options.items() if not _is_empty_tuple(value)}
    own = make_task(task.env, task.player.resolved, with_condition(options, condition))
    kept = ("name", "place", "noted", "suite", "environ", "torch_grad")
    return replace(own, **{name: getattr(task, name) for name in kept})


def _is_empty_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and not value


def with_own_arguments(task: Task) -> Task:
    """Return the task for one more run, since building an agent may change its arguments."""

    def own(player: Player) -> Player:
        arguments = copy_containers(player.recipe.arguments)
        return replace(player, recipe=replace(player.recipe, arguments=arguments))

    return replace(task, player=own(task.player), opponent=task.opponent and own(task.opponent))


def task_entry(task: Task, contents: Contents, ready: Ready | None = None) -> Entry:
    """Return the task's entry in `run.json`. `ready` adds the facts that only a lane knows."""
    settings = replace(task.settings, seats=ready["seats"]) if ready else task.settings
    values = {name: getattr(settings, name) for name in EXPERIMENT_SETTINGS}
    rule = settings.success_rule
    values.update(
        seed=None if settings.seeds else settings.seed or 0,
        seeds=settings.seeds and str(settings.seeds),
        agent_arg=settings.agent_arg and task.player.arguments,
        opponent_arg=settings.opponent_arg and task.opponent and task.opponent.arguments,
        stop_on_success=settings.stop_on_success or None,
        success_at="last" if rule.at_last else None if rule.reward is None else "any",
        **settings.values_for(Use.NOTED),
        batch_size=settings.batch_size or 0,
    )
    values.update(sample=settings.sample or {}, search=settings.search or None)
    if task.sampling:  # its stand-ins are no part of the experiment
        for name in task.sampling.unsampled.keys() & EXPERIMENT_SETTINGS.keys() - {"batch_size"}:
            values[name] = task.sampling.unsampled[name]
    if ready:
        values.update(batch_size=ready["batch_size"], any_row=ready.get("any_row", False))
        values.update(seats=ready["seats"], simulator=ready["facts"])
        values["metrics"] = list(dict.fromkeys([*settings.metrics, *ready.get("metrics", ())]))
        if wave := ready.get("wave"):
            values.update(wave=wave, repeats="wave")
    if settings.lane_python:  # to play an episode again
        values.update(lane_python=settings.lane_python, placement=settings.placement)
    values.update(name=task.name, episodes=settings.episode_count, place=task.place)
    values.update(env=task.env, agent=task.player.agent, agent_id=settings.agent_id)
    for name in ("sha256", "inputs", "unidentified", "registered", "packages", "values"):
        values[name] = getattr(contents, name)
    # Through JSON, so that the entry is just what a later command will read from the folder.
    text = json.dumps({**stored(values), **task.noted, "commits": task.needs.commits})
    return parse(json.loads(text), Entry)


def _player(
    agent: Agent,
    arguments: dict[str, Any],
    settings: Settings,
    needs: Needs,
    prefix: str = "",
    device: str | None = None,
    env: Any = None,
) -> Player:
    if agent.is_served:
        if arguments:
            raise InputError("arguments cannot reach a served agent; give them to the server")
        return Player(agent, {}, agent.recipe({}))
    recipe = on_device(needs.add_player(agent, arguments, prefix), device)
    wish = getattr(agent.local, "placement", None)
    is_on_gpu = agent.plugin and recipe.arguments.get("device", CPU) != CPU
    if is_on_gpu and not takes_gpu(env, settings.env_arg or {}):
        wish = "driver"  # each copy would take its own share of the GPU's memory
    elif agent.plugin and not settings.lane_python:
        wish = agent.hook("placement", "lane")
        wish = wish(agent.path, settings.agent_arg or {}) if callable(wish) else wish
    if agent.kind is AgentKind.BUILT_IN:
        in_lanes = settings.placement != "driver"
    else:
        in_lanes = _placement(wish, settings) == "lane"
    lane_copy = copy_for_lanes(recipe, settings) if in_lanes else None
    return Player(agent, copy_containers(arguments), recipe, lane_copy, device)


def _with_info(player: Player, env: Any) -> Player:
    own = player.resolved
    info_keys = own.hook("info_keys") if own.kind is AgentKind.SCHEME else None
    return replace(player, info=tuple(info_keys(own.path, env))) if info_keys else player


def placement_of(agent: Any, settings: Settings) -> str:
    """Return `lane` or `driver` for a loaded agent, which may itself ask for `lane`."""
    return _placement(getattr(agent, "placement", None), settings)


def _placement(wish: Any, settings: Settings) -> str:
    # Another Python is the simulator's, and may lack the agent's packages.
    is_granted = isinstance(wish, str) and wish == "lane" and not settings.lane_python
    return settings.placement or ("lane" if is_granted else "driver")


def _for_instance(settings: Settings) -> Settings:
    if not settings.in_process:
        raise InputError(
            "an environment instance needs in_process=True, since copying one can lose its "
            "settings; to use every core, pass a function that builds it"
        )
    if settings.env_arg or settings.fresh_env:
        raise InputError("env_arg and fresh_env need an id or a factory, not an instance")
    return replace(settings, slots=1)
