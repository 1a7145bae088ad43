"""Compare two runs episode by episode, paired by seed."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.reports.wording import label_of, number, span
from lanewise.statistics.differences import holm, samples_to_tell
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.samples import can_pair, difference, partners
from lanewise.statistics.totals import TaskTotals
from lanewise.store.reading import Side
from lanewise_lanes.errors import InputError

_SEEDS_NAMED = 5


def by_episode(
    a: Side,
    b: Side,
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
) -> dict[str, Any]:
    """Test each task, and give a verdict. `tasks` says whether each one's success is compared."""
    found, cautious, overturned = {}, {}, set()
    for task, has_success in tasks.items():
        if metric == SUCCESS and not has_success:
            raise InputError(f"not every run of {task} reports success; use --metric total_reward")
        totals = [a.totals_by_task[task], b.totals_by_task[task]]
        decides = metric or (SUCCESS if has_success else REWARD)
        own = found[task] = _task(task, totals, has_success, decides, lower_is_better, notes)
        test = own[decides]
        cautious[task] = test["p"]
        if totals[leader := int(_is_ahead(own))].errors:
            samples = [each.sample(decides) for each in totals]
            samples[leader] = totals[leader].cautious_sample(decides, totals, lower_is_better)
            again = difference(samples[0], samples[1], own["paired"])
            holds = again is not None and again["difference"] * test["difference"] > 0
            cautious[task] = max(test["p"], again["p"]) if again and holds else 1.0
            if test["difference"] and not holds:
                overturned.add(task)
    plain = holm([own[own["metric"]]["p"] for own in found.values()])
    for task, p, plain_p in zip(found, holm(list(cautious.values())), plain, strict=True):
        own = found[task]
        shown = "better" if _is_ahead(own) else "worse"
        own.update(p_holm=p, verdict=shown if p <= ALPHA else "not shown")
        own["errors_could_explain"] = task in overturned or (
            plain_p <= ALPHA < p and cautious[task] > own[own["metric"]]["p"]
        )
    return {**_verdict(a, b, found), "tasks": found}


def _is_ahead(own: dict[str, Any]) -> bool:
    """Return whether B's mean is the better one."""
    gap = own[own["metric"]]["difference"]
    return bool(gap < 0 if own["lower_is_better"] else gap > 0)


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
        sentence = f"{b.name} is better than {a.name} on {better}, and worse on {worse}"
        sentence += f"{_by(found)}."
    elif better or worse:
        verdict = "better" if better else "worse"
        where = f" on {better or worse}" * (list(found) != [b.name])  # else they are two tasks
        sentence = f"{b.name} is {verdict} than {a.name}{where}{_by(found)}."
        if any(own["verdict"] == "not shown" for own in found.values()):
            sentence += " No difference is shown on the other tasks."
    else:
        verdict = "not shown"
        sentence = f"A difference between {a.name} and {b.name} is not shown{_by(found)}"
        counts = [
            (samples_to_tell(own[own["metric"]], len(found)), own["seats"])
            for own in found.values()
            if not own["errors_could_explain"]
        ]
        if more := min((count * seats for count, seats in counts if count), default=None):
            rough = max(float(f"{more:.2g}"), 2)
            sentence += f"; if the gap is real, about {rough:,.0f} more episodes each would tell"
        elif not remarks:
            is_whole = not any(
                side.totals_by_task[task].errors for side in (a, b) for task in found
            )
            sentence += "; their scores are equal" + ", errors aside" * (not is_whole)
        sentence += "."
    return {"verdict": verdict, "more_episodes": more, "sentence": " ".join([sentence, *remarks])}


def _by(found: dict[str, Any]) -> str:
    """Name what the verdict rests on, unless that is a score of which more is better."""
    own = next(iter(found.values()))
    if own["metric"] in (SUCCESS, REWARD) and not own["lower_is_better"]:
        return ""
    direction = "lower" if own["lower_is_better"] else "higher"
    return f", by {label_of(own['metric'])} ({direction} is better)"


def _remarks(a: Side, b: Side, task: str, own: dict[str, Any]) -> list[str]:
    """Return sentences on what the verdict alone would hide: errors, gaps, or a tie in success."""
    test, reward = own[own["metric"]], own["total_reward"]
    if own["errors_could_explain"]:
        leader = b if _is_ahead(own) else a
        errors = leader.totals_by_task[task].errors
        return [
            f"On {task}, {leader.name} scores {'lower' if own['lower_is_better'] else 'higher'}, "
            f"but its errors ({errors:,}) could account for the gap."
        ]
    totals = [side.totals_by_task[task] for side in (a, b)]
    counts = [(len(each.sample(own["metric"])), each.done) for each in totals]
    if any(measured < done for measured, done in counts):
        of_a, of_b = (f"{measured:,} of {done:,}" for measured, done in counts)
        return [
            f"On {task}, only {of_a} episodes of {a.name} and {of_b} of {b.name} have "
            f"{label_of(own['metric'])}, and the rest do not count."
        ]
    if own["metric"] == "success" and not test["difference"] and (gap := reward["difference"]):
        interval = f" (95% interval {span(reward['ci95'])})" if reward["ci95"] else ""
        return [
            f"On {task}, success is tied, and {b.name}'s reward is {number(abs(gap))} "
            f"{'higher' if gap > 0 else 'lower'}{interval}; --metric total_reward decides by that."
        ]
    return []


def _task(
    task: str,
    totals: list[TaskTotals],
    has_success: bool,
    decides: str,
    lower_is_better: bool,
    notes: list[str],
) -> dict[str, Any]:
    a, b = (each.sample(REWARD) for each in totals)
    count = len(a) + len(b)
    if is_paired := can_pair(a, b):
        a, b = partners(a, b)
        if alone := count - len(a) - len(b):
            notes.append(
                f"{task}: {alone:,} episodes have no partner with their seed, and are left out."
            )
    else:
        notes.append(f"{task} was run on different seeds, so it is compared unpaired.")
    found: dict[str, Any] = {"paired": is_paired, "episodes": [len(a), len(b)], SUCCESS: None}
    found.update(seats=a.seats, metric=decides, lower_is_better=lower_is_better)
    for name in dict.fromkeys([*[SUCCESS] * has_success, REWARD, decides]):
        found[name] = difference(totals[0].sample(name), totals[1].sample(name), is_paired)
    if (test := found[decides]) is None:
        raise InputError(
            f"no seed of {task} has {label_of(decides)} in both runs; give another --metric"
        )
    if lower_is_better:
        test["probability_of_improvement"] = 1 - test["probability_of_improvement"]
        test.update({"better": test["worse"], "worse": test["better"]} if is_paired else {})
    shown = REWARD if decides == SUCCESS else decides
    by_success = has_success and shown == REWARD
    found["changed_most"] = _changed_most(totals, shown, by_success) if is_paired else []
    return found


def _changed_most(totals: list[TaskTotals], measure: str, by_success: bool) -> list[dict[str, Any]]:
    """Return the pairs whose values changed most. With `by_success`, a change in that leads."""
    a, b = partners(*(each.sample(measure) for each in totals))
    gaps, flipped = np.abs(b.values - a.values), np.zeros(len(a), bool)
    if by_success:
        before, after = partners(*(each.sample(SUCCESS) for each in totals))
        flipped = before.values != after.values
    return [
        {
            "seed": a.seeds.item(row),
            "episode": b.episodes.item(row),
            "a": a.values.item(row),
            "b": b.values.item(row),
        }
        for row in np.lexsort((-gaps, ~flipped))[:_SEEDS_NAMED]
        if flipped[row] or gaps[row]
    ]
