"""Real Chromium, at a desktop's width and a phone's. Import both fixtures to use `browser`."""

import os
import shutil

import pytest

from tests.kit.needs import needs

_has_one = shutil.which("chromium") or os.environ.get("LANEWISE_ALL_EXTRAS")
needs_browser = [needs("playwright"), pytest.mark.skipif(not _has_one, reason="needs chromium")]
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 740}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@pytest.fixture(scope="session")
async def chromium():
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        found = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        )
        yield found
        await found.close()


@pytest.fixture
async def browser(chromium):
    own = Browser(chromium)
    yield own
    for page in own.pages:
        await page.close()
    assert own.trouble == []


class Browser:
    """Notes a script's error, an alert, or a request that leaves the page's own origin."""

    def __init__(self, chromium):
        self.chromium, self.pages, self.trouble = chromium, [], []

    async def open(self, where, **options):
        url = where if isinstance(where, str) else where.as_uri()
        own = ("data:", "blob:", "file:" if url.startswith("file:") else url)
        self.pages.append(page := await self.chromium.new_page(viewport=DESKTOP, **options))
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("dialog", lambda dialog: self.trouble.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(own) or self.trouble.append(sent.url))
        await page.goto(url)
        if url.startswith("file:") and options.get("java_script_enabled", True):
            await page.wait_for_selector("#shown:not(:empty)")
        return page

    async def at_each_width(self, path):
        """Yield the page, loaded anew for each width. Nothing may stick out of it."""
        page = await self.open(path)
        yield page
        assert await sticking_out(page) == []
        await page.set_viewport_size(PHONE)
        await page.goto("about:blank")
        await page.goto(path.as_uri())
        await page.wait_for_selector("#shown:not(:empty)")
        yield page
        assert await sticking_out(page) == []


def sticking_out(page):
    """The text of each figure, link and control that is shown beyond the screen's sides."""
    return page.evaluate(
        """[...document.querySelectorAll("h1, td, a, button, strong, select, input, video, img")]
        .filter((each) => each.checkVisibility())
        .filter((each) => each.getBoundingClientRect().right > innerWidth + 1)
        .map((each) => each.textContent)"""
    )


async def is_on_first_screen(page, text):
    box = await page.locator("header").get_by_text(text).first.bounding_box()
    return box["y"] + box["height"] <= page.viewport_size["height"]


def column(page, table, heading):
    """The first line of each cell under a heading, in the visible table within `table`."""
    return page.locator(f"{table}:visible").first.evaluate(
        """(found, heading) => {
            const headings = [...found.querySelectorAll("th")].map((th) => th.textContent);
            const place = headings.indexOf(heading);
            const rows = [...found.querySelectorAll("tbody tr")];
            return rows.map((row) => row.cells[place].innerText.split("\\n")[0]);
        }""",
        heading,
    )
