"""Follow a folder, and keep its page. Records are read only when a browser asks."""

from __future__ import annotations

import threading
import time
from pathlib import Path
from typing import IO, Any

from lanewise.reports.page import charts
from lanewise.reports.page.episodes import videos_in
from lanewise.reports.page.page import render, template
from lanewise.reports.page.runs import RunReader, read_subject
from lanewise.reports.watch import panel
from lanewise.reports.watch.state import State, StateReader
from lanewise.store.live import read_live, start_watching
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.episode_files import VIDEOS

_LINGER_SECONDS = 4  # after a browser's last request, the run is still asked for `.live`
_REST = 4  # times as long as a page took to make, before the next is made


class Follower:
    """What the server knows of one folder. Any thread may call its methods."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._states = StateReader(root)
        self._readers: dict[Path, RunReader] = {}
        self._video_folders: dict[tuple[Path, str], int] = {}  # numbered, by run and subfolder
        self._watching: IO[bytes] | None = None
        self._asked = 0.0
        self._html, self._version, self._due = "", 0, 0.0
        self._shown: object = None  # what the page was made from
        self._problem = ""
        self._curve: charts.Curve | None = None

    def state(self) -> State:
        """Return the folder's state. If no browser has asked for a while, let the run be."""
        with self._lock:
            if time.monotonic() - self._asked > _LINGER_SECONDS:
                self._watch(None)
            return self._states.read()

    def page(self) -> str:
        with self._lock:
            self._catch_up()
            return self._html

    def news(self) -> dict[str, Any]:
        """Return the live parts, and a version that changes whenever the rest of the page does."""
        with self._lock:
            state = self._catch_up()
            return {"version": str(self._version), "parts": self._parts(state)}

    def video(self, folder_number: int, episode: int) -> Path | None:
        """Return a video that the page links to, if it truly lies in the watched folder."""
        with self._lock:
            if folder_number >= len(self._video_folders):
                return None
            run, subfolder = list(self._video_folders)[folder_number]
        path = videos_in(run, subfolder).get(episode)
        return path if path and path.resolve().is_relative_to(self._root.resolve()) else None

    def close(self) -> None:
        self._watch(None)

    def _watch(self, folder: Path | None) -> None:
        # The file is opened anew each time, since a resumed run makes a new one.
        before, self._watching = self._watching, start_watching(folder) if folder else None
        if before is not None:
            before.close()

    def _catch_up(self) -> State:
        state, started = self._states.read(), time.monotonic()
        self._watch(state.playing)
        if started >= self._due or not state.playing:
            try:
                self._problem = ""
                self._make_page(state)
            except (InputError, OSError) as error:
                self._problem, self._readers = str(error), {}
                self._make_empty_page(state)
            self._due = time.monotonic() + _REST * (time.monotonic() - started)
        self._asked = time.monotonic()
        return state

    def _make_page(self, state: State) -> None:
        if not (folders := self._states.folders()):
            return self._make_empty_page(state)
        known = self._readers
        self._readers = {each: known.get(each) or RunReader(each) for each in folders}
        changes = [each not in known or known[each].update() for each in folders]
        subject = read_subject([str(self._root)], self._reader)
        shown = state, folders, subject.sweep, subject.best
        if any(changes) or shown != self._shown:
            self._curve = panel.settling(self._reader(state.playing)) if state.playing else None
            live = {**self._parts(state), "version": self._version + 1, "is_playing": state.playing}
            self._html = render(subject, self._address_of, live=live).html
            self._shown, self._version = shown, self._version + 1

    def _make_empty_page(self, state: State) -> None:
        if self._shown != (shown := (state, self._problem)):
            self._shown, self._version, self._curve = shown, self._version + 1, None
            live = {**self._parts(state), "version": self._version}
            self._html = template("empty.html").render(title=str(self._root), live=live)

    def _reader(self, folder: Path) -> RunReader:
        if folder not in self._readers:  # it has only just appeared
            self._readers[folder] = RunReader(folder)
        return self._readers[folder]

    def _address_of(self, run: Path, subfolder: str) -> str:
        return (
            f"{VIDEOS}/{self._video_folders.setdefault((run, subfolder), len(self._video_folders))}"
        )

    def _parts(self, state: State) -> dict[str, str]:
        if self._problem:
            return panel.parts_of(State("unreadable", self._problem), None, None, None)
        run = self._readers.get(state.playing or self._root)
        live = read_live(state.playing) if state.playing else None
        return panel.parts_of(state, run, live, self._curve)
