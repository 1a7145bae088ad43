"""Compare two runs episode by episode, paired by seed."""

from __future__ import annotations

import math
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec import structs

from lanewise.statistics.compared import ChangedSeed, Compared, Contrast, TaskCompared
from lanewise.statistics.differences import (
    Samples,
    can_pair,
    difference,
    holm,
    p_despite_errors,
    partners,
)
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS, direction_of, label_of
from lanewise.statistics.summary import Side
from lanewise.statistics.totals import TaskTotals
from lanewise.text import number, span
from lanewise_lanes.errors import InputError

_POWER = 0.8
_SEEDS_NAMED = 5


def by_episode(
    a: Side,
    b: Side,
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
    among: int,
) -> Compared:
    """Test each task, and give a verdict. `tasks` says whether each one's success is compared."""
    found, cautious, overturned = {}, {}, set()
    for task, has_success in tasks.items():
        if metric == SUCCESS and not has_success:
            raise InputError(f"not every run of {task} reports success; use --metric total_reward")
        totals = [a.totals_by_task[task], b.totals_by_task[task]]
        decides = metric or (SUCCESS if has_success else REWARD)
        own = found[task] = _task(task, totals, has_success, decides, lower_is_better, notes)
        sides, test = [[[each]] for each in totals], partial(_test_again, own.paired)
        again = p_despite_errors(sides, int(own.lead > 0), decides, lower_is_better, test)
        cautious[task] = 1.0 if again is None else max(own.deciding.p, again)
        if own.lead and again is None:
            overturned.add(task)
    plain = holm([own.deciding.p for own in found.values()])
    for task, p, plain_p in zip(found, holm(list(cautious.values())), plain, strict=True):
        own, p, plain_p = found[task], min(p * among, 1.0), plain_p * among
        shown = "better" if own.lead > 0 else "worse"
        is_weakened = plain_p <= ALPHA < p and cautious[task] > own.deciding.p
        found[task] = structs.replace(
            own,
            p_holm=p,
            verdict=shown if p <= ALPHA else "not shown",
            errors_could_explain=task in overturned or is_weakened,
        )
    return _verdict(a, b, found, notes, among)


def _test_again(is_paired: bool, a: Samples, b: Samples) -> tuple[float, float]:
    test = difference(a[0][0], b[0][0], is_paired)
    return (test.difference, test.p) if test else (0.0, 1.0)


def _verdict(
    a: Side, b: Side, found: dict[str, TaskCompared], notes: list[str], among: int
) -> Compared:
    better, worse = (
        ", ".join(t for t in found if found[t].verdict == v) for v in ("better", "worse")
    )
    remarks = [text for task, own in found.items() for text in _remarks(a, b, task, own)]
    first, more = next(iter(found.values())), None
    by = direction_of(first.metric, first.lower_is_better, after=", by ")
    if better and worse:
        verdict = "mixed"
        sentence = f"{b.name} is better than {a.name} on {better}, and worse on {worse}{by}."
    elif better or worse:
        verdict = "better" if better else "worse"
        where = "" if list(found) == [b.name] else f" on {better or worse}"  # else two tasks
        sentence = f"{b.name} is {verdict} than {a.name}{where}{by}."
        if any(own.verdict == "not shown" for own in found.values()):
            sentence += " No difference is shown on the other tasks."
    else:
        verdict = "not shown"
        sentence = f"A difference between {a.name} and {b.name} is not shown{by}"
        counts = [
            _samples_to_tell(own.deciding, len(found) * among) * own.seats
            for own in found.values()
            if own.lead and not own.errors_could_explain
        ]
        if more := min(counts, default=None):
            rough = max(float(f"{more:.2g}"), 2)
            sentence += f"; if the gap is real, about {rough:,.0f} more episodes each would tell"
        elif not remarks:
            sentence += "; their scores are equal"
            if any(side.totals_by_task[task].errors for side in (a, b) for task in found):
                sentence += ", errors aside"
        sentence += "."
    return Compared(
        a=a.name,
        b=b.name,
        verdict=verdict,
        more_episodes=more,
        tasks=found,
        differences=[],
        unmeasured={},
        notes=notes,
        sentence=" ".join([sentence, *remarks]),
    )


def fewest_pairs(tests: int) -> float:
    """Return how many pairs a sign test needs, even if all of them agree."""
    return math.log2(2 * tests / ALPHA)


def _samples_to_tell(test: Contrast, tests: int) -> int:
    """Return how many more samples would likely show the difference seen, which is not 0."""
    quantile = NormalDist().inv_cdf
    z = quantile(1 - ALPHA / tests / 2) + quantile(_POWER)
    needed = max(min(z * test.spread / abs(test.difference), 1e6) ** 2, fewest_pairs(tests))
    return max(math.ceil(needed) - test.samples, 1)


def _remarks(a: Side, b: Side, task: str, own: TaskCompared) -> list[str]:
    """Return sentences on what the verdict alone would hide: errors, gaps, or a tie in success."""
    if own.errors_could_explain:
        leader = b if own.lead > 0 else a
        errors = leader.totals_by_task[task].errors
        return [
            f"On {task}, {leader.name} scores {'lower' if own.lower_is_better else 'higher'}, "
            f"but its errors ({errors:,}) could account for the gap."
        ]
    totals = [side.totals_by_task[task] for side in (a, b)]
    counts = [(len(each.sample(own.metric)), each.done) for each in totals]
    if any(measured < done for measured, done in counts):
        of_a, of_b = (f"{measured:,} of {done:,}" for measured, done in counts)
        return [
            f"On {task}, only {of_a} episodes of {a.name} and {of_b} of {b.name} have "
            f"{label_of(own.metric)}, and the rest do not count."
        ]
    reward = own.total_reward
    if own.metric == SUCCESS and not own.lead and reward and (gap := reward.difference):
        interval = f" (95% interval {span(reward.ci95)})" if reward.ci95 else ""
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
) -> TaskCompared:
    """Return the task's tests, without a verdict, for which all tasks must be tested."""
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
    measures = [SUCCESS, REWARD, decides] if has_success else [REWARD, decides]
    tests = {
        name: difference(totals[0].sample(name), totals[1].sample(name), is_paired)
        for name in dict.fromkeys(measures)
    }
    if (test := tests[decides]) is None:
        raise InputError(
            f"no seed of {task} has {label_of(decides)} in both runs; give another --metric"
        )
    if lower_is_better:
        chance = 1 - test.probability_of_improvement
        test = tests[decides] = structs.replace(
            test, probability_of_improvement=chance, better=test.worse, worse=test.better
        )
    shown = REWARD if decides == SUCCESS else decides
    by_success = has_success and shown == REWARD
    return TaskCompared(
        paired=is_paired,
        episodes=[len(a), len(b)],
        success=tests.get(SUCCESS),
        seats=a.seats,
        metric=decides,
        lower_is_better=lower_is_better,
        total_reward=tests[REWARD],
        deciding=test,
        changed_most=_changed_most(totals, shown, by_success) if is_paired else [],
        p_holm=1.0,
        verdict="not shown",
        errors_could_explain=False,
    )


def _changed_most(totals: list[TaskTotals], measure: str, by_success: bool) -> list[ChangedSeed]:
    """Return the pairs whose values changed most. With `by_success`, a change in that leads."""
    a, b = partners(*(each.sample(measure) for each in totals))
    gaps, flipped = np.abs(b.values - a.values), np.zeros(len(a), bool)
    if by_success:
        before, after = partners(*(each.sample(SUCCESS) for each in totals))
        flipped = before.values != after.values
    return [
        ChangedSeed(
            seed=a.seeds.item(row),
            episode=b.episodes.item(row),
            a=a.values.item(row),
            b=b.values.item(row),
        )
        for row in np.lexsort((-gaps, ~flipped))[:_SEEDS_NAMED]
        if flipped[row] or gaps[row]
    ]
