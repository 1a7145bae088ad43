"""How our JSON files become typed values, and those of `run.json`, as docs/run-folder.md has them.

Every layer may import this module, which imports nothing of ours.
"""

# Annotations are not postponed here: msgspec would compile each of them as a run starts.
import json
from datetime import datetime, timezone
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec
from msgspec import Meta, field
from msgspec.structs import asdict

FORMAT = 2

Positive = Annotated[int, Meta(gt=0)]


class Stored(msgspec.Struct, kw_only=True):
    """A JSON object in one of our files. It keeps the fields that we do not know, to write back."""

    unknown: dict[str, Any] = field(default_factory=dict, name="unknown fields")

    ONLY_IF_SET: ClassVar[tuple[str, ...]] = ()


class Stop(Stored):
    """Where and why a task stopped early."""

    at: Positive
    reason: str
    ci95: list[float]
    differences: list[str] = []
    gap: list[float] = []  # the interval of its mean less that of the run of --against

    ONLY_IF_SET = ("differences", "gap")


class FollowedRecipe(Stored):
    """The recipe that a checkpoint's own files gave."""

    source: Any
    env: Any = None
    settings: dict[str, Any] = {}
    notes: list[Any] = []


class Training(Stored):
    """The training that saved a checkpoint, as far as its plug-in can tell."""

    id: Any = None
    seed: Any = None
    steps: Any = None


class Origin(Stored):
    """What the fields of the user's pattern, such as `{method}`, say of a checkpoint."""

    method: str | None = None
    env: str | None = None
    run: int | str | None = None
    step: Annotated[int, Meta(ge=0, le=10**18)] | None = None

    @property
    def is_of_a_method(self) -> bool:
        """Whether it says more than a step, so that its sweep is about methods."""
        return any(each is not None for each in (self.method, self.env, self.run))


class TrainingReward(Stored):
    """The last rewards of a checkpoint's training."""

    episodes: int
    mean: float
    lower_quartile: float
    lowest: float


class Entry(Stored):
    """One task of a run. Where a value is `Any`, it is as `names.stored` gives it."""

    name: str
    episodes: Positive
    env: Any = None
    agent: Any = None
    agent_id: str | None = None
    opponent_id: str | None = None

    # The settings of the experiment. A new one needs a field here, whose default means "off".
    agent_arg: dict[str, Any] | None = None
    device: str | None = None  # None is the CPU
    batch_size: int = 0  # until a lane has said
    threads: Positive = 1
    seed: int | None = None
    seeds: str | None = None
    env_arg: dict[str, Any] | None = None
    env_var: dict[str, str] | None = None
    wrapper: list[Any] = []
    adapter: Any = None
    info: list[str] = []
    metrics: list[str] = []
    fresh_env: bool | None = None
    wave: Positive | None = None
    any_row: bool | None = None
    max_steps: int | None = None
    execute: int | None = None
    options: list[Any] = []
    reset: Any = None
    success_key: str | None = None
    success_reward: float | None = None
    success_at: str | None = None
    stop_on_success: bool | None = None
    observation_noise: float | None = None
    action_noise: float | None = None
    sticky_actions: float | None = None
    action_delay: int | None = None
    observation_delay: int | None = None
    image_shift: int | None = None
    image_blur: float | None = None
    image_brightness: float | None = None
    image_patch: float | None = None
    image_drop: float | None = None
    instruction: list[str] = []
    env_attr: dict[str, Any] | None = None
    mass_scale: float | None = None
    friction_scale: float | None = None
    gain_scale: float | None = None
    opponent: Any = None
    opponent_arg: dict[str, Any] | None = None
    sample: dict[str, str | list[Any]] = {}
    search: bool | None = None

    # Settings that are no part of the experiment.
    reference: list[float] | None = None
    require: list[str] = []
    until_width: float | None = None
    against: str | None = None
    no_worse_by: float | None = None
    decide_on: str | None = None
    lower_is_better: bool = False
    bounds: list[float] | str | None = None
    lane_python: str | None = None
    placement: str | None = None

    # Where the task comes from.
    place: tuple[int, int] | None = None
    gained: Annotated[int, Meta(ge=0)] = 0  # 1 if it came when the folder first gained tasks, ...
    suite: str | None = None
    condition: dict[str, Any] = {}
    base_task: str | None = None
    found: dict[str, Any] = {}  # the condition of a search that this run confirms
    recipe: FollowedRecipe | None = None
    implied: dict[str, Any] = {}  # settings that it is played with even if they are not given
    origin: Origin | None = None
    training: Training | None = None
    training_reward: TrainingReward | None = None

    # What its lanes found.
    seats: Positive = 1
    simulator: dict[str, Any] = {}
    versions: dict[str, str] = {}
    repeats: str = "episode"
    stop: Stop | None = None

    # The content of its code and data.
    commits: dict[str, str] = {}
    sha256: dict[str, str] = {}
    inputs: dict[str, Any] = {}
    imported: dict[str, str] = {}
    registered: dict[str, str] = {}
    packages: dict[str, str] = {}
    values: dict[str, str] = {}
    opened: dict[str, dict[str, str]] = {}
    made: dict[str, str] = {}
    unidentified: list[str] = []

    lacks: list[str] = []  # only `upgrade` sets and reads this

    ONLY_IF_SET = (
        "observation_delay", "image_shift", "image_blur", "image_brightness", "image_patch",
        "image_drop", "instruction", "env_attr", "mass_scale", "friction_scale", "gain_scale",
        "gained",
        "lane_python", "placement", "place", "suite", "condition", "base_task", "implied",
        "origin",
        "training", "training_reward", "versions", "stop", "commits", "imported", "registered",
        "packages", "values", "made", "unidentified", "lacks", "wave", "device",
        "no_worse_by", "decide_on", "lower_is_better", "bounds",
        "sample", "search", "found",
    )  # fmt: skip


class Note(Stored):
    """A change that was accepted on resuming, or seen during a run."""

    time: str
    changed: str
    before: Any = field(default=None, name="from")
    after: Any = field(default=None, name="to")

    @classmethod
    def now(cls, changed: str, before: Any, after: Any) -> "Note":
        return cls(datetime.now(timezone.utc).isoformat(timespec="seconds"), changed, before, after)


class RunFile(Stored, kw_only=True):
    """What was played, with which packages, and what is to be said about it."""

    format: Positive = FORMAT
    config_hash: str = ""
    tasks: Annotated[list[Entry], Meta(min_length=1)]
    on_error: str
    versions: dict[str, str]
    folder: str = ""
    started: str = ""
    notes: list[Note] = []
    warnings: list[str] = []
    loaded: dict[str, dict[str, str]] = {}
    unchecked_versions: dict[str, tuple[str, str]] = {}

    ONLY_IF_SET = ("loaded", "unchecked_versions")


Kind = TypeVar("Kind", bound=Stored)


def parse(content: Any, kind: type[Kind]) -> Kind:
    """Return what `json.loads` gave as a typed value. Raise ValueError, naming a bad field."""
    value = msgspec.convert(content, kind)
    _keep_unknown(value, content)
    return value


def as_json(value: Any, indent: int | None = 2) -> str:
    """Return strict JSON for a value that may hold `Stored` ones."""
    return json.dumps(value, indent=indent, allow_nan=False, default=_fields_of)


def _keep_unknown(value: Any, content: Any) -> None:
    if isinstance(value, list):
        for pair in zip(value, content, strict=True):
            _keep_unknown(*pair)
    elif isinstance(value, Stored):
        known = dict(zip(value.__struct_encode_fields__, asdict(value).values(), strict=True))
        value.unknown = {name: each for name, each in content.items() if name not in known}
        for name in known.keys() & content.keys():
            _keep_unknown(known[name], content[name])


def _fields_of(value: Stored) -> dict[str, Any]:
    own = zip(value.__struct_encode_fields__, asdict(value).values(), strict=True)
    fields = {  # a scale of 0.0 is set
        name: each
        for name, each in own
        if each or type(each) is float or name not in value.ONLY_IF_SET
    }
    del fields["unknown fields"]
    return {**fields, **value.unknown}
