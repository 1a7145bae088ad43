"""Check a message from the other side of a socket, before anything acts on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from lanewise_lanes.wire.codec import WireError

Message = dict[str, Any]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


def type_of(message: Any, known: Mapping[str, Any] | tuple[str, ...]) -> str:
    """Return the message's type. Raise `WireError` unless it is a map of a `known` type."""
    kind = message.get("type") if isinstance(message, dict) else None
    if not isinstance(kind, str) or kind not in known:
        raise WireError(f"a message must be a map whose type is one of {', '.join(known)}")
    return kind


def fields_of(message: Any, shape: Any, what: str) -> Any:
    """Return only the fields that the TypedDict `shape` names. Raise `WireError` on a bad one."""
    try:
        return msgspec.convert(message, shape)
    except (msgspec.ValidationError, IndexError) as error:  # it takes an array for a map
        raise WireError(f"a malformed {what}: {error}") from None


def require(condition: object, problem: str) -> None:
    if not condition:
        raise WireError(problem)
