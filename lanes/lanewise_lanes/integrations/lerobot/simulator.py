"""LeRobot's simulators: `lerobot:TYPE`. Each `--env-arg` is an `--env.NAME` of `lerobot-eval`.

The driver imports this module to list tasks, so LeRobot is imported where it is used.
"""

from __future__ import annotations

import dataclasses
import importlib
import string
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lanewise_lanes.integrations.lerobot import pusht as lerobot_pusht
from lanewise_lanes.integrations.lerobot.release import import_lerobot
from lanewise_lanes.loading.entry_points import first_answer
from lanewise_lanes.plugins import InputError, Listing, Request, suggest
from lanewise_lanes.simulators import step_limit
from lanewise_lanes.simulators.old_gym import layers
from lanewise_lanes.simulators.rendering import prefer_headless_gl

PROMPT, ENV_TYPE = "task", "env_type"  # the texts in each observation

_DEFAULT_STEP_LIMIT = 500  # LeRobot's, for a simulator that has none
_SINGLE_TASKS = ("pusht", "aloha")
# These take their start state from their place in a batch and their count of resets.
_NUMBERED_BY_BATCH = ("libero", "libero_plus", "robocerebra", "robomme")
_ON_LIBERO = ("libero", "libero_plus", "robocerebra")
_NEVER_TRUNCATE = (*_ON_LIBERO, "vlabench")
_SETTINGS = {"metrics": ["max_reward"]}


def find(name: str) -> Any:
    return partial(_make, name)


def list_tasks(request: Request) -> Listing:
    if request.name in _SINGLE_TASKS or "task_id" in request.arguments:
        return Listing({"": _SETTINGS})
    tasks = request.in_lane_python(tasks_of, request.name, request.arguments)
    if len(tasks) == 1:
        return Listing({"": _SETTINGS})
    return Listing(
        {
            f"{group}/{number}": {**_SETTINGS, "env_arg": {"group": group, "task_id": number}}
            for group, number in tasks
        }
    )


def tasks_of(env_type: str, arguments: dict[str, Any]) -> list[tuple[str, int]]:
    """Return the group and the id of each task that the arguments choose. Nothing is built."""
    groups = _Simulator(env_type, arguments).factories(1)
    return [(group, number) for group, tasks in groups.items() for number in tasks]


def _make(
    env_type: str, /, group: str | None = None, task_id: int | None = None, **arguments: Any
) -> Any:
    arguments.pop("render_mode", None)  # they all render to arrays
    env = LeRobotEnv(_Simulator(env_type, arguments), group, task_id)
    return gymnasium.wrappers.TimeLimit(env, env.step_limit)


class _Simulator:
    """One of LeRobot's types of environment, with its options."""

    def __init__(self, env_type: str, arguments: Mapping[str, Any]) -> None:
        prefer_headless_gl()
        import_lerobot("envs")
        self.type, arguments = env_type, dict(arguments)
        any_mujoco = env_type not in _ON_LIBERO or arguments.pop("any_mujoco", False)
        config = _config(env_type, arguments)
        try:
            self._settings = config.sim_settings()
        except (NotImplementedError, ValueError) as error:
            raise InputError(f"lerobot:{env_type} cannot be run in lanes: {error}") from None
        self.fps = config.fps
        with self.explaining_imports():
            name = f"lerobot.sim.integrations.{self._settings['type']}"
            self.integration = importlib.import_module(name)
        first_answer("libero_physics", any_mujoco)
        if not hasattr(self.integration, "env_fns"):
            raise InputError(
                f"lerobot:{env_type} steps a whole batch in one world, where an episode cannot be "
                "played on its own; use lerobot-eval"
            )

    def factories(self, count: int) -> Any:
        """Return `count` factories for each task, by its group and then its id."""
        task, options = self._settings.get("task") or "", self._settings.get("kwargs", {})
        with self.explaining_imports():
            try:
                return self.integration.env_fns(task=task, n_envs=count, **options)
            except ValueError as error:
                raise InputError(f"lerobot:{self.type}: {error} Check --env-arg.") from None

    @contextmanager
    def explaining_imports(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            from importlib import metadata

            has_extra = self.type in metadata.metadata("lerobot").get_all("Provides-Extra", [])
            fix = f"pip install 'lerobot[{self.type}]'" if has_extra else "install its simulator"
            raise InputError(f"lerobot:{self.type} needs the module {error.name}: {fix}") from None


def _config(env_type: str, arguments: Mapping[str, Any]) -> Any:
    import draccus  # type: ignore[import-not-found]
    from lerobot.envs import EnvConfig
    from lerobot.utils.import_utils import register_third_party_plugins

    if env_type not in EnvConfig.get_known_choices():
        register_third_party_plugins()
    if env_type not in (types := EnvConfig.get_known_choices()):
        hint = suggest(env_type, types) or f" It has {', '.join(sorted(types))}."
        raise InputError(f"LeRobot has no environment type {env_type!r}.{hint}")
    known = {each.name for each in dataclasses.fields(types[env_type])} - {"server"}
    if unknown := next((name for name in arguments if name not in known), None):
        hint = suggest(unknown, known) or f" It takes {', '.join(sorted(known))}."
        raise InputError(f"lerobot:{env_type} has no --env-arg {unknown}.{hint}")
    try:
        return draccus.decode(EnvConfig, {**arguments, "type": env_type})  # as lerobot-eval does
    except Exception as error:  # its parser has many kinds
        reason = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise InputError(f"lerobot:{env_type}: {reason:.400}. Check --env-arg.") from None


class LeRobotEnv(gymnasium.Env[dict[str, Any], Any]):
    """One task, with the observations that LeRobot gives a policy, its prompt and its type."""

    render_mode = "rgb_array"
    lanewise_episode = 0

    def __init__(self, simulator: _Simulator, group: str | None, task_id: int | None) -> None:
        self._simulator = simulator
        self._group, self._task_id = _choose(simulator, group, task_id)
        self._env, self._built_for = self._build(0), 0
        if type(self._env.unwrapped).__module__ == lerobot_pusht.MODULE:
            lerobot_pusht.improve(self._env.unwrapped, sys.modules[lerobot_pusht.MODULE])
        if not isinstance(self._env.observation_space, spaces.Dict):
            raise InputError(
                f"LeRobot needs observations in a dict, which lerobot:{simulator.type} does not "
                "give with these arguments; check --env-arg obs_type"
            )
        sample = simulator.integration.canonical_observation(self._env.observation_space.sample())
        text = spaces.Text(4096, min_length=0, charset=string.printable)
        self.observation_space = spaces.Dict(
            {**{key: _space_of(each) for key, each in sample.items()}, PROMPT: text, ENV_TYPE: text}
        )
        self.action_space = self._env.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": simulator.fps}
        has_limit = self._env.has_wrapper_attr("_max_episode_steps")
        limit = has_limit and self._env.get_wrapper_attr("_max_episode_steps")
        self.step_limit = int(limit or _DEFAULT_STEP_LIMIT)
        # The TimeLimit around this class keeps the limit, where --max-steps can lift it.
        time_limits = list(filter(step_limit.is_time_limit, layers(self._env)))
        for each in time_limits:
            step_limit.switch_off(each)
        if limit and not (time_limits or simulator.type in _NEVER_TRUNCATE):
            self._max_episode_steps = self.step_limit  # the simulator itself ends episodes there

    @property
    def mujoco_renderer(self) -> Any:
        """Meta-World's renderer, whose GL context the lane makes current before each step."""
        return getattr(getattr(self._env, "_env", None), "mujoco_renderer", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        if self._simulator.type in _NUMBERED_BY_BATCH:
            if self._built_for != self.lanewise_episode:
                self._env.close()
                self._env = self._build(self.lanewise_episode)
            self._built_for = -1  # it is used from now on
        with self._simulator.explaining_imports():  # most build their simulator only now
            raw, info = self._env.reset(seed=seed, options=options)
        return self._observation(raw), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        raw, reward, terminated, truncated, info = self._env.step(np.asarray(action, np.float32))
        info = {**info, **(info.get("metrics") or {})}
        return self._observation(raw), reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _build(self, episode: int) -> Any:
        """Build the environment that `lerobot-eval` would give this episode in one large batch."""
        factory = self._simulator.factories(episode + 1)[self._group][self._task_id][episode]
        with self._simulator.explaining_imports():
            try:
                return factory()
            except KeyError as error:
                raise InputError(
                    f"lerobot:{self._simulator.type} does not know {error}; check --env-arg task"
                ) from None

    def _observation(self, raw: Any) -> dict[str, Any]:
        prompt = getattr(self._env, "task_description", getattr(self._env, "task", self._group))
        own = self._simulator.integration.canonical_observation(raw)
        return {**own, PROMPT: str(prompt), ENV_TYPE: self._simulator.type}


def _choose(simulator: _Simulator, group: str | None, task_id: int | None) -> tuple[str, int]:
    tasks = [(name, number) for name, own in simulator.factories(1).items() for number in own]
    found = [each for each in tasks if group in (None, each[0]) and task_id in (None, each[1])]
    if len(found) != 1:
        listed = ", ".join(f"{name}/{number}" for name, number in found or tasks)
        raise InputError(
            f"lerobot:{simulator.type} has the tasks {listed:.300}; choose one with "
            "--env-arg group=NAME and task_id=NUMBER"
        )
    return found[0]


def _space_of(sample: Any) -> Any:
    if sample.dtype == np.uint8:
        return spaces.Box(0, 255, sample.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sample.shape, sample.dtype)
