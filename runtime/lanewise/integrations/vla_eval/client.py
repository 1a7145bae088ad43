"""A client for vla-eval's model servers: `vla-eval://`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from lanewise.inference.protocol import foreign_cause
from lanewise.integrations.vla_eval.inputs import DeclaredInputs
from lanewise.plugins import WebSocketClient
from lanewise_lanes.system.faults import KnownFault
from lanewise_lanes.wire.codec import WireError, array_over


class VlaEval(WebSocketClient):
    """Speaks vla-eval's protocol, in which messages are numbered and episodes are announced."""

    custom = "vla-eval's own client takes one action for each observation"
    _sent = 0

    async def greet(self) -> str:
        hello = await self._ask("hello", {"harness_version": "lanewise", "protocol_version": 1})
        self._inputs = DeclaredInputs.read(hello)
        return f"vla-eval {hello.get('model_server')}"

    def description(self) -> dict[str, Any]:
        return self._inputs.for_benchmarks()

    def check(self, observation: Any) -> list[str]:
        return self._inputs.check(self.address, observation, self.env_arguments)

    async def begin(self, task: str, suite: str, episode: int, seed: int) -> None:
        # Its benchmarks take an argument of this name, and pass it on to the server.
        own = self.env_arguments.get("suite")
        suite = own or task if isinstance(own, str) else suite
        about = {"name": task, "suite": suite, "episode_idx": episode, "seed": seed}
        await self._tell("episode_start", {"task": about})

    async def act(self, observation: dict[Any, Any]) -> dict[Any, Any]:
        return await self._ask("observation", observation)

    async def end(self) -> None:
        await self._tell("episode_end", {})

    async def _tell(self, kind: str, payload: Mapping[Any, Any]) -> None:
        self._sent += 1
        envelope = {"type": kind, "payload": payload, "seq": self._sent, "timestamp": time.time()}
        await self.send(envelope, spell)

    async def _ask(self, kind: str, payload: Mapping[Any, Any]) -> dict[Any, Any]:
        await self._tell(kind, payload)
        while True:
            message = await self.receive(restore)
            answer, number = message.get("payload"), message.get("seq")
            if not isinstance(answer, dict) or not isinstance(number, int):
                raise WireError("it has no payload or seq")
            if str(message.get("type")) == "error":
                raise KnownFault(foreign_cause(str(answer.get("error"))))
            if number == self._sent:
                return answer


def spell(array: Any) -> dict[Any, Any]:
    return {
        "__ndarray__": True,
        "data": array.tobytes(),
        "dtype": array.dtype.str,
        "shape": array.shape,
    }


def restore(entry: dict[Any, Any]) -> Any:
    if "__ndarray__" in entry:
        return array_over(entry["dtype"], entry["shape"], entry["data"])
    return entry
