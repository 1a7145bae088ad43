"""Flags made from the settings' one definition."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from lanewise.settings import Settings
from lanewise.settings.kinds import GRID, SAMPLE, VARIABLES, Option, flag, is_whole, options_of

F = TypeVar("F", bound=Callable[..., Any])

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NOT_A_COMMA = r"[\s;|\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]+"
_RANGE = rf"{_NUMBER}(?:(?:-|:|\.\.+|/){_NUMBER})+|(?:range|[\w.]*(?:arange|space))\(.*"
_RANGE_WITH_COMMAS = re.compile(r"[-+\d.\s,]*:[-+\d.\s,:]*")  # as in 0,5:1,5

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
task_flag = click.option("--task", metavar="NAME", help="The task to use, if the run has several.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
junit_flag = click.option(
    "--junit",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write JUnit XML.",
)


def flags_of(*settings: Any) -> Callable[[F], F]:
    """Add the flags of `options_of(*settings)`."""
    return flags_for(options_of(*settings))


def flags_for(options: dict[str, Option]) -> Callable[[F], F]:
    """Add these settings' flags. One that is not given arrives as None."""

    def decorate(command: F) -> F:
        for option in reversed(options.values()):
            command = _flag_for(option)(command)
        return command

    return decorate


def _flag_for(option: Option) -> Callable[[F], F]:
    kind, name = option.kind, flag(option.name)
    default = f" [default: {option.shown_default}]" if option.shown_default else ""
    keywords: dict[str, Any] = {"help": option.help + default, "default": None}
    if kind.typed_as is bool:
        name += f"/--no-{name[2:]}" if option.default is None else ""
        return click.option(name, is_flag=True, **keywords)
    if kind is GRID:
        keywords.update(multiple=True, callback=_grid)
    elif kind is SAMPLE:
        keywords.update(multiple=True, callback=_sample)
    elif kind.typed_as in (list, dict):
        pairs = partial(_pairs, str if kind is VARIABLES else _value)
        keywords.update(multiple=True, callback=pairs if kind.typed_as is dict else None)
    elif kind.typed_as is tuple:
        keywords.update(multiple=True, callback=_flattened_values)
    elif kind.typed_as is object:
        keywords.update(callback=lambda _, __, text: text and _value(text))
    elif kind.typed_as is int:
        keywords.update(type=whole_number)
    else:
        keywords.update(type=kind.typed_as)
    return click.option(name, metavar=kind.metavar, **keywords)


def whole_number(text: str) -> int:
    """Parse a count, which may be written as 1e3."""
    with suppress(ValueError):
        return int(text)
    if not is_whole(value := _value(text)):
        raise ValueError(f"{text!r:.80} is not a whole number")
    return int(value)


def _pairs(
    read: Callable[[str], Any], _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any] | None:
    pairs = {}
    for pair in given:
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        if key.strip() in pairs:
            raise click.BadParameter(f"{key.strip()} is given twice")
        pairs[key.strip()] = read(text)
    return pairs or None


def _grid(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[Any]] | None:
    """Parse each `NAME=V1,V2`. A value is read as the setting's own flag would read it."""
    grid: dict[str, list[Any]] = {}
    for written, text in (_pairs(str, context, parameter, given) or {}).items():
        setting, dot, key = written.partition(".")
        setting = setting.replace("-", "_")
        if (name := setting + dot + key) in grid:
            raise click.BadParameter(f"{name} is given twice")
        if not all(texts := _split_at_commas(text)):
            raise click.BadParameter(f"{name} has an empty value; write {name}=V1,V2")
        for own in texts:
            if _holds_several(own, is_alone=len(texts) == 1):
                raise click.BadParameter(
                    f"{own!r:.80} would be one value of {name}. List values with only commas "
                    f"between them, as in {name}=1,2,3. If it is meant as one, put text in quotes, "
                    f"as in '{name}=\"a b\"', and give a list by {flag(setting)}."
                )
        kind = each.kind if (each := options_of(Settings).get(setting)) else GRID
        if kind is VARIABLES and key:
            grid[name] = [own if isinstance(own := _value(t), str) else t for t in texts]
        elif kind.typed_as in (str, list):
            grid[name] = [t if isinstance(own := _value(t), (int, float)) else own for t in texts]
        else:
            grid[name] = list(map(_value, texts))
    return grid or None


def _sample(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any] | None:
    """Parse each `NAME=LOW:HIGH`, whose range stays text, or `NAME=V1,V2`, as `--vary` does."""
    sample: dict[str, Any] = {}
    for written, text in (_pairs(str, context, parameter, given) or {}).items():
        setting, dot, key = written.partition(".")
        if (name := setting.replace("-", "_") + dot + key) in sample:
            raise click.BadParameter(f"{name} is given twice")
        is_list = "," in text and not _RANGE_WITH_COMMAS.fullmatch(text)
        sample |= (is_list and _grid(context, parameter, (f"{name}={text}",))) or {name: text}
    return sample or None


def _holds_several(text: str, is_alone: bool) -> bool:
    """Return whether one value of `--vary` looks like several, written in some other way."""
    if (value := _value(text)) != text:
        return is_alone and isinstance(value, (list, tuple, set))
    words = re.split(_NOT_A_COMMA, re.sub(r"\(.*\)", "", text))  # a wrapper's arguments are its own
    if is_alone:
        return len(words) > 1 or bool(re.fullmatch(_RANGE, text))
    return len(words) > 1 and all(re.fullmatch(_NUMBER, word) for word in words if word)


def _split_at_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|[][(){},]""", text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if found[0] == "," and depth <= 0:
            parts.append(text[start : found.start()])
            start = found.end()
    if depth:
        raise click.BadParameter(f"the brackets in {text!r:.80} do not match")
    return [each.strip() for each in [*parts, text[start:]]]


def _flattened_values(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> tuple[Any, ...]:
    """Parse a repeated flag, each use of which gives one value or a list of them."""
    return tuple(
        each
        for value in map(_value, given)
        for each in (value if isinstance(value, (list, tuple)) else [value])
    )


def _value(text: str) -> Any:
    """Parse JSON or a Python literal. Return anything else as text."""
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text.lower() if text.lower() in ("true", "false") else text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
