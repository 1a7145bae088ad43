"""Turn RL Zoo's account of a training run into a recipe that plays as its `enjoy` script does."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from lanewise_lanes.integrations.sb3 import raw_score, zoo_files
from lanewise_lanes.integrations.sb3.observations import NEW_LIFE
from lanewise_lanes.integrations.sb3.retired import nearest_id
from lanewise_lanes.integrations.sb3.zoo_files import ARGUMENTS, CONFIG, ENV_ARGUMENTS, keywords_in
from lanewise_lanes.loading import names
from lanewise_lanes.plugins import InputError, Recipe
from lanewise_lanes.simulators.gymnasium_names import has_provider

# The starts of wrappers' names, and what each is today. The first that fits is taken.
_RENAMED = {
    "sb3_contrib.common.wrappers.TimeFeatureWrapper": "time-feature",
    "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper": "time-feature",
    "rl_zoo3.wrappers.TimeFeatureWrapper": "time-feature",
    "utils.wrappers.TimeFeatureWrapper": "time-feature",
    "gym_minigrid.": "minigrid.",
    "gym.wrappers.": "gymnasium.wrappers.",
    **{
        f"utils.wrappers.{name}": f"rl_zoo3.wrappers.{name}"
        for name in ("History", "FrameSkip", "ActionNoise", "ActionSmoothing", "DelayedReward")
    },
}
_LEAVE_REWARDS = ("time-feature", "minigrid.wrappers.FlatObsWrapper")
_ONLY_WATCH = ("VecMonitor", "VecCheckNan")

_SAMPLED = re.compile(r"ALE/|NoFrameskip|MiniGrid-|BabyAI-")
_ON_PYBULLET = re.compile(r"^Panda|BulletEnv-")
_ON_MUJOCO_PY = re.compile(
    r"(Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted(Double)?Pendulum|Pusher|Reacher"
    r"|Swimmer|Walker2d)-v[23]"
)


def read_recipe(folder: Path, given_env: Any) -> Recipe:
    """Return the recipe in the folder, or raise `InputError` if part of it cannot be followed."""
    config = zoo_files.read_table(folder / CONFIG)
    arguments = zoo_files.read_table(folder / ARGUMENTS) if (folder / ARGUMENTS).exists() else {}
    trained_on = arguments.get("env") or ""
    if not (isinstance(trained_on, str) and re.fullmatch(r"[\w./:-]*", trained_on)):
        raise InputError(f"env in {folder / ARGUMENTS} is not a Gymnasium id")
    notes, env = [], None
    if trained_on and given_env is None:
        env = nearest_id(trained_on)
        notes += [f"{trained_on} is retired, and {env} is the nearest"] * (env != trained_on)
        env = _with_package(env, arguments.get("gym_packages"), folder)
    as_it_was = _for_old_mujoco(trained_on, given_env)
    wrappers = _wrappers(config, folder)
    is_atari = any("atari_wrappers." in each for each in wrappers)
    settings = {
        "env_arg": _env_arguments(config, arguments, folder),
        "wrapper": [*as_it_was, *wrappers],
        "info": [NEW_LIFE] * is_atari,
        "fresh_env": bool(_ON_PYBULLET.search(trained_on)),  # a used one plays differently
        "agent_arg": {
            **_frame_stack(config, folder),
            **({"deterministic": False} if is_atari or _SAMPLED.search(trained_on) else {}),
        },
    }
    notes += as_it_was.values()
    return Recipe(str(folder / CONFIG), env, {k: v for k, v in settings.items() if v}, notes)


def _for_old_mujoco(trained_on: str, given_env: Any) -> dict[str, str]:
    """Return the wrappers that make up for mujoco-py, each with a note for the user.

    An environment that the user has named keeps its own physics.
    """
    found, match = {}, _ON_MUJOCO_PY.fullmatch(trained_on)
    if match and given_env is None:
        found["old-capsules"] = "bodies have the masses that MuJoCo gave them then"
    if match and given_env != trained_on and match[1].startswith(("Ant", "Humanoid")):
        found["no-contact-forces"] = f"contact forces are shown as zero, as in {trained_on}"
    return found


def _wrappers(config: dict[str, Any], folder: Path) -> list[str]:
    for name, _ in _wrappers_in(config, "vec_env_wrapper", folder):
        if not name.endswith(_ONLY_WATCH):
            raise InputError(
                f"{folder / CONFIG} has the vec_env_wrapper {name}, and Lanewise wraps "
                "environments only one at a time"
            )
    wrappers = [
        names.with_arguments(_todays_name(name), keywords)
        for name, keywords in _wrappers_in(config, "env_wrapper", folder)
    ]
    # The zoo's Monitor, whose figures it publishes, is inside the wrappers.
    leave_rewards = all(each.startswith(_LEAVE_REWARDS) for each in wrappers)
    return wrappers if leave_rewards else [*wrappers, raw_score.NAME]


def _frame_stack(config: dict[str, Any], folder: Path) -> dict[str, int]:
    frames = config.get("frame_stack") or 1
    if type(frames) is not int:
        raise InputError(f"frame_stack in {folder / CONFIG} is not a whole number")
    return {"frame_stack": frames} if frames > 1 else {}


def _env_arguments(config: dict[str, Any], arguments: dict[str, Any], folder: Path) -> Any:
    """Return the environment's arguments. Those of the command line replace the configured ones."""
    if arguments.get("env_kwargs") is not None:
        file, given = ARGUMENTS, arguments["env_kwargs"]
    elif "env_kwargs" in config or not (folder / ENV_ARGUMENTS).exists():
        file, given = CONFIG, config.get("env_kwargs")
    else:
        file, given = ENV_ARGUMENTS, zoo_files.read_table(folder / ENV_ARGUMENTS)
    keywords = keywords_in(given, f"env_kwargs in {folder / file}")
    if keywords.get("render_mode") == "human":  # it would open a window for each slot
        del keywords["render_mode"]
    return keywords


def _wrappers_in(config: dict[str, Any], key: str, folder: Path) -> list[tuple[str, Any]]:
    where, given, found = f"{key} in {folder / CONFIG}", config.get(key) or [], []
    for each in given if isinstance(given, list) else [given]:
        is_pair = isinstance(each, dict) and len(each) == 1
        name, keywords = next(iter(each.items())) if is_pair else (each, None)
        if isinstance(name, zoo_files.PythonObject):  # a class, from a configuration in Python
            name = name.tag.removeprefix("name:")
        if not (isinstance(name, str) and re.fullmatch(r"\w+(\.\w+)+", name)):
            raise InputError(f"{where} has an entry that is not a wrapper's dotted name")
        found.append((name, keywords_in(keywords, where)))
    return found


def _todays_name(name: str) -> str:
    old = next(filter(name.startswith, _RENAMED), None)
    return name if old is None else _RENAMED[old] + name.removeprefix(old)


def _with_package(env: str, packages: Any, folder: Path) -> str:
    """Return the id with the module that registers it, if training had to import one."""
    import gymnasium

    spec = gymnasium.registry.get(env)
    if not packages or has_provider(env) or (spec and "gymnasium.envs" in str(spec.entry_point)):
        return env
    package = packages[0] if isinstance(packages, list) and len(packages) == 1 else None
    if not (isinstance(package, str) and re.fullmatch(r"\w+(\.\w+)*", package)):
        raise InputError(
            f"{folder / ARGUMENTS} does not say which of its gym_packages registers {env}; "
            f"give --env PACKAGE:{env}"
        )
    return f"{package}:{env}"
