"""Where the `lanewise` program starts. It imports the commands only once a lane is under way."""

from __future__ import annotations

import gc
import os
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from lanewise import signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status.

    Without `argv`, it reads `sys.argv` and takes over the process's streams and signals. With
    `argv`, it prints to `sys.stdout` and `sys.stderr`, and restores whatever it changes.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Importing threadpoolctl sets this, and lanes must have one environment whether it is or not.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")
    try:
        with ExitStack() as stack:
            with signals.held():
                if argv is None:
                    _prepare_descriptors()
                    if arguments[:1] == ["run"]:
                        _start_a_lane(stack)
                if any(each.startswith("--junit") for each in arguments):
                    from lanewise.cli.junit import void_earlier

                    void_earlier(arguments)
                from lanewise.cli.commands import commands
                from lanewise.cli.terminal import Invocation

            commands.main(
                arguments, "lanewise", obj=Invocation(arguments, owns_process=argv is None)
            )
    except SystemExit as end:
        if isinstance(end.code, str):
            raise
        return end.code or 0
    except KeyboardInterrupt:  # while the commands are imported, before one handles signals
        return 128 + signal.SIGINT


def _start_a_lane(stack: ExitStack) -> None:
    gc.disable()  # until the imports are over, which make no garbage
    from lanewise.lanes.spawning import head_start
    from lanewise_lanes.system.threads import thread_variables

    if "numpy" not in sys.modules:
        # Or its threads would spin on the lane's core. `--threads` comes later.
        os.environ.update(thread_variables(1))
    stack.enter_context(head_start())


def _prepare_descriptors() -> None:
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # in place of a stream that is closed
        os.set_inheritable(spare, True)
    os.close(spare)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the usual 1,024 are too few for hundreds of lanes
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
