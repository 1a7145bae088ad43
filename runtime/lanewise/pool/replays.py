"""Replays of a pool's episodes: their seeds and actions. docs/pool.md has the format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lanewise.experiment.identity import EXPERIMENT_SETTINGS
from lanewise.experiment.names import holds_object, stored
from lanewise.plan.task import Task
from lanewise.settings import secrets
from lanewise.settings.kinds import Use
from lanewise.store.record import Record, from_line, to_line, without_secrets
from lanewise.store.upgrade import upgrade_replay
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.replays import draft_path, is_sampled
from lanewise_lanes.system.files import DRAFTS, replacing
from lanewise_lanes.wire.codec import WireError, entry_bytes, read_entries

FORMAT = 2
_DRAFT = re.compile(r"\.episode-[0-9]+\.draft")


def replay_path(folder: str | Path, episode: int | str) -> Path:
    return Path(folder, f"episode-{episode}.replay")


def holds_replays(folder: str | Path) -> bool:
    return any(Path(folder).glob(replay_path("", "*").name))


class ReplayFolder:
    """Turns the drafts that lanes write for sampled episodes into finished replay files."""

    def __init__(self, task: Task, rules: PoolRules) -> None:
        assert rules.replay_folder is not None
        self._folder = rules.replay_folder
        self._rules = rules
        given = task.settings.values_for(Use.POOL)
        settings = {name: given[name] for name in given if name in EXPERIMENT_SETTINGS}
        settings["check_masks"] = rules.check_masks
        if task.settings.env_var:
            raise InputError("a replay runs in process, without env_var; export the variables")
        self._header = {
            "format": FORMAT,
            "folder": os.getcwd(),
            **secrets.sealed(stored({"env": task.env, "settings": settings}), {}),
        }
        if holds_object(self._header):
            raise InputError(
                "a replay cannot rebuild Python objects; name the environment, its wrappers and "
                "the opponent as file.py:name"
            )
        self._secrets = secrets.Secrets([{"env": task.env, **settings}])
        if holds_replays(self._folder):
            raise InputError(f"{self._folder} already holds replays; give another replay_folder")
        with self._writing():
            os.makedirs(self._folder, exist_ok=True)
        self.close()

    def finish(self, record: Record) -> None:
        if not is_sampled(self._rules, record.episode):
            return
        draft = Path(draft_path(self._rules, record.episode))
        path = replay_path(self._folder, record.episode)
        line = to_line(without_secrets(record, self._secrets))
        with self._writing(), replacing(path, durable=False) as file:
            file.write(entry_bytes({**self._header, "record": line}))
            file.writelines(map(entry_bytes, read_entries(draft) if draft.exists() else ()))
        draft.unlink(missing_ok=True)

    def close(self) -> None:
        for draft in [
            *(each for each in Path(self._folder).glob(".*") if _DRAFT.fullmatch(each.name)),
            *Path(self._folder).glob(DRAFTS),
        ]:
            with suppress(OSError):
                draft.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"cannot save replays in {self._folder}: {error.strerror}") from None


def read_replay(folder: Path, episode: int) -> tuple[dict[str, Any], Record, list[dict[str, Any]]]:
    """Return a replay's header, its record, and the calls and actions that its slot was given."""
    path = replay_path(folder, episode)
    try:
        header, *entries = read_entries(path)
        if header["format"] > FORMAT:
            raise InputError(f"{path} has format {header['format']}; upgrade Lanewise to read it")
        upgrade_replay(header, record := from_line(header["record"].encode()))
        return {name: header[name] for name in ("env", "settings", "folder")}, record, entries
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}; only a sample of episodes has replays"
        ) from None
    except (WireError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a replay") from None
