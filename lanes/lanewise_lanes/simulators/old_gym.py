"""Environments from before `gym` 0.26, with `seed()`, no info from `reset`, and one `done`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from lanewise_lanes.batch.steps import Info
from lanewise_lanes.simulators.one_by_one import StepResult
from lanewise_lanes.system.faults import BadValue

_NO_OPTIONS = "this environment's reset takes no options; add that parameter, or use --reset"


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper, outermost first, and then the bare environment."""
    yield env
    while any(base.__name__ in ("Wrapper", "OldEnv") for base in type(env).__mro__):
        env = env.env
        yield env


def has_old_gym() -> bool:
    return "gym" in sys.modules and int(sys.modules["gym"].__version__.split(".")[1]) < 26


def modernised(env: Any) -> Any:
    """Return the environment with Gymnasium's `reset` and `step`, wrapping it if it is old."""
    packages = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    is_old = "gym" in packages and has_old_gym()
    if "gymnasium" not in packages and (is_old or not inspect.signature(env.reset).parameters):
        return OldEnv(env)
    for layer in layers(env):
        if hasattr(type(layer), "reset") and not _takes_options(type(layer).reset):
            layer.reset = partial(_reset_without_options, layer.reset)
    return env


@lru_cache(256)
def _takes_options(reset: Any) -> bool:
    parameters = inspect.signature(reset).parameters
    return "options" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _reset_without_options(
    reset: Any, *arguments: Any, options: Any = None, **keywords: Any
) -> Any:
    """Call a `reset` that takes no options, since Gymnasium's wrappers always pass them on."""
    if options is not None:
        raise BadValue("reset_error", _NO_OPTIONS)
    return reset(*arguments, **keywords)


class OldEnv:
    """Gives an old `gym` environment Gymnasium's interface."""

    def __init__(self, env: Any) -> None:
        self.env = env
        *wrappers, bare = (inspect.signature(each.reset).parameters for each in layers(env))
        self._keywords = {
            name
            for name in bare
            if all(
                name in own or any(p.kind is p.VAR_KEYWORD for p in own.values())
                for own in wrappers
            )
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        keywords = {} if options is None else {"options": options}
        if not keywords.keys() <= self._keywords:
            raise BadValue("reset_error", _NO_OPTIONS)
        if "seed" in self._keywords:
            keywords["seed"] = seed
        elif seed is not None and hasattr(self.env, "seed"):  # else it has the global generators
            self.env.seed(seed)
        return self.env.reset(**keywords), {}

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if len(result) != 4:
            return result  # type: ignore[no-any-return]
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")
