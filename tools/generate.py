"""Write what follows from the settings' definitions: their keywords' types, and their docs table.

A type checker reads only source, so the keywords have to be spelt out. A test fails if either
file is out of date.
"""

import re
from pathlib import Path

from lanewise.pool.settings import PoolSettings
from lanewise.settings import ServerSettings, Settings
from lanewise.settings.kinds import Use, flag, options_of
from lanewise.settings.tournament import tournament_options

ROOT = Path(__file__).parents[1]
KEYWORDS, MANUAL = ROOT / "runtime/lanewise/settings/keywords.py", ROOT / "docs/running.md"

HEADER = '''\
"""The keyword arguments of the public calls. `python -m tools.generate` writes this file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from lanewise.settings.layout import Layout

Path = str | os.PathLike[str]
Wrapper = str | Callable[[Any], Any]
'''


def typed_dict(name, options, **more):
    types = {each.name: each.kind.annotation for each in options} | more
    lines = [f"    {key}: {own}{' | None' * (own != 'Any')}\n" for key, own in types.items()]
    return f"\n\nclass {name}(TypedDict, total=False):\n{''.join(lines)}"


def keywords():
    of_runtime = [
        each for each in options_of(Settings, Use.RUNTIME).values() if each.name != "lanes"
    ]
    of_pool = [*options_of(PoolSettings).values(), *options_of(Settings, Use.POOL).values()]
    of_secrets = dict.fromkeys(["secret", "agent"], "str | Sequence[str]")
    of_secrets["env_var"] = options_of(Settings)["env_var"].kind.annotation
    return "".join(
        [
            HEADER,
            typed_dict("RunKeywords", options_of(Settings).values(), task="str | Sequence[str]"),
            typed_dict("TournamentKeywords", tournament_options().values()),
            typed_dict("RuntimeKeywords", of_runtime),
            typed_dict("ServerKeywords", options_of(ServerSettings).values()),
            typed_dict("PoolKeywords", of_pool),
            typed_dict(
                "ExplainKeywords",
                options_of(Settings, Use.REPLAY).values(),
                task="str | Sequence[str]",
                run_code='Literal["A", "B", "both"]',
                picture="Path",
                **of_secrets,
            ),
            typed_dict(
                "VerifyKeywords",
                options_of(Settings, Use.REPLAY).values(),
                task="str",
                sample="int",
                **of_secrets,
            ),
        ]
    )


def row(option):
    kind, name = option.kind, flag(option.name)
    spelling = f"`{name} {kind.metavar}`" + " …" * (kind.typed_as in (list, dict, tuple))
    if kind.typed_as is bool:
        spelling = f"`{name}`" + f", `--no-{name[2:]}`" * (option.default is None)
    marks = {
        "experiment": option.identifies,
        "whole run": Use.WHOLE_RUN in option.use,
        "pool": Use.POOL in option.use,
    }
    applies = ", ".join(word for word, holds in marks.items() if holds)
    cells = spelling, option.shown_default or "", option.help, applies
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def manual():
    options = sorted(options_of(Settings).values(), key=lambda each: not each.identifies)
    heading = "| Flag | Default | Meaning | Applies to |\n"
    table = f"{heading}|---|---|---|---|\n{''.join(map(row, options))}"
    text, count = re.subn(rf"{re.escape(heading)}(\|.*\n)*", lambda _: table, MANUAL.read_text())
    assert count == 1, f"{MANUAL} must have one table of settings"
    return text


def generated():
    return {KEYWORDS: keywords(), MANUAL: manual()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
