"""Write a table of runs or methods by tasks as Markdown, LaTeX, CSV or HTML."""

from __future__ import annotations

import io
import math
import re
import unicodedata
from itertools import groupby

from lanewise.reports import formats, wording
from lanewise.reports.notebook import Bold, tables_html
from lanewise.statistics.metrics import SUCCESS, label_of
from lanewise.statistics.table import ScoreCell, ScoreColumn, ScoreTable
from lanewise.text import count, printable, span

_IN_LATEX = {
    **{each: f"\\{each}" for each in "#$%&_{}"},
    **{each: f"{{{each}}}" for each in "[]*"},  # which a row's end would take as its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{DAGGER}": r"$\dagger$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{MICRO SIGN}": r"$\mu$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
}
_IN_LATEX |= {
    unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
    for name in re.findall(
        r"\w+",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
        "upsilon phi chi psi omega",
    )
}
_LETTERS = "ßæÆøØœŒłŁ"  # which every LaTeX sets as they are
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))  # each combining mark's command


def markdown(table: ScoreTable, tasks_down: bool) -> str:
    """Return a table for each group, or with `tasks_down` one whose groups have a heading row."""

    def text(name: str) -> str:
        return formats.in_markdown(printable(name))

    def cell(column: ScoreColumn, run: int) -> str:
        if (own := column.cells[run]) is None:
            return "-"
        mean, interval = _figures(table, column, own)
        shown = f"**{mean}**" if own.is_best else mean
        return f"{shown} ({interval})" if own.is_whole else f"{shown} ({interval}) \N{DAGGER}"

    runs = range(len(table.runs))
    parts, down = [], [["Task", *map(text, table.runs)]]
    for group, columns in _grouped(table):
        if group:
            down.append([f"**{text(group).strip()}**", *[""] * len(table.runs)])
            parts.append(f"### {text(group)}")
        down += [[text(each.title), *(cell(each, n) for n in runs)] for each in columns]
        rows = [
            [text(run), *(cell(each, n) for each in columns)]
            for n, run in enumerate(table.runs)
            if any(each.cells[n] for each in columns)
        ]
        parts.append(
            formats.markdown_table([[table.unit, *(text(c.title) for c in columns)], *rows])
        )
    parts = [formats.markdown_table(down)] if tasks_down else parts
    return "\n\n".join([*parts, formats.in_markdown(caption(table))])


def latex(table: ScoreTable, tasks_down: bool) -> str:
    """Return a `tabular` that needs only booktabs, below its caption as a comment."""

    def cell(column: ScoreColumn, run: int) -> str:
        if (own := column.cells[run]) is None:
            return "--"
        mean, interval = (each.replace("-", "$-$") for each in _figures(table, column, own))
        shown = rf"\textbf{{{mean}}}" if own.is_best else mean
        if not own.is_whole:
            shown += r"$^\dagger$"
        return shown + rf" {{\scriptsize ({interval})}}"

    def row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    runs = range(len(table.runs))
    groups, width = _grouped(table), len(table.runs if tasks_down else table.columns)
    if tasks_down:
        lines = [row("Task", *map(in_latex, table.runs))]
        for group, columns in groups:
            heading = rf"\multicolumn{{{width + 1}}}{{l}}{{\textit{{{in_latex(group)}}}}}"
            lines += [r"\midrule", row(heading)] if group else [r"\midrule"]
            for before, each in zip([None, *columns], columns, strict=False):
                if table.is_of_methods and before and before.task and not each.task:
                    lines.append(r"\midrule")  # above the aggregates
                lines.append(row(in_latex(each.title), *(cell(each, n) for n in runs)))
    else:
        spans, rules, start = [], [], 2
        for group, columns in groups:
            spans.append(rf"\multicolumn{{{len(columns)}}}{{c}}{{{in_latex(group)}}}")
            if group:
                rules.append(rf"\cmidrule(lr){{{start}-{start + len(columns) - 1}}}")
            start += len(columns)
        lines = [row("", *spans), " ".join(rules)] if rules else []
        lines += [row(table.unit, *(in_latex(each.title) for each in table.columns)), r"\midrule"]
        for n, run in enumerate(table.runs):
            lines.append(row(in_latex(run), *(cell(each, n) for each in table.columns)))
    opening = [r"% Needs \usepackage{booktabs}.", f"% {in_latex(caption(table))}"]
    opening += [rf"\begin{{tabular}}{{l*{{{width}}}{{r}}}}", r"\toprule"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}"])


def csv(table: ScoreTable) -> str:
    """Return a row for each cell, with its figures unrounded."""
    rows = []
    for n, run in enumerate(table.runs):
        for column in table.columns:
            if cell := column.cells[n]:
                low, high = cell.ci95 or (None, None)
                row = {table.unit.lower(): run, "group": column.group}
                row |= {"task": column.task or column.title, "metric": table.measure}
                figures = {"mean": cell.mean, "low": low, "high": high, "episodes": cell.episodes}
                figures |= {"trainings": cell.trainings} if cell.trainings else {}
                figures |= {"whole": cell.is_whole, "best": cell.is_best}
                figures |= {f"condition.{name}": each for name, each in column.condition.items()}
                if gap := cell.from_first:
                    low, high = gap.ci95 or (None, None)
                    figures |= {"difference": gap.difference}
                    figures |= {"difference_low": low, "difference_high": high}
                rows.append({**row, **figures})
    names = list(dict.fromkeys(name for row in rows for name in row))
    formats.write_rows(names, rows, text := io.StringIO())
    return text.getvalue().removesuffix("\n")


def html(table: ScoreTable, tasks_down: bool, notes: list[str]) -> str:
    """Return the whole table for a notebook, above its caption and the notes."""
    own = rows(table, tasks_down)
    return tables_html([own], [caption(table), *notes], most_rows=len(own))


def rows(table: ScoreTable, tasks_down: bool) -> wording.Rows:
    """Return the table as text, with its headings first."""

    def cell(column: ScoreColumn, own: ScoreCell | None) -> str:
        if own is None:
            return "-"
        mean, interval = _figures(table, column, own)
        text = f"{mean} ({interval})" if own.is_whole else f"{mean} ({interval}) \N{DAGGER}"
        return Bold(text) if own.is_best else text

    found = [["Task" if tasks_down else table.unit, *map(printable, table.runs)]]
    for column in table.columns:
        title = f"{column.group}: {column.title}" if column.group else column.title
        found.append([printable(title), *(cell(column, own) for own in column.cells)])
    return found if tasks_down else list(map(list, zip(*found, strict=True)))


def caption(table: ScoreTable, has_bold: bool = True) -> str:
    cells = [cell for column in table.columns for cell in column.cells if cell]
    what = "Success in %" if table.measure == SUCCESS else f"Mean {label_of(table.measure)}"
    if table.lower_is_better:
        what += " (lower is better)"
    if counts := sorted({cell.trainings for cell in cells if cell.trainings}):
        fewest = f"{counts[0]:,} to " if counts[1:] else ""
        what += f" of the last checkpoints of {fewest}{count(counts[-1], 'training seed')}"
    text = f"{what}, with 95% {'stratified bootstrap ' if table.bootstrap else ''}intervals."
    if table.is_of_methods and not all(column.task for column in table.columns):
        text += " IQM is the interquartile mean over all seeds and tasks."
    if not all(cell.ci95 for cell in cells):
        samples = "seeds" if table.is_of_methods else "episodes"
        text += f" None can be trusted where the {samples} are too few, or all equal."
    if has_bold and any(cell.is_best for cell in cells):
        text += " Bold marks the best, and all that are not shown to be worse."
    if not all(cell.is_whole for cell in cells):
        text += " \N{DAGGER} Not every planned episode counts."
    if table.picked:
        names = printable(", ".join(table.picked))
        text += f" Scored on fresh seeds, after being picked as the best: {names}."
    return text


def in_latex(text: str) -> str:
    """Return LaTeX that prints the text. A character that pdfLaTeX lacks is shown as its code."""
    typeset = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-,])(?=\1)", r"\1{}", typeset)  # two would be set as one sign


def _character(character: str) -> str:
    if character in _IN_LATEX or character.isascii() or character in _LETTERS:
        return _IN_LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _figures(table: ScoreTable, column: ScoreColumn, cell: ScoreCell) -> tuple[str, str]:
    """Return a cell's mean and its interval, or why it has none, to the column's decimal places."""
    sizes = [abs(each.mean) for each in column.cells if each and each.mean] or [1.0]

    def show(value: float) -> str:
        if table.measure == SUCCESS:
            return f"{100 * value:.1f}"
        if min(sizes) < 1e-4 or max(sizes) >= 1e12:
            return f"{value:.3g}"
        return f"{value:,.{max(1, 2 - math.floor(math.log10(min(sizes))))}f}"

    return show(cell.mean), span(cell.ci95, show) if cell.ci95 else wording.why_no_interval(cell)


def _grouped(table: ScoreTable) -> list[tuple[str, list[ScoreColumn]]]:
    return [(group, list(own)) for group, own in groupby(table.columns, lambda each: each.group)]
