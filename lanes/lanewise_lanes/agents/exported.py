"""What exported networks share, whatever their format: feeding them, and reading their actions.

Such a file holds a graph and nothing about its use. So `setup` matches its inputs to observations,
masks and recurrent state, and then tries it on made-up observations to learn what its outputs mean.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise_lanes.agents.batch import Batch, warn_user
from lanewise_lanes.agents.masks import choices_in, parts_of
from lanewise_lanes.agents.sb3_observations import Normaliser
from lanewise_lanes.agents.statistics import find_statistics, read_statistics
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS, describe

_MASKS = ("action_masks", "action_mask")
_STARTS = ("episode_start", "episode_starts")
_UNITY_ACTIONS = ("continuous_actions", "discrete_actions")
_STATE_AFFIX = re.compile(r"^(in|out|next|new|prev)_|_(in|out|next|new|prev)(?=_|$)")
_TRIAL_ROWS = 32
_SQUASHED_LIMITS = (1.0, np.tanh(2.0))  # with gSDE, SAC clips its mean at 2 before the tanh


@dataclass(frozen=True)
class Port:
    """An input or output. Its shape, an axis's size or its dtype is None if the file leaves it."""

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None


class ExportedAgent:
    """The base of an agent that plays an exported network. docs/exported.md has the arguments."""

    _inputs: list[Port]
    _outputs: list[Port]
    _hides_state = False  # the network changes itself, so each episode needs its own

    def __init__(
        self,
        path: str,
        output: str | int | None = None,
        clip: bool = True,
        rescale: bool | None = None,
        vecnormalize: str | bool | None = None,
    ) -> None:
        if rescale not in (None, True, False):
            raise InputError(f"--agent-arg rescale is {rescale!r}; give true or false")
        self._name = os.path.basename(path)
        self._clip, self._asked_rescale = clip, rescale
        self._asked_output = None if output is None else str(output)
        statistics = find_statistics(path, vecnormalize)
        self._normalise = Normaliser(statistics and read_statistics(statistics))
        self._load(path)
        first_axis = next((port.shape[0] for port in self._inputs if port.shape), None)
        self.batch_size = first_axis if first_axis != 1 else None

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Return the arguments that name the other files which the network needs."""
        return {"vecnormalize": find_statistics(path, arguments.get("vecnormalize")) or False}

    def _load(self, path: str) -> None:
        """Read the file, and set `_inputs` and `_outputs`."""
        raise NotImplementedError

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        """Run the network once, and return its outputs by name."""
        raise NotImplementedError

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self._space, self._action_space = describe(observation_space), describe(action_space)
        self._warnings: list[str] = []
        self._output = self._choose_output()
        self._match_inputs()
        self._normalise.check(observation_space)
        self._try_out()
        self._rescale = self._should_rescale()

    def act(self, batch: Batch) -> Any:
        while self._warnings:
            warn_user(batch, self._warnings.pop())
        feed = self._feed(self._normalise(batch), batch.masks, len(batch))
        if self._has_state:
            rows = np.flatnonzero(batch.live).tolist()
            played = np.concatenate([self._run_row(feed, row, batch.memory[row]) for row in rows])
            output = np.zeros((len(batch), *played.shape[1:]), played.dtype)
            output[rows] = played
        else:
            output = self._run_batch(feed, len(batch))
        return self._to_actions(output, batch.masks)

    def _choose_output(self) -> str | None:
        """Return the name of the output with actions, or None for the first."""
        names, asked = [port.name for port in self._outputs], self._asked_output
        if asked is not None:
            if names and asked not in names:
                hint = suggest(asked, names) or f" It has {', '.join(names)}."
                raise InputError(f"{self._name} has no output {asked!r}.{hint}")
            return asked
        unity = [name for name in _UNITY_ACTIONS if name in names]
        if len(unity) > 1:
            raise InputError(
                f"{self._name} has both continuous and discrete actions; write an agent that "
                "joins them, or choose one kind with --agent-arg output=NAME"
            )
        liked = [f"deterministic_{name}" for name in unity] + unity
        liked += [name for name in names if name.startswith("action")]
        return next((name for name in liked + names if name in names), None)

    def _match_inputs(self) -> None:
        """Decide which inputs take observations, and which take back an output as their state."""
        free = [port for port in self._inputs if port.name not in _MASKS + _STARTS]
        by_stem = {_STATE_AFFIX.sub("", port.name): port.name for port in self._outputs}
        parts = dict(parts_of(self._space)) if "spaces" in self._space else {None: self._space}
        self._sources: dict[Port, Any] = {p: p.name for p in self._inputs if p.name in parts}
        self._states: dict[Port, str] = {}
        for port in free:
            output = by_stem.get(_STATE_AFFIX.sub("", port.name), self._output)
            if port not in self._sources and output != self._output and len(free) > 1:
                self._states[port] = str(output)
        free = [port for port in free if port not in self._sources and port not in self._states]
        if self._space["kind"] != "Dict":
            if len(free) < len(parts):
                raise InputError(
                    f"{self._name} has {len(free)} inputs for observations of {len(parts)} parts; "
                    "check --env, or map them with --adapter"
                )
            self._sources, free = dict(zip(free, parts)), free[len(parts) :]
        for port in free:
            self._states[port] = self._guess_state(port)
        self._has_state = self._hides_state or bool(self._states)
        self._transposed = {
            port for port, key in self._sources.items() if self._wants_transposed(port, parts[key])
        }
        self._piece = next((port.shape[0] for port in self._sources if port.shape), None)

    def _guess_state(self, port: Port) -> str:
        """Return the first unused output that has the shape of this input."""
        taken = (self._output, *self._states.values())
        if self._sources and port.shape and len(port.shape) > 1 and port.shape[-1] != 1:
            for output in self._outputs:
                if output.name not in taken and _least(output.shape) == _least(port.shape):
                    self._warnings.append(
                        f"the input {port.name!r} of {self._name} is taken for recurrent state "
                        f"that the output {output.name!r} gives, since their shapes agree"
                    )
                    return output.name
        raise InputError(
            f"{self._name} takes the inputs {', '.join(each.name for each in self._inputs)}, but "
            f"observations have no part {port.name!r}, and no output gives it as recurrent state; "
            "map observations with --adapter, or write an agent that feeds it"
        )

    def _wants_transposed(self, port: Port, part: Space) -> bool:
        """Return whether an image's channels must go first. Raise if the shape cannot fit."""
        shape = part["shape"] if part["kind"] in STACKED_KINDS else None
        if shape is not None and (port.shape is None or _fits(port.shape[1:], shape)):
            return False
        if shape and len(shape) == 3 and _fits((port.shape or ())[1:], [shape[2], *shape[:2]]):
            return True
        raise InputError(
            f"input {port.name!r} of {self._name} has shape {list(port.shape or ())}, batch axis "
            f"first, but observations have shape {shape}; check --env, or map them with --adapter"
        )

    def _feed(self, observations: Any, masks: Any, rows: int) -> dict[str, Any]:
        """Return every input but the recurrent state, with a row for each of the batch's."""
        feed = {}
        for port in self._inputs:
            if port in self._sources:
                key = self._sources[port]
                value = observations if key is None else observations[key]
                value = np.moveaxis(value, -1, 1) if port in self._transposed else value
            elif port.name in _MASKS:
                count = sum(choices_in(self._action_space))
                value = np.ones((rows, count), np.float32) if masks is None else masks
            elif port.name in _STARTS:
                value = np.zeros((rows, *_least(port.shape)[1:]), np.float32)
            else:
                continue
            own = "int64" if value.dtype.kind == "i" else "float32"
            feed[port.name] = value.astype(port.dtype or own, copy=False)
        return feed

    def _run_batch(self, feed: dict[str, Any], size: int) -> Any:
        # A fixed axis takes the batch in pieces, and a row's position in its piece never varies.
        piece, results = self._piece or size, []
        for start in range(0, size, piece):
            rows = np.arange(start, start + piece) % size
            results.append(self._actions_in(self._call({k: v[rows] for k, v in feed.items()}, {})))
        return np.concatenate(results)[:size]

    def _run_row(self, feed: dict[str, Any], row: int, memory: dict[Any, Any]) -> Any:
        """Run one episode's step alone, since no file says which axis of a state is the batch's."""
        rows = self._piece or 1
        own = {name: value[[row] * rows] for name, value in feed.items()}
        if "state" not in memory:
            memory["state"] = {
                port.name: np.zeros(_least(port.shape), port.dtype) for port in self._states
            }
            own.update({name: np.ones_like(own[name]) for name in _STARTS if name in own})
        outputs = self._call({**own, **memory["state"]}, memory)
        memory["state"] = {port.name: outputs[name] for port, name in self._states.items()}
        return self._actions_in(outputs)[:1]

    def _actions_in(self, outputs: dict[str, Any]) -> Any:
        if self._output is not None and self._output not in outputs:
            raise InputError(f"it has no output {self._output!r}, only {', '.join(outputs)}")
        first = next((name for name in outputs if name.startswith("action")), next(iter(outputs)))
        return outputs[self._output or first]

    def _trial_feed(self, scale: float) -> dict[str, Any]:
        observations = _made_up(self._space, np.random.default_rng(0), scale)
        return self._feed(observations, None, _TRIAL_ROWS)

    def _try_out(self) -> None:
        """Refuse a network that cannot take these observations, and warn of one that draws."""
        feed = self._trial_feed(1)
        try:
            first, again = ([self._run_row(feed, row, {}) for row in range(4)] for _ in range(2))
        except Exception as error:  # neither library's errors share another base
            reason = str(error).strip().rpartition("\n")[2]
            shapes = ", ".join(str(list(value.shape[1:])) for value in feed.values())
            raise InputError(
                f"{self._name} cannot run on observations of shape {shapes} ({reason}); "
                "check --env, or map them with --adapter"
            ) from None
        if not np.array_equal(first, again, equal_nan=True):
            self._warnings.append(
                f"{self._name} draws random numbers of its own, so its episodes cannot be "
                "repeated; export its deterministic action"
            )
        elif not self._has_state and self._piece is None:
            try:  # tracing may have fixed the number of rows without saying so
                together = self._run_batch(feed, 4)
                np.testing.assert_allclose(together, np.concatenate(first), rtol=1e-2, atol=1e-3)
            except Exception:
                self._piece = 1

    def _should_rescale(self) -> bool:
        """Return whether the outputs are in [-1, 1] and stand for the whole of the Box."""
        space, asked = self._action_space, self._asked_rescale
        if space["kind"] != "Box" or not np.isfinite([space["low"], space["high"]]).all():
            if asked:
                raise InputError("--agent-arg rescale needs a Box of actions with finite bounds")
            return False
        low, high = space["low"], space["high"]
        if asked is not None or ((low == -1) & (high == 1)).all():
            return bool(asked)
        # Huge observations drive a squashed output to its limits, and any other beyond them.
        feed = self._trial_feed(1e4)
        try:
            outputs = np.concatenate([self._run_row(feed, row, {}) for row in range(_TRIAL_ROWS)])
        except Exception:
            outputs = np.zeros((1, *low.shape))
        outputs = np.nan_to_num(outputs)
        if outputs.shape[1:] != low.shape or (reach := np.abs(outputs).max()) > 1 + 1e-5:
            return False
        at_bound = np.isclose(outputs, low) | np.isclose(outputs, high)
        if at_bound.any(axis=0).all() and (at_bound | (low < outputs) & (outputs < high)).all():
            return False
        is_squashed = bool(np.isclose(reach, _SQUASHED_LIMITS).any())
        self._warnings.append(
            f"the actions of {self._name} are squashed into [-1, 1], so they are rescaled to the "
            "Box, as SAC's and TD3's need; give --agent-arg rescale=true to agree, or =false"
            if is_squashed
            else f"the actions of {self._name} seem to stay within -1 and 1, and are played as "
            "they are; give --agent-arg rescale=true if it is SAC or TD3, or else =false"
        )
        return is_squashed

    def _to_actions(self, output: Any, masks: Any) -> Any:
        space = self._action_space
        if space["kind"] == "Discrete" and output.ndim == 2:
            if output.shape[1] == 1:
                return output[:, 0]
            if output.shape[1] == space["n"]:
                scores = output if masks is None else np.where(masks, output, -np.inf)
                best = scores.argmax(axis=1) + space["start"]
                return np.where(np.isnan(scores).any(axis=1), np.nan, best)
        if space["kind"] == "Box" and list(output.shape[1:]) == space["shape"]:
            low, high = space["low"], space["high"]
            if self._rescale:
                output = low + 0.5 * (output + 1.0) * (high - low)
            if self._clip:
                return np.clip(output, low, high).astype(output.dtype)
        return output


def _least(shape: Sequence[int | None] | None) -> list[int]:
    return [size or 1 for size in shape or ()]


def _fits(wanted: Sequence[int | None], shape: Sequence[int]) -> bool:
    return len(wanted) == len(shape) and all(w in (None, s) for w, s in zip(wanted, shape))


def _made_up(space: Space, rng: np.random.Generator, scale: float) -> Any:
    """Return rows of observations. Floats have this scale, whatever the space's bounds."""
    if "spaces" in space:
        return {key: _made_up(part, rng, scale) for key, part in parts_of(space)}
    if space["kind"] not in STACKED_KINDS:
        return None
    shape = (_TRIAL_ROWS, *space["shape"])
    if space["dtype"].startswith("float"):
        return rng.normal(0, scale, shape)
    if space["kind"] == "Box":
        return np.clip(rng.integers(0, 256, shape), space["low"], space["high"]).astype(
            space["dtype"]
        )
    return np.full(shape, space.get("start", 0), space["dtype"])
