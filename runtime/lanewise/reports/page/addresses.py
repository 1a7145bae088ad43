"""Links within the page. The address holds all that the reader has chosen; `page.js` reads it."""

from __future__ import annotations

from urllib.parse import urlencode


def link(**chosen: object) -> str:
    """Return a link to the episodes with this `run`, `task`, `outcome` or `fault`."""
    return "#" + urlencode(chosen, errors="replace")


def link_to_episode(run: str, task: str, episode: int) -> str:
    """Return a link that opens one episode, beside those of other runs that have its seed."""
    return link(open=episode, of=run, on=task)
