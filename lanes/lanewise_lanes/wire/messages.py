"""The messages between a driver and a lane.

    driver                          lane
    Start       ->                          load the job
                <-  Ready
    Grants      ->                          build, reset and step
                <-  Built, Spaces           once each
                <-  Report                  attempts that ended
    Synced      ->                          if the report asked for it
    TakePicture ->                          leave one in a file; only to the driver's own machine
    Check       ->                          play an episode again, at the task's end
                <-  Checked
    StopJob     ->                          close the environments, or keep them for a later task
                <-  Stopped                 the lane can take another job
    Clear       ->                          close those that were kept
                <-  Stopped
    Exit        ->

Observations and actions do not go this way, but over a channel: see `asks.py`. Only the relay
beside a remote lane turns them into `Ask` and `Answer`.

A lane may send a Notice or InfoKeys at any time. After Broken or Halted it only waits for StopJob.

A ticket is a number that the scheduler gives to one attempt and never gives again.
"""

# Annotations are real types here: TypedDict would compile each one that is text, at every start.
from collections.abc import Iterator
from typing import Any, Literal, Optional, TypedDict, Union, final

from lanewise_lanes.wire.traces import ProbeOrder, SentTrace

Space = dict[str, Any]

OPPONENTS_GROUP = -1  # of an `Ask`
_MOST_ENDINGS = 1024  # in one message

# Who pays for a failed attempt: its episode; one of the episodes in a call, not known which;
# something outside, such as `kill`; nobody.
Blame = Literal["episode", "batch", "outside", "nobody"]

# What a check has found travels as a warning, since those reach the driver from every lane, agent
# and server.
FRESH = (
    "a used environment plays differently from a new one, so each episode gets a fresh one; any "
    "that had a used one is played again"
)
_CANNOT_REPEAT = "episodes cannot be repeated: "


class _CauseOptions(TypedDict, total=False):
    player: Literal["agent", "opponent"]  # in whose call it arose, where `source` does not say


class Cause(_CauseOptions):
    """Why an attempt failed. Equal fingerprints mean the same fault."""

    code: str
    source: str
    message: str
    fingerprint: str
    detail: str


class _GrantOptions(TypedDict, total=False):
    stands_in: bool  # it only fills its slot of a wave, and gets no record and no file
    condition: dict[str, Any]  # the values drawn for this episode: see `conditions.py`


class Grant(_GrantOptions):
    """An episode that the driver gives a lane to attempt."""

    ticket: int
    episode: int
    seed: int
    seat: int  # 0 with one player
    alone: bool


class Ending(TypedDict):
    """The fields that an `Outcome` and a `Failure` share."""

    ticket: int
    steps: int
    total_reward: float
    env_index: int
    started_from_auto_reset: bool
    seconds: float


class GameScore(TypedDict):
    """A game's score. A seat that is alone in `best` has won; several there have drawn."""

    first: int
    totals: list[float]
    best: list[int]


class _OutcomeOptions(TypedDict, total=False):
    on_used_env: bool  # so it does not count if such environments are found to play differently


class Outcome(Ending, _OutcomeOptions):
    terminated: bool
    truncated: bool
    success: Optional[bool]
    steps_to_success: Optional[int]
    metrics: dict[str, Any]
    digest: str
    score: Optional[GameScore]


class Failure(Ending):
    cause: Cause
    blame: Blame


class Rows(TypedDict):
    """Some live rows of a batch. Every column has one entry for each of `rows`."""

    rows: list[int]
    tickets: list[int]
    episodes: list[int]
    seeds: list[int]
    seats: list[int]
    steps: list[int]
    rewards: list[float]
    observations: Any
    masks: Any
    infos: Optional[list[dict[str, Any]]]


@final
class Acted(TypedDict):
    """One action for each of `rows`, as an array or a list."""

    rows: list[int]
    actions: Any


@final
class Refused(TypedDict):
    """The agent has no action for `rows`."""

    rows: list[int]
    cause: Cause
    blame: Blame


Reply = list[Union[Acted, Refused]]


class Start(TypedDict):
    type: Literal["start"]
    job: int


class _GrantsOptions(TypedDict, total=False):
    probe: list[ProbeOrder]
    film: bool  # false once filming has killed one of the task's lanes
    fresh: bool  # true once a lane has found that used environments play differently
    check: bool  # false once the self-check may have ended one of the task's lanes
    give_back: int  # this many episodes that the lane has not started, for another lane
    lanes: int  # how many share the machine; a relay drops this field, and the next two
    least_work: Optional[float]  # in episodes, what the lane that is to get those has yet to play
    left: int  # how many of the task's unfinished episodes there are for each lane
    most_slots: int  # after a lane was killed, perhaps for lack of memory


class Grants(_GrantsOptions):
    type: Literal["grants"]
    grants: list[Grant]
    folder: Optional[str]  # the run folder


class Answer(TypedDict):
    type: Literal["answer"]
    group: int
    reply: Reply


class Synced(TypedDict):
    type: Literal["synced"]


class StopJob(TypedDict):
    type: Literal["stop"]


class Check(TypedDict):
    type: Literal["check"]
    seconds: float  # the most that it may take


class TakePicture(TypedDict):
    type: Literal["picture"]


class Clear(TypedDict):
    type: Literal["clear"]


class Exit(TypedDict):
    type: Literal["exit"]


class _ReadyOptions(TypedDict, total=False):
    any_row: bool
    row_state: bool
    team: int  # the number of seats, if the agent plays them all
    wave: int  # its size, if the simulator can only play whole waves
    metrics: list[str]  # the simulator's own
    alters_builds: bool  # as in `Traits`


class Ready(_ReadyOptions):
    type: Literal["ready"]
    batch_size: int
    slots: int
    seats: int
    facts: dict[str, Any]


class _BuiltOptions(TypedDict, total=False):
    seconds: float


class Built(_BuiltOptions):
    type: Literal["built"]


class Spaces(TypedDict):
    type: Literal["spaces"]
    observation_space: Space
    action_space: Space
    for_opponent: bool


class Ask(TypedDict):
    type: Literal["ask"]
    group: int
    alone: bool
    rows: Rows


class _ReportOptions(TypedDict, total=False):
    slots: int  # how many the lane now uses, if it chooses that itself
    headway: float  # about how many whole episodes the steps of those under way come to
    is_part: bool  # it only holds some endings of the next report, which has very many
    first_slot_bytes: int
    call_times: list[list[int]]  # the bins of `CallTimes` and their counts
    building: float  # the part of the seconds in resets that went to building environments
    time: list[float]  # seconds since the last report, for each `Activity`
    returned: list[int]  # the tickets of the episodes that it gives back
    imported: dict[str, str]  # the SHA-256 of modules that the job did not foresee, by path
    loaded: dict[str, str]  # the versions of the packages that it has newly imported
    traces: list[SentTrace]  # of the attempts that a `ProbeOrder` named
    spans: Any  # for a trace: an array with rows of activity, start and end


class Report(_ReportOptions):
    type: Literal["report"]
    outcomes: list[Outcome]
    failures: list[Failure]
    sync: bool
    calls: int  # to the lane's own agent since the last report, and the live rows in them
    live_rows: int


class Notice(TypedDict):
    type: Literal["notice"]
    text: str


class InfoKeys(TypedDict):
    """Keys that `info` had, sent only with `--success-key`, in case that one never turns up."""

    type: Literal["info_keys"]
    keys: list[str]


class Broken(TypedDict):
    """The lane cannot play the job. `certain` means that another try would not help."""

    type: Literal["broken"]
    cause: Cause
    certain: bool


class Halted(TypedDict):
    """The run cannot go on, and no episode is to blame."""

    type: Literal["halt"]
    text: str


class Checked(TypedDict):
    type: Literal["checked"]


class Stopped(TypedDict):
    type: Literal["stopped"]


ToLane = Union[Start, Grants, Answer, Synced, TakePicture, Check, StopJob, Clear, Exit]
FromLane = Union[
    Ready, Built, Spaces, Ask, Report, Notice, InfoKeys, Broken, Halted, Checked, Stopped
]


def in_parts(report: Report) -> Iterator[Report]:
    """Yield the report, after as many parts as keep each within the size of a message."""
    while len(report["outcomes"]) + len(report["failures"]) > _MOST_ENDINGS:
        outcomes = report["outcomes"][:_MOST_ENDINGS]
        failures = report["failures"][: _MOST_ENDINGS - len(outcomes)]
        del report["outcomes"][: len(outcomes)], report["failures"][: len(failures)]
        yield {
            "type": "report",
            "outcomes": outcomes,
            "failures": failures,
            "sync": False,
            "calls": 0,
            "live_rows": 0,
            "is_part": True,
        }
    yield report


def cannot_repeat(why: str) -> str:
    return _CANNOT_REPEAT + why


def says_cannot_repeat(warning: str) -> bool:
    return warning.startswith(_CANNOT_REPEAT)
