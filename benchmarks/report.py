"""Measure the memory that writing a report takes, and how long Chromium takes to open it.

python -m benchmarks.report [EPISODES [ROUNDS]]
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.reading import write_run

# The time from the start of navigation to the frame that shows the table of episodes.
OPENED = """window.opened = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector("#shown:not(:empty)")) {
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    }
}).observe(document, { childList: true, subtree: true }))"""


def write_report(folder: Path, runs: list[str]) -> Path:
    page, start = folder / f"{'-'.join(runs)}.html", time.monotonic()
    words = [sys.executable, "-m", "lanewise", "report", *runs, "--out", str(page)]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("lanewise report failed")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"lanewise report {' '.join(runs)}: {megabytes:.0f} MB, {time.monotonic() - start:.1f} s, "
        f"a file of {page.stat().st_size / 1e6:.2f} MB"
    )
    return page


def opening_times(pages: list[Path], rounds: int) -> list[float]:
    """Return each page's median, in milliseconds. Pages take turns, each time in a new tab."""
    from playwright.sync_api import sync_playwright

    times: dict[Path, list[float]] = {page: [] for page in pages}
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for page in pages * (rounds + 1):
            with browser.new_page() as tab:
                tab.add_init_script(OPENED)
                tab.goto(page.as_uri())
                times[page].append(tab.evaluate("window.opened"))
    return [median(each[1:]) for each in times.values()]


def main(episodes: int = 200_000, rounds: int = 9) -> None:
    sizes = {"small": episodes // 100, "large": episodes, "other": episodes}
    with tempfile.TemporaryDirectory() as name:
        for seed, (run, size) in enumerate(sizes.items()):
            write_run(Path(name, run), size, seed)
        pages = [write_report(Path(name), each) for each in (["small"], ["large"])]
        write_report(Path(name), ["large", "other"])
        small, large = opening_times(pages, rounds)
    print(f"{sizes['small']:,} episodes open in {small:.0f} ms, and {episodes:,} in {large:.0f} ms")
    print(f"That is {large / small:.2f} times as long.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
