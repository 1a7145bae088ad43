"""Find a LeRobot checkpoint's files and read its recipe, without the cost of importing LeRobot."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewise_lanes.plugins import InputError, Recipe

MODEL_FOLDER = "pretrained_model"  # in a training checkpoint, beside the optimizer's state
NO_EXECUTE = "a diffusion policy takes no --execute; give --agent-arg n_action_steps instead"
_PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")

# What a training config stores of its environment, but changes no episode.
_IGNORED = (
    "type", "features", "features_map", "max_parallel_tasks", "disable_env_checker", "server",
    "render_mode", "visualization_width", "visualization_height",
)  # fmt: skip
# What `libero:` takes too. Only the first two choose what is played, and not how.
_OF_LIBERO = (
    "task_ids", "episode_length", "observation_height", "observation_width", "control_mode",
    "camera_name_mapping", "init_states",
)  # fmt: skip
_PIXELS = {"obs_type": "pixels_agent_pos"}
# A recipe leaves these out, so that its run is the same experiment as a plain `--env`.
ENV_DEFAULTS: dict[str, dict[str, Any]] = {
    "pusht": {"task": "PushT-v0", "fps": 10, "episode_length": 300, **_PIXELS},
    "aloha": {"task": "AlohaInsertion-v0", "fps": 50, "episode_length": 400, **_PIXELS},
    "metaworld": {"task": "metaworld-push-v3", "fps": 80, **_PIXELS},
    "libero": {
        "task": "libero_10",
        "fps": 20,
        "camera_name": "agentview_image,robot0_eye_in_hand_image",
        "init_states": True,
        "hard_reset": True,
        "observation_height": 360,
        "observation_width": 360,
        "is_libero_plus": False,
        "control_mode": "relative",
        **_PIXELS,
    },
}


def recognises(files: Collection[str]) -> bool:
    """Return whether a folder of these files is a policy's, or a training checkpoint's."""
    return any(
        f"{within}config.json" in files
        and any(within + name in files for name in (*_PROCESSORS, "train_config.json"))
        for within in ("", f"{MODEL_FOLDER}/")
    )


def policy_folder(path: str) -> Path:
    """Return the folder that holds the policy. Raise `InputError` if it is not whole."""
    given = Path(path).expanduser()
    folder = given / MODEL_FOLDER if (given / MODEL_FOLDER).is_dir() else given
    if not (folder / "config.json").is_file():
        raise InputError(f"{path} is not a LeRobot checkpoint; {_where_to_look(given, path)}")
    if not isinstance(read_json(folder / "config.json").get("type"), str):
        raise InputError(f"{folder / 'config.json'} names no type of policy, so is not LeRobot's")
    if not any((folder / name).is_file() for name in _WEIGHTS):
        raise InputError(f"{folder} has no {_WEIGHTS[0]}; copy or download the whole folder")
    if missing := [name for name in _PROCESSORS if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} has no {missing[0]}. If an old LeRobot saved it, convert it with: python -m "
            f"lerobot.processor.migrate_policy_normalization --pretrained-path {folder}"
        )
    return folder


def _where_to_look(given: Path, path: str) -> str:
    if last := next((each for each in (given / "checkpoints", given) if _has_last(each)), None):
        return f"name one, as in {last / 'last'}"
    if given.is_file():
        return f"name its folder, {given.parent}"
    if not given.exists() and re.fullmatch(r"[\w-]+/[\w.-]+", path):
        return f"for a repository on the Hub, write lerobot:hf://{path}"
    return "it has no config.json" if given.exists() else "there is no such folder"


def _has_last(folder: Path) -> bool:
    return (folder / "last").is_dir()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content


def recipe(path: str, env: Any) -> Recipe | None:
    """Return the environment that the training config names, unless `env` is another."""
    try:
        source = policy_folder(path) / "train_config.json"
    except InputError:
        if env is None:
            raise
        return None  # loading will say what is wrong, and no recipe is to blame
    stored = read_json(source).get("env") if source.is_file() else None
    if not stored:
        return None
    if not (isinstance(stored, dict) and isinstance(env_type := stored.get("type"), str)):
        raise InputError(f"the env in {source} has no type")
    defaults = ENV_DEFAULTS.get(env_type, {})
    arguments = {
        name: value
        for name, value in stored.items()
        # A checkpoint may not give itself leave to run code.
        if name not in (*_IGNORED, "trust_remote_code") and value not in (None, defaults.get(name))
    }
    name = f"lerobot:{env_type}"
    if env_type == "libero" and env != name:
        return _libero_recipe(str(source), stored.get("task"), arguments, env)
    return _recipe(str(source), name, arguments) if env in (None, name) else None


def _libero_recipe(source: str, suites: Any, arguments: dict[str, Any], env: Any) -> Recipe | None:
    """Prefer `libero:`, which is faster. Any of its suites gets the cameras and control mode."""
    other = {k: v for k, v in arguments.items() if k not in (*_OF_LIBERO, "task", "hard_reset")}
    if env is None:
        if other or not re.fullmatch(r"(libero_(spatial|object|goal|10|90),?)+", str(suites)):
            return _recipe(source, "lerobot:libero", arguments)
        own = {k: v for k, v in arguments.items() if k in _OF_LIBERO}
        return _recipe(source, f"libero:{suites.replace('libero_', '')}", own)
    if not (isinstance(env, str) and env.startswith("libero:")):
        return None
    own = {k: v for k, v in arguments.items() if k in _OF_LIBERO[2:]}
    notes = [f"training also set {other}, which only --env lerobot:libero takes"] * bool(other)
    return replace(_recipe(source, env, own), notes=notes)


def _recipe(source: str, env: str, arguments: dict[str, Any]) -> Recipe:
    return Recipe(source, env, {"env_arg": arguments} if arguments else {})


def check_settings(path: str, settings: Mapping[str, Any]) -> None:
    """Raise `InputError` for a folder that is not whole, or a setting that would be ignored."""
    kind = read_json(policy_folder(path) / "config.json")["type"]
    if kind == "diffusion" and settings.get("execute"):
        raise InputError(NO_EXECUTE)
