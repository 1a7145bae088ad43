"""The page on a tournament: its ratings or its mix, the ratings over training, and its pairs."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.reports import tournaments as wording
from lanewise.reports.page import charts
from lanewise.reports.page.charts import Axis, Curve, HeatMap, Point, Series
from lanewise.reports.page.curves import steps_in
from lanewise.reports.page.figures import Figures
from lanewise.reports.page.measures import Figure
from lanewise.reports.page.page import Page, template
from lanewise.reports.page.tables import Cell, Column, PageTable
from lanewise.store.tournaments import Tournament
from lanewise.text import count, percent, span

_SHARES = Axis(0, 1, [(n / 4, f"{n * 25}%") for n in range(5)])
_MOST_IN_GRID, _MOST_PAIRS = 50, 2000


def render_tournament(standings: Tournament, draws: bool = False) -> Page:
    figures = Figures(draws)
    html = template("tournament.html").render(
        title=f"a tournament of {standings.game}",
        standings=standings,
        headline=wording.headline(standings).removesuffix("."),
        findings=list(wording.findings(standings)),
        tiles=list(_tiles(standings)),
        notices=[{"tone": "warn", "text": text, "link": ""} for text in wording.doubts(standings)],
        agents=_of_mix(standings) if standings.equilibrium else _of_ratings(standings),
        training=_over_training(standings),
        grid=_grid(standings),
        measure={"text": "{:.0%}".format},
        pairs=_of_pairs(standings),
        figures=figures,
    )
    return Page(html, 0, 0, figures.files)


def _tiles(standings: Tournament) -> Iterator[tuple[str, str, str]]:
    """Yield each tile's label, figure and note."""
    if (best := standings.best) in standings.ratings and not standings.cycles:
        own = standings.ratings[best]
        yield f"Rating of {best}", wording.elo(own.rating), _ends(span(own.ci95, wording.elo))
    if first := standings.first_seat:
        yield "The first mover's points", percent(first.score), _ends(span(first.ci95, percent))
    among = f"{count(len(standings.agents), 'agent')}, {count(len(standings.pairs), 'pair')}"
    yield "Games", f"{standings.games:,}", among


def _ends(interval: str) -> str:
    return f"95% interval {interval}"


def _names(standings: Tournament) -> Column:
    return Column("Agent", list(map(Cell, wording.in_order(standings))), is_text=True)


def _tallies(standings: Tournament) -> Column:
    totals = wording.totals_of(standings)
    cells = [Cell(wording.as_tally(totals[name])) for name in wording.in_order(standings)]
    return Column("Won-drawn-lost", cells)


def _of_ratings(standings: Tournament) -> PageTable:
    figures = [Figure(own.rating, own.ci95) for own in standings.ratings.values()]
    axis = charts.round_axis(value for each in figures for value in each.extent)
    texts = [Cell(wording.elo(each.value), each.span(wording.elo)) for each in figures]
    marks = [Cell(figure=each, colour=charts.colour(0)) for each in figures]
    plot = Column("", marks, essential=False, axis=axis)
    return [_names(standings), Column("Rating", texts), plot, _tallies(standings)]


def _of_mix(standings: Tournament) -> PageTable:
    shares = standings.equilibrium.values()
    marks = [Cell(figure=Figure(each.share), colour=charts.colour(0)) for each in shares]
    return [
        _names(standings),
        Column("Share", [Cell(percent(each.share)) for each in shares]),
        Column("", marks, essential=False, axis=_SHARES),
        Column("Score against it", [Cell(percent(each.score)) for each in shares]),
    ]


def _over_training(standings: Tournament) -> Curve | None:
    if not (standings.ratings and (found := steps_in(list(standings.ratings)))):
        return None
    steps, x_label = found
    points = []
    for name in sorted(steps, key=steps.__getitem__):
        figure = Figure(standings.ratings[name].rating, standings.ratings[name].ci95)
        title = f"{name}: {wording.elo(figure.value)} ({span(figure.interval, wording.elo)})"
        points.append(Point(steps[name], figure, title, "#agents", name == standings.best))
    x = charts.round_axis(steps.values())
    y = charts.round_axis(value for each in points for value in each.figure.extent)
    series = Series("", charts.colour(0), points)
    return Curve("Rating over training", x_label, x, y, [series], "Rating (Elo)")


def _grid(standings: Tournament) -> HeatMap:
    order, results = wording.in_order(standings), wording.results_of(standings)
    title = "The points that each row took from each column"
    if order[_MOST_IN_GRID:]:
        order, title = order[:_MOST_IN_GRID], f"{title}, for the first {_MOST_IN_GRID}"

    def point(name: str, other: str) -> Point | None:
        if not (own := results.get((name, other))):
            return None
        title = f"{name} against {other}: {own[0]} won, {own[1]} drawn, {own[2]} lost"
        return Point(0, Figure((own[0] + own[1] / 2) / sum(own)), title, "#runs")

    rows = [
        (f"({number})\N{NO-BREAK SPACE}{name}", [point(name, other) for other in order])
        for number, name in enumerate(order, 1)
    ]
    columns = [f"({number})" for number, _ in enumerate(order, 1)]
    return HeatMap(title, "Agent", "Opponent", columns, rows, _SHARES)


def _of_pairs(standings: Tournament) -> PageTable:
    """Return a row for each pair, or for those that played most."""
    pairs = sorted(standings.pairs, key=lambda pair: -pair.games)[:_MOST_PAIRS]
    tallies = []
    for pair in pairs:
        counts = {
            "lost by forfeit": pair.forfeits_a,
            "won by forfeit": pair.forfeits_b,
            "left out": pair.unscored,
        }
        note = ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
        tallies.append(Cell(wording.as_tally((pair.wins, pair.draws, pair.losses)), note))
    names = [Cell(f"{pair.a} against {pair.b}") for pair in pairs]
    return [
        Column("Pair", names, is_text=True),
        Column("Won-drawn-lost", tallies),
        Column("Run folder", [Cell(pair.folder) for pair in pairs], essential=False, is_text=True),
    ]
