"""The YAML file of a training's settings, which says what its saved weights do not."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lanewise_lanes.agents.network import NetworkAgent, cannot_rebuild
from lanewise_lanes.errors import InputError

_MOST_BYTES = 1 << 18
_TUPLE = "tag:yaml.org,2002:python/tuple"


class Configuration:
    """A training's settings, or none if `file` is false. Nothing in the file is evaluated."""

    def __init__(self, file: str | bool, checkpoint: str) -> None:
        self.file, self._checkpoint = file, checkpoint
        self._values = _read(file) if isinstance(file, str) else {}

    def get(self, keys: str, kind: type | tuple[type, ...], default: Any = None) -> Any:
        """Return the value at these dotted keys, which must be of this kind if it is set."""
        value = self._values
        for key in keys.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None or value == {}:  # Isaac Lab writes {} for a setting that is not used
            return default
        if kind is float:
            return as_limit(value, f"{keys} in {self.file}")
        if not isinstance(value, kind):
            raise InputError(f"{keys} in {self.file} cannot be {reprlib.repr(value)}; correct it")
        return value

    def expect(self, keys: str, known: Collection[str]) -> str | None:
        """Return the class or builder that these keys name, and refuse one that is not known."""
        name = self.get(keys, str)
        short: str | None = name and name.replace(":", ".").rpartition(".")[2]
        if short and short not in known:
            raise cannot_rebuild(self._checkpoint, f"{name} as its {keys}")
        return short

    def check_widths(self, said: Sequence[Any] | None, found: Sequence[int]) -> None:
        """Refuse the settings of another training, as far as the hidden layers show that."""
        if said is not None and -1 not in said and list(said) != list(found):
            raise InputError(
                f"{self.file} has hidden layers of {reprlib.repr(said)}, and "
                f"{os.path.basename(self._checkpoint)} has {list(found)}; give its own training's "
                "file as --agent-arg config=FILE, or config=false for none"
            )


class ConfiguredAgent(NetworkAgent):
    """A rebuilt network whose argument `config` is its training's file, found if not given."""

    config_places: Sequence[str] = ()  # from the checkpoint's folder

    @classmethod
    def companions(cls, path: str, arguments: Mapping[str, Any]) -> dict[str, str | bool]:
        """Return the arguments that name the other files which the checkpoint needs."""
        given = arguments.get("config")
        if given is None:
            folder = os.path.dirname(os.path.realpath(os.path.expanduser(path)))
            places = (os.path.normpath(os.path.join(folder, each)) for each in cls.config_places)
            return {"config": next(filter(os.path.isfile, places), False)}
        if given is False:
            return {"config": False}
        if not os.path.isfile(file := os.path.abspath(os.path.expanduser(str(given)))):
            raise InputError(
                f"--agent-arg config is {given!r}, which is no file; give the training's YAML "
                "file, or false for none"
            )
        return {"config": file}

    @classmethod
    def files_beside(cls, path: str, files: Collection[str]) -> list[str]:
        """Return those of the files in its folder that the checkpoint may need."""
        return [name for name in cls.config_places if name in files]

    @classmethod
    def configuration(cls, path: str, config: Any) -> Configuration:
        return Configuration(cls.companions(path, {"config": config})["config"], path)


def as_limit(value: Any, where: str) -> float:
    """Return a positive number. YAML reads one such as `1e-8` as text."""
    try:
        if not isinstance(value, bool) and float(value) > 0:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{where} is {reprlib.repr(value)}; give a number above 0")


def _read(file: str) -> Any:
    import yaml

    class Plain(yaml.SafeLoader):
        """Reads a Python tuple as a list, and any other Python object as its tag."""

    Plain.add_constructor(_TUPLE, Plain.construct_sequence)  # type: ignore[type-var]
    Plain.add_multi_constructor("", lambda _, tag, node: tag)
    try:
        with open(file, "rb") as opened:
            content = opened.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 10} KiB")
        if not isinstance(values := yaml.load(content, Plain), dict):
            raise ValueError("it holds no settings")
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"{file} cannot be read as a training's settings ({reason:.200}); "
            "restore it, or give --agent-arg config=false"
        ) from None
    return values
