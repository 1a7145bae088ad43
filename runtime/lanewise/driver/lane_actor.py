"""Keep one lane at work on a task, replacing it whenever it dies, hangs or is spent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

from lanewise.driver.task_run import TaskRun
from lanewise.lanes.interface import BorrowLane, Lane, LaneLost, NoMoreLanes
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Cause, FromLane, Report

_FRUITLESS_KILLS = 20


async def keep_lane_at_work(
    task: TaskRun, wait_for_room: Callable[[], Awaitable[None]], number: int, borrow: BorrowLane
) -> Cause | None:
    """Pass a lane's messages to the task until the task can spare it or no more lanes come.

    Return None then, or the last cause if the lane keeps failing and is given up.
    `wait_for_room` waits until the consumer of the records can take more.
    """
    # These count lanes lost since an attempt last ended: by their own fault, and from outside.
    failures = kills = 0
    with suppress(NoMoreLanes):
        while not task.let_go(number):
            why = death = None
            async with borrow() as lane:
                lane.start(await task.request.wait_for_job())
                task.join(number, lane)
                parts: list[Report] = []
                try:
                    while not (why or task.is_spent(number)):
                        task.handle(number, message := await _receive_whole(lane, parts))
                        if message["type"] == "report" and (
                            message["outcomes"] or message["failures"]
                        ):
                            failures = kills = 0
                        elif message["type"] == "broken":
                            if message["certain"] and not task.tally.played:
                                raise InputError(message["cause"]["detail"])
                            why, failures = message["cause"], failures + 1
                        if not why and task.let_go(number):
                            return None
                        await wait_for_room()
                except LaneLost as loss:
                    why, death = loss.death.cause, loss.death
                    failures = 0 if death.suspects else failures + (not death.from_outside)
                    kills = 0 if death.suspects else kills + death.from_outside
                lane.stays_warm = False
                task.leave(number, death)
            if why and (failures > task.task.settings.retries or kills > _FRUITLESS_KILLS):
                task.give_up_lane(number, why)
                return why
    return None


async def _receive_whole(lane: Lane, parts: list[Report]) -> FromLane:
    """Return the lane's next message. A report gets back the `parts` that came ahead of it."""
    message = await lane.receive()
    while message["type"] == "report" and message.get("is_part"):
        parts.append(message)
        message = await lane.receive()
    while parts and message["type"] == "report":
        part = parts.pop()
        message["outcomes"][:0], message["failures"][:0] = part["outcomes"], part["failures"]
    return message
