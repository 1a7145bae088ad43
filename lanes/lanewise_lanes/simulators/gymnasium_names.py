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
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading import names
from lanewise_lanes.loading.isolation import with_own_state
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators import step_limit
from lanewise_lanes.simulators.old_gym import has_old_gym, modernised
from lanewise_lanes.simulators.rendering import advice
from lanewise_lanes.system.faults import as_input_error, user_traceback
from lanewise_lanes.system.watchdog import MARK
from lanewise_lanes.wire.spaces import spaces_library

_registered_by: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()


def builder(recipe: EnvRecipe, make: Callable[..., Any]) -> Callable[[], Any]:
    """Check every name, and return a function that builds one wrapped environment."""
    found: list[Any] = list(map(find_wrapper, recipe.wrappers))
    wrappers = [each for each in found if not hasattr(each, "goes_around_the_others")]
    around = next((each for each in found if hasattr(each, "goes_around_the_others")), None)

    more: dict[str, Any] = {}
    if recipe.video and not (has_old_gym() and library_of(make) != "gymnasium"):
        more["render_mode"] = "rgb_array"
    for wrap in wrappers:
        if hasattr(wrap, "env_arguments"):
            more.update(wrap.env_arguments(_spec_of(make), recipe.arguments))

    def own(factory: Any) -> Any:
        # In process, a closure's objects are the program's own, and it may be watching them.
        return (
            with_own_state(factory) if MARK in os.environ and not library_of(factory) else factory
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
        lifted = [] if env is recipe.env else step_limit.lift(env, recipe)
        env = around(env, wrapped) if around else wrapped(env)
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


def library_of(make: Any) -> str | None:
    """Return the name of the library if `make` is a partial of its `make`, else None."""
    function = make.func if isinstance(make, partial) else None
    return next((each.__name__ for each in _libraries() if each.make is function), None)


def _spec_of(make: Any) -> Any:
    """Return the `EnvSpec` that `make` builds from, or None."""
    if library_of(make) != "gymnasium":
        return None
    env = make.args[0]
    return sys.modules["gymnasium"].registry.get(env) if isinstance(env, str) else env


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
        other = "" if missing else f", or give --wave {env.num_envs} to play the factory's vector"
        raise InputError(
            f"{what} returned a {type(env).__name__}, which {lack}; "
            f"return one Gymnasium environment{other}"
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
    return bool(plugins.first_answer("provider_of", env_id))


def _find_id(env_id: str) -> Any:
    usual = spaces_library()
    if library := _library_with_id(env_id):
        return library
    if provider := plugins.first_answer("provider_of", env_id):
        module, package = provider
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
    if isinstance(wrapper, str):
        name, arguments = names.split_arguments(wrapper)
        if name != wrapper:
            return _with_arguments(find_wrapper(name), arguments, name)
        if plugin := plugins.named(plugins.WRAPPERS, wrapper):
            return plugin.load()  # type: ignore[no-any-return]
        if ":" not in wrapper and not wrapper.endswith(".py"):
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
