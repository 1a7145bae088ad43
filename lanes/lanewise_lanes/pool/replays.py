"""Note the actions of a sample of episodes. The pool makes a replay of each when it ends."""

from __future__ import annotations

import os
from typing import Any

from lanewise_lanes.batch.seeds import uniforms
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.calls import EnvCall
from lanewise_lanes.wire.codec import entry_bytes
from lanewise_lanes.wire.values import plain


def is_sampled(rules: PoolRules, episode: int) -> bool:
    return bool(uniforms([rules.seed or 0], [episode])[0] < rules.replay_share)


def draft_path(rules: PoolRules, episode: int) -> str:
    assert rules.replay_folder is not None
    return os.path.join(rules.replay_folder, f".episode-{episode}.draft")


class Drafts:
    """Writes sampled episodes' entries, each before its step, in case that step kills the lane."""

    def __init__(self, rules: PoolRules, slots: range, kept: list[dict[Any, EnvCall]]) -> None:
        self._paths: dict[int, str] = {}  # by row
        self._rules = rules
        self._slots = slots
        self._kept = kept

    def begin(self, row: int, episode: int, options: Any) -> None:
        self._paths.pop(row, None)
        if is_sampled(self._rules, episode):
            self._paths[row] = draft_path(self._rules, episode)
            for call in self._kept[row].values():
                self.note_call(row, call)
            self._note(row, {"options": options})

    def discard(self, row: int) -> None:
        if row in self._paths:
            os.unlink(self._paths.pop(row))

    def note_actions(self, rows: list[int], actions: list[Any]) -> None:
        for row, action in zip(rows, actions):
            self._note(row, {"action": action})

    def note_call(self, row: int, call: EnvCall) -> None:
        self._note(row, {call.verb: call.name, "value": call.values[self._slots[row]]})

    def _note(self, row: int, entry: dict[str, Any]) -> None:
        if row in self._paths:
            with open(self._paths[row], "ab") as file:
                file.write(entry_bytes(plain(entry, repr)))
