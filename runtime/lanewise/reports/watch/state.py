"""Whether a folder's run is yet to start, playing, finished or dead. No record is read for it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lanewise.store.live import is_being_written
from lanewise.store.reading import EPISODES, RUN, SUMMARY
from lanewise.store.summary import read_how_it_ran
from lanewise.store.sweeps import CONFIRMATION, Sweep, read_sweep
from lanewise_lanes.errors import InputError

_QUIET_SECONDS = 120
_RESUME = "Its records are kept, and the same command resumes it."


@dataclass(frozen=True)
class State:
    """A word for the state, a sentence on it, and the run folder that is being written."""

    name: str
    text: str
    playing: Path | None = None


class StateReader:
    """Tells the state of one run, or of a sweep's runs."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._unlocked_sizes: dict[Path, int] = {}
        self._grew_unlocked: dict[Path, float] = {}

    def folders(self) -> list[Path]:
        """Return the runs that are there now."""
        root = self._root
        with suppress(OSError):
            if (root / RUN).is_file():
                return [root]
            found = [*root.glob(f"*/{RUN}"), *root.glob(f"*/{CONFIRMATION}/{RUN}")]
            return sorted(each.parent for each in found)
        return []

    def read(self) -> State:
        root, folders = self._root, self.folders()
        sweep = self._sweep()
        if not folders and sweep.agents and sweep.failed.keys() >= sweep.agents.keys():
            return State("died", "No agent of the sweep could be played; its sweep.json says why.")
        if not folders:
            return State("waiting", f"There is no run in {root} yet. Waiting for one to start.")

        def the_run(folder: Path) -> str:
            return "The run" if folder == root else f"The run of {folder.relative_to(root)}"

        # A run writes its summary before it lets go of its lock, so the lock is tested first.
        if playing := next(filter(self._is_playing, folders), None):
            return State("playing", f"{the_run(playing)} is playing.", playing)
        if folders != [root] and is_being_written(root):
            return State("waiting", "The sweep is loading its next agent.")
        for folder in folders:
            if not (summary := read_how_it_ran(folder / SUMMARY)):
                if is_being_written(folder):  # it has just been resumed
                    return self.read()
                return State("died", f"{the_run(folder)} has died, or was killed. {_RESUME}")
            if summary.partial:
                return State("stopped", f"{the_run(folder)} was stopped before its end. {_RESUME}")
        if folders == [root]:
            return State("finished", "The run has finished.")
        left = sweep.agents.keys() - sweep.failed.keys() - {each.name for each in folders}
        if left:
            text = f"The sweep has ended, with {len(left):,} of its agents still to play."
            return State("stopped", f"{text} {_RESUME}")
        return State("finished", "The sweep has finished.")

    def _is_playing(self, folder: Path) -> bool:
        """Go by the lock or, where machines do not share their locks, by the records' growth."""
        if is_being_written(folder) or (folder / SUMMARY).exists():
            self._unlocked_sizes.pop(folder, None)
            self._grew_unlocked.pop(folder, None)
            return is_being_written(folder)
        with suppress(OSError):
            size = (folder / EPISODES).stat().st_size
            if size > self._unlocked_sizes.get(folder, size):
                self._grew_unlocked[folder] = time.monotonic()
            self._unlocked_sizes[folder] = size
        grew = self._grew_unlocked.get(folder)
        return grew is not None and time.monotonic() - grew < _QUIET_SECONDS

    def _sweep(self) -> Sweep:
        with suppress(InputError):  # the page says what is wrong with the file
            return read_sweep(self._root)
        return Sweep()
