"""Tell which parts of the settings are secret, and keep them out of all that is stored or shown.

A secret is the value of an `--env-var`, a password or key in an address, or an argument with a name
such as `api_key`. Where it stood in a value, there is one of three marks:

    <secret-TAG-SALT-DIGEST>    stored: the salted digest tells whether a value given later is it
    <secret-TAG>                compared: the tag has no salt, so that any two runs can be compared
    <secret>                    shown

The tag has only 16 bits, so it tells two values apart but cannot confirm a guess at one.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from lanewise_lanes.errors import InputError, LanewiseError

MASK = "<secret>"

_HARMLESS_VARIABLES = (
    r"MUJOCO_GL|MUJOCO_EGL_DEVICE_ID|PYOPENGL_PLATFORM|EGL_PLATFORM|DISPLAY|SDL_(VIDEO|AUDIO)DRIVER"
    r"|CUDA_VISIBLE_DEVICES|JAX_PLATFORMS|XLA_FLAGS|[A-Z]+_NUM_THREADS"
    r"|PATH|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|PYTHONHASHSEED"
)
# An argument's name must be plainer than a variable's: `obs_key` and `eos_token` hold no secret.
_KEY_ARGUMENT = (
    r"(?:[\w-]{0,40}[_-])?(?:(?:api|access|secret|private|licen[cs]e)[_-]?key|passw(?:or)?d"
    r"|(?:api|access|auth|bearer|hf|hub)[_-]?token|(?:client|api)[_-]?secret|authorization)|token"
)
_KEY_VARIABLE = re.compile(
    r"(?i)(token|key|secret|passw(or)?d|(?<![a-z])(pass|pw|auth|credentials?))(_|$)"
)
_IN_TEXT = re.compile(
    r"://[^\s/:@\[]*:(?!\d*/)(\S+)@"  # a password
    r"|(?<!hf)://([^\s/:@]{16,})@"  # a token in place of a user's name
    r"|[?&][\w.-]{0,40}?(?:token|key|secret|passw(?:or)?d|pwd|auth|sig|signature|credential|jwt)"
    r"=(<secret[-0-9a-f]*>|[^\s&#\"']+)"
    rf"|\b(?:{_KEY_ARGUMENT})(?:=|[\"']: ?)[\"']([^\"'\s]+)[\"']",  # in a wrapper, or a repr
    re.IGNORECASE,
)
_MARK = re.compile(r"<secret(?:-([0-9a-f]{4})(?:-([0-9a-f]{32})-([0-9a-f]{32}))?)?>")
_SHORTEST_KEY, _SHORTEST_VALUE = 4, 6  # a shorter one occurs in ordinary text by chance

Change = Callable[[str, str], str]  # of a secret or its mark, and of its variable's name if any


def is_key(variable: str) -> bool:
    """Return whether the name of an environment variable says that it holds a credential."""
    return bool(_KEY_VARIABLE.search(variable))


def sealed(value: Any, seals: dict[str, str]) -> Any:
    """Return the value to store. `seals` keeps each secret's mark, so that it is made once."""

    def seal(secret: str, _: str) -> str:
        if _MARK.fullmatch(secret):
            return secret
        if secret not in seals:
            salt = os.urandom(16).hex()
            seals[secret] = f"<secret-{_tag(secret)}-{salt}-{_digest(secret, salt)}>"
        return seals[secret]

    return _changed(value, seal)


def comparable(value: Any) -> Any:
    """Return the value in a form that is equal for equal secrets, whether stored or plain."""
    return _changed(value, lambda secret, _: f"<secret-{_tag(secret)}>")


def masked(value: Any) -> Any:
    """Return the value to show."""
    return _changed(value, lambda *_: MASK)


def without_keys(value: Any) -> Any:
    """Return the value with its credentials masked, and its other variables as they are."""
    return _changed(value, lambda secret, name: secret if name and not is_key(name) else MASK)


def secrets_in(value: Any) -> dict[str, str]:
    """Return the value's secrets and marks, each with the name of its variable if it has one."""
    found: dict[str, str] = {}
    _changed(value, lambda secret, name: found.setdefault(secret, name))
    return found


def is_mistaken(stored: Any, plain: Any) -> bool:
    """Return whether a secret has the tag of a stored one, by chance, and is another."""
    marks = filter(None, map(_MARK.fullmatch, secrets_in(stored)))
    given = list(secrets_in(plain))
    return any(
        (alike := [each for each in given if _tag(each) == mark[1]])
        and not any(_opens(each, mark) for each in alike)
        for mark in marks
    )


def opened(
    value: Any, variables: Mapping[str, str], texts: Sequence[str], known: Sequence[str] = ()
) -> Any:
    """Return a stored value with its secrets put back, or raise `InputError` to ask for them.

    A variable comes from `variables`, else from this process's. Any secret may come from `texts`,
    each of which is a secret or an address that holds one, or be `known` without the user.
    """
    given = [*texts, *secrets_in(list(texts)), *known]

    def reopen(secret: str, name: str) -> str:
        if not (mark := _MARK.fullmatch(secret)):
            return secret
        own = variables.get(name, os.environ.get(name)) if name else None
        for each in given if own is None else [own, *given]:
            if _opens(each, mark):
                return each
        if name:
            wrong = f"{name} is not what it was in the run, which" if own is not None else "the run"
            raise InputError(
                f"{wrong} stored only a digest of {'it' if own is not None else name}; "
                f"give its value again, as --env-var {name}=VALUE"
            )
        where = next(each for each in _texts(value) if secret in each[1])
        wrong = "none that you gave is the run's: it" if texts else "the run"
        raise InputError(
            f"{wrong} stored only a digest of the key or password in {where[0]} "
            f"({masked(where[1])}); give it again, as --secret VALUE"
        )

    return _changed(value, reopen)


def refuse_as_name(setting: str, value: Any) -> None:
    """Raise `InputError` if a value of `--vary`, which goes into a task's name, is a credential."""
    table, _, key = setting.partition(".")
    for name in secrets_in({table: {key: value} if key else value}).values():
        if not name or is_key(name):
            raise InputError(
                f"--vary writes its values into the records, and {setting} holds a key or "
                "password; make a run for each value, and compare the runs"
            )


class Secrets:
    """Hides known secrets in free text, such as a traceback, along with any in an address."""

    def __init__(self, settings: Iterable[Mapping[str, Any]] = ()) -> None:
        """Know the secrets in these settings or entries, and the keys in `os.environ`."""
        found = {text: name for name, text in os.environ.items() if is_key(name) and text[8:]}
        for each in settings:
            named = varied_values(each)
            found |= {k: v for k, v in secrets_in(each).items() if k not in named}
        self._shown = {
            spelling: f"${name}" if name else MASK
            for secret, name in found.items()
            if _is_telling(secret, name)
            for spelling in (secret, repr(secret)[1:-1], unquote(secret), _quoted(secret))
        }
        longest_first = sorted(self._shown, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def hide(self, text: str) -> str:
        if self._shown:
            text = self._pattern.sub(lambda found: self._shown[found[0]], text)
        return _in_text(text, lambda secret, _: secret if secret.startswith("$") else MASK)

    @contextmanager
    def hidden_in_errors(self) -> Iterator[None]:
        try:
            yield
        except LanewiseError as error:
            error.args = tuple(self.hide(a) if isinstance(a, str) else a for a in error.args)
            raise


def masked_arguments(arguments: Sequence[str]) -> list[str]:
    """Return a command's arguments to show."""
    shown: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        own, equals, rest = argument.partition("=")
        flag, start, text = (own, own + equals, rest) if own[:2] == "--" else (before, "", argument)
        name, equals, value = text.partition("=")
        if equals and flag.endswith(("-var", "-arg")):
            setting = flag[2:].replace("-", "_")
            shown.append(f"{start}{name}={masked({setting: {name: value}})[setting][name]}")
        else:
            shown.append(masked(argument))
    return shown


def varied_values(entry: Mapping[str, Any]) -> list[str]:
    """Return the texts that a task's condition sets. They are stored in the clear, as its name."""
    return [text for _, text in _texts(entry.get("condition") or {})]


def _changed(value: Any, change: Change, key: Any = "") -> Any:
    """Return the value with `change` applied to each secret, and to each mark of one."""
    if isinstance(value, str):
        if value and isinstance(key, str) and re.fullmatch(_KEY_ARGUMENT, key, re.IGNORECASE):
            return change(value, "")
        return _in_text(value, change)
    if isinstance(value, (list, tuple)):
        items = [_changed(each, change) for each in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Struct):
        return structs.replace(value, **_changed(structs.asdict(value), change))
    if not isinstance(value, dict) or key == "condition":
        return value
    if key == "env_var":
        return {
            name: text if re.fullmatch(_HARMLESS_VARIABLES, name) else change(str(text), name)
            for name, text in value.items()
        }
    return {
        name: each if each is None else _changed(each, change, name) for name, each in value.items()
    }


def _in_text(text: str, change: Change) -> str:
    def replace(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return text[found.start() : start] + change(text[start:end], "") + text[end : found.end()]

    return _IN_TEXT.sub(replace, text) if _may_hold_one(text) else text


@lru_cache(maxsize=256)  # a million error records may have one traceback
def _may_hold_one(text: str) -> bool:
    return _IN_TEXT.search(text) is not None


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text within the value, after the keys that lead to it."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _texts(each, f"{key} {name}".lstrip())
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _texts(each, key)
    else:
        yield key, str(value)


def _is_telling(secret: str, variable: str) -> bool:
    """Return whether the secret can be picked out of other text. A path here is not hidden."""
    if _MARK.fullmatch(secret) or (os.path.isabs(secret) and os.path.exists(secret)):
        return False
    return len(secret) >= (_SHORTEST_VALUE if variable and not is_key(variable) else _SHORTEST_KEY)


def _quoted(secret: str) -> str:
    return quote(secret, safe="", errors="replace")


def _opens(secret: str, mark: re.Match[str]) -> bool:
    return bool(mark[2]) and _digest(secret, mark[2]) == mark[3]


def _tag(secret: str) -> str:
    if mark := _MARK.fullmatch(secret):
        return mark[1] or "0000"
    return _digest(secret, "")[:4]


@lru_cache(maxsize=4096)
def _digest(secret: str, salt: str) -> str:
    """Return scrypt of the secret, which is slow so that guessing is."""
    data = secret.encode(errors="surrogatepass")
    return hashlib.scrypt(data, salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=16).hex()
