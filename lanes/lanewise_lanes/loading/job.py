"""What a lane needs to play one task. It travels in a private file, never over a socket."""

from __future__ import annotations

import pickle
from dataclasses import field, replace
from typing import Any, Callable, TypeVar

from lanewise_lanes.loading import modules
from lanewise_lanes.loading.entry_points import Plugin, installed
from lanewise_lanes.loading.inputs import Input, build_from
from lanewise_lanes.loading.isolation import own_copy
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.codec import decode
from lanewise_lanes.wire.rules import SuccessRule

T = TypeVar("T")

DEFAULT_BATCH_SIZE = 16
PICKLE_PROTOCOL = 5  # the newest that Python 3.9 reads
ANY_HORIZON = -1  # of a server that sends chunks without saying how long they are


@value_class
class EnvRecipe:
    """How to build an environment.

    `env` is a name, a factory, a Gymnasium `EnvSpec` or, in process, an instance.
    """

    env: Any
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()
    fresh: bool | None = None
    adapter: Any = None
    reset: Any = None
    options: tuple[Any, ...] = ()  # reset options, which episodes cycle through
    video: int | str | None = None
    masks: bool = True  # whether to look for them beyond `info`
    registry: tuple[Any, ...] = ()  # the `EnvSpec`s that the embedding program may have registered
    inputs: tuple[Input, ...] = ()
    batch_size: int | None = None  # the lane sets it
    max_steps: int | None = None  # the lane sets it
    wave: int | None = None  # the lane sets it
    alterations: dict[str, Any] = field(default_factory=dict)  # the lane sets it
    is_seeded: bool = False  # the lane sets it: each episode has its own global generators

    def build(self, make: Callable[..., T], /, **more: Any) -> T:
        """Call `make` with its own copy of the arguments, so that no build affects another."""
        given = {**self.arguments, **more}
        return build_from(self.inputs, given, lambda arguments: make(**own_copy(arguments)))


@value_class
class AgentRecipe:
    """How to build an agent.

    Without a `plugin`, `agent` is a built-in agent's name, the name of code, or a live object.
    """

    agent: Any
    arguments: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[Input, ...] = ()
    plugin: Plugin | None = None  # that loads it, whatever becomes of the files beside it
    path: str = ""  # what the plug-in is given


@value_class
class OpponentInDriver:
    """Marks an opponent whose actions the lane gets from the driver."""

    per_observation: bool


@value_class
class PoolRules:
    """The settings of a pool that stay fixed while it is open."""

    size: int
    seed: int | None  # None: an episode is seeded only if its reset names a seed
    auto_reset: str  # off, same_step or next_step
    check_masks: bool
    keeps_records: bool  # if not, only a fault has one
    replay_share: float
    replay_folder: str | None


@value_class
class Job:
    """One task as a lane gets it. Recipes stay pickled until the lane has set its import path."""

    task: str
    settings: dict[str, Any]  # each one that is defined with `Use.SENT`, as the user gave it
    env: EnvRecipe | bytes
    agent: bytes | None  # None: the lane asks the driver for actions
    per_observation: bool  # of the driver's agent, as is the horizon
    horizon: int | None
    batch_size: int | None
    slots: int | None
    sources: dict[str, bytes]  # the user's own modules as the run found them, by path
    inputs: tuple[Input, ...]
    import_path: list[str] | None  # None: the lane runs another Python, and keeps its own path
    folder: str
    torch_grad: bool
    opponent: bytes | OpponentInDriver | None
    subfolder: str  # for this task's trajectories and videos
    success: SuccessRule
    opponent_info: tuple[str, ...] = ()  # the keys of `info` that the opponent is shown
    any_row: bool | None = None  # None: as the lane's agent says
    row_state: bool = False  # of the agent, wherever it runs
    plugins: tuple[Plugin, ...] = field(default_factory=installed)  # so that no lane has to look
    env_key: str | None = None  # equal for the tasks of a run that can share environments
    is_trial: bool = False  # build one environment in loading, to refuse what cannot apply to it
    trace: bool = False
    pool: PoolRules | None = None
    journal: str | None = None  # where to note the files that the user's code opens
    values: modules.Values = field(default_factory=dict)  # that the script gave its modules

    def unpack(self, recipe: Any, what: str) -> Any:
        """Return the recipe, unpickled if needed, and set to build from this job's inputs."""
        if isinstance(recipe, bytes):
            with as_input_error(f"copying the {what} into a lane"), modules.importing():
                recipe = pickle.loads(recipe)
        return replace(recipe, inputs=self.inputs)


def from_frames(kind: type, frames: list[bytes], ours: dict[str, Any]) -> Any:
    return kind(**decode(list(map(bytearray, frames))), **ours)
