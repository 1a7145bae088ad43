"""What an experiment is, as `run.json` stores it, and how two differ.

Resuming, `compare`, `--against` and the check of a remote lane all ask `Identity`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import Any

from lanewise.experiment.loaded import lanes_of
from lanewise.experiment.names import holds_object, is_address, sha256_of, short_name, stored
from lanewise.experiment.needs import AGENT_ROLES
from lanewise.experiment.snapshot import Contents
from lanewise.settings import ServerSettings, Settings
from lanewise.settings.kinds import Part, options_of
from lanewise.settings.secrets import comparable
from lanewise.settings.seeds import SeedList
from lanewise.store.schema import Entry, RunFile, as_json
from lanewise.store.upgrade import filled
from lanewise_lanes.loading.names import split_arguments
from lanewise_lanes.value_classes import value_class

EXPERIMENT_SETTINGS: dict[str, Part] = {
    name: each.identifies for name, each in options_of(Settings).items() if each.identifies
}


def part_of(field: str) -> Part:
    """Return the part of the experiment that a field belongs to, going by its first word."""
    first = field.partition(" ")[0]
    return "agent" if first in (*AGENT_ROLES, "module") else EXPERIMENT_SETTINGS.get(first, "task")


@value_class
class Difference:
    """One field of an identity that has two different values."""

    field: str
    before: Any
    after: Any

    @property
    def part(self) -> Part:
        return part_of(self.field)

    @property
    def is_version(self) -> bool:
        return self.field.endswith(" version")

    @property
    def is_of_content(self) -> bool:
        """Whether code or data has changed under the same name, which may be harmless."""
        return self.field.endswith(" contents") or (
            self.field.endswith(" file")
            and {"checkpoint", "vecnormalize", "agent_arg"}.isdisjoint(self.field.split())
        )

    def values(self) -> tuple[str, str]:
        """Return both values as text that is short enough for a message, and still differs."""
        before, after = texts = _shown(self.before), _shown(self.after)
        shared = len(os.path.commonprefix(texts))  # noqa: RUF071
        start = max(0, shared - 40) if max(map(len, texts)) > 100 else 0
        gap = "..." * bool(start)
        return gap + before[start : start + 100], gap + after[start : start + 100]

    def between(self, first: str, second: str) -> str:
        """Describe the difference, calling its two sides `first` and `second`."""
        if self.field.endswith((" file", " contents")):
            return f"{self.field.removesuffix(' contents')} differs"
        return "{} differs ({} for {first}, {} for {second})".format(
            self.field, *self.values(), first=first, second=second
        )


@value_class
class Identity:
    """All that a task's results depend on. A field that is not set is left out."""

    fields: Mapping[str, Any]
    noted: Mapping[str, Any] = field(default_factory=dict)
    """Fields that one side may lack, such as versions. They are compared only if both have them."""
    unidentified: Sequence[str] = ()
    """What may have changed in ways that nothing stored would show."""

    @classmethod
    def of(cls, entry: Entry, versions: Mapping[str, str] | None = None) -> Identity:
        """Build the identity of a task's entry in `run.json`, given the run's `versions`."""
        entry = comparable(entry)
        names = ("env", "agent", "simulator", *EXPERIMENT_SETTINGS)
        fields = {name: getattr(entry, name) for name in names}
        fields.update(any_row=entry.any_row or None, batch_size=entry.batch_size or None)
        files = {f"{role} file": digest for role, digest in entry.sha256.items()}
        files.update({f"{label} contents": each for label, each in entry.inputs.items()})
        if "checkpoint" in entry.sha256:
            fields["agent"] = "checkpoint"
            fields["agent_arg"] = {  # less the paths of the files that go with the checkpoint
                name: each
                for name, each in (entry.agent_arg or {}).items()
                if name != "vecnormalize" and f"checkpoint {name}" not in entry.sha256
            }
        if entry.agent_id:
            fields["agent"] = {"agent_id": entry.agent_id}
            files = {k: v for k, v in files.items() if not k.startswith(("agent ", "checkpoint "))}
        if entry.opponent_id or "opponent checkpoint" in entry.sha256:
            fields["opponent"] = entry.opponent_id or "checkpoint"
        elif entry.opponent == "random":
            fields["opponent"] = None
        for name in ("env", "agent", "adapter", "opponent", "reset"):
            fields[name] = _without_folder(fields[name])
        fields["wrapper"] = [_wrapper_without_folder(each) for each in entry.wrapper]
        fields.update({f"{role} commit": each for role, each in entry.commits.items()})
        packages = {**(versions or {}), **entry.packages, **entry.versions}
        noted = {
            **{f"{package} version": version for package, version in packages.items()},
            **{f"registration of {k} contents": v for k, v in entry.registered.items()},
            **{f"module {k} contents": v for k, v in entry.imported.items()},
            **{f"{k} contents": v for k, v in entry.values.items()},
            **{
                f"{role} data in {name} contents": digest
                for role, own in entry.opened.items()
                for name, digest in own.items()
            },
        }
        set_fields = {k: v for k, v in {**fields, **files}.items() if v not in (None, [], {})}
        return cls(set_fields, noted, [*_unidentified_players(entry), *entry.unidentified])

    def differences(self, other: Identity) -> list[Difference]:
        """List the changes from this to `other`. Appending seeds to a list is not a change."""
        before, after = dict(self.fields), dict(other.fields)
        for name in self.noted.keys() & other.noted.keys():
            before[name], after[name] = self.noted[name], other.noted[name]
        if all(isinstance(each.get("seeds"), str) for each in (before, after)) and SeedList(
            after["seeds"]
        ).extends(SeedList(before["seeds"])):
            after["seeds"] = before["seeds"]
        names = [*{**self.fields, **other.fields}, *sorted(self.noted.keys() & other.noted.keys())]
        found = [
            Difference(name, before.get(name), after.get(name))
            for name in names
            if stored(before.get(name)) != stored(after.get(name))
        ]
        # If a name differs, its files differ too, and listing them would add nothing.
        renamed = {each.field for each in found if " " not in each.field}
        return [
            each
            for each in found
            if " " not in each.field or each.field.partition(" ")[0] not in renamed
        ]


def config_hash(entries: list[Entry]) -> str:
    return sha256_of([Identity.of(entry).fields for entry in entries])


def identities(
    entries: Sequence[Entry], versions: Sequence[Mapping[str, str]]
) -> tuple[Identity, Identity]:
    """Return one task's identities in two runs, given its entries and the runs' `versions`."""
    one, other = entries
    one, other = filled(one, other), filled(other, one)
    return Identity.of(one, versions[0]), Identity.of(other, versions[1])


def differences_besides_agent(
    runs: Sequence[RunFile], entries: Sequence[Entry], names: Sequence[str]
) -> list[str]:
    """Describe how a task's entries in two runs differ, apart from its agent and its seeds."""
    one, other = identities(entries, [run.versions for run in runs])
    found = {
        each.field: each.between(*names)
        for each in one.differences(other)
        if each.part in ("task", "opponent") and each.field != "lanewise version"
    }
    # Lanes may load a hundred packages, so these get one line.
    first, second = (run.loaded.get(lanes_of(e), {}) for run, e in zip(runs, entries, strict=True))
    packages = ", ".join(
        f"{name} {version} and {second[name]}"
        for name, version in first.items()
        if second.get(name, version) != version and f"{name} version" not in found
    )
    return [*found.values(), *[f"loaded packages differ ({packages:.300})"] * bool(packages)]


def may_change_success(difference: str) -> bool:
    """Return whether the described difference could make only one of two runs report success."""
    return difference.startswith(
        ("env", "wrapper", "success_", "stop_on", "reset", "options", "registration")
    )


def is_replayable(entry: Entry) -> bool:
    return not holds_object(json.loads(as_json(entry)))


def served_identity(
    agent: Any, settings: ServerSettings, contents: Contents, later: Collection[str]
) -> str | None:
    """Return the identity that a server gives its agent.

    A live object has none but its `agent_id`. `later` has the digests of what loading it read.
    """
    if settings.agent_id or not isinstance(agent, str) or contents.unidentified:
        return settings.agent_id
    entry = Entry(
        name="",
        episodes=1,
        agent=agent,
        agent_arg=stored(settings.agent_arg),
        device=settings.device,
        threads=settings.threads,
        sha256=contents.sha256,
        inputs={**contents.inputs, "agent modules": sorted(later)},
    )
    return config_hash([entry])


def _unidentified_players(entry: Entry) -> list[str]:
    opponent = entry.opponent or "random"
    is_named = isinstance(opponent, str) and not is_address(opponent)
    if entry.agent_id or (isinstance(entry.agent, str) and (is_named or entry.opponent_id)):
        return []
    return [
        "nothing shows that its agent is this one: a live object, or a server that gives no "
        "identity, needs the same agent_id= or --agent-id in both runs"
    ]


def _without_folder(name: Any) -> Any:
    return short_name(name) if isinstance(name, str) else name


def _wrapper_without_folder(wrapper: Any) -> Any:
    if not isinstance(wrapper, str):
        return wrapper
    name = split_arguments(wrapper)[0]
    return short_name(name) + wrapper.removeprefix(name)


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(stored(value), sort_keys=True)
