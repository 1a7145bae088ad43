"""Every setting of an evaluation, a server and a remote lane."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lanewise.settings import gates
from lanewise.settings.kinds import (
    ADDRESS,
    ANYTHING,
    DEVICES,
    KEYS,
    PAIRS,
    SCORES,
    SECONDS,
    SWITCH,
    TEXT,
    VARIABLES,
    VIDEO,
    Kind,
    is_path,
    number,
    one_of,
    option,
    path,
    several,
    whole,
)
from lanewise.settings.seeds import SeedList
from lanewise_lanes.errors import InputError
from lanewise_lanes.rules import SuccessRule
from lanewise_lanes.seeds import SEED_LIMIT, derived_seed

MOST_EPISODES = 10**9
MOST_ROWS = 65_536
MOST_LANES = 512
DEFAULT_EPISODES = 100
REMOTE_SETTINGS = ("listen", "allow", "insecure", "lease", "ray")  # fixed when a Runtime opens
RUNTIME_SETTINGS = ("lanes", "key", *REMOTE_SETTINGS)

# Each names code, or is handed to code that may take it for a name. A remote lane takes none of
# them from its driver.
LANES_OWN_SETTINGS = (
    "env_arg", "env_var", "wrapper", "adapter", "reset", "fresh_env",
    "agent_arg", "opponent", "opponent_arg", "lane_python", "gpus",
)  # fmt: skip

_WRAPPERS = several("NAME", lambda each: isinstance(each, str) or callable(each), "wrappers")
_OPTIONS = replace(
    several("JSON", lambda each: isinstance(each, Mapping), "tables"), typed_as=tuple
)


@dataclass(frozen=True)
class AgentSettings:
    agent_arg: dict[str, Any] | None = option(
        None, PAIRS, "An argument for the agent's class.", "agent"
    )
    agent_id: str | None = option(
        None, TEXT, "What identifies the agent, in place of its file's SHA-256."
    )
    batch_size: int | None = option(
        None, whole(1, MOST_ROWS), "Rows in every batch. [default: the agent's, else 16]", "task"
    )
    threads: int = option(
        1, whole(1, 1024), "BLAS, OpenMP and torch threads in each process.", "task"
    )
    key: str | None = option(None, path("FILE"), "This side's secret key, from `lanewise keygen`.")


@dataclass(frozen=True)
class ServerSettings(AgentSettings):
    allow: tuple[Any, ...] = option(
        (), several("PATH", is_path, "paths"), "A public key to let in, or a folder of them."
    )
    insecure: bool = option(False, SWITCH, "Bind beyond loopback without keys.")


@dataclass(frozen=True)
class JoinSettings:
    lanes: int | None = option(None, whole(1, MOST_LANES), "Lane processes. [default: cores]")
    placement: str | None = option(
        None, one_of("driver", "lane"), "With driver, the suite's agents need not exist here."
    )
    wait: float = option(600.0, SECONDS, "The longest wait for a driver.")
    key: str | None = option(None, path("FILE"), "This side's secret key, from `lanewise keygen`.")
    server_key: str | None = option(None, path("FILE"), "The driver's public key.")


@dataclass(frozen=True)
class Settings(ServerSettings):
    episodes: int | None = option(
        None, whole(1, MOST_EPISODES), f"Episodes to play. [default: {DEFAULT_EPISODES}]"
    )
    seed: int | None = option(
        None,
        whole(0, SEED_LIMIT - 1),
        "The seed that episodes' seeds derive from. [default: 0]",
        "plan",
    )
    seeds: SeedList | None = option(
        None, Kind(SeedList, str, "0-9,20"), "Play exactly these seeds, one episode each.", "plan"
    )
    env_arg: dict[str, Any] | None = option(None, PAIRS, "An argument for the environment.", "task")
    env_var: dict[str, str] | None = option(
        None, VARIABLES, "An environment variable for lanes.", "task"
    )
    wrapper: tuple[Any, ...] = option(
        (), _WRAPPERS, "Wrap the environment; the first is innermost.", "task"
    )
    adapter: Any = option(None, ANYTHING, "Map observations and actions, in the lane.", "task")
    info: tuple[str, ...] = option((), KEYS, "An info key that the agent sees.", "task")
    metrics: tuple[str, ...] = option(
        (), KEYS, "An info key whose last value is recorded.", "record"
    )
    fresh_env: bool | None = option(
        None,
        SWITCH,
        "Build an environment for each episode. [default: if known to leak state]",
        "task",
    )
    any_row: bool | None = option(
        None,
        SWITCH,
        "An episode takes any free row of a batch. [default: the agent's, else no]",
        "task",
    )
    max_steps: int | None = option(
        None, whole(1, 2**62), "Truncate episodes at this many steps.", "task"
    )
    execute: int | None = option(
        None, whole(1, 2**31), "Play the first N actions of each chunk.", "task"
    )
    options: tuple[Any, ...] = option(
        (), _OPTIONS, "Reset options. Episodes take several in turn.", "task"
    )
    reset: Any = option(
        None, ANYTHING, "A function (env, episode, seed) that starts an episode.", "task"
    )
    success_key: str | None = option(None, TEXT, "The info key that means success.", "task")
    success_reward: float | None = option(
        None, number(), "The total reward that means success.", "task"
    )
    success_at: str | None = option(
        None,
        one_of("any", "last"),
        "The step at which success counts. [default: last for a reward, else any]",
        "task",
    )
    stop_on_success: bool = option(False, SWITCH, "End an episode when it succeeds.", "task")
    opponent: Any = option(
        None,
        ANYTHING,
        "The agent in a game's other seats, or heuristic. [default: random]",
        "opponent",
    )
    opponent_arg: dict[str, Any] | None = option(
        None, PAIRS, "An argument for the opponent.", "opponent"
    )

    reference: list[float] | None = option(None, SCORES, "Scores that normalise to 0 and 1.")
    require: tuple[str, ...] = option(
        (), several("RULE", gates.is_rule, gates.WANTED), "Exit with 3 unless, say, success>=0.9."
    )
    until_width: float | None = option(
        None, number(0.001, 1), "Stop when the success interval is this narrow."
    )
    against: str | None = option(
        None, path("DIR"), "Stop when success is better or worse than there."
    )

    lanes: int | None = option(
        None, whole(0, MOST_LANES), "Lane processes. [default: cores / threads]"
    )
    slots: int | None = option(
        None,
        whole(1, 2 * MOST_ROWS),
        "Environments in each lane. [default: one batch; two in driver placement]",
    )
    placement: str | None = option(
        None,
        one_of("driver", "lane"),
        "Where the agent runs. [default: lane for built-in agents and checkpoints, else driver]",
    )
    in_process: bool = option(False, SWITCH, "Run one lane in a thread, with no timeouts.")
    lane_python: str | None = option(None, path("PATH"), "The lanes' own virtual environment.")
    gpus: tuple[str, ...] = option((), DEVICES, "Devices to deal to the lanes.")
    server_key: str | None = option(None, path("FILE"), "The agent server's public key.")

    listen: str | None = option(None, ADDRESS, "Let `lanewise lane` join at this address.")
    lease: float = option(30.0, number(2, 86_400), "Seconds of silence that lose a remote lane.")
    ray: str | None = option(None, ADDRESS, "Have this Ray cluster, or auto, place the lanes.")
    ray_cpus: float | None = option(None, number(0, 1024), "For each lane. [default: threads]")
    ray_gpus: float | None = option(None, number(0, 1024), "For each lane. It may be a fraction.")

    step_timeout: float = option(180.0, SECONDS, "The longest that a step or reset may take.")
    agent_timeout: float | None = option(
        None, SECONDS, "The longest wait for an agent or its server. [default: 10 step timeouts]"
    )
    retries: int = option(2, whole(0, 1000), "Further attempts at an episode that fails.")
    on_error: str = option(
        "record",
        one_of("record", "stop", "score"),
        "Leave errors out of the score, end the run, or score them as truncated failures.",
    )
    recycle_after: int | None = option(
        None, whole(1, MOST_EPISODES), "Replace a lane after this many episodes."
    )

    out: str | None = option(
        None, path("DIR"), "The run folder. One that holds this run is resumed."
    )
    overwrite: bool = option(False, SWITCH, "Discard the run in --out and start anew.")
    resume: bool = option(
        False, SWITCH, "Resume even though a file has changed, or something cannot be identified."
    )
    record_trajectories: bool = option(
        False, SWITCH, "Save every observation, action and reward in the run folder."
    )
    video: int | str | None = option(
        None, VIDEO, "Film the first N episodes, the failures, or all."
    )
    trace: str | None = option(None, path("FILE"), "Write a timeline that Perfetto opens.")

    seats: int = 1  # not a setting: the simulator tells it

    def __post_init__(self) -> None:
        if self.seeds is not None:
            if self.seed is not None:
                raise InputError("--seed and --seeds exclude each other; give one")
            if self.episodes not in (None, len(self.seeds)):
                raise InputError(
                    f"--episodes is {self.episodes}, but --seeds lists {len(self.seeds)}; "
                    "leave --episodes out"
                )
            if len(self.seeds) > MOST_EPISODES:
                raise InputError(f"--seeds may list {MOST_EPISODES:,} seeds at most")
        if self.options and self.reset is not None:
            raise InputError("--options and --reset exclude each other; give one")
        if self.success_key and self.success_reward is not None:
            raise InputError("--success-key and --success-reward exclude each other; give one")
        if self.stop_on_success and self.success_at == "last":
            raise InputError("--stop-on-success and --success-at last exclude each other; give one")
        self._check_lanes()
        if self.opponent_arg and self.opponent is None:
            raise InputError("--opponent-arg needs --opponent")
        if self.overwrite and self.resume:
            raise InputError("--overwrite and --resume exclude each other; give one")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run to resume")

    def _check_lanes(self) -> None:
        if self.in_process and (self.lane_python or self.env_var or self.gpus):
            raise InputError(
                "--lane-python, --env-var and --gpus need lane processes; leave --in-process out"
            )
        if sum(map(bool, (self.in_process, self.listen, self.ray))) > 1:
            raise InputError("--in-process, --listen and --ray exclude each other; give one")
        if self.lanes == 0 and not self.listen:
            raise InputError("--lanes is 0; it must be 1 or more, unless lanes join by --listen")
        if (self.allow or self.insecure) and not self.listen:
            raise InputError("--allow and --insecure need --listen")
        if (self.ray_cpus is not None or self.ray_gpus) and not self.ray:
            raise InputError("--ray-cpus and --ray-gpus need --ray")
        if self.ray and self.gpus:
            raise InputError("Ray deals the devices; give --ray-gpus in place of --gpus")

    @property
    def client_key(self) -> str | None:
        """The key for an agent's server. With `listen` and no `server_key`, it is for lanes."""
        return None if self.listen and not self.server_key else self.key

    @property
    def of_the_runtime(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RUNTIME_SETTINGS}

    @property
    def episode_count(self) -> int:
        return len(self.seeds) * self.seats if self.seeds else self.episodes or DEFAULT_EPISODES

    @property
    def success_rule(self) -> SuccessRule:
        # A running total can pass a threshold on its way down.
        by_total = self.success_reward is not None and not self.stop_on_success
        at_last = self.success_at == "last" or (self.success_at is None and by_total)
        return SuccessRule(self.success_key, self.success_reward, at_last, self.stop_on_success)

    def seed_of(self, episode: int) -> int:
        """A game plays each seed from every seat."""
        number = episode // self.seats
        return self.seeds[number] if self.seeds else derived_seed(self.seed or 0, number)

    @property
    def build_seconds(self) -> float:
        """The limit on starting a lane, loading an agent in it, or building an environment."""
        return max(10 * self.step_timeout, 30.0)

    @property
    def agent_seconds(self) -> float:
        return self.agent_timeout or (float("inf") if self.in_process else 10 * self.step_timeout)
