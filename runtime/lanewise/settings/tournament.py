"""The settings that a tournament takes: those that treat both players of a game alike."""

from __future__ import annotations

from dataclasses import replace

from lanewise.settings import Settings
from lanewise.settings.kinds import Option, Use, options_of

_SHARED = {
    "agent_arg", "batch_size", "threads", "episodes", "seed", "seeds", "env_arg", "env_var",
    "wrapper", "recipe", "info", "metrics", "fresh_env", "max_steps", "options", "slots",
    "placement", "in_process", "lane_python", "gpus", "server_key", "mixed_versions", "ray_cpus",
    "ray_gpus", "step_timeout", "agent_timeout", "retries", "self_check", "recycle_after", "out",
    "overwrite", "resume", "record_trajectories", "video",
}  # fmt: skip
_HELP = {
    "agent_arg": "An argument for every agent's class or checkpoint.",
    "episodes": "Games for each pair, half from each seat.",
    "seeds": "Play exactly these seeds, from each seat.",
    "out": "The tournament's folder. Games that it holds are not played again.",
    "overwrite": "Discard the games in --out and start anew.",
}


def tournament_options() -> dict[str, Option]:
    return {
        name: replace(each, help=_HELP.get(name, each.help))
        for name, each in options_of(Settings).items()
        if name in _SHARED or Use.RUNTIME in each.use
    }
