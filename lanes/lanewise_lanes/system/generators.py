"""Give each episode its own state of the global generators of `random`, NumPy and torch.

An episode starts with all three seeded with its seed, and its environment and a function agent
draw from them in turn, as in a plain loop. The lane keeps the state between calls. It goes to the
agent in a row's `infos`, and comes back around the action.

Code that does not draw should not pay for this. So a call is only watched, by looking at a few
bytes of each generator's memory before and after it, until one is seen to draw. The libraries' own
`get_state` would take 75 microseconds, which is many cheap steps.
"""

from __future__ import annotations

import ctypes
import os
import random
import struct
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Callable, TypeVar

import numpy as np

from lanewise_lanes.system import threads
from lanewise_lanes.system.faults import KnownFault, cause
from lanewise_lanes.system.watchdog import MARK

T = TypeVar("T")
State = Mapping[str, bytes]  # of the generators that have been drawn from, by name

STATE_KEY, ACTION_KEY = "lanewise generators", "lanewise action"
BUILD_SEED = 2**32 - 1  # for what is built once for many episodes

_WORDS = 624  # in a Mersenne Twister
_USUAL_PLACE_OF_TORCHS_SEED = 80
_CAREFUL_STEPS = 16
_PATIENCE_SECONDS, _PAUSE_SECONDS, _CONFIRMATIONS = 1.0, 0.003, 3


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


class _Twister:
    """A Mersenne Twister, read and written in place."""

    def __init__(self, owner: Any, words: int, position: int, spare: memoryview) -> None:
        """`words` and `position` are addresses. `spare` holds a normal number, drawn ahead."""
        self._owner = owner  # which keeps the memory alive
        self._parts = _view(position, 4), _view(words, 4 * _WORDS), spare
        self.telling = [self._parts[0], self._parts[1][:8], spare]  # any draw changes these bytes

    def save(self) -> bytes:
        return b"".join(self._parts)

    def restore(self, saved: bytes) -> None:
        position, words, spare = self._parts
        if not 0 <= struct.unpack_from("i", saved)[0] <= _WORDS:  # it may have crossed a socket
            raise ValueError("a generator's position is beyond its state")
        position[:], words[:] = saved[:4], saved[4 : 4 + len(words)]
        spare[:] = saved[4 + len(words) :]


class _Python(_Twister):
    name = "random"
    seed = staticmethod(random.seed)

    def __init__(self) -> None:
        own = random.random.__self__  # type: ignore[attr-defined]
        start = id(own) + object.__basicsize__
        super().__init__(own, start + 4, start, memoryview(bytearray()))

    def save(self) -> bytes:
        ahead = self._owner.gauss_next
        return super().save() + struct.pack("?d", ahead is not None, ahead or 0.0)

    def restore(self, saved: bytes) -> None:
        super().restore(saved[:-16])
        has_one, ahead = struct.unpack("?d", saved[-16:])
        self._owner.gauss_next = ahead if has_one else None


class _NumPy(_Twister):
    name = "numpy"

    def __init__(self) -> None:
        own: Any = np.random.mtrand._rand
        # Where the spare number lies is found from a generator that has a known one.
        other = np.random.RandomState(0)
        other.set_state(("MT19937", [1] * _WORDS, 0, 1, np.pi))  # type: ignore[arg-type]
        offset = ctypes.string_at(id(other), type(other).__basicsize__).index(
            struct.pack("d", np.pi)
        )
        bits = own._bit_generator
        bits = bits if isinstance(bits, np.random.MT19937) else np.random.MT19937(0)
        words = bits.ctypes.state_address
        super().__init__(bits, words, words + 4 * _WORDS, _view(id(own) + offset - 8, 16))

    def seed(self, seed: int) -> None:
        np.random.seed(seed % 2**32)  # noqa: NPY002


class _Torch:
    """torch's generator for the CPU."""

    name = "torch"

    def __init__(self, own: Any) -> None:
        self._own = own
        self.seed = own.manual_seed
        # After its seed come its position, its words, and normal numbers that are drawn ahead.
        head, seed = ctypes.string_at(own._cdata, 256), own.initial_seed()
        fields = {at: struct.unpack_from("Qi?", head, at) for at in range(0, 240, 8)}
        places = [at for at, found in fields.items() if found[::2] == (seed, True) and found[1] > 0]
        start = own._cdata + min(places, default=_USUAL_PLACE_OF_TORCHS_SEED)
        self.telling = [_view(start, 28), _view(start + 24 + 4 * _WORDS, 24)]

    def save(self) -> bytes:
        return self._own.get_state().numpy().tobytes()  # type: ignore[no-any-return]

    def restore(self, saved: bytes) -> None:
        self._own.set_state(sys.modules["torch"].from_numpy(np.frombuffer(saved, np.uint8).copy()))


class _Process:
    """This process's generators. It is also an import finder, to see torch before anyone draws."""

    def __init__(self) -> None:
        self.generators: list[Any] = []
        self.telling: list[memoryview] = []
        self.turns: list[Turn] = []  # those under way
        self.changes = 0  # how often a turn has begun or ended
        self.lock = threading.RLock()
        self.is_ours = MARK in os.environ  # if not, a program's own states have to be put back
        self._add(_Python())
        self._add(_NumPy())
        self.torch_at_first = b""
        self.find_spec("torch.")
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if not self.torch_at_first and name.startswith("torch."):
            own = getattr(sys.modules.get("torch._C"), "default_generator", None)
            if own is not None:
                self._add(torch := _Torch(own))
                self.torch_at_first = b"".join(torch.telling)
                for turn in self.turns[-1:]:
                    # torch cannot yet make a tensor of its state, which is only its seed.
                    turn.include(torch, partial(torch.seed, own.initial_seed()))

    def _add(self, generator: Any) -> None:
        self.generators.append(generator)
        self.telling += generator.telling


_process = _Process()
_python_generator: Any = random.random.__self__  # type: ignore[attr-defined]


def mark() -> tuple[int, bytes, float | None]:
    """Return what `has_drawn_since` needs."""
    return _process.changes, b"".join(_process.telling), _python_generator.gauss_next


def has_drawn_since(before: tuple[int, bytes, float | None]) -> bool:
    """Return whether anything has drawn or seeded. Another thread's turn hides the answer."""
    if (now := mark()) == before or now[0] != before[0] or _process.turns:
        return False
    return now[1:] != (before[1] + _process.torch_at_first, before[2])  # if torch is new since


def program_draws() -> bool:
    """Return whether a program that embeds Lanewise is drawing, in another thread.

    Its draws would pass for an agent's, and a turn would disturb them.
    """
    if _process.is_ours:
        return False
    before = mark()
    time.sleep(_PAUSE_SECONDS)
    return has_drawn_since(before)


def draws_each_time(call: Callable[[], object]) -> bool:
    """Return whether a call that seemed to draw does so itself, and not the program beside it."""
    for _ in range(0 if _process.is_ours else _CONFIRMATIONS):
        before, _result = mark(), call()
        if not has_drawn_since(before) or program_draws():
            return False
    return True


def building() -> AbstractContextManager[object]:
    """Return a block in which to make something that must come out the same in every process."""
    return nullcontext() if not threads.is_command and program_draws() else Turn(BUILD_SEED)


class Turn:
    """A block in which the generators have `state`, or else the seed. It updates `state`."""

    def __init__(self, seed: int, state: State | None = None) -> None:
        self.state: State = state or {}
        self.has_drawn = False
        self._seed = seed
        self._marks: list[tuple[Any, bytes]] = []
        self._undoings: list[Callable[[], object]] = []  # put the program's own states back

    def __enter__(self) -> Turn:
        while not (lock := _process.lock).acquire(timeout=_PATIENCE_SECONDS):
            _process.lock, _process.turns = threading.RLock(), []  # its holder may have hung
        self._lock, self._turns = lock, _process.turns
        self._turns.append(self)
        _process.changes += 1
        try:
            for generator in _process.generators:
                self.include(generator)
        except BaseException:
            self.__exit__()
            raise
        return self

    def include(self, generator: Any, undo: Callable[[], object] | None = None) -> None:
        if not _process.is_ours:
            self._undoings.append(undo or partial(generator.restore, generator.save()))
        if (saved := self.state.get(generator.name)) is None:
            generator.seed(self._seed)
        else:
            generator.restore(saved)
        self._marks.append((generator, b"".join(generator.telling)))

    def __exit__(self, *error: object) -> None:
        try:
            for generator, before in self._marks:
                name = generator.name
                may_differ = name in self.state or b"".join(generator.telling) != before
                if may_differ and (saved := generator.save()) != self.state.get(name):
                    self.state, self.has_drawn = {**self.state, name: saved}, True
            for undo in self._undoings:
                undo()
        finally:
            self._turns.remove(self)
            _process.changes += 1
            self._lock.release()


def start_again(source: str) -> KnownFault:
    """Return the fault of an attempt that drew from a state which was not its own."""
    why = cause(f"{source}_draws", source, "it drew from a global generator for the first time")
    return KnownFault(why, "nobody")


class SlotGenerators:
    """The generators' state of the episode in each of a lane's slots."""

    def __init__(self) -> None:
        self.states: dict[int, State] = {}  # of the episodes that have drawn
        self.steps_draw = False
        self.are_mixed = False  # a call for several slots has drawn
        self._adapter_draws = self._repeats = False
        self._shared: State = {}
        self._seeds: dict[int, int] = {}
        self._careful_steps = _CAREFUL_STEPS

    def begin(self, slot: int, seed: int) -> None:
        self._seeds[slot] = seed
        self.states.pop(slot, None)

    def call(self, slot: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function with the generators in the state of the slot's episode."""
        with Turn(self._seeds[slot], self.states.get(slot)) as turn:
            result = function(*arguments)
        if turn.has_drawn:
            self.states[slot] = turn.state
        return result

    def call_or_repeat(self, slot: int, function: Callable[..., T], *arguments: Any) -> T:
        """Do as `call`, for a function that is unlikely to draw, and does no harm if repeated."""
        if not self._repeats:
            before, result = mark(), function(*arguments)
            if not has_drawn_since(before):
                return result
            self._repeats = True
        return self.call(slot, function, *arguments)

    def splits_steps(self, count: int) -> bool:
        """Return whether this call of a slice must `step` each slot, and not only be watched.

        The first few steps do in any case, so that few environments that draw must start again.
        """
        self._careful_steps -= count
        return self.steps_draw or self._careful_steps + count > 0

    def step(self, slot: int, step: Callable[[Any], T], action: Any) -> T:
        before = self.states.get(slot)
        result = self.call(slot, step, action)
        self.steps_draw = self.steps_draw or self.states.get(slot) is not before
        return result

    def adapt(self, slot: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call an adapter's function for the slot's episode, which starts again at a first draw."""
        if self._adapter_draws:
            return self.call(slot, function, *arguments)
        before, result = mark(), function(*arguments)
        if has_drawn_since(before):
            self._adapter_draws = True
            raise start_again("env")
        return result

    def together(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that serves several slots at once, and note it if that draws."""
        if not self.are_mixed:
            before, result = mark(), function(*arguments)
            self.are_mixed = has_drawn_since(before)
            return result
        with Turn(BUILD_SEED, self._shared) as turn:
            result = function(*arguments)
        self._shared = turn.state
        return result

    def tell(self, infos: dict[int, dict[str, Any]], rows: Iterable[int], slots: Any) -> None:
        """Put the slots' states in the `infos` of a function agent's rows."""
        for row, slot in zip(rows, slots.tolist()):
            if slot in self.states:
                infos[row] = {STATE_KEY: self.states[slot]}

    def hear(self, slots: Any, actions: Any) -> Any:
        """Keep the states that came around a function agent's actions, and return those alone."""
        if type(actions) is not list or dict not in map(type, actions):
            return actions
        bare = []
        for slot, action in zip(slots.tolist(), actions):
            if type(action) is dict and STATE_KEY in action:
                self.states[slot], action = action[STATE_KEY], action.get(ACTION_KEY)
            bare.append(action)
        return bare
