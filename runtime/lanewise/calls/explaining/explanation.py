"""Explain two runs' difference: by their records, their probes, and experiments if allowed."""

from __future__ import annotations

import base64
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanewise.calls.comparing import compare
from lanewise.calls.explaining import recorded
from lanewise.calls.explaining.experiments import MOST_EPISODES, Player, code_of
from lanewise.calls.explaining.findings import Finding, Pair, findings_in, growth
from lanewise.calls.explaining.picture import side_by_side
from lanewise.calls.explaining.recorded import Shared
from lanewise.calls.explaining.traces import Trace, open_trace
from lanewise.driver.run import Play
from lanewise.experiment.identity import Difference
from lanewise.reports.notebook import tables_html
from lanewise.statistics.metrics import SUCCESS, label_of
from lanewise.store.own_files import check_output
from lanewise.text import count, number, percent, span
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.system.files import replacing

log = logging.getLogger("lanewise")

_WHOSE_CODE = {"a": "A", "b": "B", "both": "AB"}
_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class Explanation:
    """Why two runs differ. `str` gives what `lanewise explain` prints."""

    cause: str | None
    """`none`, `settings`, `start`, `physics`, `observation`, `reward`, `agent`, or None."""
    sentence: str
    task: str
    episode: int | None
    step: int | None
    key: str | None
    findings: list[Finding]
    """Each difference that the steps show. The first is the one that `sentence` names."""
    evidence: list[str]
    recorded: list[str]
    """The differences in settings, files, versions and hardware, whether or not they matter."""
    score: dict[str, Any] | None
    unknown: list[str]
    """What could not be found out, and why."""
    code: dict[str, dict[str, str]]
    """What `run_code` would run, for `A` and for `B`."""
    png: bytes | None = field(default=None, repr=False)
    """A's image, B's and their difference, if an image differs."""

    def as_dict(self) -> dict[str, Any]:
        """Return what `lanewise explain --json` prints."""
        findings = [
            {k: v for k, v in vars(each).items() if k != "images"} for each in self.findings
        ]
        return {**{k: v for k, v in vars(self).items() if k != "png"}, "findings": findings}

    def __str__(self) -> str:
        parts = {"Evidence": self.evidence, "Recorded": self.recorded, "Not known": self.unknown}
        blocks = [[f"{title}:", *(f"  {e}" for e in own)] for title, own in parts.items() if own]
        return "\n\n".join([self.sentence, *map("\n".join, blocks)])

    def _repr_html_(self) -> str:
        text = tables_html([], [self.sentence, *self.evidence, *self.unknown, *self.recorded])
        if self.png is None:
            return text
        source = f"data:image/png;base64,{base64.b64encode(self.png).decode()}"
        return f'{text}<img alt="A, B and their difference" src="{source}">'


class Explaining:
    """One call of `explain`. Nothing that a folder names is run unless `run_code` says so."""

    def __init__(
        self, a: Any, b: Any, settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> None:
        """`settings` are the keywords of `explain`, and `defaults` those of its `Runtime`."""
        given = {name: value for name, value in settings.items() if value is not None}
        whose, picture = given.pop("run_code", None), given.pop("picture", None)
        if whose is not None and str(whose).lower() not in _WHOSE_CODE:
            raise InputError(f"--run-code is {whose!r:.80}; give A, B or both")
        if not isinstance(picture, (str, os.PathLike, type(None))):
            raise InputError(f"--picture is {picture!r:.80}; give a file's name")
        self._picture = picture and Path(picture).absolute()
        self._shared = shared = recorded.read_both(a, b, given.pop("task", None))
        self._sides = {"A": shared.a, "B": shared.b}
        self._unknown = [note for side in self._sides.values() for note in side.notes]
        self._evidence: list[str] = []
        self._crossed: list[Pair] = []
        players = {
            letter: Player(side.folder, side.entry.name, given, defaults)
            for letter, side in reversed(self._sides.items())
        }
        allowed = _WHOSE_CODE.get(str(whose).lower(), "")
        self._players = {letter: own for letter, own in players.items() if letter in allowed}

    @property
    def threads(self) -> int:
        """The thread count of the run to experiment on, or 0 if there is none to do."""
        if not (self._players and (self._shared.differing or self._findings())):
            return 0
        return self._sides[next(iter(self._players))].entry.threads

    async def play(self, play: Play) -> Explanation:
        """Experiment, and return the explanation."""
        if not self.threads:
            return self.result()
        shared = self._shared
        kept = [n for n in shared.episodes if shared.trace_of("A", n) and shared.trace_of("B", n)]
        episodes = list(dict.fromkeys([*shared.differing[:1], *kept, *shared.differing[:9]]))
        for letter in self._players:
            log.warning("running the code of %s: %s", letter, self._code_in_words(letter))
        able = {}
        for letter, player in self._players.items():
            if own := await self._play_again(play, letter, player, episodes[:MOST_EPISODES]):
                able[letter] = own
        for letter in list(able)[:1]:
            await self._cross(play, letter, able[letter])
        return self.result()

    def result(self) -> Explanation:
        """Return the explanation, from what is known by now, and write its picture if asked to."""
        shared, findings = self._shared, self._findings()
        differences = recorded.differences(shared)
        cause, sentence = _verdict(shared, findings, differences)
        first = findings[0] if findings else None
        images = next((each.images for each in findings if each.images), None)
        png = images and side_by_side(*images)
        score, score_in_words = self._score()
        evidence = [
            *(f"{each.sentence}." for each in findings[1:]),
            *self._of_first(first),
            *([self._save(png)] if png and self._picture else []),
            *shared.counts_in_words(),
            *self._evidence,
            *score_in_words,
        ]
        clean = shared.as_text
        return Explanation(
            cause,
            clean(sentence),
            shared.a.entry.name,
            first.episode if first else next(iter(shared.differing), None),
            first.step if first else None,
            first.key if first else None,
            [replace(each, sentence=clean(f"{each.sentence}.")) for each in findings],
            list(map(clean, evidence)),
            [clean(each.between("A", "B")) for each in differences],
            score,
            list(map(clean, [*self._unknown, *self._doubts(cause, findings)])),
            {letter: self._code(letter) for letter in self._sides},
            png,
        )

    def _pairs(self) -> list[Pair]:
        shared = self._shared
        both = [(n, shared.trace_of("A", n), shared.trace_of("B", n)) for n in shared.traced()]
        return [Pair(episode, a, b) for episode, a, b in both if a and b]

    def _findings(self) -> list[Finding]:
        crossed = {pair.episode: pair for pair in self._crossed}
        pairs = {**{pair.episode: pair for pair in self._pairs()}, **crossed}
        return findings_in([pairs[episode] for episode in sorted(pairs)]) if pairs else []

    # Experiments. Episodes have A's numbers, which B's may not share if it lists its seeds.

    async def _play_again(
        self, play: Play, letter: str, player: Player, episodes: list[int]
    ) -> list[int]:
        """Return the episodes that play here as they were recorded, and keep their whole traces."""
        side, records = self._sides[letter], {n: self._shared.record(letter, n) for n in episodes}
        try:
            found = await player.traces(play, {each.episode: None for each in records.values()})
        except LanewiseError as error:
            self._unknown.append(f"{letter} cannot be played here: {error!s:.500}")
            return []
        same = [n for n, own in records.items() if side.add_trace(own, found.get(own.episode))]
        if same:
            self._evidence.append(f"{letter} plays {count(len(same), 'episode')} here as recorded.")
        if len(same) < len(episodes):
            self._unknown.append(
                f"{letter} does not play {count(len(episodes) - len(same), 'episode')} here as "
                "recorded, so those show nothing about it. Its code, libraries or machine differ."
            )
        return same

    async def _cross(self, play: Play, letter: str, episodes: list[int]) -> None:
        """Give this run's environment the other's actions, and its agent the other's view."""
        shared, other = self._shared, "A" if letter == "B" else "B"
        scripts: dict[int, Trace] = {}
        orders: dict[int, tuple[list[bytes], int] | None] = {}
        for episode in episodes:
            script, own = shared.trace_of(other, episode), shared.trace_of(letter, episode)
            if script and own and script.playable_steps and _shapes(script) == _shapes(own):
                scripts[episode] = script
                frames = self._sides[other].frames[shared.record(other, episode).episode]
                orders[shared.record(letter, episode).episode] = frames, script.playable_steps
        try:
            found = await self._players[letter].traces(play, orders) if orders else {}
        except LanewiseError as error:
            self._unknown.append(f"{letter} could not follow {other}: {error!s:.500}")
            return
        for (episode, script), number_there in zip(scripts.items(), orders, strict=True):
            if own := open_trace(found.get(number_there, [])):
                a, b = (script, own) if letter == "B" else (own, script)
                self._crossed.append(Pair(episode, a, b, script))
        if not self._crossed:
            self._unknown.append(f"{other} has no actions that {letter}'s environment can play.")
            return
        steps = sum(pair.rows - 1 for pair in self._crossed)
        seen = sum(min(pair.rows_on_same_observations, pair.rows - 1) for pair in self._crossed)
        self._evidence.append(
            f"{letter}'s environment was given {steps:,} of {other}'s actions, and its agent "
            f"{seen:,} of {other}'s observations."
        )
        if not seen:
            self._unknown.append(
                f"The agents were not compared, as {other}'s observations do not fit {letter}'s, "
                "or were too large to keep whole."
            )

    # Words.

    def _of_first(self, first: Finding | None) -> list[str]:
        if first is None:
            return []
        size = f", by {first.size:.3g}" if first.size else ""
        lines = [
            f"It first shows in episode {first.episode}, step {first.step}, {first.key}{size}."
        ]
        if first.is_rounding:
            lines.append("That is rounding, as between machines or builds, and no real change.")
            if (grown := growth(self._pairs())) and grown[2] > 100 * (first.size or 0):
                lines.append("Chaos grows it to {2:.3g} by step {1} of episode {0}.".format(*grown))
        elif first.size:
            lines.append("That is a real change: it comes at once, and is too large for rounding.")
        return lines

    def _score(self) -> tuple[dict[str, Any] | None, list[str]]:
        a, b = self._sides.values()
        try:
            compared = compare(a.folder, b.folder, task=[a.entry.name, b.entry.name])._figures
        except InputError as error:
            return None, [f"The scores cannot be compared: {error}."]
        (tests,) = compared.tasks.values()
        test, show = tests.deciding, percent if tests.metric == SUCCESS else number
        is_shown = tests.verdict != "not shown"
        figures = {name: getattr(test, name) for name in ("a", "b", "difference", "ci95", "p")}
        text = (
            f"{label_of(tests.metric).capitalize()} is {show(test.a)} in A and {show(test.b)} in B"
        )
        if test.difference:
            interval = f"95% interval {span(test.ci95, show)}, " if test.ci95 else ""
            text += "; that is more than chance" if is_shown else "; chance can explain that"
            text += f" ({interval}p = {test.p:.2g})"
        return {"metric": tests.metric, **figures, "is_more_than_chance": is_shown}, [f"{text}."]

    def _doubts(self, cause: str | None, findings: Sequence[Finding]) -> list[str]:
        """Say what the steps at hand leave open, and what would settle it."""
        shared, causes = self._shared, {each.cause for each in findings}
        if not (findings or shared.differing):
            return []
        doubts = []
        if not findings and self._pairs():
            doubts.append("The steps that both runs kept are the same, so the step is not known.")
        if findings and not findings[0].is_certain:
            other = {"observation": "the start", "agent": "an image"}.get(findings[0].cause)
            doubts.append(
                f"These steps cannot rule out {other or 'the observations'} as the cause."
            )
        if findings and not self._crossed:
            part = "environments" if "agent" in causes else "agents"
            doubts.append(f"Once the episodes part, the probes cannot compare the {part}.")
        letters = "B" if findings else "AB"
        if doubts or not findings:
            for letter in [
                each for each in letters if each not in self._players and not self._crossed
            ]:
                flag = "both" if len(letters) > 1 else letter
                doubts.append(
                    f"With --run-code {flag}, an experiment would run {letter}'s code, so give it "
                    f"only if you trust this: {self._code_in_words(letter)}"
                )
        return doubts

    def _code(self, letter: str) -> dict[str, str]:
        side = self._sides[letter]
        code = code_of(side.run, side.entry)
        return {name: self._shared.as_text(text) for name, text in code.items()}

    def _code_in_words(self, letter: str) -> str:
        return "; ".join(f"{name}: {text}" for name, text in self._code(letter).items())

    def _save(self, png: bytes) -> str:
        assert self._picture
        try:
            check_output(self._picture, "--picture")
            with replacing(self._picture, durable=False) as file:
                file.write(png)
        except (InputError, OSError) as error:
            return f"The images were not saved: {getattr(error, 'strerror', error)}"
        return f"A's image, B's and their difference are in {self._picture}"


def _verdict(
    shared: Shared, findings: Sequence[Finding], differences: list[Difference]
) -> tuple[str | None, str]:
    """Return the cause, and the sentence that names it."""
    if findings:
        first = findings[0]
        suspects = [each for each in differences if recorded.may_change(each, first)]
        if settings := [each for each in suspects if recorded.is_own_setting(each)]:
            start = first.sentence[0].lower() + first.sentence[1:]
            return "settings", f"The settings are the cause: {_listed(settings)}, so {start}."
        also = "".join(f", and so {_ALSO[e.cause]}" for e in findings[1:] if not e.is_rounding)
        opening, _, rest = first.sentence.partition(": ")
        if not (first.is_certain or first.step):
            opening = f"Probably {opening.lower()}"
        on_record = f"; on record, {_listed(suspects)}" if suspects else ""
        return first.cause, f"{opening}{also}: {rest}{on_record}."
    if failed := shared.lone_error():
        letter, record, fault = failed
        text = f"Episode {record.episode} fails only in {letter}: {fault.message:.300}"
        return "agent" if fault.source == "agent" else None, text
    plan = list(filter(recorded.is_of_plan, differences))
    if not shared.differing:
        if plan:
            same = "; those that they share are the same" if shared.episodes else ""
            return "settings", f"The runs play other episodes, since {_listed(plan)}{same}."
        return "none", f"The runs do not differ: {shared.sameness_in_words()}."
    others = [each for each in differences if not recorded.is_of_plan(each)]
    where = f"The runs first differ in episode {shared.differing[0]}"
    if not others:
        return None, f"{where}, and nothing that they recorded shows why."
    named = [each for each in others if not recorded.is_of_platform(each)] or others
    is_agent = all(map(recorded.is_of_agent, named))
    return "agent" if is_agent else "settings", f"{where}, probably since {_listed(named)}."


_ALSO = {
    "start": "does the start",
    "physics": "do the physics",
    "observation": "do the observations",
    "reward": "do the rewards",
    "agent": "do the agents",
}


def _listed(differences: list[Difference]) -> str:
    """Describe the likeliest few. Versions and hardware count only if nothing else differs."""
    named = [each for each in differences if not recorded.is_of_platform(each)] or differences
    more = f", and {len(named) - _MOST_SUSPECTS} more" if named[_MOST_SUSPECTS:] else ""
    return " and ".join(each.between("A", "B") for each in named[:_MOST_SUSPECTS]) + more


def _shapes(trace: Trace) -> dict[str, Any]:
    return {key: column.shape for key, column in trace.actions.items()}
