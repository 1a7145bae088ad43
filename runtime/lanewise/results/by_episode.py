"""Compare two runs episode by episode, paired by seed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.results.differences import holm, paired, samples_to_tell, unpaired
from lanewise.results.reading import Result
from lanewise.results.sequential import ALPHA
from lanewise.results.totals import Scores, TaskTotals
from lanewise.results.wording import number, span
from lanewise_lanes.errors import InputError

METRICS = ("success", "total_reward")
_SEEDS_NAMED = 5

Key = tuple[int, int | None]  # a seed and a seat


@dataclass(frozen=True)
class Side:
    """One run in a comparison."""

    name: str
    result: Result
    totals_by_task: dict[str, TaskTotals]


class _Scored(NamedTuple):
    episode: int
    success: float
    total_reward: float


def by_episode(
    a: Side, b: Side, tasks: dict[str, bool], metric: str | None, notes: list[str]
) -> dict[str, Any]:
    """Test each task, and give a verdict. `tasks` says whether each one's success is compared."""
    keys: list[dict[str, dict[int, Key]]] = [defaultdict(dict), defaultdict(dict)]
    for known, side in zip(keys, (a, b), strict=True):
        for record in side.result.episodes:
            known[record.task][record.episode] = record.seed, record.seat
    found, cautious, overturned = {}, {}, set()
    for task, has_success in tasks.items():
        if metric == "success" and not has_success:
            raise InputError(f"not every run of {task} reports success; use --metric total_reward")
        totals = [a.totals_by_task[task], b.totals_by_task[task]]
        own_keys = [each[task] for each in keys]
        sides = [_by_key(t.scores(), k) for t, k in zip(totals, own_keys, strict=True)]
        found[task] = _task(task, sides, has_success, notes)
        found[task]["metric"] = decides = metric or ("success" if has_success else "total_reward")
        test = cautious[task] = found[task][decides]
        if totals[leader := int(test["difference"] > 0)].errors:
            sides[leader] = _by_key(totals[leader].cautious_scores(totals), own_keys[leader])
            again = _task(task, sides, has_success, [])[decides]
            holds = again["difference"] * test["difference"] > 0
            cautious[task] = {"p": max(test["p"], again["p"]) if holds else 1.0}
            if test["difference"] and not holds:
                overturned.add(task)
    plain = holm([own[own["metric"]]["p"] for own in found.values()])
    for task, p, plain_p in zip(
        found, holm([t["p"] for t in cautious.values()]), plain, strict=True
    ):
        own = found[task]
        shown = "better" if own[own["metric"]]["difference"] > 0 else "worse"
        own.update(p_holm=p, verdict=shown if p <= ALPHA else "not shown")
        own["errors_could_explain"] = task in overturned or (
            plain_p <= ALPHA < p and cautious[task]["p"] > own[own["metric"]]["p"]
        )
    return {**_verdict(a, b, found), "tasks": found}


def _verdict(a: Side, b: Side, found: dict[str, Any]) -> dict[str, Any]:
    better, worse = (
        ", ".join(t for t in found if found[t]["verdict"] == v) for v in ("better", "worse")
    )
    remarks, more = (
        [text for task, own in found.items() for text in _remarks(a, b, task, own)],
        None,
    )
    if better and worse:
        verdict = "mixed"
        sentence = f"{b.name} is better than {a.name} on {better}, and worse on {worse}."
    elif better or worse:
        verdict = "better" if better else "worse"
        sentence = f"{b.name} is {verdict} than {a.name} on {better or worse}."
        if any(own["verdict"] == "not shown" for own in found.values()):
            sentence += " No difference is shown on the other tasks."
    else:
        verdict = "not shown"
        sentence = f"A difference between {a.name} and {b.name} is not shown"
        counts = [
            (samples_to_tell(own[own["metric"]], len(found)), own["seats"])
            for own in found.values()
            if not own["errors_could_explain"]
        ]
        if more := min((count * seats for count, seats in counts if count), default=None):
            rough = float(f"{more:.2g}")
            sentence += f"; if the gap is real, about {rough:,.0f} more episodes each would tell"
        elif not remarks:
            is_whole = not any(
                side.totals_by_task[task].errors for side in (a, b) for task in found
            )
            sentence += "; their scores are equal" + ", errors aside" * (not is_whole)
        sentence += "."
    return {"verdict": verdict, "more_episodes": more, "sentence": " ".join([sentence, *remarks])}


def _remarks(a: Side, b: Side, task: str, own: dict[str, Any]) -> list[str]:
    """Return sentences on what the verdict alone would hide: errors, or a tie in success."""
    test, reward = own[own["metric"]], own["total_reward"]
    if own["errors_could_explain"]:
        leader = b if test["difference"] > 0 else a
        errors = leader.totals_by_task[task].errors
        return [
            f"On {task}, {leader.name} scores higher, but its errors ({errors:,}) "
            "could account for the gap."
        ]
    if own["metric"] == "success" and not test["difference"] and (gap := reward["difference"]):
        interval = f" (95% interval {span(reward['ci95'])})" if reward["ci95"] else ""
        return [
            f"On {task}, success is tied, and {b.name}'s reward is {number(abs(gap))} "
            f"{'higher' if gap > 0 else 'lower'}{interval}; --metric total_reward decides by that."
        ]
    return []


def _by_key(scores: Scores, keys: dict[int, Key]) -> dict[Key, _Scored]:
    columns = scores.episodes.tolist(), scores.successes.tolist(), scores.rewards.tolist()
    return {keys[each.episode]: each for each in map(_Scored, *columns)}


def _task(
    task: str, sides: list[dict[Key, _Scored]], has_success: bool, notes: list[str]
) -> dict[str, Any]:
    a, b = sides
    shared = [key for key in a if key in b]
    if is_paired := 2 * len(shared) >= min(len(a), len(b)):
        if alone := len(a) + len(b) - 2 * len(shared):
            notes.append(
                f"{task}: {alone:,} episodes have no partner with their seed, and are left out."
            )
        a, b = ({key: side[key] for key in shared} for side in sides)
    else:
        notes.append(f"{task} was run on different seeds, so it is compared unpaired.")
    found: dict[str, Any] = {"paired": is_paired, "episodes": [len(a), len(b)], "success": None}
    found["seats"] = 1 + max(seat or 0 for _, seat in a)
    for name in METRICS if has_success else METRICS[1:]:
        found[name] = (paired if is_paired else unpaired)(
            _by_seed(a, name), _by_seed(b, name), name == "success"
        )

    def change(key: Key) -> tuple[bool, float]:
        return has_success and a[key].success != b[key].success, abs(
            b[key].total_reward - a[key].total_reward
        )

    found["changed_most"] = [
        {
            "seed": key[0],
            "episode": b[key].episode,
            "a": a[key].total_reward,
            "b": b[key].total_reward,
        }
        for key in sorted(shared if is_paired else (), key=change, reverse=True)[:_SEEDS_NAMED]
        if any(change(key))
    ]
    return found


def _by_seed(side: dict[Key, _Scored], name: str) -> Any:
    values = defaultdict(list)
    for (seed, _), scored in side.items():
        values[seed].append(getattr(scored, name))
    return np.array([sum(own) / len(own) for own in values.values()])
