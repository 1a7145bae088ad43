"""What exported networks share, whatever their format: feeding them, and reading their actions.

`setup` matches the network's inputs to observations, masks and recurrent state, and finds out what
its outputs mean. It goes by the user's arguments, then the file's metadata, then its graph and a
trial on made-up observations. Where those leave two readings, it refuses.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from typing import Any

import numpy as np

from lanewise_lanes.agents.graph import Graph
from lanewise_lanes.batch.batch import Batch
from lanewise_lanes.batch.masks import choices_in, parts_of
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.entry_points import first_answer, hooks
from lanewise_lanes.system.devices import CPU
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS, describe

_MASKS = ("action_masks", "action_mask")
_STARTS = ("episode_start", "episode_starts")
_KINDS_OF_ACTION = ("continuous_actions", "discrete_actions")
_STATE_AFFIX = re.compile(r"^(in|out|next|new|prev)_|_(in|out|next|new|prev)(?=_|$)")
_ARGUMENTS = ("output", "clip", "rescale", "state", "device")
_TRIAL_ROWS = 32
_SQUASHED_LIMITS = (1.0, np.tanh(2.0))  # with gSDE, SAC clips its mean at 2 before the tanh


@dataclass(frozen=True)
class Port:
    """An input or output. Its shape, an axis's size or its dtype is None if the file leaves it."""

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None


class ExportedAgent:
    """The base of an agent that plays an exported network. See docs/checkpoints.md."""

    _inputs: list[Port]
    _outputs: list[Port]
    _graph: Graph
    _values: dict[str, str]  # the name in the graph of each input and output
    _hides_state = False  # the network changes itself, so each episode needs its own
    _fewest_rows, _most_rows = 1, 1 << 62  # that a free batch axis takes

    def __init__(
        self,
        path: str,
        output: str | int | None = None,
        clip: bool = True,
        rescale: bool | None = None,
        state: Mapping[str, str | int] | None = None,
        device: str = CPU,
        **statistics: Any,
    ) -> None:
        self._name, self._device = os.path.basename(path), str(device)
        self._asked_output = None if output is None else str(output)
        kinds = {kind.argument: kind for kind in hooks("normaliser")}
        for name in statistics.keys() - kinds.keys():
            known = [*_ARGUMENTS, *kinds]
            hint = suggest(name, known) or f" It takes {', '.join(known)}."
            raise InputError(f"{self._name} takes no --agent-arg {name}.{hint}")
        found = {name: e for name, e in ExportedAgent.companions(path, statistics).items() if e}
        if len(found) > 1:
            raise InputError(
                f"{' and '.join(map(str, found.values()))} would each normalise the observations "
                f"of {self._name}; turn one off, as with --agent-arg {min(found)}=false"
            )
        self._normalise = next((kinds[name](file) for name, file in found.items()), None)
        self._declared: dict[str, Any] = {}
        self._load(path)
        self._clip = clip
        self._asked_rescale = self._declared.get("rescale") if rescale is None else rescale
        self._asked_states = self._declared.get("state", {}) if state is None else state
        for name, value in [("clip", clip), ("rescale", self._asked_rescale or False)]:
            if value not in (True, False):
                raise InputError(f"--agent-arg {name} is {value!r}; give true or false")
        if not isinstance(self._asked_states, Mapping):
            raise InputError(
                f"--agent-arg state is {self._asked_states!r}; give each input's output, as in "
                f"{_state_flag({'h': 'h_next'})}"
            )
        first_axis = next((port.shape[0] for port in self._inputs if port.shape), None)
        self.batch_size = first_axis if first_axis != 1 else None

    @staticmethod
    def companions(path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Return the arguments that name the other files which the network needs."""
        return {
            kind.argument: kind.find(path, arguments.get(kind.argument)) or False
            for kind in hooks("normaliser")
        }

    @staticmethod
    def files_beside(path: str, files: Collection[str]) -> list[str]:
        """Return those of the files in its folder that the network may need."""
        return [name for kind in hooks("normaliser") for name in kind.possible(path, files)]

    def _load(self, path: str) -> None:
        """Read the file, and set `_inputs`, `_outputs`, `_graph` and `_values`."""
        raise NotImplementedError

    def _call(self, feed: dict[str, Any], memory: dict[Any, Any]) -> dict[str, Any]:
        """Run the network once, and return its outputs by name.

        If `memory` has an `rng`, the network's random numbers must follow from that.
        """
        raise NotImplementedError

    def _draws_numbers(self) -> bool:
        """Return whether the network has drawn random numbers in its trial, or would."""
        raise NotImplementedError

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self._space, self._action_space = describe(observation_space), describe(action_space)
        self._output = self._choose_output()
        self._match_inputs()
        if self._normalise:
            self._normalise.check(observation_space)
        self._try_out()
        self._rescale = self._should_rescale()

    def act(self, batch: Batch) -> Any:
        observations = self._normalise(batch) if self._normalise else self._observations(batch)
        feed = self._feed(observations, batch.masks, len(batch))
        if self._draws:
            for memory, rng in zip(batch.memory, batch.rngs):
                memory["rng"] = rng
        if self._has_state or self._draws:
            rows = np.flatnonzero(batch.live).tolist()
            played = np.concatenate([self._run_row(feed, row, batch.memory[row]) for row in rows])
            output = np.zeros((len(batch), *played.shape[1:]), played.dtype)
            output[rows] = played
        else:
            output = self._run_batch(feed, len(batch))
        return self._to_actions(output, batch.masks)

    def _observations(self, batch: Batch) -> Any:
        return batch.observations

    def _choose_output(self) -> str | None:
        """Return the name of the output with actions, or None for the first."""
        names, asked = [port.name for port in self._outputs], self._asked_output
        if asked is not None:
            if names and asked not in names:
                hint = suggest(asked, names) or f" It has {', '.join(names)}."
                raise InputError(f"{self._name} has no output {asked!r}.{hint}")
            return asked
        kinds = [name for name in _KINDS_OF_ACTION if name in names]
        if len(kinds) > 1:
            raise InputError(
                f"{self._name} has both continuous and discrete actions; write an agent that "
                "joins them, or choose one kind with --agent-arg output=NAME"
            )
        liked = [f"deterministic_{name}" for name in kinds] + kinds
        liked += [name for name in names if name.startswith("action")]
        return next((name for name in liked + names if name in names), None)

    def _match_inputs(self) -> None:
        """Decide which inputs take observations, and which take back an output as their state."""
        free = [port for port in self._inputs if port.name not in _MASKS + _STARTS]
        parts = dict(parts_of(self._space)) if "spaces" in self._space else {None: self._space}
        self._states = self._given_states()
        free = [port for port in free if port not in self._states]
        self._sources: dict[Port, Any] = {
            port: port.name for port in self._inputs if port.name in parts
        }
        for port in free:
            by_name = self._named_like(port) if len(free) > 1 else None
            if port not in self._sources and (output := self._state_in_graph(port) or by_name):
                self._states[port] = output
        free = [port for port in free if port not in self._sources and port not in self._states]
        if self._space["kind"] != "Dict":
            if len(free) < len(parts):
                raise InputError(
                    f"{self._name} has {len(free)} inputs for observations of {len(parts)} parts; "
                    "check --env, or map them with --adapter"
                )
            self._sources, free = dict(zip(free, parts)), free[len(parts) :]
        if free:
            raise InputError(self._unmatched(free))
        self._has_state = self._hides_state or bool(self._states)
        self._transposed = {
            port for port, key in self._sources.items() if self._wants_transposed(port, parts[key])
        }
        self._piece = next((port.shape[0] for port in self._sources if port.shape), None)

    def _given_states(self) -> dict[Port, str]:
        inputs, outputs = {p.name: p for p in self._inputs}, [p.name for p in self._outputs]
        for taken, given in self._asked_states.items():
            if taken not in inputs or str(given) not in outputs:
                raise InputError(
                    f"--agent-arg state pairs {taken!r} with {given!r}, but {self._name} has the "
                    f"inputs {', '.join(inputs)} and the outputs {', '.join(outputs) or 'unnamed'}"
                )
        return {inputs[taken]: str(given) for taken, given in self._asked_states.items()}

    def _spare_outputs(self) -> list[Port]:
        return [p for p in self._outputs if p.name not in (self._output, *self._states.values())]

    def _state_in_graph(self, port: Port) -> str | None:
        """Return the output that a recurrent layer gives for this input, if there is one."""
        for output in self._spare_outputs():
            is_carried = self._graph.carries(self._values[port.name], self._values[output.name])
            if is_carried and _least(output.shape) == _least(port.shape):
                return output.name
        return None

    def _named_like(self, port: Port) -> str | None:
        """Return the output whose name goes with this input's, as `h_out` does with `h_in`."""
        by_stem = {_STATE_AFFIX.sub("", each.name): each.name for each in self._spare_outputs()}
        return by_stem.get(_STATE_AFFIX.sub("", port.name))

    def _unmatched(self, ports: list[Port]) -> str:
        """Say what to do about inputs that nothing feeds, with each reading that shapes allow."""
        alike = [
            p for p in self._spare_outputs() if _least(p.shape) in (_least(q.shape) for q in ports)
        ]
        given = {port.name: output for port, output in self._states.items()}
        readings = (
            _state_flag({**given, **{port.name: each.name for port, each in zip(ports, outputs)}})
            for outputs in permutations(alike[:8], len(ports))
            if all(_least(port.shape) == _least(each.shape) for port, each in zip(ports, outputs))
        )
        flags = " or ".join(islice(readings, 2)) if self._sources else ""
        as_state = f"If that is recurrent state, say which output gives it: {flags}. If not, map"
        return (
            f"{self._name} takes the inputs {', '.join(each.name for each in self._inputs)}, but "
            f"observations have no part {' or '.join(repr(port.name) for port in ports)}. "
            f"{as_state if flags else 'Map'} observations with --adapter, or write an agent that "
            "feeds it."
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
            elif port.name in _MASKS:
                count = sum(choices_in(self._action_space))
                value = np.ones((rows, count), np.float32) if masks is None else masks
            elif port.name in _STARTS:
                value = np.zeros((rows, *_least(port.shape)[1:]), np.float32)
            else:
                continue
            feed[port.name] = self._as_input(value, port)
        return feed

    def _as_input(self, value: Any, port: Port) -> Any:
        value = np.moveaxis(value, -1, 1) if port in self._transposed else value
        own = "int64" if value.dtype.kind == "i" else "float32"
        return value.astype(port.dtype or own, copy=False)

    def _run_batch(self, feed: dict[str, Any], size: int) -> Any:
        # A fixed axis takes the batch in pieces, and a row's position in its piece never varies.
        piece, results = self._piece or min(max(size, self._fewest_rows), self._most_rows), []
        for start in range(0, size, piece):
            rows = np.arange(start, start + piece) % size
            results.append(self._actions_in(self._call({k: v[rows] for k, v in feed.items()}, {})))
        return np.concatenate(results)[:size]

    def _run_row(self, feed: dict[str, Any], row: int, memory: dict[Any, Any]) -> Any:
        """Run one episode's step alone, since no file says which axis of a state is the batch's."""
        rows = self._piece or self._fewest_rows
        own = {name: value[[row] * rows] for name, value in feed.items()}
        if "state" not in memory:
            memory["state"] = {
                port.name: np.zeros(_least(port.shape, rows), port.dtype) for port in self._states
            }
            own.update({name: np.ones_like(own[name]) for name in _STARTS if name in own})
        outputs = self._call({**own, **memory["state"]}, memory)
        memory["state"] = {port.name: outputs[name] for port, name in self._states.items()}
        return self._actions_in(outputs)[:1]

    def _actions_in(self, outputs: dict[str, Any]) -> Any:
        if self._output is not None and self._output not in outputs:
            raise InputError(f"it has no output {self._output!r}, only {', '.join(outputs)}")
        first = next((name for name in outputs if name.startswith("action")), next(iter(outputs)))
        self._output_used = self._output or first
        return outputs[self._output_used]

    def _trial_feed(self, scale: float) -> dict[str, Any]:
        observations = _made_up(self._space, np.random.default_rng(0), scale)
        return self._feed(observations, None, _TRIAL_ROWS)

    def _trial(self, scale: float, rows: int) -> Any:
        """Return the outputs for made-up observations, each the first of an episode."""
        feed = self._trial_feed(scale)
        return np.concatenate([self._run_row(feed, row, {}) for row in range(rows)])

    def _try_out(self) -> None:
        """Refuse a network that cannot take these observations, and learn how to call it."""
        try:
            alone = self._trial(1, 4)
        except Exception as error:  # neither library's errors share another base
            reason = str(error).strip().rpartition("\n")[2]
            shapes = ", ".join(str(list(each.shape[1:])) for each in self._trial_feed(1).values())
            elsewhere = (
                ""
                if self._device == CPU
                else f". If it cannot use {self._device}, give --device cpu"
            )
            raise InputError(
                f"{self._name} cannot run on observations of shape {shapes} ({reason}); "
                f"check --env, or map them with --adapter{elsewhere}"
            ) from None
        self._draws = self._draws_numbers()
        if not (self._draws or self._has_state) and self._piece is None:
            try:  # tracing may have fixed the number of rows without saying so
                together = self._run_batch(self._trial_feed(1), 4)
                np.testing.assert_allclose(together, alone, rtol=1e-2, atol=1e-3)
            except Exception:
                self._piece = self._fewest_rows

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
        graph, output = self._graph, self._values.get(self._output_used, "")
        # A trainer's integration knows its own networks: it says True, or why it cannot tell.
        if (known := first_answer("rescaling", graph, output)) is True:
            return True
        if known or graph.is_squashed(output):
            raise self._two_readings(known or "end in a tanh")
        # Huge observations drive a bounded output to its limits, and any other beyond them.
        try:
            outputs = np.nan_to_num(self._trial(1e4, _TRIAL_ROWS))
        except Exception:
            outputs = np.zeros((1, *low.shape))
        if outputs.shape[1:] != low.shape or (reach := np.abs(outputs).max()) > 1 + 1e-5:
            return False
        at_bound = np.isclose(outputs, low) | np.isclose(outputs, high)
        if at_bound.any(axis=0).all() and (at_bound | (low < outputs) & (outputs < high)).all():
            return False
        if graph.is_affine(output) and not np.isclose(reach, _SQUASHED_LIMITS).any():
            return False
        raise self._two_readings("stay within -1 and 1")

    def _two_readings(self, sign: str) -> InputError:
        low, high = self._action_space["low"].min(), self._action_space["high"].max()
        return InputError(
            f"the actions of {self._name} {sign}, and the environment's go from {low:g} to "
            f"{high:g}. The file does not say how training mapped them. Give --agent-arg "
            "rescale=true if -1 and 1 stand for the environment's bounds, as in SAC and TD3, or "
            "--agent-arg rescale=false to play them as they are."
        )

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


def _least(shape: Sequence[int | None] | None, rows: int = 1) -> list[int]:
    return [size or rows for size in shape or ()]


def _state_flag(pairs: dict[str, str]) -> str:
    return f"--agent-arg {shlex.quote(f'state={json.dumps(pairs)}')}"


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
