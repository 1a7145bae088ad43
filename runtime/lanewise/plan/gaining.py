"""Fit a command's tasks into a run folder that holds only some of them.

Records never change, and they hold their task's name and an id that follows from its place. So a
task that is in the folder keeps both, and those that it gains are numbered apart. Whether a task is
the same experiment as before is for `experiment/resuming.py` to say.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewise.experiment.names import stored
from lanewise.plan.task import Task
from lanewise.store.own_files import SWEEP
from lanewise.store.reading import EPISODES, read_run
from lanewise.store.schema import Entry
from lanewise_lanes.errors import InputError


def fitted_to_folder(tasks: Sequence[Task], folder: Path) -> Sequence[Task]:
    """Return the tasks, with the names and places that they have in the folder or are to get."""
    try:
        old = read_run(folder).tasks if (folder / EPISODES).stat().st_size else []
    except (OSError, InputError):  # opening the folder says what is wrong with it, if anything
        return tasks
    names = {task.name for task in tasks}
    known = {entry.name: entry for entry in old if entry.name in names}
    if not (folder.parent / SWEEP).exists():  # a sweep ranks its runs' tasks by name
        others = [task for task in tasks if task.name not in known]
        known.update(_renamed([entry for entry in old if entry.name not in names], others))
    if len(known) < len(old):  # which is refused
        return tasks
    if all(_is_as_planned(task, known[task.name]) for task in tasks if task.name in known):
        return tasks  # the plan is the same, though `--task` may have left some of it unplayed
    first = max(entry.place[1] if entry.place else 1 for entry in old)
    count, gained = first + len(tasks) - len(known), 1 + max(entry.gained for entry in old)
    places, fitted = iter(range(first, count)), []
    for task in tasks:
        entry = known.get(task.name) or Entry(
            task.name, 1, place=(next(places), count), gained=gained
        )
        noted = {**task.noted, "gained": entry.gained}
        fitted.append(replace(task, name=entry.name, place=entry.place, noted=noted))
    return fitted


def _is_as_planned(task: Task, entry: Entry) -> bool:
    return (task.name, task.place, 0) == (entry.name, entry.place, entry.gained)


def _renamed(entries: Sequence[Entry], tasks: Sequence[Task]) -> Iterator[tuple[str, Entry]]:
    """Yield each entry that is one of the tasks' conditions under another name, after that name.

    It was played when fewer settings varied, and had this condition's values of the others.
    """
    for varied in {frozenset(entry.condition) for entry in entries}:
        by_condition = defaultdict(list)
        for task in tasks:
            if varied <= (condition := task.noted.get("condition", {})).keys():
                own = {name: condition[name] for name in varied}
                by_condition[_key(task.noted.get("base_task"), own)].append(task)
        for entry in (each for each in entries if each.condition.keys() == varied):
            for task in by_condition[_key(entry.base_task or entry.name, entry.condition)]:
                added = task.noted["condition"].keys() - varied
                if all(_value(task.settings, name) == _value(entry, name) for name in added):
                    yield task.name, entry
                    break


def _key(base: str | None, condition: Mapping[str, Any]) -> str:
    return json.dumps([base, condition], sort_keys=True)


def _value(holder: Any, name: str) -> Any:
    """Return a setting, or one key of it, as `run.json` has it. None stands for off."""
    setting, _, key = name.partition(".")
    value = stored(getattr(holder, setting, None))
    if key:  # an argument that is None is still given
        return [each for own, each in (value or {}).items() if own == key]
    return None if value in ([], {}) else value
