"""Every setting of an evaluation and of a server."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lanewise.plan.options import (
    ANYTHING,
    KEYS,
    PAIRS,
    SECONDS,
    SWITCH,
    TEXT,
    Kind,
    is_path,
    one_of,
    option,
    path,
    several,
    whole,
)
from lanewise.plan.seeds import SeedList
from lanewise_lanes.errors import InputError
from lanewise_lanes.seeds import SEED_LIMIT, derived_seed

MOST_EPISODES = 10**9
MOST_ROWS = 65_536
DEFAULT_EPISODES = 100

_WRAPPERS = several("NAME", lambda each: isinstance(each, str) or callable(each), "wrappers")


@dataclass(frozen=True)
class AgentSettings:
    agent_arg: dict[str, Any] | None = option(None, PAIRS, "An argument for the agent's class.")
    agent_id: str | None = option(
        None, TEXT, "What identifies the agent, in place of its file's SHA-256."
    )
    batch_size: int | None = option(
        None, whole(1, MOST_ROWS), "Rows in every batch. [default: the agent's, else 16]"
    )
    threads: int = option(1, whole(1, 1024), "BLAS, OpenMP and torch threads in each process.")
    key: str | None = option(None, path("FILE"), "This side's secret key, from `lanewise keygen`.")


@dataclass(frozen=True)
class ServerSettings(AgentSettings):
    allow: tuple[Any, ...] = option(
        (), several("PATH", is_path, "paths"), "A client's public key, or a folder of them."
    )
    insecure: bool = option(False, SWITCH, "Bind beyond loopback without keys.")


@dataclass(frozen=True)
class Settings(AgentSettings):
    episodes: int | None = option(
        None, whole(1, MOST_EPISODES), f"Episodes to play. [default: {DEFAULT_EPISODES}]"
    )
    seed: int | None = option(
        None, whole(0, SEED_LIMIT - 1), "The seed that episodes' seeds derive from. [default: 0]"
    )
    seeds: SeedList | None = option(
        None, Kind(SeedList, str, "0-9,20"), "Play exactly these seeds, one episode each."
    )
    env_arg: dict[str, Any] | None = option(None, PAIRS, "An argument for the environment.")
    wrapper: tuple[Any, ...] = option(
        (), _WRAPPERS, "Wrap the environment; the first is innermost."
    )
    adapter: Any = option(None, ANYTHING, "Map observations and actions, in the lane.")
    info: tuple[str, ...] = option((), KEYS, "An info key that the agent sees.")
    metrics: tuple[str, ...] = option((), KEYS, "An info key whose last value is recorded.")
    fresh_env: bool | None = option(
        None, SWITCH, "Build an environment for each episode. [default: if known to leak state]"
    )
    max_steps: int | None = option(None, whole(1, 2**62), "Truncate episodes at this many steps.")
    execute: int | None = option(None, whole(1, 2**31), "Play the first N actions of each chunk.")
    opponent: Any = option(
        None, ANYTHING, "The agent in a game's other seats, or heuristic. [default: random]"
    )
    opponent_arg: dict[str, Any] | None = option(None, PAIRS, "An argument for the opponent.")

    lanes: int | None = option(None, whole(1, 512), "Lane processes. [default: cores / threads]")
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
    server_key: str | None = option(None, path("FILE"), "The agent server's public key.")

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
    resume: bool = option(False, SWITCH, "Resume even though a source file has changed.")
    record_trajectories: bool = option(
        False, SWITCH, "Save every observation, action and reward in the run folder."
    )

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
        if self.opponent_arg and self.opponent is None:
            raise InputError("--opponent-arg needs --opponent")
        if self.overwrite and self.resume:
            raise InputError("--overwrite and --resume exclude each other; give one")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run to resume")

    @property
    def episode_count(self) -> int:
        return len(self.seeds) * self.seats if self.seeds else self.episodes or DEFAULT_EPISODES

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
