"""Tell lanes of the ids that the embedding program has registered with Gymnasium."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from lanewise_lanes.loading.sources import is_own
from lanewise_lanes.tree import is_container, leaves


def registered() -> dict[str, Any]:
    """Return the `EnvSpec` of each id, or nothing if this program has not imported Gymnasium."""
    return dict(getattr(sys.modules.get("gymnasium"), "registry", {}))


def specs_for_lanes(mentioned: Collection[str]) -> tuple[Any, ...]:
    """Return the specs that are mentioned, and all that a lane can load with no heavy import."""
    return tuple(
        spec for name, spec in registered().items() if name in mentioned or _is_light(spec)
    )


def _is_light(spec: Any) -> bool:
    if isinstance(spec.entry_point, str):
        return _is_plain(spec.kwargs) and isinstance(spec.vector_entry_point, (str, type(None)))
    module = getattr(spec.entry_point, "__module__", "")
    return module == "__main__" or is_own(
        getattr(sys.modules.get(module), "__file__", None), module
    )


def _is_plain(value: Any) -> bool:
    return all(
        type(each) in (type(None), str, int, float, bool) for each in leaves(value, is_container)
    )
