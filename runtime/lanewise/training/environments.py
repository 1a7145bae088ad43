"""Turn the `eval_env` of a Stable-Baselines3 callback into something that lanes can build."""

from __future__ import annotations

import copy
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import cloudpickle
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor, ResultsWriter

from lanewise_lanes.errors import InputError
from lanewise_lanes.simulators import raw_score
from lanewise_lanes.simulators.gymnasium_names import is_instance
from lanewise_lanes.simulators.old_gym import layers

_HARMLESS = (vec_env.VecTransposeImage, vec_env.VecMonitor, vec_env.VecCheckNan)
_COMPARED_STEPS = 20
_ADVICE = "give EvalCallback an id, or a function that builds one environment"


def for_lanes(env: Any) -> Any:
    """Return an id as it is, and anything else as a function whose score is its Monitor's."""
    if isinstance(env, vec_env.VecEnv):
        *_, inner = _vector_layers(env)
        if not isinstance(inner, vec_env.DummyVecEnv):
            raise InputError(f"lanes cannot copy a {type(inner).__name__}; {_ADVICE}")
        return partial(_scored_at_monitor, _copier(inner.envs))
    if is_instance(env):
        return partial(_scored_at_monitor, _copier([env]))
    is_factory = callable(env) and not isinstance(env, type)
    return partial(_scored_at_monitor, env) if is_factory else env


def stacked_frames(env: vec_env.VecEnv) -> int:
    """Return how many frames the vector's wrappers stack. Raise if lanes cannot do as they do."""
    *wrappers, _ = _vector_layers(env)
    left = [each for each in wrappers if type(each) not in _HARMLESS]
    frames = 1
    if left and type(left[0]) is vec_env.VecFrameStack:
        frames = left.pop(0).stacked_obs.n_stack
    if left and isinstance(left[0], vec_env.VecNormalize):
        left.pop(0)
    if left:
        raise InputError(
            f"lanes cannot follow this {type(left[0]).__name__}; EvalCallback takes VecNormalize, "
            "and VecFrameStack around that. Use Gymnasium wrappers for anything else."
        )
    return frames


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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out a Monitor's open file."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ResultsWriter):
            return type(None), ()
        return super().reducer_override(value)


def _copier(envs: list[Any]) -> Callable[[], Any]:
    """Return a function that copies the first environment, once a copy has played like them all.

    A MuJoCo environment, for one, is pickled as its arguments, and loses any later change.
    """
    try:
        _Pickler(file := io.BytesIO()).dump(envs[0])
    except Exception as error:  # whatever the user's __reduce__ raises
        raise InputError(f"eval_env cannot be copied into a lane ({error}); {_ADVICE}") from None
    make = partial(pickle.loads, file.getvalue())
    with closing(make()) as copied:
        played = _trial(copied)
    if not all(data_equivalence(played, _trial(env)) for env in envs):
        raise InputError(f"a copy of eval_env plays differently from the same seed; {_ADVICE}")
    return make


def _trial(env: Any) -> list[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    for layer in layers(env):
        if "was_real_done" in vars(layer):
            layer.was_real_done = True  # or EpisodicLifeEnv would ignore the seed
    played = [copy.deepcopy(env.reset(seed=0)[0])]
    for _ in range(_COMPARED_STEPS):
        *outcome, _ = env.step(actions.sample())
        played.append(copy.deepcopy(outcome))
        if any(outcome[2:]):
            break
    return played
