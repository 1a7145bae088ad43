"""The first screen: a headline, the figures behind it, and what a reader must not miss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from lanewise.reports import wording
from lanewise.reports.page.comparisons import Contest
from lanewise.reports.page.measures import NORMALISED, STEPS, Figure, Measure, figure_of
from lanewise.reports.page.methods import scores_of_methods
from lanewise.reports.page.runs import RunReader, Subject, link
from lanewise.statistics.compared import MethodsCompared
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.trainings import unequal_steps
from lanewise.store.sweeps import SAME_EPISODES
from lanewise.text import count, number, printable

_MOST_TILES = 8
_TONES = {"better": "good", "worse": "bad", "mixed": "warn"}
_CHANCE = Measure(SUCCESS, "Chance")
_UNBROKEN = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class Tile:
    """One large figure."""

    label: str
    value: str
    note: str = ""
    tone: str = ""
    link: str = ""


@dataclass(frozen=True)
class Headline:
    headline: str
    lead: str = ""
    tiles: Sequence[Tile] = field(default_factory=list)
    tone: str = ""


@dataclass(frozen=True)
class Caveat:
    text: str
    tone: str = "warn"
    link: str = ""


def tone_of(verdict: str) -> str:
    return _TONES.get(verdict, "")


def verdict_of(
    subject: Subject, measures: list[Measure], order: list[RunReader], contests: list[Contest]
) -> Headline:
    if not any(task.scored for run in order for task in run.summary.tasks.values()):
        return Headline("No episodes to score")
    if subject.kind == "run":
        return _of_run(order[0], measures)
    if subject.kind == "sweep":
        return _of_sweep(subject, measures[0], order, contests)
    if not contests:
        return _of_one_method(subject, measures[0])
    return _of_two(contests[0], measures) if len(contests) == 1 else _of_several(contests, measures)


def _of_run(run: RunReader, measures: list[Measure]) -> Headline:
    tasks, first = run.summary.tasks, measures[0]
    (name, only), *others = tasks.items()
    noun = "condition" if all(t.entry.condition for t in run.totals.values()) else "task"
    where = f"across {count(len(tasks), noun)}" if others else f"on {name}"
    shown = [m for m in measures if m.key != STEPS and not (others and m.is_metric)]
    scores = {m: figure for m in shown if (figure := m.of(run))}
    tiles = [_score(m.label if m.is_rate else f"Mean {m.noun}", m, f) for m, f in scores.items()]
    found = {task: figure for task in tasks if (figure := first.of(run, task))}
    if len(found) > 1:
        for label, pick in (("Lowest", min), ("Highest", max)):
            task = pick(found, key=lambda each: found[each].value)
            value, note = first.text(found[task].value), run.label_of(task)
            tiles.append(Tile(f"{label} {first.noun}", value, note, link=link(task=task)))
    if not others and only.scored > 1 and only.total_reward.worst_tenth is not None:
        median, worst = number(only.total_reward.median), number(only.total_reward.worst_tenth)
        tiles.append(Tile("Worst tenth's reward", worst, f"The median is {median}"))
    if first not in scores:
        return Headline(f"{len(found):,} of {count(len(tasks), noun)} have a score", tiles=tiles)
    score = first.text(scores[first].value)
    if not first.is_rate:
        return Headline(f"Mean {first.noun} {score} {where}", tiles=tiles[:_MOST_TILES])
    is_game = all(task.games for task in tasks.values())
    headline = f"{score} {'of games won' if is_game else 'success'} {where}"
    return Headline(headline, tiles=tiles[:_MOST_TILES])


def _of_sweep(
    subject: Subject, measure: Measure, order: list[RunReader], contests: list[Contest]
) -> Headline:
    best, tiles = order[0], []
    if figure := measure.of(best):
        tiles.append(_score(f"Its {measure.noun}", measure, figure))
    lead = "The top score is partly luck; confirm it with another --seed."
    on_fresh_seeds = ""
    if subject.confirmation and (fresh := measure.of(subject.confirmation)):
        tiles = [replace(each, label="When it was picked") for each in tiles]
        tiles.insert(0, _score("On fresh seeds", measure, fresh))
        on_fresh_seeds = f", and its {measure.noun} on fresh seeds is {measure.text(fresh.value)}"
        lead = "The score that it was picked on is partly luck, so quote the one on fresh seeds."
    if subject.best and subject.best.same_episodes:
        lead = SAME_EPISODES
    for contest in contests:
        tiles += _gaps(contest, [measure], f"Lead over {contest.a[0]}")
        if contest.verdict == "better":
            lead = f"It is shown to be better than the next best. {lead}"
        elif contest.found:
            lead = f"It is not shown to be better than the next best. {lead}"
    waiting = subject.sweep.agents.keys() - subject.sweep.failed.keys()
    is_open = waiting - {r.folder.name for r in order} or any(r.summary.partial for r in order)
    so_far = " so far" if is_open and not subject.best else ""
    if len(order) == 1:
        return Headline(f"{best.name} is the only agent played{so_far}", tiles=tiles)
    return Headline(
        f"{best.name} is the best of {len(order):,}{so_far}{on_fresh_seeds}", lead, tiles
    )


def _of_one_method(subject: Subject, measure: Measure) -> Headline:
    (method,) = subject.methods
    tiles = [
        _score(", ".join(filter(None, [measure.label, column.title, column.group])), measure, own)
        for column, (own,) in scores_of_methods(subject, measure)
        if own
    ][-_MOST_TILES:]
    return Headline(f"{method.name} over {count(len(method.rows), 'training seed')}", tiles=tiles)


def _of_two(contest: Contest, measures: list[Measure]) -> Headline:
    a, b, verdict = contest.a[0], contest.b[0], contest.verdict
    if not contest.found:
        return Headline(f"{a} and {b} cannot be compared", f"No comparison: {contest.refusal}")
    headline = {
        "not shown": f"No difference is shown between {a} and {b}",
        "mixed": f"{b} is better than {a} on some tasks, and worse on others",
    }.get(verdict, f"{b} is {verdict} than {a}")
    tiles, lead = _gaps(contest, measures, ""), contest.found.sentence
    if methods := contest.found.methods:
        measure = _measure_of_methods(methods)
        for name, own in ((a, methods.means.a), (b, methods.means.b)):
            if figure := figure_of(own):
                tiles.append(_score(f"{name}, mean of its runs", measure, figure))
        chance = Figure(methods.probability_of_improvement, methods.improvement_ci95, "too few")
        tiles.append(_score(f"Chance that a run of {b} beats one of {a}", _CHANCE, chance))
    elif len(contest.tasks) == 1:
        ((task, tests),) = contest.tasks.items()
        headline += f" on {task}"
        lead = lead.removeprefix(f"{headline}.").strip()
        tiles += _scores_of(contest, _deciding(tests.metric, measures), task)
    else:
        counts = Counter(tests.verdict for tests in contest.tasks.values())
        note = f"Worse on {counts['worse']:,}; not shown on {counts['not shown']:,}"
        tiles.insert(0, Tile("Better on", f"{counts['better']:,} of {len(contest.tasks):,}", note))
        if contest.a[1][0].totals.keys() == contest.b[1][0].totals.keys():
            tiles += _scores_of(contest, measures[0], None)
    return Headline(headline, lead, tiles, tone_of(verdict))


def _of_several(contests: list[Contest], measures: list[Measure]) -> Headline:
    counts, a = Counter(contest.verdict for contest in contests), contests[0].a[0]
    names = [contest.b[0] for contest in contests if contest.verdict == "better"]
    if len(names) == 1:
        headline = f"{names[0]} is better than {a}"
    elif names:
        headline = f"{len(names):,} of the {len(contests):,} others are better than {a}"
    else:
        headline = f"None of the {len(contests):,} others is shown to be better than {a}"
    lead = ", ".join(f"{number:,} {verdict}" for verdict, number in counts.most_common())
    tiles = [tile for each in contests for tile in _gaps(each, measures, each.b[0])]
    return Headline(headline, f"Against {a}: {lead}.", tiles[:_MOST_TILES])


def _gaps(contest: Contest, measures: list[Measure], label: str) -> list[Tile]:
    """Return the gap between two methods, or the clearest on a task: each way, if it is mixed."""
    if contest.found is None:
        return []
    if methods := contest.found.methods:
        measure, gap = _measure_of_methods(methods), figure_of(methods.means.difference)
        label = label or f"Difference in {measure.noun}"
        return [_gap(label, measure, gap, contest.verdict)] if gap else []
    tiles, is_alone = [], len(contest.tasks) == 1
    by_evidence = sorted(
        contest.tasks.items(), key=lambda item: (item[1].p_holm, item[1].deciding.p)
    )
    verdicts = ["better", "worse"] if contest.verdict == "mixed" else [contest.verdict]
    for verdict in verdicts:
        task, tests = next(each for each in by_evidence if each[1].verdict == verdict)
        measure = _deciding(tests.metric, measures)
        if is_alone:
            name, to = label or f"Difference in {measure.noun}", ""
        else:
            name, to = (
                f"{label or 'Clearest gap'}, on {contest.b[1][0].label_of(task)}",
                link(task=task),
            )
        if gap := contest.gap(task, measure):
            tiles.append(_gap(name, measure, gap, verdict, to))
    return tiles


def _scores_of(contest: Contest, measure: Measure, task: str | None) -> list[Tile]:
    return [
        _score(f"{measure.label} of {name}", measure, figure)
        for name, (run,) in (contest.a, contest.b)
        if (figure := measure.of(run, task))
    ]


def _deciding(metric: str, measures: list[Measure]) -> Measure:
    labels = {SUCCESS: "Success", REWARD: "Reward"} | {each.key: each.label for each in measures}
    return Measure(metric, labels[metric])


def _measure_of_methods(methods: MethodsCompared) -> Measure:
    if methods.normalised:
        return Measure(NORMALISED, "Normalised score")
    return _deciding(methods.metric, [])


def _score(label: str, measure: Measure, figure: Figure) -> Tile:
    return Tile(label, measure.text(figure.value), _interval(figure, measure.text))


def _gap(label: str, measure: Measure, gap: Figure, verdict: str, to: str = "") -> Tile:
    note = _interval(gap, measure.gap)
    return Tile(label, measure.gap_with_unit(gap.value), note, tone_of(verdict), to)


def _interval(figure: Figure, show: Callable[[float], str]) -> str:
    if not figure.interval:
        return figure.span(show).capitalize()
    return f"95% interval {figure.span(show).replace(' ', _UNBROKEN)}"


def notices_of(subject: Subject, is_live: bool) -> list[Caveat]:
    """Return what qualifies the verdict, the gravest first. A live page has its own progress."""
    notices = [
        Caveat(f"{name} could not be played: {_gist(why)}", "bad")
        for name, why in subject.sweep.failed.items()
    ]
    notices += [Caveat(printable(note), "") for note in subject.notes]
    known = {run.folder.name for run in subject.runs} | subject.sweep.failed.keys()
    if (missing := [name for name in subject.sweep.agents if name not in known]) and not is_live:
        notices.append(Caveat(f"Not played yet: {printable(', '.join(missing))}."))
    if subject.kind == "methods" and not is_live:
        notices += [Caveat(printable(note)) for note in unequal_steps(subject.methods)]
    counted = {*subject.counted, subject.confirmation}
    for run in subject.played:
        prefix = "" if subject.kind == "run" else f"{run.name}: "
        own = [*_notices(run, is_live)]
        if run in counted:  # an early checkpoint is expected to score oddly
            own += [Caveat(f"Warning: {text}") for text in run.summary.warnings]
        notices += [Caveat(prefix + each.text, each.tone, each.link) for each in own]
    return sorted(notices, key=lambda notice: ("bad", "warn", "good", "").index(notice.tone))


def _gist(error: str) -> str:
    """Return an error's first and last lines, which leaves out a traceback between them."""
    lines = error.strip().splitlines()
    return " ".join(map(printable, dict.fromkeys(lines[:1] + lines[-1:])))


def _notices(run: RunReader, is_live: bool) -> Iterator[Caveat]:
    tasks = run.summary.tasks
    prefixes = {name: f"{name}: " if len(tasks) > 1 else "" for name in tasks}
    gates = [(name, gate) for name, task in tasks.items() for gate in task.gates]
    gates = [] if is_live and run.summary.partial else gates  # it is too soon to judge
    for name, gate in gates:
        if not gate.passed:
            yield Caveat(prefixes[name] + wording.gate_line(gate), "bad")
    if gates and all(gate.passed for _, gate in gates):
        rules = ", ".join(dict.fromkeys(gate.rule.strip() for _, gate in gates))
        yield Caveat(f"Every gate is passed: {rules}.", "good")
    if errors := run.summary.errors:
        scored = sum(task.scored - task.done for task in tasks.values())
        how = f"{scored:,} scored as failures" if scored else "left out of the score"
        text = f"{count(errors, 'episode')} ended in an error, {how}."
        yield Caveat(text, "bad", link(run=run.name, outcome="error"))
    if run.summary.partial and not is_live:
        yield Caveat(f"The run is unfinished: {run.ended:,} of {run.wanted:,} episodes have ended.")
    for name, task in tasks.items():
        if task.repeats == "no":
            yield Caveat(prefixes[name] + wording.DOES_NOT_REPEAT)
        if task.stopped_at:
            tone = "warn" if task.differences else ""
            yield Caveat(prefixes[name] + wording.stop_line(task), tone)
