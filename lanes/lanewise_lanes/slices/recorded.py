"""Write each attempt's trajectory as it is played. docs/data.md has the format."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from lanewise_lanes.attempt import as_reward
from lanewise_lanes.slices.interface import BaseSlice, Info, SliceWrapper, Step
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.journal import entry_bytes
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import plain

FORMAT = 1
DRAFT_SUFFIX = ".draft"


class CannotRecord(BaseException):
    """It is no episode's fault, so it passes the stepper's handlers by and stops the run."""


def trajectory_name(episode: int | str) -> str:
    return f"episode-{episode}.msgpack"


class Recorded(SliceWrapper):
    """A trajectory gets its name only when its attempt has finished."""

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        self.folder = ""
        self._grants: dict[int, Grant] = {}
        self._drafts: dict[int, IO[bytes]] = {}

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self._grants.update(grants)
        self.inner.prepare(grants)

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        observation, info = self.inner.reset(slot, seed, options)
        start = {
            "format": FORMAT,
            "episode": self._grants[slot]["episode"],
            "seed": seed,
            "observation_space": describe(self.inner.observation_space),
            "action_space": describe(self.inner.action_space),
            "observation": plain(observation, copy.copy),
        }
        with self._writing():
            handle, path = tempfile.mkstemp(DRAFT_SUFFIX, dir=self.folder)
            os.close(handle)
            os.chmod(path, os.stat(self.folder).st_mode & 0o666)
            self._drafts[slot] = open(path, "wb")  # noqa: SIM115
            self._drafts[slot].write(entry_bytes(start))
        return observation, info

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[Step]:
        given = [plain(action, copy.copy) for action in actions]  # a simulator may write into them
        results = self.inner.step(slots, actions)
        return map(lambda slot, action: self._note(slot, action, next(results)), slots, given)

    def finish(self, slot: int, keep: bool) -> None:
        if (draft := self._drafts.pop(slot, None)) is None:
            return
        with self._writing():
            draft.close()
            if keep:
                name = trajectory_name(self._grants[slot]["episode"])
                os.replace(draft.name, os.path.join(self.folder, name))
            else:
                os.unlink(draft.name)

    def close(self, slot: int) -> None:
        with suppress(CannotRecord):
            self.finish(slot, keep=False)
        self.inner.close(slot)

    def _note(self, slot: int, action: Any, result: Step) -> Step:
        observation = plain(result[0], copy.copy)
        entry = {"action": action, "reward": as_reward(result[1]), "observation": observation}
        with self._writing():
            self._drafts[slot].write(entry_bytes(entry))
        return result

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WireError) as error:
            raise CannotRecord(f"cannot record a trajectory in {self.folder}: {error}") from None
