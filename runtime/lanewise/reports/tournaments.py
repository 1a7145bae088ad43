"""A tournament's standings in words and rows, for the terminal, notebooks and the page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from lanewise.reports import formats
from lanewise.reports.wording import Rows
from lanewise.store.tournaments import Tournament
from lanewise.text import count, percent, printable, span

_MOST_COLUMNS = 12  # of the table of pairs, which then has only the leaders
_MOST_NAMES = 6


def elo(value: float) -> str:
    return f"{round(value):+,}" if round(value) else "0"


def in_order(standings: Tournament) -> list[str]:
    """Return the rated agents: by their share of the mix if there is a cycle, else by rating."""
    return list(standings.equilibrium or standings.ratings)


def results_of(standings: Tournament) -> dict[tuple[str, str], tuple[int, int, int]]:
    """Return the wins, draws and losses of each agent against each that it has met."""
    results = {}
    for pair in standings.pairs:
        if pair.games:
            results[pair.a, pair.b] = pair.wins, pair.draws, pair.losses
            results[pair.b, pair.a] = pair.losses, pair.draws, pair.wins
    return results


def totals_of(standings: Tournament) -> dict[str, list[int]]:
    """Return each agent's wins, draws and losses in all."""
    totals = {name: [0, 0, 0] for name in standings.agents}
    for (name, _), own in results_of(standings).items():
        totals[name] = [sum(both) for both in zip(totals[name], own, strict=True)]
    return totals


def as_tally(results: Sequence[int]) -> str:
    return "-".join(map(str, results))


def tables(standings: Tournament) -> list[Rows]:
    """Return the ranking, or else the mix, and the table of pairs."""
    order, totals, results = in_order(standings), totals_of(standings), results_of(standings)
    if standings.equilibrium:
        first = [["Agent", "Share of the mix", "Score against the mix"]]
        for name, own in standings.equilibrium.items():
            first.append([printable(name), percent(own.share), percent(own.score)])
    else:
        first = [["Agent", "Rating", "95% interval", "Won-drawn-lost"]]
        for name, rated in standings.ratings.items():
            figures = elo(rated.rating), span(rated.ci95, elo), as_tally(totals[name])
            first.append([printable(name), *figures])
    shown = order[:_MOST_COLUMNS]
    second = [["Won-drawn-lost against", *(f"({n})" for n, _ in enumerate(shown, 1))]]
    for number, name in enumerate(shown, 1):
        cells = (as_tally(results.get((name, other), ())) for other in shown)
        second.append([f"({number}) {printable(name)}", *cells])
    return [first, second] if order else []


def headline(standings: Tournament) -> str:
    if standings.partial:
        return "The tournament is not finished."
    if not standings.ratings:
        return "No game could be scored."
    if standings.best is None:
        return "No agent is the strongest: strength is not one scale here."
    if standings.near_the_top[1:]:
        return printable(f"{standings.best} leads, but is not shown to be the strongest.")
    return printable(f"{standings.best} is the strongest.")


def findings(standings: Tournament) -> Iterator[str]:
    """Yield what stands behind the headline."""
    for first, *others in standings.cycles:
        yield printable(f"{first} beats {', which beats '.join([*others, first])}.", None)
    if standings.cycles:
        shares = standings.equilibrium.items()
        mix = _listed([f"{own.share:.0%} {name}" for name, own in shares if own.share])
        yield f"So a ranking would mislead. No agent here beats the equilibrium mix: {mix}."
    elif rivals := standings.near_the_top[1:]:
        yield f"Not shown to be weaker: {_listed(rivals)}. More --episodes may tell."


def doubts(standings: Tournament) -> Iterator[str]:
    """Yield what to know before trusting the figures."""
    pairs, forfeits = standings.pairs, Counter[str]()
    for pair in pairs:
        forfeits.update({pair.a: pair.forfeits_a, pair.b: pair.forfeits_b})
    if lost := [f"{name} {own:,}" for name, own in forfeits.most_common() if own]:
        yield f"Games lost by an illegal move, an error or a crash: {_listed(lost)}."
    if unscored := [pair for pair in pairs if pair.unscored]:
        yield printable(
            f"Left out: {count(sum(pair.unscored for pair in unscored), 'game')} whose error was "
            f"neither agent's. `lanewise show` on {unscored[0].folder} gives a cause.",
            None,
        )
    if repeating := sum(pair.repeats for pair in pairs):
        yield (
            f"In {repeating:,} of {count(len(pairs), 'pair')}, every seed gave the same two games. "
            "The intervals hold only for those; vary the start, or let the agents sample."
        )
    if standings.unbounded:
        yield (
            "Some agents took no point from those above them, so the true gap may be any wider. "
            "It is rated as if one more game had been drawn."
        )
    if standings.pick_best and not standings.partial:
        yield (
            f"--pick-best played {count(standings.games, 'game')}: "
            f"{standings.games / standings.games_of_full_round:.0%} of a full round's "
            f"{standings.games_of_full_round:,}. The leader's rating is partly luck."
        )


def sentences(standings: Tournament) -> list[str]:
    lines = [headline(standings), *findings(standings)]
    if first := standings.first_seat:
        ends = f" (95% interval {span(first.ci95, percent)})" if first.ci95 else ""
        lines.append(f"Whoever moved first took {percent(first.score)} of the points{ends}.")
    if len(standings.ratings) > _MOST_COLUMNS:
        lines.append(
            f"These are the pairs of the first {_MOST_COLUMNS}; `lanewise report` has all."
        )
    return [*lines, *doubts(standings)]


def markdown(standings: Tournament) -> str:
    parts = [
        # A figure's sign needs no escape.
        formats.markdown_table([[formats.in_markdown(f" {c}")[1:] for c in row] for row in rows])
        for rows in tables(standings)
    ]
    lines = [f"- {formats.in_markdown(line)}" for line in sentences(standings)]
    return "\n\n".join([*parts, "\n".join(lines)])


def _listed(texts: Sequence[str]) -> str:
    more = f", and {len(texts) - _MOST_NAMES:,} more" if texts[_MOST_NAMES:] else ""
    return printable(", ".join(texts[:_MOST_NAMES]), None) + more
