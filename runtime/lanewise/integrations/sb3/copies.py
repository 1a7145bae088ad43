"""Copy a user's live environments for the lanes, without ever resetting or stepping them.

They may be the ones that training uses, and even one reset would change the rest of that training.
"""

from __future__ import annotations

import copy
import io
import multiprocessing
import os
import pickle
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import cloudpickle
import torch
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.monitor import Monitor, ResultsWriter

from lanewise_lanes.errors import InputError
from lanewise_lanes.integrations.sb3.files import seeded
from lanewise_lanes.simulators.old_gym import layers

ADVICE = "give EvalCallback an id, or a function that builds one environment"

_COMPARED_STEPS = 200
_FORK_SECONDS = 120
_OWN_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


class Copier:
    """Copies environments as they are now. What it has checked once, it does not check again."""

    def __init__(self) -> None:
        self._checked: list[bytes] = []

    def copy_of(self, envs: list[Any]) -> Callable[[], Any]:
        """Return a function that builds an environment which plays as each of these would."""
        try:
            contents, wholes = zip(*map(_pickled, envs), strict=True)
        except Exception as error:  # whatever the user's __reduce__ raises
            raise InputError(f"eval_env cannot be copied into a lane ({error}); {ADVICE}") from None
        make = partial(pickle.loads, contents[0])
        if list(contents) != self._checked and len(envs) > 1:
            first = _played_by_copy(contents[0])
            if not all(data_equivalence(first, _played_by_copy(each)) for each in contents[1:]):
                raise InputError(
                    f"the environments of eval_env play differently from one seed; {ADVICE}, and "
                    "use a callback for each kind"
                )
        if not all(wholes) and not _play_alike_in_a_fork(envs, contents[0]):
            raise InputError(f"a copy of eval_env plays differently from the same seed; {ADVICE}")
        self._checked = list(contents)
        return make


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out a Monitor's open file, and keeps what was changed after an environment was built.

    Gymnasium pickles a MuJoCo, Box2D or Atari environment as no more than its arguments.
    """

    is_whole = True

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ResultsWriter):
            return type(None), ()
        if not _pickles_its_arguments(value):
            return super().reducer_override(value)
        kept = {name: each for name, each in vars(value).items() if _can_pickle(each)}
        self.is_whole &= len(kept) == len(vars(value))
        arguments = type(value), value._ezpickle_args, value._ezpickle_kwargs
        return _build, arguments, kept, None, None, _restore


def _pickles_its_arguments(value: Any) -> bool:
    return isinstance(value, EzPickle) and type(value).__getstate__ is EzPickle.__getstate__


def _build(kind: type, arguments: Any, keywords: Any) -> Any:
    return kind(*arguments, **keywords)


def _restore(env: Any, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)


def _can_pickle(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:  # a simulator's handle raises whatever it likes
        return False
    return True


def _pickled(env: Any) -> tuple[bytes, bool]:
    """Return the environment's pickle, and whether that is sure to hold all of it."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(env)
    has_own_way = any(
        getattr(type(layer), name, None) is not getattr(object, name, None)
        for layer in layers(env)
        if not _pickles_its_arguments(layer)
        for name in _OWN_PICKLING
    )
    return file.getvalue(), pickler.is_whole and not has_own_way


def _play_alike_in_a_fork(envs: list[Any], content: bytes) -> bool:
    """Compare a copy with the originals, in a process whose steps this one never sees."""

    def compare() -> None:
        torch.set_num_threads(1)  # the parent's threads are not here
        copied = _played_by_copy(content)
        os._exit(0 if all(data_equivalence(copied, _trial(env)) for env in envs) else 1)

    child = multiprocessing.get_context("fork").Process(target=compare)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which it does not use
        child.start()
    try:
        child.join(_FORK_SECONDS)
        return child.exitcode == 0
    finally:
        child.kill()
        child.join()


def _played_by_copy(content: bytes) -> list[Any]:
    with seeded(0), closing(pickle.loads(content)) as env:
        return _trial(env)


def _trial(env: Any) -> list[Any]:
    """Play the start of one episode, always with the same seed and actions."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    for layer in layers(env):
        if "was_real_done" in vars(layer):
            layer.was_real_done = True  # or EpisodicLifeEnv would ignore the seed
        if isinstance(layer, Monitor):
            layer.results_writer, layer.needs_reset = None, True
    played: list[Any] = [[vars(layer).get("_max_episode_steps") for layer in layers(env)]]
    with seeded(0):
        played.append(copy.deepcopy(env.reset(seed=0)[0]))
        for _ in range(_COMPARED_STEPS):
            *outcome, _ = env.step(actions.sample())
            played.append(copy.deepcopy(outcome))
            if any(outcome[2:]):
                break
    return played
