"""Turn a run's trajectories into a Minari dataset."""

from __future__ import annotations

import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.experiment.names import task_subfolder
from lanewise.integrations.minari.env_spec import spec_of
from lanewise.results import load_run
from lanewise.settings.secrets import masked
from lanewise.store.reading import read_run, task_named
from lanewise.store.record import Record
from lanewise.store.schema import Entry
from lanewise.store.upgrade import as_played
from lanewise_lanes.batch import columns
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.episode_files import TRAJECTORIES, kept_path
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.codec import WireError, read_entries
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import rebuild
from lanewise_lanes.wrappers.recording import FORMAT


def export(folder: Path, task: str | None, name: str | None) -> tuple[str, Path, int]:
    """Write the dataset an episode at a time, and return its id, folder and episode count."""
    entry = task_named(read_run(folder), task)
    own = [record for record in load_run(folder).episodes if record.task == entry.name]
    records = [record for record in own if record.steps and not record.fault]
    subfolder = task_subfolder(entry.name, entry.place)
    paths = [folder / kept_path(TRAJECTORIES, subfolder, record.episode) for record in records]
    if not records:
        raise InputError(f"No episodes are done in {folder}, so there is nothing to export")
    if missing := sum(not path.exists() for path in paths):
        raise InputError(
            f"{missing} of the {len(records)} done episodes in {folder} have no trajectory; "
            "run again with --record-trajectories and --overwrite"
        )
    try:
        import h5py  # noqa: F401
        import minari
        from minari.storage import get_dataset_path
    except ModuleNotFoundError as error:
        raise InputError(f"export needs {error.name}: pip install 'minari[hdf5]' pillow") from None
    stem = "-".join(filter(None, [folder.resolve().name, subfolder]))
    name = name or f"lanewise/{re.sub(r'[^A-Za-z0-9_-]+', '_', stem)}-v0"
    if not re.fullmatch(r"([\w-]{2,}/)*[\w-]+-v\d+", name, re.ASCII):
        raise InputError(f"--name is {name!r}; a dataset's id is like cartpole/random-v0")
    if (target := Path(get_dataset_path(name))).exists():
        raise InputError(f"{target} exists; give another --name, or remove it with `minari delete`")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Minari's, about authors and links that we cannot know
            _write(minari, name, as_played(entry, own), records, paths)
    except BaseException as error:
        shutil.rmtree(target, ignore_errors=True)
        if isinstance(error, OSError):
            raise RunError(f"cannot write {target}: {error}") from None
        if isinstance(error, (NotImplementedError, BadValue)):
            raise InputError(f"Minari cannot store this task's spaces: {error}") from None
        raise
    return name, target, len(records)


def _write(minari: Any, name: str, task: Entry, records: list[Record], paths: list[Path]) -> None:
    from minari.data_collector import EpisodeBuffer

    dataset = None
    for record, path in zip(records, paths, strict=True):
        start, *steps = _read(path, record)
        seen, actions = start["observation_space"], start["action_space"]
        if dataset is None:
            dataset = minari.create_dataset_from_buffers(
                name,
                [],
                env=spec_of(task, record, [start, *steps]),
                observation_space=rebuild(seen),
                action_space=rebuild(actions),
                algorithm_name=str(masked(task.agent)),
                description=f"Episodes of {task.name}, recorded by Lanewise.",
                jpeg_encoding=False,
            )
        is_last = np.arange(len(steps)) == len(steps) - 1
        episode = EpisodeBuffer(
            seed=record.seed,
            observations=_stacked(seen, [each["observation"] for each in (start, *steps)]),
            actions=_stacked(actions, [step["action"] for step in steps]),
            rewards=[step["reward"] for step in steps],
            terminations=(is_last & record.terminated).tolist(),
            truncations=(is_last & record.truncated).tolist(),
            infos={},
        )
        dataset.update_dataset_from_buffer([episode])


def _read(path: Path, record: Record) -> list[dict[str, Any]]:
    try:
        entries = list(read_entries(path))
        if entries[0]["format"] > FORMAT:
            raise InputError(f"{path} has a later format; upgrade Lanewise to read it")
        if (entries[0]["seed"], len(entries) - 1) == (record.seed, record.steps):
            return entries
    except (WireError, OSError, LookupError, TypeError):
        pass
    raise InputError(
        f"{path} is damaged. Delete episode {record.episode}'s line in episodes.jsonl, and resume "
        "the run with --record-trajectories."
    )


def _stacked(space: Space, values: list[Any]) -> Any:
    column = columns.allocate(space, len(values))
    write = columns.writer(column)
    for row, value in enumerate(values):
        write(row, value)
    return column
