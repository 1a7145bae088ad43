"""Turn the `eval_env` of a Stable-Baselines3 callback into something that lanes can build."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

from lanewise.integrations.sb3.copies import ADVICE, Copier
from lanewise_lanes.errors import InputError
from lanewise_lanes.integrations.sb3 import raw_score
from lanewise_lanes.simulators.gymnasium_names import is_instance
from lanewise_lanes.simulators.old_gym import layers

_HARMLESS = (vec_env.VecTransposeImage, vec_env.VecMonitor, vec_env.VecCheckNan)


def for_lanes(env: Any, copier: Copier) -> Any:
    """Return an id as it is, and anything else as a function, scored where SB3 would score it."""
    if not isinstance(env, vec_env.VecEnv):
        if is_instance(env):
            return partial(_scored_at_monitor, copier.copy_of([env]))
        is_factory = callable(env) and not isinstance(env, type)
        return partial(_scored_at_monitor, env) if is_factory else env
    *wrappers, inner = _vector_layers(env)
    if not isinstance(inner, vec_env.DummyVecEnv):
        raise InputError(f"lanes cannot copy a {type(inner).__name__}; {ADVICE}")
    # The outermost monitor gives the score. With none, it is the reward that leaves the vector.
    own = list(layers(inner.envs[0]))
    monitors = [at for at, each in enumerate(wrappers) if isinstance(each, vec_env.VecMonitor)]
    is_scored_inside = not monitors and any(isinstance(each, Monitor) for each in own)
    below_score = [] if is_scored_inside else wrappers[min(monitors, default=0) :]
    if any(isinstance(each, vec_env.VecNormalize) and each.norm_reward for each in below_score):
        raise InputError(
            "Stable-Baselines3 would report the normalised rewards of this eval_env; give its "
            "VecNormalize norm_reward=False, or put the monitor inside it"
        )
    if monitors and any("was_real_done" in vars(each) for each in own):
        raise InputError(
            "this VecMonitor would score single lives, which no seed can start; leave it out, and "
            "put a Monitor inside EpisodicLifeEnv"
        )
    make = copier.copy_of(inner.envs)
    return partial(_scored_at_monitor, make) if is_scored_inside else make


def seen_by_policy(env: Any, training_env: vec_env.VecEnv) -> tuple[Any, int]:
    """Return the VecNormalize to apply, if any, and the number of frames to stack after it."""
    trained = vec_env.unwrap_vec_normalize(training_env)
    own, frames = _followed(env if isinstance(env, vec_env.VecEnv) else training_env)
    if own is None or own is trained:
        return trained, frames
    if not hasattr(trained, "obs_rms"):
        if own.training and own.norm_obs:
            raise InputError(
                "only eval_env normalises observations, and its statistics would change as it is "
                "played; give its VecNormalize training=False, or normalise the training env too"
            )
        return own, frames
    # As `sync_envs_normalization` leaves it: the training's moments, with its own settings.
    synchronised = object.__new__(type(own))
    vars(synchronised).update(vars(own), obs_rms=trained.obs_rms, ret_rms=trained.ret_rms)  # type: ignore[union-attr]
    return synchronised, frames


def _followed(env: vec_env.VecEnv) -> tuple[Any, int]:
    """Return the vector's VecNormalize and stacked frames. Raise if lanes cannot do as it does."""
    *wrappers, _ = _vector_layers(env)
    left = [each for each in wrappers if type(each) not in _HARMLESS]
    normalise, frames = None, 1
    if left and type(left[0]) is vec_env.VecFrameStack:
        frames = left.pop(0).stacked_obs.n_stack
    if left and isinstance(left[0], vec_env.VecNormalize):
        normalise = left.pop(0)
    if left:
        raise InputError(
            f"lanes cannot follow this {type(left[0]).__name__}; they take VecNormalize, "
            "and VecFrameStack around that. Use Gymnasium wrappers for anything else."
        )
    return normalise, frames


def _vector_layers(env: Any) -> Iterator[Any]:
    yield env
    while isinstance(env, vec_env.VecEnvWrapper):
        yield (env := env.venv)


def _scored_at_monitor(make: Callable[..., Any], /, **arguments: Any) -> Any:
    """Build the environment so that wrappers around its Monitor change no score, as on Atari."""
    env = make(**arguments)
    monitor = next((each for each in layers(env) if isinstance(each, Monitor)), env)
    if monitor is env:
        return env

    def rewrap(inner: Any) -> Any:
        monitor.env = inner
        return env

    return raw_score.around(monitor.env, rewrap)
