"""The keyword arguments of the public calls. `python -m tools.generate` writes this file."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from lanewise.settings.layout import Layout

Path = str | os.PathLike[str]
Wrapper = str | Callable[[Any], Any]


class RunKeywords(TypedDict, total=False):
    agent_arg: Mapping[str, Any] | None
    agent_id: str | None
    device: str | None
    batch_size: int | None
    threads: int | None
    key: Path | None
    allow: Path | Sequence[Path] | None
    insecure: bool | None
    episodes: int | None
    seed: int | None
    seeds: int | str | Iterable[int] | None
    env_arg: Mapping[str, Any] | None
    env_var: Mapping[str, Path | float] | None
    wrapper: Wrapper | Sequence[Wrapper] | None
    recipe: bool | None
    adapter: Any
    info: str | Sequence[str] | None
    metrics: str | Sequence[str] | None
    fresh_env: bool | None
    wave: int | None
    any_row: bool | None
    max_steps: int | None
    execute: int | None
    options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    reset: Any
    success_key: str | None
    success_reward: float | None
    success_at: Literal["any", "last"] | None
    stop_on_success: bool | None
    observation_noise: float | None
    action_noise: float | None
    sticky_actions: float | None
    action_delay: int | None
    observation_delay: int | None
    image_shift: int | None
    image_blur: float | None
    image_brightness: float | None
    image_patch: float | None
    image_drop: float | None
    instruction: str | Sequence[str] | None
    env_attr: Mapping[str, Any] | None
    mass_scale: float | None
    friction_scale: float | None
    gain_scale: float | None
    opponent: Any
    opponent_arg: Mapping[str, Any] | None
    vary: Mapping[str, Iterable[Any]] | None
    sample: Mapping[str, str | Iterable[Any]] | None
    search: bool | None
    reference: Sequence[float] | None
    require: str | Sequence[str] | None
    until_width: float | None
    against: Path | None
    no_worse_by: float | None
    decide_on: str | None
    lower_is_better: bool | None
    bounds: Sequence[float] | Literal["none"] | None
    lanes: int | None
    slots: int | None
    placement: Literal["auto", "driver", "lane"] | None
    in_process: bool | None
    lane_python: Path | None
    gpus: int | str | Sequence[int | str] | None
    server_key: Path | None
    listen: str | None
    lease: float | None
    mixed_versions: bool | None
    ray: str | None
    ray_cpus: float | None
    ray_gpus: float | None
    step_timeout: float | None
    agent_timeout: float | None
    retries: int | None
    on_error: Literal["record", "stop", "score"] | None
    self_check: bool | None
    recycle_after: int | None
    out: Path | None
    overwrite: bool | None
    resume: bool | None
    record_trajectories: bool | None
    video: int | Literal["failures", "all"] | None
    trace: Path | None
    task: str | Sequence[str] | None


class TournamentKeywords(TypedDict, total=False):
    agent_arg: Mapping[str, Any] | None
    batch_size: int | None
    threads: int | None
    key: Path | None
    allow: Path | Sequence[Path] | None
    insecure: bool | None
    episodes: int | None
    seed: int | None
    seeds: int | str | Iterable[int] | None
    env_arg: Mapping[str, Any] | None
    env_var: Mapping[str, Path | float] | None
    wrapper: Wrapper | Sequence[Wrapper] | None
    recipe: bool | None
    info: str | Sequence[str] | None
    metrics: str | Sequence[str] | None
    fresh_env: bool | None
    max_steps: int | None
    options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    lanes: int | None
    slots: int | None
    placement: Literal["auto", "driver", "lane"] | None
    in_process: bool | None
    lane_python: Path | None
    gpus: int | str | Sequence[int | str] | None
    server_key: Path | None
    listen: str | None
    lease: float | None
    mixed_versions: bool | None
    ray: str | None
    ray_cpus: float | None
    ray_gpus: float | None
    step_timeout: float | None
    agent_timeout: float | None
    retries: int | None
    self_check: bool | None
    recycle_after: int | None
    out: Path | None
    overwrite: bool | None
    resume: bool | None
    record_trajectories: bool | None
    video: int | Literal["failures", "all"] | None


class RuntimeKeywords(TypedDict, total=False):
    key: Path | None
    allow: Path | Sequence[Path] | None
    insecure: bool | None
    listen: str | None
    lease: float | None
    ray: str | None


class ServerKeywords(TypedDict, total=False):
    agent_arg: Mapping[str, Any] | None
    agent_id: str | None
    device: str | None
    batch_size: int | None
    threads: int | None
    key: Path | None
    allow: Path | Sequence[Path] | None
    insecure: bool | None


class PoolKeywords(TypedDict, total=False):
    size: int | None
    seed: int | None
    auto_reset: bool | None
    check_masks: bool | None
    preset: Literal["train", "eval", "debug"] | None
    on_fault: Literal["raise", "truncate", "replace"] | None
    fault_reward: float | None
    layout: Layout | None
    timing: bool | None
    replay_share: float | None
    replay_folder: Path | None
    batch_size: int | None
    threads: int | None
    env_arg: Mapping[str, Any] | None
    env_var: Mapping[str, Path | float] | None
    wrapper: Wrapper | Sequence[Wrapper] | None
    info: str | Sequence[str] | None
    metrics: str | Sequence[str] | None
    fresh_env: bool | None
    max_steps: int | None
    opponent: Any
    opponent_arg: Mapping[str, Any] | None
    lanes: int | None
    in_process: bool | None
    gpus: int | str | Sequence[int | str] | None
    step_timeout: float | None


class ExplainKeywords(TypedDict, total=False):
    key: Path | None
    lane_python: Path | None
    server_key: Path | None
    step_timeout: float | None
    agent_timeout: float | None
    task: str | Sequence[str] | None
    run_code: Literal["A", "B", "both"] | None
    picture: Path | None
    secret: str | Sequence[str] | None
    agent: str | Sequence[str] | None
    env_var: Mapping[str, Path | float] | None


class VerifyKeywords(TypedDict, total=False):
    key: Path | None
    lane_python: Path | None
    server_key: Path | None
    step_timeout: float | None
    agent_timeout: float | None
    task: str | None
    sample: int | None
    secret: str | Sequence[str] | None
    agent: str | Sequence[str] | None
    env_var: Mapping[str, Path | float] | None
