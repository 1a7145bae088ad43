"""Write results as CSV, Markdown and JUnit XML, with users' text escaped in each."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO
from xml.etree import ElementTree

from lanewise.reports import wording
from lanewise.statistics.compared import ALL_TASKS, Compared
from lanewise.store.own_files import check_output
from lanewise.store.record import Record
from lanewise.store.summary import Summary
from lanewise.text import printable
from lanewise_lanes.errors import InputError

# A test's group, its name, and how it went wrong if it did: failure or error, and a message.
Case = tuple[str, str, tuple[str, str] | None]


def write_csv(rows: Callable[[], Iterable[dict[str, Any]]], file: TextIO) -> None:
    """Write a row for each record. `rows` is called twice, so that none need be kept."""
    names = {name: None for row in rows() for name in row}
    usual = [each.name for each in fields(Record) if each.name not in ("metrics", "fault", "game")]
    write_rows(list(names) or usual, rows(), file)


def write_rows(names: Sequence[str], rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    """Write CSV in which no text is a spreadsheet's formula."""
    writer = csv.DictWriter(file, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, (list, dict)):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = value.replace("\0", " ").replace("\r", " ")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # not a formula


def markdown(summary: Summary) -> str:
    parts = []
    for headings, *rows in wording.summary_tables(summary):
        names = 1 + (headings[1] == "Metric")  # columns that hold users' text
        escaped = [[*map(in_markdown, row[:names]), *row[names:]] for row in rows]
        parts.append(markdown_table([headings, *escaped]))
    parts.append("\n".join(f"- {in_markdown(line.strip())}" for line in wording.remarks(summary)))
    return "\n\n".join(parts).strip()


def markdown_table(rows: wording.Rows) -> str:
    """Return the rows, whose cells are already Markdown, with figures to the right."""
    table = [rows[0], ["---", *["---:"] * (len(rows[0]) - 1)], *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


def in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|^[#+-]", r"\\\g<0>", text)


def run_cases(summary: Summary, prefix: str = "") -> Iterable[Case]:
    for name, task in summary.tasks.items():
        problems = list(map(wording.fault_line, task.faults))
        if task.missing:
            problems.append(f"{task.missing:,} are missing.")
        yield prefix + name, "episodes", ("error", " ".join(problems)) if problems else None
        for gate in task.gates:
            yield (
                prefix + name,
                gate.rule,
                None if gate.passed else ("failure", wording.gate_line(gate)),
            )


def comparison_cases(compared: Compared) -> Iterable[Case]:
    """Yield a case for each task. One fails if B is shown to be worse, or could not be measured."""
    verdicts = {name: own.verdict for name, own in compared.tasks.items()}
    verdicts, unmeasured = verdicts or {ALL_TASKS: compared.verdict}, compared.unmeasured
    for task in {**verdicts, **unmeasured}:
        failure = None
        if verdicts.get(task) == "worse":
            failure = "failure", compared.sentence
        elif task in unmeasured:
            failure = "failure", f"It cannot be judged: {unmeasured[task]}."
        yield task, f"{compared.b} is no worse than {compared.a}", failure


def write_junit(cases: Sequence[Case], path: Path) -> None:
    kinds = [problem[0] for _, _, problem in cases if problem]
    counts = {
        "tests": len(cases),
        "failures": kinds.count("failure"),
        "errors": kinds.count("error"),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {k: str(v) for k, v in counts.items()}, name="lanewise"
    )
    for group, name, problem in cases:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(group), name=printable(name)
        )
        if problem:
            ElementTree.SubElement(case, problem[0], message=printable(problem[1]))
    write_file(path, ElementTree.tostring(root, "unicode", xml_declaration=True), "--junit")


def write_file(path: Path, content: str | bytes, flag: str) -> None:
    check_output(path, flag)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give another path") from None
