"""Decide whether a new run may continue the one in its folder."""

from __future__ import annotations

from pathlib import Path

from lanewise.experiment.identity import Difference, identities
from lanewise.experiment.loaded import DRIVER, LANES, Changes, changed_here, in_words, was_used
from lanewise.experiment.opened import look_again
from lanewise.settings import Settings, secrets
from lanewise.store import upgrade
from lanewise.store.reading import secrets_of
from lanewise.store.record import Record
from lanewise.store.schema import Entry, Note, RunFile
from lanewise_lanes.errors import InputError

UNIDENTIFIED = "unidentified"
_ALTERNATIVES = "give another --out, or --overwrite to start anew"
_NO_LIBRARIES = ("python version", "lanewise version")


def continue_run(folder: Path, old: RunFile, new: RunFile, settings: Settings) -> list[Note]:
    """Make the new run follow on from the old one, or raise `InputError`.

    Returns the notes that it has gained, one for each change that is accepted.
    """
    tasks = {task.name: task for task in new.tasks}
    if len(tasks) == len(old.tasks) == 1:
        tasks = {old.tasks[0].name: new.tasks[0]}
    for before in old.tasks:
        if before.name not in tasks:
            varied = {name for task in new.tasks for name in task.condition} - {*before.condition}
            how = f" by its value of {', '.join(sorted(varied))}" if varied else ""
            raise InputError(
                f"{folder} also holds the task {before.name!r}. Include it{how}, {_ALTERNATIVES}."
            )
    accepted: dict[str, Difference] = {}
    for before in old.tasks:
        after = tasks[before.name]
        for each in _accepted(folder, old, new, before, after, settings.resume):
            is_own = (
                len(tasks) > 1
                and each.field != UNIDENTIFIED
                and (not each.is_version or before.versions)
            )
            accepted[f"{each.field} of {before.name}" if is_own else each.field] = each
        # These are of the records that are kept.
        after.repeats, after.implied, after.unknown = before.repeats, before.implied, before.unknown
    # Lanes in another Python, or on another machine, are checked when they first report.
    for where in [DRIVER] if settings.listen or settings.ray else [DRIVER, LANES]:
        libraries = changed_here(old, where)
        if not settings.resume:
            _refuse_libraries(folder, libraries)
        for package, (was, now) in libraries.items():
            old.loaded[where][package] = now
            accepted.setdefault(f"{package} version", Difference(f"{package} version", was, now))
    notes = [Note.now(field, each.before, each.after) for field, each in accepted.items()]
    new.started, new.notes, new.unknown = old.started, [*old.notes, *notes], old.unknown
    new.loaded, new.unchecked_versions = old.loaded, old.unchecked_versions
    new.warnings = list(map(secrets_of(old).hide, old.warnings))
    return notes


def refuse_if_cut_short(folder: Path, entry: Entry, record: Record) -> None:
    """Raise `InputError` for a stored record that ended at a limit which may now be lifted."""
    if upgrade.may_be_cut_short(entry, record):
        raise InputError(
            f"{folder} holds episodes that a limit of the environment ended at {record.steps} "
            "steps, and --max-steps now lifts Gymnasium's limit. If that limit is not "
            f"Gymnasium's, add --resume; otherwise {_ALTERNATIVES}."
        )


def _accepted(
    folder: Path, old: RunFile, new: RunFile, before: Entry, after: Entry, accept_doubts: bool
) -> list[Difference]:
    before, changes_in_play = upgrade.caught_up(old, before, after)
    in_play = [Difference(*each) for each in changes_in_play]
    look_again(before, after)
    was, now = identities([before, after], [old.versions, new.versions])
    task = f"in task {before.name!r}, " if before.place else ""
    unidentified = list(dict.fromkeys([*was.unidentified, *now.unidentified]))
    if unidentified and not accept_doubts:
        raise InputError(
            f"{folder} holds a run, and {task}{'; '.join(unidentified)}. "
            f"If nothing has changed, add --resume; otherwise {_ALTERNATIVES}."
        )
    changed = was.differences(now)
    for each in list(filter(_is_library, changed)):
        if not was_used(old, before, _package(each)):
            changed.remove(each)
            upgrade.leave_unchecked(old, _package(each), each.before, each.after)
    for field in ("name", "place", "gained"):  # records hold the name, and ids follow the others
        if getattr(before, field) != getattr(after, field):
            changed.append(Difference(field, getattr(before, field), getattr(after, field)))
    keys = list(filter(_is_new_key, changed))
    if settings := [e for e in changed if not (e.is_of_content or e.is_version or e in keys)]:
        listed = "; ".join("{} was {} and is now {}".format(e.field, *e.values()) for e in settings)
        raise InputError(
            f"{folder} holds another experiment: {task}{listed}. Restore that, {_ALTERNATIVES}."
        )
    if not accept_doubts and (keys or secrets.is_mistaken(before, after)):
        fields = " and ".join(each.field for each in keys) or "its settings"
        raise InputError(
            f"{task}a key or password in {fields} is not the one that the run in {folder} had. "
            f"If it has only been renewed, add --resume; otherwise {_ALTERNATIVES}."
        )
    if not accept_doubts:
        libraries = filter(_is_library, changed)
        _refuse_libraries(folder, {_package(e): (e.before, e.after) for e in libraries})
    if not accept_doubts and (contents := [each for each in changed if each.is_of_content]):
        listed = " and the ".join(_with_path(each.field, after) for each in contents[:3])
        listed += f" (and {len(contents) - 3} more)" * (len(contents) > 3)
        raise InputError(
            f"{task}the {listed} changed since the run in {folder} began. "
            f"If results are not affected, add --resume; otherwise {_ALTERNATIVES}."
        )
    if in_play and not accept_doubts:
        listed = "; ".join(
            "the {} was {} and is now {}".format(e.field, *e.values()) for e in in_play
        )
        raise InputError(
            f"{task}{after.agent} would not play as it did in {folder}: {listed}. "
            f"To mix the two, add --resume; otherwise {_ALTERNATIVES}."
        )
    doubts = [Difference(UNIDENTIFIED, text, None) for text in unidentified[:1]]
    return changed + in_play + doubts


def _is_library(difference: Difference) -> bool:
    return difference.is_version and difference.field not in _NO_LIBRARIES


def _package(difference: Difference) -> str:
    return difference.field.removesuffix(" version")


def _refuse_libraries(folder: Path, changes: Changes) -> None:
    if changes:
        raise InputError(
            f"the version of a library has changed since the run in {folder} began: "
            f"{in_words(changes)}. If results are not affected, add --resume; otherwise "
            f"restore it, {_ALTERNATIVES}."
        )


def _is_new_key(difference: Difference) -> bool:
    """Return whether only a credential differs, which may have expired and been renewed."""
    before, after = ({difference.field: each} for each in (difference.before, difference.after))
    return before != after and secrets.without_keys(before) == secrets.without_keys(after)


def _with_path(field: str, entry: Entry) -> str:
    """Describe a changed field, with the path if it is an argument that names one."""
    setting, _, name = field.removesuffix(" contents").partition(" ")
    arguments = getattr(entry, setting, None)
    if isinstance(arguments, dict) and isinstance(arguments.get(name), str):
        return f"contents of {arguments[name]} ({setting} {name})"
    return field.removesuffix(" contents")
