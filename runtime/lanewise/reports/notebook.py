"""Show a summary or a comparison as HTML, for notebooks. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import Any

from lanewise.reports import wording

_MOST = 20  # rows of a table, and lines below it


def summary_html(summary: dict[str, Any]) -> str:
    first = [*wording.across_tasks(summary), *summary["warnings"]]  # so that they are not cut off
    lines = list(dict.fromkeys([*first, *wording.remarks(summary)]))
    return _html(wording.summary_tables(summary), lines)


def comparison_html(compared: dict[str, Any]) -> str:
    lines = [compared["sentence"], f"A is {compared['a']}, and B is {compared['b']}."]
    return _html([wording.comparison_rows(compared)], [*lines, *compared["notes"]])


def _html(tables: Iterable[wording.Rows], lines: list[str]) -> str:
    parts = []
    for headings, *rows in tables:
        body = "".join(_row("td", row) for row in rows[:_MOST])
        parts.append(f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>")
        parts.append(_rest(len(rows), "rows"))
    parts += [f"<p>{_text(line)}</p>" for line in lines[:_MOST]]
    # The classes keep MathJax from reading a name as a formula.
    content = "".join([*parts, _rest(len(lines), "remarks")])
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _rest(count: int, what: str) -> str:
    return f"<p>{count - _MOST:,} more {what} are not shown.</p>" * (count > _MOST)


def _text(text: str) -> str:
    """Escape the text. A dollar sign stands alone, so that no notebook pairs it with another."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return escape(printable).replace("$", "<span>$</span>")
