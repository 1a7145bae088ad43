"""Turn what the user called an environment into a function that builds it."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable
from weakref import WeakKeyDictionary

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.atari import preprocessing as atari
from lanewise_lanes.integrations.sb3 import raw_score
from lanewise_lanes.loading import names
from lanewise_lanes.loading.isolation import with_own_state
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators import step_limit
from lanewise_lanes.simulators.old_gym import has_old_gym, modernised
from lanewise_lanes.system.faults import as_input_error, user_traceback
from lanewise_lanes.system.rendering import advice
from lanewise_lanes.system.watchdog import MARK
from lanewise_lanes.wire.spaces import spaces_library

_BULLET = (
    "Ant", "HalfCheetah", "Hopper", "Humanoid", "InvertedDoublePendulum", "InvertedPendulum",
    "InvertedPendulumSwingup", "Reacher", "Walker2D",
)  # fmt: skip
_NO_VELOCITY = (
    "CartPole", "LunarLander", "LunarLanderContinuous", "MountainCar", "MountainCarContinuous",
    "Pendulum",
)  # fmt: skip
# The start of an id, the module that registers it, and the package that holds the module.
_PROVIDERS = [
    (("ALE/", "Pong", "Breakout", "SpaceInvaders", "Seaquest", "Qbert"), "ale_py", "ale-py"),
    (("MiniGrid-", "BabyAI-"), "minigrid", "minigrid"),
    (("Fetch", "Hand", "AntMaze", "PointMaze", "Adroit", "FrankaKitchen"),
     "gymnasium_robotics", "gymnasium-robotics"),
    (("highway-", "merge-", "roundabout-", "parking-"), "highway_env", "highway-env"),
    (("Panda",), "panda_gym", "panda-gym"),
    (tuple(f"{name}BulletEnv" for name in _BULLET), "pybullet_envs_gymnasium",
     "pybullet-envs-gymnasium"),
    (tuple(f"{name}NoVel-" for name in _NO_VELOCITY), "rl_zoo3.import_envs", "rl_zoo3"),
    (("gym_pusht/",), "gym_pusht", "gym-pusht"),
    (("gym_aloha/",), "gym_aloha", "gym-aloha"),
]  # fmt: skip

# Named here and imported on use, since they need Gymnasium.
_OWN_WRAPPERS = {
    "time-feature": "training_wrappers:TimeFeature",
    "no-contact-forces": "old_mujoco:NoContactForces",
    "old-capsules": "old_mujoco:old_capsules",
}

_registered_by: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()


def builder(recipe: EnvRecipe, make: Callable[..., Any]) -> Callable[[], Any]:
    """Check every name, and return a function that builds one wrapped environment."""
    wrappers = [find_wrapper(each) for each in recipe.wrappers if each != raw_score.NAME]

    more: dict[str, Any] = {}
    if recipe.video and not (has_old_gym() and _library_of(make) != "gymnasium"):
        more["render_mode"] = "rgb_array"
    if atari.preprocess in wrappers and _is_atari(make):
        more["frameskip"] = recipe.arguments.get("frameskip", 1)

    def own(factory: Any) -> Any:
        # In process, a closure's objects are the program's own, and it may be watching them.
        return (
            with_own_state(factory) if MARK in os.environ and not _library_of(factory) else factory
        )

    def wrapped(env: Any) -> Any:
        for wrap in wrappers:
            env = own(wrap)(env)
            _check_is_env(env, "a wrapper")
        return env

    def build() -> Any:
        try:
            env = recipe.build(own(make), **more)
        except _setup_errors() as error:
            hint = advice(user_traceback(error))
            raise InputError(f"the environment cannot be built: {error}{hint}") from None
        except TypeError as error:
            if "argument" not in str(error):
                raise
            if recipe.video and "render_mode" in str(error):
                raise InputError("to be filmed, the environment must take render_mode") from None
            reason = str(error).partition(" was raised from")[0]
            raise InputError(
                f"the environment cannot be built: {reason}. Check --env-arg."
            ) from None
        _check_is_env(env, "the environment factory")
        is_raw = raw_score.NAME in recipe.wrappers
        lifted = [] if env is recipe.env else step_limit.lift(env, recipe)
        env = raw_score.around(env, wrapped) if is_raw else wrapped(env)
        for layer in lifted:
            if layer is not env:  # a wrapper may skip frames, and --max-steps counts its steps
                step_limit.switch_off(layer)
        return modernised(env)

    return build


def _libraries() -> list[Any]:
    """Return whichever of Gymnasium and `gym` have been imported."""
    return [sys.modules[name] for name in ("gymnasium", "gym") if name in sys.modules]


def _setup_errors() -> tuple[type[Exception], ...]:
    return ImportError, *(library.error.Error for library in _libraries())


def _library_of(make: Any) -> str | None:
    """Return the name of the library if `make` is a partial of its `make`, else None."""
    function = make.func if isinstance(make, partial) else None
    return next((each.__name__ for each in _libraries() if each.make is function), None)


def _is_atari(make: Any) -> bool:
    if _library_of(make) != "gymnasium":
        return False
    env = make.args[0]
    spec = sys.modules["gymnasium"].registry.get(env) if isinstance(env, str) else env
    return "ale_py" in str(getattr(spec, "entry_point", ""))


def find_function(reset: Any) -> Any:
    if isinstance(reset, str) and not names.split(reset)[0]:
        raise InputError(f"--reset {reset!r} must be file.py:name or module:name")
    found = names.find(reset, "--reset") if isinstance(reset, str) else reset
    if not callable(found):
        raise InputError("--reset must be a function of the environment, episode number and seed")
    return found


def is_instance(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "step") and hasattr(env, "reset")


def _check_is_env(env: Any, what: str) -> None:
    missing = [
        name for name in ("reset", "step", "observation_space", "action_space")
        if not hasattr(env, name)
    ]  # fmt: skip
    if missing or (hasattr(env, "num_envs") and hasattr(env, "single_action_space")):
        lack = f"has no {missing[0]}" if missing else "is a vector of environments"
        raise InputError(
            f"{what} returned a {type(env).__name__}, which {lack}; "
            "return one Gymnasium environment"
        )


def maker(env: Any) -> Callable[..., Any]:
    """Return a function that makes the environment, from a name, spec, factory or instance."""
    if type(env).__name__ == "EnvSpec":
        return partial(spaces_library().make, env)
    if is_instance(env):
        return lambda: env
    if not isinstance(env, str):
        return env  # type: ignore[no-any-return]
    module_name, name = names.split(env)
    if module_name:
        module = _load_registering(module_name)
        if hasattr(module, name.partition(".")[0]) or (
            name.isidentifier() and not _library_with_id(name)
        ):
            factory = names.find_in(module, name, f"environment {env!r}")
            if not callable(factory):
                raise InputError(f"environment {env!r} must be a function or class that builds one")
            return factory  # type: ignore[no-any-return]
    return partial((module if module_name == "gym" else _find_id(name)).make, name)


def defines(module_name: str, name: str) -> bool:
    """Return whether a module of the user's defines the name, as a factory or as an id."""
    if not names.may_be_in_own_module(module_name, name):
        return False
    module = _load_registering(module_name)
    ids = [each for spec in _registered_by[module] for each in (spec.id, spec.name)]
    return name in ids or callable(getattr(module, name.partition(".")[0], None))


def register(specs: Sequence[Any]) -> None:
    """Make these ids known to Gymnasium. A library that registers one again may do so quietly."""
    for spec in specs:
        sys.modules["gymnasium"].registry[spec.id] = spec
    if specs and MARK in os.environ:
        warnings.filterwarnings("ignore", ".*Overriding environment")


def _load_registering(module_name: str) -> Any:
    """Import the module and register its ids again, in case another has since taken them."""
    before = dict(getattr(sys.modules.get("gymnasium"), "registry", {}))
    module = names.load_module(module_name, "environment")
    now = getattr(sys.modules.get("gymnasium"), "registry", {})
    new = [spec for name, spec in now.items() if before.get(name) is not spec]
    register(_registered_by.setdefault(module, new))
    return module


def _ids(library: Any) -> list[str]:
    registry = library.envs.registry
    return list(getattr(registry, "env_specs", registry))


def _library_with_id(env_id: str) -> Any:
    """Return the library that knows the id, or None."""
    for library in _libraries():
        if any(env_id in (known, known.rpartition("-v")[0]) for known in _ids(library)):
            return library
    return None


def has_provider(env_id: str) -> bool:
    """Return whether a lane knows which module to import for the id."""
    return bool(_providers_of(env_id))


def _providers_of(env_id: str) -> list[tuple[str, str]]:
    return [
        (module, package)
        for prefixes, module, package in _PROVIDERS
        if env_id.startswith(prefixes) or (module == "ale_py" and "NoFrameskip" in env_id)
    ]


def _find_id(env_id: str) -> Any:
    usual = spaces_library()
    if library := _library_with_id(env_id):
        return library
    for module, package in _providers_of(env_id):
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            raise InputError(f"environment {env_id!r} needs a package: pip install {package}")
        with as_input_error(f"importing {module}"):
            importlib.import_module(module)
    if library := _library_with_id(env_id):
        return library
    hint = suggest(env_id, _ids(usual)) or (
        " If a package registers it, install that and write module:EnvId."
    )
    raise InputError(f"there is no environment {env_id!r}.{hint}")


def find_wrapper(wrapper: Any) -> Callable[[Any], Any]:
    if wrapper == atari.NAME:
        return atari.preprocess
    if isinstance(wrapper, str):
        name, arguments = names.split_arguments(wrapper)
        if name != wrapper:
            return _with_arguments(find_wrapper(name), arguments, name)
        if wrapper in _OWN_WRAPPERS:
            wrapper = f"lanewise_lanes.integrations.sb3.{_OWN_WRAPPERS[wrapper]}"
        elif ":" not in wrapper and not wrapper.endswith(".py"):
            module, _, name = wrapper.rpartition(".")
            wrapper = f"{module or spaces_library().__name__ + '.wrappers'}:{name}"
        wrapper = names.find(wrapper, "wrapper")
    if not callable(wrapper):
        raise InputError(
            f"wrapper {wrapper!r} must be a function or class that takes an environment"
        )
    return wrapper  # type: ignore[no-any-return]


def _with_arguments(wrap: Any, arguments: dict[str, Any], name: str) -> Callable[[Any], Any]:
    try:
        inspect.signature(wrap).bind(None, **arguments)
    except TypeError as error:
        raise InputError(f"wrapper {name}: {error}; check its arguments") from None
    return partial(wrap, **arguments)
