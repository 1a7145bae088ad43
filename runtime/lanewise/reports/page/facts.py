"""What was evaluated and how, in a line for the first screen and in full for each run."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from lanewise.experiment.identity import EXPERIMENT_SETTINGS
from lanewise.reports.page.runs import RunReader, Subject
from lanewise.settings import Settings
from lanewise.settings.kinds import Use, options_of
from lanewise.settings.secrets import masked
from lanewise.store.schema import Entry
from lanewise.text import count

_LONGEST = 300
_FIELDS = {
    "env": "Environment",
    "agent": "Agent",
    "episodes": "Episodes",
    **{
        name: f"--{name.replace('_', '-')}"
        for name in (*EXPERIMENT_SETTINGS, *options_of(Settings, Use.NOTED))
    },
    "simulator": "Simulator",
    "commits": "Commits",
    "sha256": "SHA-256",
}


def in_brief(subject: Subject) -> dict[str, str]:
    runs = subject.runs
    entries = [masked(entry) for run in runs for entry in run.run.tasks]
    agents, envs = _agents(entries), _distinct(entry.env for entry in entries)
    episodes, seeds = (_distinct(each) for each in ((r.ended for r in runs), map(_seeds, entries)))
    total = sum(run.ended for run in runs)
    each = f"{runs[0].ended:,} each" if len(episodes) == 1 else f"{total:,} in all"
    if fresh := subject.confirmation:
        each = f"{total + fresh.ended:,} in all, {fresh.ended:,} of them on fresh seeds"
    first, last = min(map(started, runs)), max(map(started, runs))
    return {
        "Agents" if len(agents) > 1 else "Agent": _some(agents, "agent"),
        "Environments" if len(envs) > 1 else "Environment": _some(envs, "environment"),
        "Episodes": each if len(subject.played) > 1 else f"{total:,}",
        "Seeds": seeds[0] if len(seeds) == 1 else "differ",
        "Date": " to ".join(dict.fromkeys(f"{t.day} {t:%b %Y}" for t in (first, last))),
    }


def in_full(run: RunReader) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Return what holds for the whole run, and what else holds for each of its tasks."""
    own = {entry.name: _settings(masked(entry)) for entry in run.run.tasks}
    first = next(iter(own.values()))
    shared = {k: v for k, v in first.items() if all(each.get(k) == v for each in own.values())}
    versions = dict(run.run.versions)
    for entry in run.run.tasks:
        versions |= entry.versions
    facts = {
        **shared,
        "Started": f"{started(run):%Y-%m-%d %H:%M %z}",
        "Run folder": str(run.folder.resolve()),
        "Ran in": _text(run.run.folder),
        "Versions": ", ".join(f"{name} {each}" for name, each in versions.items()),
    }
    if notes := run.run.notes:
        facts["Changed on resuming"] = ", ".join(_distinct(note.changed for note in notes))
    rest = {name: {k: v for k, v in each.items() if k not in shared} for name, each in own.items()}
    return facts, {name: each for name, each in rest.items() if each}


def started(run: RunReader) -> datetime:
    noted = datetime.fromisoformat(run.run.started)
    return noted if noted.tzinfo else noted.astimezone()


def _settings(entry: Entry) -> dict[str, str]:
    values = {label: getattr(entry, name) for name, label in _FIELDS.items()}
    values["Recipe"] = entry.recipe.source if entry.recipe else None
    if not entry.seeds:
        values["--seed"] = entry.seed or 0
    return {k: _text(v) for k, v in values.items() if v is not False and v not in (None, [], {})}


def _seeds(entry: Entry) -> str:
    if seeds := entry.seeds:
        return seeds if len(seeds := _text(seeds)) <= 30 else f"{seeds[:30]}…"
    return f"from --seed {entry.seed or 0}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        text = ", ".join(f"{key}={_text(each)}" for key, each in value.items())
    elif isinstance(value, list):
        text = ", ".join(each if isinstance(each, str) else json.dumps(each) for each in value)
    else:
        text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def _distinct(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(map(_text, values)))


def _agents(entries: list[Entry]) -> list[str]:
    """Name each agent, with the arguments that the user gave it."""
    names = _distinct(entry.agent for entry in entries)
    short = dict(zip(names, _without_folders(names), strict=True))
    found = []
    for entry in entries:
        implied = entry.recipe.settings.get("agent_arg", {}) if entry.recipe else {}
        implied = [
            *implied,
            *(name.removeprefix("agent_arg.") for name in entry.condition),
        ]
        given = {k: v for k, v in (entry.agent_arg or {}).items() if k not in implied}
        agent = short[_text(entry.agent)]
        found.append(f"{agent} ({_text(given)})" if given else agent)
    return _distinct(found)


def _without_folders(names: list[str]) -> list[str]:
    """Keep the fewest last parts of each path that tell them apart."""
    for depth in range(1, 6):
        short = [name if "://" in name else "/".join(name.split("/")[-depth:]) for name in names]
        if len(set(short)) == len(names):
            return short
    return names


def _some(names: list[str], noun: str) -> str:
    return " and ".join(names) if len(names) <= 2 else count(len(names), noun)
