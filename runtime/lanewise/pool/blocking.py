"""A pool for programs with no event loop."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from typing import Any

from typing_extensions import Unpack

from lanewise.concurrency import open_portal
from lanewise.data.trajectories import TrajectoryBatch
from lanewise.lanes.local import LocalLanes
from lanewise.pool.collecting import collect
from lanewise.pool.core import PoolCore
from lanewise.pool.settings import Variant
from lanewise.pool.step import Step
from lanewise.settings.keywords import PoolKeywords


class Pool(PoolCore):
    """`size` environments in lanes, which you step by hand. Use it with `with`, or `close` it.

    `env` is as for `evaluate`. docs/pool.md lists the settings.
    """

    def __init__(self, env: Any, **settings: Unpack[PoolKeywords]) -> None:
        self._plan(env, settings)
        with ExitStack() as owned:
            portal = open_portal(owned)
            local = portal.call(LocalLanes, self.lanes)
            owned.callback(portal.call, local.close)
            self._open(portal, local, owned)
            self._closer = weakref.finalize(self, owned.pop_all().close)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    def reset(
        self, slots: Any = None, seeds: Any = None, *, options: Any = None, out: Step | None = None
    ) -> Step:
        """Start the next episode of `slots`, or of all. Return every slot that is not stepping."""
        return self._take(self._reset(slots, seeds, options, out), out)

    def step(self, actions: Any, *, out: Step | None = None) -> Step:
        """Step every slot, with an action for each or with a `Choice`."""
        return self._take(self._step(actions, out), out)

    def send(self, actions: Any, slots: Any = None) -> None:
        """Start a step of `slots`, or of all, and do not wait for it."""
        self._send(actions, slots)

    def recv(self, at_least: int = 1, *, out: Step | None = None) -> Step:
        """Wait until `at_least` slots have finished their step, and return all that have."""
        return self._take(self._ready(at_least, out), out)

    def collect(self, agent: Any, steps: int) -> TrajectoryBatch:
        """Step every slot `steps` times with `agent`, run here, and return the transitions."""
        return collect(self, agent, steps)

    def call(
        self, name: str, /, *args: Any, slots: Any = None, keep: bool = True, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each environment, or read an attribute.

        With `keep`, the call is made again on any environment that replaces one of them.
        """
        return self._env_call("call", name, (args, kwargs), slots, keep)

    def set(self, name: str, value: Any, slots: Any = None) -> None:
        """Set an attribute of each environment, and of any that later replaces it."""
        self._env_call("set", name, value, slots, keep=True)

    def inspect(self) -> dict[str, Any]:
        """Return arrays of facts, with a row per slot; `None` for what the simulator lacks."""
        return self._inspect()


class VariantPool(Pool):
    """A pool for Lanewise's own use, which behaves as its `Variant` says."""

    def __init__(self, variant: Variant, env: Any, **settings: Any) -> None:
        self._variant = variant
        super().__init__(env, **settings)
