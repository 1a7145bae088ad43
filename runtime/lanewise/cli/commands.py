"""The list of commands. Each is imported when it is used, so that none waits for the others."""

from __future__ import annotations

import signal
from collections.abc import Callable
from importlib import import_module

import click

from lanewise import signals

_MODULES = {
    "run": "running",
    "tournament": "tournaments",
    "lane": "joining",
    "explain": "explaining",
    **dict.fromkeys(["show", "compare", "table", "report", "watch"], "reading"),
    **dict.fromkeys(["replay", "verify"], "replaying"),
    **dict.fromkeys(["serve", "keygen", "doctor"], "tools"),
}


def _added() -> dict[str, Callable[[], click.Command]]:
    """Return a function that loads each of the plug-ins' commands."""
    from lanewise_lanes.loading import entry_points as plugins

    return {each.name: each.load for each in plugins.in_group(plugins.COMMANDS)}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # while a command is imported; click would exit with 1
            ctx.exit(128 + signal.SIGINT)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_MODULES, *_added()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES and (load := _added().get(cmd_name)):
            self.add_command(load(), cmd_name)
        else:  # an unknown name loads them all, from which click suggests the nearest
            for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
                with signals.held():
                    module = import_module(f"lanewise.cli.{_MODULES[name]}")
                self.add_command(getattr(module, name))
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="lanewise", prog_name="lanewise")
def commands() -> None:
    """Evaluate reinforcement-learning and robot policies."""
