"""Every setting of an evaluation, a server and a remote lane, each defined once.

After changing one, run `python -m tools.generate`, which writes its keyword and its docs row.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from lanewise.settings import gates
from lanewise.settings.kinds import (
    ABOVE_ZERO,
    ADDRESS,
    ATTRIBUTES,
    BOUNDS,
    CODE,
    DEVICE,
    DEVICES,
    GRID,
    KEYS,
    MEASURE,
    PAIRS,
    PATHS,
    SAMPLE,
    SCORES,
    SECONDS,
    SWITCH,
    TABLES,
    TEXT,
    VARIABLES,
    VIDEO,
    WORDINGS,
    WRAPPERS,
    Kind,
    Use,
    amount,
    flag,
    number,
    one_of,
    option,
    options_of,
    path,
    several,
    whole,
)
from lanewise.settings.seeds import SeedList
from lanewise_lanes.batch.seeds import SEED_LIMIT, derived_seed
from lanewise_lanes.errors import InputError
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.conditions import NEUTRAL
from lanewise_lanes.wire.rules import SuccessRule

MOST_EPISODES = 10**9
MOST_ROWS = 65_536
MOST_LANES = 512
DEFAULT_EPISODES = 100

_OF_THE_RUNTIME = Use.RUNTIME | Use.WHOLE_RUN
_OWN_AND_POOL = Use.LANES_OWN | Use.POOL
_SENT_AND_POOL = Use.SENT | Use.POOL


@value_class
class ServerSettings:
    """The settings of `serve`. An evaluation has them too."""

    agent_arg: dict[str, Any] | None = option(
        None, PAIRS, "An argument for the agent's class or checkpoint.", Use.LANES_OWN, "agent"
    )
    agent_id: str | None = option(
        None, TEXT, "What identifies the agent, in place of its code and files."
    )
    device: str | None = option(
        None,
        DEVICE,
        "Where a checkpoint's network runs.",
        Use.LANES_OWN,
        "agent",
        otherwise="a GPU if there is one",
    )
    batch_size: int | None = option(
        None,
        whole(1, MOST_ROWS),
        "Rows in every batch.",
        _SENT_AND_POOL,
        "task",
        otherwise="the agent's, else the wave's, else 16",
    )
    threads: int = option(
        1,
        whole(1, 1024),
        "BLAS, OpenMP and torch threads in each process.",
        _SENT_AND_POOL | Use.WHOLE_RUN,
        "task",
    )
    key: str | None = option(
        None,
        path("FILE"),
        "This side's secret key, from `lanewise keygen`.",
        Use.RUNTIME | Use.REPLAY,
    )
    allow: tuple[Any, ...] = option(
        (), PATHS, "A public key to let in, or a folder of them.", _OF_THE_RUNTIME
    )
    insecure: bool = option(False, SWITCH, "Bind beyond loopback without keys.", _OF_THE_RUNTIME)


@value_class
class JoinSettings:
    """The settings of `lanewise lane`, besides those of the task that it offers."""

    lanes: int | None = option(None, whole(1, MOST_LANES), "Lane processes.", otherwise="cores")
    placement: str | None = option(
        None, one_of("driver", "lane"), "With driver, the suite's agents need not exist here."
    )
    wait: float = option(600.0, SECONDS, "The longest wait for a driver.")
    key: str | None = option(None, path("FILE"), "This side's secret key, from `lanewise keygen`.")
    server_key: str | None = option(None, path("FILE"), "The driver's public key.")


@value_class
class Settings(ServerSettings):
    """The settings of one task of an evaluation."""

    episodes: int | None = option(
        None, whole(1, MOST_EPISODES), "Episodes to play.", otherwise=str(DEFAULT_EPISODES)
    )
    seed: int | None = option(
        None,
        whole(0, SEED_LIMIT - 1),
        "The seed that episodes' seeds derive from.",
        identifies="plan",
        otherwise="0",
    )
    seeds: SeedList | None = option(
        None,
        Kind(SeedList.of, "int | str | Iterable[int]", str, "0-9,20"),
        "Play exactly these seeds, one episode each.",
        identifies="plan",
    )
    env_arg: dict[str, Any] | None = option(
        None, PAIRS, "An argument for the environment.", _OWN_AND_POOL, "task"
    )
    env_var: dict[str, str] | None = option(
        None, VARIABLES, "An environment variable for the lanes.", _OWN_AND_POOL, "task"
    )
    wrapper: tuple[Any, ...] = option(
        (), WRAPPERS, "Wrap the environment; the first is innermost.", _OWN_AND_POOL, "task"
    )
    recipe: bool | None = option(
        None,
        SWITCH,
        "Follow what the checkpoint's own files say about how to run it.",
        Use.LANES_OWN,
        otherwise="yes, unless you give wrappers or a factory",
    )
    adapter: Any = option(
        None, CODE, "Map observations and actions, in the lane.", Use.LANES_OWN, "task"
    )
    info: tuple[str, ...] = option(
        (), KEYS, "An info key that the agent sees.", _SENT_AND_POOL, "task"
    )
    metrics: tuple[str, ...] = option(
        (),
        KEYS,
        "An info key to record: its last value, or KEY:sum, :mean, :max or :min.",
        _SENT_AND_POOL,
        "record",
    )
    fresh_env: bool | None = option(
        None,
        SWITCH,
        "Build an environment for each episode.",
        _OWN_AND_POOL,
        "task",
        otherwise="if a used one plays differently",
    )
    wave: int | None = option(
        None,
        whole(1, MOST_ROWS),
        "Episodes that start together, in a simulator whose slots cannot be seeded apart.",
        Use.SENT,
        "task",
        otherwise="the batch size",
    )
    any_row: bool | None = option(
        None,
        SWITCH,
        "An episode takes any free row of a batch.",
        Use.SENT,
        "task",
        otherwise="the agent's, else no",
    )
    max_steps: int | None = option(
        None,
        whole(1, 2**62),
        "Truncate episodes at this step, in place of Gymnasium's limit.",
        _SENT_AND_POOL,
        "task",
    )
    execute: int | None = option(
        None, whole(1, 2**31), "Play the first N actions of each chunk.", Use.SENT, "task", "all"
    )
    options: tuple[Any, ...] = option(
        (), TABLES, "Reset options. Episodes take several in turn.", Use.SENT, "task"
    )
    reset: Any = option(
        None, CODE, "A function (env, episode, seed) that starts an episode.", Use.LANES_OWN, "task"
    )
    success_key: str | None = option(
        None, TEXT, "The info key that means success.", Use.SENT, "task"
    )
    success_reward: float | None = option(
        None, number(), "The total reward that means success.", Use.SENT, "task"
    )
    success_at: str | None = option(
        None,
        one_of("any", "last"),
        "The step at which success counts.",
        Use.SENT,
        "task",
        otherwise="last for a reward, else any",
    )
    stop_on_success: bool = option(
        False, SWITCH, "End an episode when it succeeds.", Use.SENT, "task"
    )
    observation_noise: float | None = option(
        None, amount("SD"), "Add normal noise to the observations' floats.", Use.SENT, "task"
    )
    action_noise: float | None = option(
        None, amount("SD"), "Add normal noise to the actions' floats.", Use.SENT, "task"
    )
    sticky_actions: float | None = option(
        None, amount("P", 1), "The chance that a step repeats the last action.", Use.SENT, "task"
    )
    action_delay: int | None = option(
        None, whole(0, 10_000), "Play each action this many steps late.", Use.SENT, "task"
    )
    observation_delay: int | None = option(
        None, whole(0, 1000), "Show each observation this many steps late.", Use.SENT, "task"
    )
    image_shift: int | None = option(
        None, whole(0, 10_000), "Move images by this many pixels.", Use.SENT, "task"
    )
    image_blur: float | None = option(
        None, amount("SD", 100), "Blur images by a Gaussian of SD pixels.", Use.SENT, "task"
    )
    image_brightness: float | None = option(
        None, number(-1, 1), "Add this share of white to images, from -1 to 1.", Use.SENT, "task"
    )
    image_patch: float | None = option(
        None, amount("SHARE", 1), "Cover this share of each image in black.", Use.SENT, "task"
    )
    image_drop: float | None = option(
        None, amount("P", 1), "The chance that a step shows the last images.", Use.SENT, "task"
    )
    instruction: tuple[str, ...] = option(
        (), WORDINGS, "Another wording of the instruction. Episodes draw one.", Use.SENT, "task"
    )
    env_attr: dict[str, Any] | None = option(
        None, ATTRIBUTES, "An attribute of the environment, as it is built.", Use.LANES_OWN, "task"
    )
    mass_scale: float | None = option(
        None, number(0.001, 1000), "Multiply the masses of a physics model.", Use.SENT, "task"
    )
    friction_scale: float | None = option(
        None, amount("X", 1000), "Multiply the friction of its contacts.", Use.SENT, "task"
    )
    gain_scale: float | None = option(
        None, amount("X", 1000), "Multiply the gains of its actuators.", Use.SENT, "task"
    )
    opponent: Any = option(
        None,
        CODE,
        "The agent in a game's other seats, or heuristic, or self.",
        _OWN_AND_POOL,
        "opponent",
        otherwise="random",
    )
    opponent_arg: dict[str, Any] | None = option(
        None, PAIRS, "An argument for the opponent.", _OWN_AND_POOL, "opponent"
    )

    # The plan makes a task of each condition, so no task's own settings have it.
    vary: dict[str, list[Any]] | None = option(
        None, GRID, "Play a task for each value of a setting, on the same seeds.", Use.LANES_OWN
    )
    sample: dict[str, Any] | None = option(
        None,
        SAMPLE,
        "Draw a setting for each episode, from a range (add :log or :int) or from a list V1,V2.",
        Use.LANES_OWN,
        "task",
    )
    search: bool = option(
        False,
        SWITCH,
        "Spend the episodes on finding the mildest sampled conditions that fail.",
        Use.WHOLE_RUN,
        "task",
    )
    reference: list[float] | None = option(
        None, SCORES, "The scores that normalise to 0 and 1.", Use.NOTED
    )
    require: tuple[str, ...] = option(
        (),
        several("str", "RULE", gates.is_rule, gates.WANTED),
        "Exit with 3 unless a rule such as success>=0.9 holds.",
        Use.NOTED,
    )
    until_width: float | None = option(
        None, ABOVE_ZERO, "Stop when the mean's interval is this narrow.", Use.NOTED
    )
    against: str | None = option(
        None, path("DIR"), "Stop when the mean is better or worse than in that run.", Use.NOTED
    )
    no_worse_by: float | None = option(
        None,
        ABOVE_ZERO,
        "With --against, exit with 3 unless it is shown to be no worse by more than this.",
        Use.NOTED,
    )
    decide_on: str | None = option(
        None,
        MEASURE,
        "What to stop by: success, total_reward or metrics.KEY.",
        Use.NOTED,
        otherwise="success",
    )
    lower_is_better: bool = option(
        False, SWITCH, "Take less of --decide-on as better, as for a cost.", Use.NOTED
    )
    bounds: list[float] | str | None = option(
        None,
        BOUNDS,
        "The values of --decide-on that an episode can have.",
        Use.NOTED,
        otherwise="--reference for the reward, else none",
    )

    lanes: int | None = option(
        None,
        whole(0, MOST_LANES),
        "Lane processes.",
        _OF_THE_RUNTIME | Use.POOL,
        otherwise="cores / threads",
    )
    slots: int | None = option(
        None,
        whole(1, 2 * MOST_ROWS),
        "Environments in each lane.",
        Use.SENT,
        otherwise="by measured time and memory",
    )
    placement: str | None = option(
        None,
        one_of("auto", "driver", "lane"),
        "Where the agent runs. With auto, lanes get copies of a small one that is named by text.",
        otherwise="auto",
    )
    in_process: bool = option(
        False, SWITCH, "Run one lane in a thread, with no timeouts.", Use.WHOLE_RUN | Use.POOL
    )
    lane_python: str | None = option(
        None, path("PATH"), "The lanes' own virtual environment.", Use.LANES_OWN | Use.REPLAY
    )
    gpus: tuple[str, ...] = option((), DEVICES, "Devices to deal to the lanes.", _OWN_AND_POOL)
    server_key: str | None = option(
        None, path("FILE"), "The agent server's public key.", Use.REPLAY
    )

    listen: str | None = option(
        None, ADDRESS, "Let `lanewise lane` join at this address.", _OF_THE_RUNTIME
    )
    lease: float = option(
        30.0, number(2, 86_400), "Seconds of silence that lose a remote lane.", _OF_THE_RUNTIME
    )
    mixed_versions: bool = option(
        False, SWITCH, "Use remote lanes whose libraries have other versions.", Use.WHOLE_RUN
    )
    ray: str | None = option(
        None, ADDRESS, "Have this Ray cluster, or auto, place the lanes.", _OF_THE_RUNTIME
    )
    ray_cpus: float | None = option(
        None, number(0, 1024), "CPUs for each Ray lane.", otherwise="threads"
    )
    ray_gpus: float | None = option(
        None, number(0, 1024), "GPUs for each Ray lane; it may be a fraction.", otherwise="0"
    )

    step_timeout: float = option(
        180.0, SECONDS, "The longest that a step or reset may take.", _SENT_AND_POOL | Use.REPLAY
    )
    agent_timeout: float | None = option(
        None,
        SECONDS,
        "The longest wait for an agent or its server.",
        Use.SENT | Use.REPLAY,
        otherwise="10 step timeouts",
    )
    retries: int = option(2, whole(0, 1000), "Further attempts at an episode that fails.")
    on_error: str = option(
        "record",
        one_of("record", "stop", "score"),
        "Leave errors out of the score, end the run, or score them as failures.",
        Use.WHOLE_RUN,
    )
    self_check: bool | None = option(
        None,
        SWITCH,
        "Play a few extra steps and calls, to find state that would change the score.",
        Use.SENT,
        otherwise="if the environment and agent are quick",
    )
    recycle_after: int | None = option(
        None, whole(1, MOST_EPISODES), "Replace a lane after this many episodes."
    )

    out: str | None = option(
        None, path("DIR"), "The run folder. One that holds this run is resumed.", Use.WHOLE_RUN
    )
    overwrite: bool = option(
        False, SWITCH, "Discard the run in --out and start anew.", Use.WHOLE_RUN
    )
    resume: bool = option(
        False,
        SWITCH,
        "Resume even though a file, a library or a key has changed, or something is unidentified.",
        Use.WHOLE_RUN,
    )
    record_trajectories: bool = option(
        False, SWITCH, "Save every observation, action and reward in the run folder.", Use.SENT
    )
    video: int | str | None = option(
        None, VIDEO, "Film the first N episodes, the failures, or all.", Use.SENT
    )
    trace: str | None = option(
        None, path("FILE"), "Write a timeline that Perfetto opens.", Use.WHOLE_RUN
    )

    seats: int = 1  # not a setting: the simulator reports it

    def __post_init__(self) -> None:
        for name, neutral in NEUTRAL.items():
            if getattr(self, name) == neutral:  # which is the same experiment as leaving it out
                object.__setattr__(self, name, None)
        if self.placement == "auto":
            object.__setattr__(self, "placement", None)
        needed = gates.metrics_in(self.require, self.decide_on)
        object.__setattr__(self, "metrics", gates.metrics_to_record(self.metrics, needed))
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
        if (self.success_reward or 0) < 0 and not self.success_rule.at_last:
            raise InputError(
                "an episode starts above a negative --success-reward, so it could succeed at its "
                "first step; leave --success-at any and --stop-on-success out"
            )
        self._check_stopping()
        self._check_lanes()
        if self.search:
            self._check_search()
        if self.opponent_arg and self.opponent is None:
            raise InputError("--opponent-arg needs --opponent")
        if self.overwrite and self.resume:
            raise InputError("--overwrite and --resume exclude each other; give one")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run to resume")

    def _check_stopping(self) -> None:
        stops, by_success = self.until_width or self.against, self.decide_on in (None, "success")
        if self.decide_on and not stops:
            raise InputError("--decide-on needs --against or --until-width, to say when to stop")
        if (self.no_worse_by or self.lower_is_better) and not self.against:
            raise InputError("--no-worse-by and --lower-is-better need --against, the run to beat")
        if self.no_worse_by and self.until_width:
            raise InputError("--no-worse-by and --until-width exclude each other; give one")
        if not (stops and by_success):
            return
        other = "for another measure, add --decide-on total_reward or metrics.KEY"
        if self.bounds or self.lower_is_better:
            raise InputError(f"--bounds and --lower-is-better are not for success; {other}")
        for name in ("until_width", "no_worse_by"):
            if not 0.001 <= (value := getattr(self, name) or 1) <= 1:
                raise InputError(
                    f"{flag(name)} is {value}; it must be from 0.001 to 1 for success; {other}"
                )

    def _check_search(self) -> None:
        if not self.sample:
            raise InputError("--search needs the ranges to search in; give --sample NAME=LOW:HIGH")
        if self.require or self.until_width or self.against:
            raise InputError(
                "--search gives no score; leave --require, --until-width and --against out"
            )
        if self.listen:
            raise InputError(
                "lanes that join by --listen cannot confirm what --search finds; use --ray"
            )
        if find_spec("optuna") is None:
            raise InputError("--search needs an optimiser: pip install 'lanewise[search]'")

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
            raise InputError("Ray assigns the devices; give --ray-gpus in place of --gpus")

    @property
    def client_key(self) -> str | None:
        """The key for an agent's server, or None if `key` is only for lanes that join."""
        return None if self.listen and not self.server_key else self.key

    def values_for(self, use: Use) -> dict[str, Any]:
        """Return the values of the settings that have this use, by name."""
        return {name: getattr(self, name) for name in options_of(Settings, use)}

    @property
    def episode_count(self) -> int:
        return len(self.seeds) * self.seats if self.seeds else self.episodes or DEFAULT_EPISODES

    @property
    def plan(self) -> tuple[int, str, int]:
        """A value that is equal for two tasks if they play the same seeds."""
        return self.seed or 0, str(self.seeds), self.episode_count

    @property
    def success_rule(self) -> SuccessRule:
        # A running total can pass a threshold on its way down.
        by_total = self.success_reward is not None and not self.stop_on_success
        at_last = self.success_at == "last" or (self.success_at is None and by_total)
        return SuccessRule(self.success_key, self.success_reward, at_last, self.stop_on_success)

    def seed_of(self, episode: int) -> int:
        """Return an episode's seed. A game plays each seed from every seat."""
        number = episode // self.seats
        return self.seeds[number] if self.seeds else derived_seed(self.seed or 0, number)

    @property
    def build_seconds(self) -> float:
        """The limit on starting a lane, loading an agent in it, or building an environment."""
        return max(10 * self.step_timeout, 30.0)

    @property
    def agent_seconds(self) -> float:
        return self.agent_timeout or (float("inf") if self.in_process else 10 * self.step_timeout)
