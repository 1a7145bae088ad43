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
    """One tab for all tests, since a new one costs more than most of them do."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        found = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        )
        yield Browser(await found.new_page(permissions=["clipboard-read", "clipboard-write"]))
        await found.close()


@pytest.fixture
def browser(chromium):
    chromium.trouble.clear()
    yield chromium
    assert chromium.trouble == []


class Browser:
    """Notes a script's error, an alert, or a request that leaves the page's own origin."""

    def __init__(self, page):
        self.page, self.trouble, self.own = page, [], ("data:", "blob:", "file:")
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("dialog", lambda dialog: self.trouble.append(dialog.message))
        page.on("request", lambda to: to.url.startswith(self.own) or self.trouble.append(to.url))

    async def open(self, where, size=DESKTOP):
        """Load a path, or the address of a server that the test has started."""
        is_served = isinstance(where, str)
        self.own += (where,) * is_served
        await self.page.set_viewport_size(size)
        await self.page.goto(where if is_served else where.as_uri())
        await self.page.wait_for_selector("main" if is_served else "#shown:not(:empty)")
        return self.page

    async def without_scripts(self, path):
        context = await self.page.context.browser.new_context(java_script_enabled=False)
        await (page := await context.new_page()).goto(path.as_uri())
        return page

    async def at_each_width(self, path):
        """Yield the page, loaded anew for each width. Nothing may stick out of it."""
        for size in (DESKTOP, PHONE):
            yield await self.open(path, size)
            assert not (found := await sticking_out(self.page)), f"{found} at {size}"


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
