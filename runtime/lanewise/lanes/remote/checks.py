"""Check a remote lane's messages before the driver acts on them.

Its results are trusted. But it may report only on its own attempts, its task must match that of the
other lanes, and no message may crash the driver.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from lanewise.inference import protocol
from lanewise.lanes.interface import LaneRequest
from lanewise.net.messages import Message, require
from lanewise.settings import MOST_ROWS
from lanewise_lanes.batch.columns import UNSTACKED
from lanewise_lanes.batch.table import Table
from lanewise_lanes.loading.job import Job, OpponentInDriver
from lanewise_lanes.system.stopwatch import Activity
from lanewise_lanes.wire.codec import WireError, encode
from lanewise_lanes.wire.messages import OPPONENTS_GROUP
from lanewise_lanes.wire.rules import seat_ticket
from lanewise_lanes.wire.spaces import rebuild


class MessageChecker:
    """Checks one lane's messages. Each method raises `WireError`, or makes its message safe."""

    def __init__(self, request: LaneRequest, job: Job, versions: dict[str, str]) -> None:
        self.episodes: dict[int, int] = {}  # by ticket, of the lane's attempts
        self._request = request
        self._job = job
        # For each player in the driver, whether it takes one observation at a time.
        self._per_observation = {} if job.agent is not None else {False: job.per_observation}
        if isinstance(job.opponent, OpponentInDriver):
            self._per_observation[True] = job.opponent.per_observation
        self._versions = versions
        self._ready: Message | None = None
        self._tables: dict[bool, Table] = {}

    def check(self, message: Message) -> None:
        kind = message["type"]
        if kind == "broken":
            message["certain"] = False  # one host's trouble does not end the run
        elif kind == "spaces":
            self._check_spaces(message)
        elif kind == "ready":
            self._check_ready(message)
        elif kind == "ask":
            self._check_ask(message)
        elif kind == "report":
            self._check_report(message)

    def own(self, endings: list[Any]) -> list[Any]:
        """Return the endings that belong to this lane's attempts, without any repeats."""
        own = [each for each in endings if self.episodes.pop(each["ticket"], None) is not None]
        for each in own:
            finite = math.isfinite(each["total_reward"]) and math.isfinite(each.get("seconds", 0))
            require(finite and 0 <= each["steps"] < 2**63, "an attempt has an impossible ending")
        return own

    def _check_ready(self, ready: Any) -> None:
        request = self._request
        sizes = ready["batch_size"], ready["slots"], ready["seats"]
        require(all(0 < size <= 2 * MOST_ROWS for size in sizes), "it has impossible sizes")
        require(self._job.batch_size in (None, sizes[0]), "it has another batch size")
        any_row = ready.setdefault("any_row", False)
        require(self._job.any_row in (None, any_row), "it does not follow --any-row")
        require(0 <= ready.setdefault("team", 0) <= MOST_ROWS, "it has impossible sizes")
        require(ready.setdefault("wave", 0) in (0, ready["slots"]), "it has impossible sizes")
        first: Any = request.ready or ready
        for field in ("batch_size", "slots", "seats", "team", "facts", "any_row", "wave"):
            theirs, ours = _as_json(ready[field]), _as_json(first[field])
            require(theirs == ours, f"its {field} is {theirs:.100}, and other lanes' {ours:.100}")
        self._ready = ready
        if request.ready is None:  # at once, since the next lane is checked against it
            request.ready, request.versions = ready, self._versions

    def _check_spaces(self, spaces: Any) -> None:
        request, role = self._request, spaces["for_opponent"]
        if role not in self._per_observation:
            raise WireError("it sent spaces for no agent of the driver's")
        size = self._job.batch_size or (request.ready["batch_size"] if request.ready else 1)
        protocol.read_hello_request(
            {**spaces, "version": protocol.VERSION, "task": "", "batch_size": size}
        )
        first: Any = request.spaces.get(role)
        for name in ("observation_space", "action_space"):
            if first is not None:
                is_same = [*map(bytes, encode(spaces[name]))] == [*map(bytes, encode(first[name]))]
                require(is_same, f"its {name} is not that of the other lanes")
                continue
            try:
                rebuild(spaces[name])
            except Exception as error:  # from Gymnasium, about a bad space
                raise WireError(f"its {name} is malformed: {error!r:.200}") from None
        request.spaces.setdefault(role, spaces)

    def _check_ask(self, ask: Message) -> None:
        request, role = self._request, ask["group"] == OPPONENTS_GROUP
        if self._ready is None or role not in self._per_observation or role not in request.spaces:
            raise WireError("it asked too early")
        size = self._ready["batch_size"]
        if role not in self._tables:
            space = request.spaces[role]["observation_space"]
            self._tables[role] = Table(size, UNSTACKED if self._per_observation[role] else space)
        rows = protocol.read_act_request(protocol.act_request(ask["rows"]), self._tables[role])
        per_attempt = seat_ticket(1, 0) if role or self._ready["team"] else 1
        is_own = all(ticket // per_attempt in self.episodes for ticket in rows["tickets"])
        require(is_own, "it asked about an attempt that is not its own")

    def _check_report(self, report: Message) -> None:
        if self._ready is None:
            raise WireError("it reported too early")
        require(min(report["calls"], report["live_rows"]) >= 0, "it has impossible counts")
        require(all(0 <= each < 1e12 for each in report.get("time", ())), "it has impossible times")
        require(0 <= report.get("building", 0) < 1e12, "it has impossible times")
        require(0 <= report.get("headway", 0) < 1e12, "it has impossible counts")
        bins = report.get("call_times", ())
        are_bins = all(
            len(each) == 2 and abs(each[0]) < 2000 and 0 < each[1] < 2**40 for each in bins
        )
        require(are_bins, "it has impossible times")
        report.pop("first_slot_bytes", None)  # of another machine's memory
        require(0 < report.get("slots", 1) <= 2 * MOST_ROWS, "it has impossible sizes")
        require("spans" not in report or _are_spans(report["spans"]), "it has impossible spans")
        report.pop("imported", None)  # its paths are another machine's
        report.update(outcomes=self.own(report["outcomes"]), failures=self.own(report["failures"]))
        returned = report.get("returned", ())
        report["returned"] = [
            each for each in returned if self.episodes.pop(each, None) is not None
        ]
        for score in filter(None, (outcome["score"] for outcome in report["outcomes"])):
            totals = score["totals"]
            is_whole = len(totals) == self._ready["seats"] and all(map(math.isfinite, totals))
            require(is_whole, "a game has an impossible score")


def _are_spans(spans: Any) -> bool:
    return (
        isinstance(spans, np.ndarray)
        and (spans.dtype, spans.shape[1:]) == (float, (3,))
        and len(spans) > 0
        and bool(((spans >= 0) & (spans < (len(Activity), 1e12, 1e12))).all())
    )


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError):
        raise WireError("its simulator's facts are not plain data") from None
