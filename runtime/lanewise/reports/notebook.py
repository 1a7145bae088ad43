"""Show a summary or a comparison as HTML, for notebooks. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from lanewise.reports import wording
from lanewise.statistics.compared import Compared
from lanewise.store.summary import Summary
from lanewise.text import printable

_MOST = 20  # rows of a table, and lines below it


class Bold(str):
    """The text of a cell that stands out."""


def summary_html(summary: Summary) -> str:
    first = [*wording.across_tasks(summary), *summary.warnings]  # so that they are not cut off
    lines = list(dict.fromkeys([*first, *wording.remarks(summary)]))
    return tables_html(wording.summary_tables(summary), lines)


def comparison_html(compared: Compared) -> str:
    lines = [compared.sentence, f"A is {compared.a}, and B is {compared.b}."]
    return tables_html(wording.comparison_tables(compared), [*lines, *compared.notes])


def tables_html(tables: Iterable[wording.Rows], lines: list[str], most_rows: int = _MOST) -> str:
    """Return the tables, each of whose first row is its headings, with the lines below them."""
    parts = []
    for headings, *rows in tables:
        body = "".join(_row("td", row) for row in rows[:most_rows])
        parts.append(f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>")
        parts.append(_rest(len(rows) - most_rows, "rows"))
    parts += [f"<p>{_text(line)}</p>" for line in lines[:_MOST]]
    # The classes keep MathJax from reading a name as a formula.
    content = "".join([*parts, _rest(len(lines) - _MOST, "remarks")])
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_cell(cell)}</{tag}>' for cell in cells)}</tr>"


def _cell(text: str) -> str:
    return f"<b>{_text(text)}</b>" if isinstance(text, Bold) else _text(text)


def _rest(count: int, what: str) -> str:
    return f"<p>{count:,} more {what} are not shown.</p>" if count > 0 else ""


def _text(text: str) -> str:
    """Escape the text. A dollar sign stands alone, so that no notebook pairs it with another."""
    return escape(printable(text, None)).replace("$", "<span>$</span>")
