"""Describe why an attempt failed, in words that are the same on every run."""

from __future__ import annotations

import hashlib
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.wire.messages import Blame, Broken, Cause

MESSAGE_CHARACTERS = 2_000
DETAIL_CHARACTERS = 16_000

advisers: list[Callable[[str], str]] = []  # each returns what to add to a traceback, or ""

# A call to sys.exit() in a simulator or an agent is a fault like any other.
USER_ERRORS = (Exception, SystemExit)

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+")


class BadValue(Exception):
    """An environment or an agent gave a value that cannot be used."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class KnownFault(Exception):
    """A fault whose cause and blame have already been worked out."""

    def __init__(self, cause: Cause, blame: Blame = "episode", by_opponent: bool = False) -> None:
        super().__init__(cause["message"])
        self.cause = cause
        self.blame = blame
        self.by_opponent = by_opponent


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("0x...", text)


def cause(code: str, source: str, message: str, *, origin: str = "", detail: str = "") -> Cause:
    """Build a `Cause`.

    `origin` tells apart two causes with one code. It must not depend on the episode.
    """
    return {
        "code": code,
        "source": source,
        "message": without_addresses(message)[:MESSAGE_CHARACTERS],
        "fingerprint": hashlib.sha256(ascii((code, source, origin)).encode()).hexdigest()[:12],
        "detail": detail[-DETAIL_CHARACTERS:],
    }


def cause_of(error: BaseException, code: str, source: str) -> Cause:
    """Describe an exception as a `Cause`. `code` is used unless the error carries its own."""
    if isinstance(error, KnownFault):
        return error.cause
    if isinstance(error, BadValue):
        return cause(error.code, source, str(error))
    frames = _user_frames(error)
    # Only the innermost frame: the path to it differs between a new environment and a used one.
    origin = type(error).__name__ + "".join(
        f" {os.path.basename(frame.filename)} {frame.name} {frame.lineno}" for frame in frames[-1:]
    )
    detail = user_traceback(error)
    detail += "".join(advise(detail) for advise in advisers)
    return cause(code, source, _last_line(error), origin=origin, detail=detail)


def known(error: BaseException, code: str, source: str = "env") -> KnownFault:
    """Return the error as a fault of its own episode, unless it already is one."""
    return error if isinstance(error, KnownFault) else KnownFault(cause_of(error, code, source))


def of_the_opponent(why: Cause) -> Cause:
    """Return an agent's cause as that of the opponent."""
    message = f"the opponent: {why['message']}"
    own = cause(why["code"], "agent", message, origin=why["fingerprint"], detail=why["detail"])
    return {**own, "player": "opponent"}


def in_full(why: Cause) -> str:
    """Return the cause's message and detail as one text, without repeating the message."""
    if why["detail"].endswith(why["message"]):
        return why["detail"]
    return f"{why['message']}\n{why['detail']}".rstrip()


def broken(error: BaseException) -> Broken:
    """Return the message that a lane sends when it cannot play its job."""
    why = cause_of(error, "build_error", "env")
    if isinstance(error, (InputError, Halt)):
        why = cause(
            "build_error", "env", str(error).rstrip().rpartition("\n")[2], detail=str(error)
        )
    return {"type": "broken", "cause": why, "certain": isinstance(error, InputError)}


def user_traceback(error: BaseException) -> str:
    """Return the traceback as Python prints it, without Lanewise's own frames."""
    whole = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = whole
    while link is not None:
        link.stack[:] = filter(_is_users, link.stack)
        link = link.__cause__ or link.__context__
    return "".join(whole.format()).rstrip()


def user_stack(frame: FrameType | None) -> str:
    """Return the part of a thread's stack that is in the user's code, as text."""
    frames = traceback.extract_stack(frame) if frame else []
    ours = [index for index, each in enumerate(frames) if each.filename.startswith(_OUR_FOLDER)]
    return "".join(traceback.format_list(frames[ours[-1] + 1 :] if ours else []))


@contextmanager
def as_input_error(doing: str) -> Iterator[None]:
    """Report an exception in the user's set-up code as bad input, with their traceback."""
    try:
        yield
    except InputError:
        raise
    except USER_ERRORS as error:
        raise InputError(f"{doing} failed:\n{user_traceback(error)}") from None


def _last_line(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return list(filter(_is_users, traceback.extract_tb(error.__traceback__)))


def _is_users(frame: traceback.FrameSummary) -> bool:
    if frame.filename.startswith((_OUR_FOLDER, "<frozen importlib")):
        return False
    folder, file = os.path.split(frame.filename)
    return file != "contextlib.py" and os.path.basename(folder) not in ("asyncio", "importlib")


def timeout_cause(seconds: float, detail: str = "") -> Cause:
    message = f"the agent gave no answer within {seconds:g} s (see --agent-timeout)"
    return cause("agent_timeout", "agent", message, detail=detail)
