"""Find and read the files that RL Zoo saves beside a checkpoint. Nothing in them is evaluated."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewise_lanes.plugins import InputError

LOGS = "train_eval_metrics.zip"  # in each of its repositories, beside the checkpoint
CONFIG, ARGUMENTS, ENV_ARGUMENTS = "config.yml", "args.yml", "env_kwargs.yml"
MOST_BYTES = 1 << 18
MOST_VALUES = 10_000

_OF_TRAINING = re.compile(r"best_model|rl_model_\d+_steps")


@dataclass(frozen=True)
class PythonObject:
    """Stands for a value that the file gives as Python, by its tag."""

    tag: str


def find_folder(checkpoint: Path) -> Path | None:
    """Return the folder with the zoo's `config.yml` for the checkpoint, or None.

    A training run keeps it in a subfolder that is named after the environment. A repository on
    the Hub keeps it beside the checkpoint.
    """
    parent, stem = checkpoint.parent, checkpoint.stem
    if _is_the_zoos(parent / stem):
        return parent / stem
    if _is_the_zoos(parent):
        return parent if checkpoint.suffix.lower() == ".zip" else None
    below = [each.parent for each in sorted(parent.glob(f"*/{CONFIG}"))]
    # A subfolder with a checkpoint of its own is another agent's.
    found = [each for each in below if not any(each.glob("*.zip")) and _is_the_zoos(each)]
    if not _OF_TRAINING.fullmatch(stem):
        is_run = len(found) == 1 and parent.name.startswith(f"{found[0].name}_")
        return found[0] if is_run and checkpoint.suffix.lower() == ".zip" else None
    if len(found) > 1:
        raise InputError(
            f"{found[0]} and {found[1]} could each describe {checkpoint.name}; "
            "keep each training run in a folder of its own"
        )
    return found[0] if found else None


def _is_the_zoos(folder: Path) -> bool:
    """Return whether the zoo wrote these files, as other programs use the same names."""
    starts = dict.fromkeys([CONFIG, ARGUMENTS], b"")
    for name in starts:
        with suppress(OSError), (folder / name).open("rb") as file:
            starts[name] = file.read(MOST_BYTES).replace(b"\0", b"")  # as in UTF-16
    return b"apply:collections.OrderedDict" in starts[CONFIG] + starts[ARGUMENTS] or (
        b"n_timesteps" in starts[CONFIG] and b"algo" in starts[ARGUMENTS]
    )


def read_table(path: Path) -> dict[str, Any]:
    """Return the table in one of the zoo's YAML files. Raise `InputError` if it has none."""
    import yaml  # a lane needs it only for a checkpoint that the driver has not looked at

    class Loader(yaml.SafeLoader):
        def flatten_mapping(self, node: Any) -> None:
            super().flatten_mapping(node)
            if len(node.value) > MOST_VALUES:  # merge keys can double a table on each line
                raise ValueError(f"a table has over {MOST_VALUES:,} keys")

    def python(loader: Any, tag: str, node: Any) -> Any:
        if tag == "tuple":
            return tuple(loader.construct_sequence(node, deep=True))
        if tag == "object/apply:collections.OrderedDict":
            return dict(*loader.construct_sequence(node, deep=True))
        return PythonObject(tag)

    Loader.add_multi_constructor("tag:yaml.org,2002:python/", python)
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 10} KiB")
        table = yaml.load(content, Loader)
        if not isinstance(table, dict):
            raise ValueError("it holds no table")
    except (OSError, yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(
            f"cannot read {path}: {reason:.200}; restore it from the training run"
        ) from None
    return table


def keywords_in(value: Any, where: str) -> dict[str, Any]:
    """Return a table of plain data, which may be written as text such as `dict(a=1)`."""
    table = _parsed(value) if isinstance(value, str) else {} if value is None else value
    if not (isinstance(table, dict) and all(isinstance(key, str) for key in table)):
        raise InputError(f"{where} is not a table of plain values, and Lanewise runs no code in it")
    waiting = list(table.values())
    for _ in range(MOST_VALUES):
        if not waiting:
            return dict(table)
        each = waiting.pop()
        if isinstance(each, (dict, list, tuple)):
            waiting += [*each, *each.values()] if isinstance(each, dict) else each
        elif not (each is None or isinstance(each, (str, int, float))):
            kind = each.tag if isinstance(each, PythonObject) else type(each).__name__
            raise InputError(f"{where} holds a Python object ({kind:.80}), which is not loaded")
    raise InputError(f"{where} holds over {MOST_VALUES:,} values")


def _parsed(text: str) -> Any:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        node = ast.parse(text.strip(), mode="eval").body
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return {each.arg: ast.literal_eval(each.value) for each in node.keywords}
        return ast.literal_eval(node)
    return None


def normalises_observations(folder: Path) -> bool:
    """Return whether training normalised the observations, going by the folder's `config.yml`."""
    setting = read_table(folder / CONFIG).get("normalize")
    table = _parsed(setting) if isinstance(setting, str) else setting
    # What cannot be read counts as yes, since the statistics say the rest for themselves.
    return bool(table.get("norm_obs", True) if isinstance(table, dict) else setting)
