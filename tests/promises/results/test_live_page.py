"""`lanewise watch` in a real browser, through a run's whole life."""

import re
from urllib.parse import urljoin

import lanewise
from tests.kit.browser import (  # noqa: F401
    PHONE,
    browser,
    chromium,
    column,
    needs_browser,
    sticking_out,
)
from tests.kit.oracle import answers
from tests.kit.processes import finish, read_until

pytestmark = needs_browser


async def test_it_follows_a_run_until_it_dies_and_is_resumed_and_changes_no_record(cli, browser):  # noqa: F811
    watch = cli.start("watch watched")
    address = watch.stdout.readline().strip()
    stranger = await (await browser.page.context.browser.new_context()).new_page()
    assert (await stranger.goto(urljoin(address, "/"))).status == 403
    await stranger.context.close()
    page = await browser.open(address)
    assert "There is no run in watched yet" in await page.inner_text("main")
    read_until(watch.stderr, "There is no run in watched yet")

    words = (
        "run --env tests.kit.darts:Gated --agent tests.kit.coins:Skilled --seeds 0-29 --lanes 1 "
        "--slots 1 --batch-size 1 --env-arg gates=gate --env-arg held=[10,20] --out"
    )
    run = cli.start(f"{words} watched")
    await page.wait_for_selector("#status:has-text('10 of 30 episodes')")
    await page.wait_for_selector(".picture:has-text('Episode 10 ') img")
    await page.wait_for_selector("#shown:text-is('1 to 10 of 10')")
    assert await page.inner_text("#faults .message") == "ValueError: a <b>bad</b> seed"
    assert await column(page, "#now table", "Longest episode") == ["10"]

    # What the reader has chosen and opened outlasts an update.
    await page.get_by_label("Outcome").select_option("done")
    await page.get_by_text("Traceback", exact=True).click()
    (cli.folder / "gate-10").touch()
    await page.wait_for_selector("#shown:text-is('1 to 19 of 19')")
    assert await page.locator("#faults pre").is_visible()
    await page.wait_for_selector("#now .curve polygon")
    await page.wait_for_selector(".picture:has-text('Episode 20 ') img")
    await page.set_viewport_size(PHONE)
    assert await sticking_out(page) == []

    run.kill()
    await page.wait_for_selector("#status:has-text('The run has died')")
    await page.wait_for_selector("header:has-text('unfinished: 20 of 30')")
    read_until(watch.stderr, "The run has died")
    (cli.folder / "gate-20").touch()
    cli(f"{words} watched", 1)
    await page.wait_for_selector("#status:has-text('The run has finished')")

    cli(f"{words} unwatched", 1)
    watched, unwatched = (lanewise.load(cli.folder / name) for name in ("watched", "unwatched"))
    assert answers(watched) == answers(unwatched)
    rewards = [each.total_reward for each in unwatched.episodes if not each.fault]
    assert re.search(rf"\b{sum(rewards) / 29:.2f}\b", await page.inner_text("h1"))

    watch.terminate()
    finish(watch, 143)
    await page.wait_for_selector("#status:has-text('this page is out of date')")
