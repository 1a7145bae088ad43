import json
import os
import re
import shutil

import pytest

import lanewise
from tests.kit.needs import ROOT, ZOO, needs, needs_zoo

has_browser = shutil.which("chromium") or os.environ.get("LANEWISE_ALL_EXTRAS")
pytestmark = [needs("playwright"), pytest.mark.skipif(not has_browser, reason="needs chromium")]

NAME = "</script><script>alert(1)</script> ../'x"
SUITE = f"""
agent = "tests.kit.coins:Skilled"
seeds = "0-59"
[[task]]
name = "{NAME}"
env = "tests.kit.coins:Coin"
env_arg = {{ bad = 7, message = "<img src=x onerror=alert(2)>" }}
"""


@pytest.fixture
async def page():
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        )
        page, trouble = await browser.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or trouble.append(request.url)
            ),
        )
        yield page
        await browser.close()
    assert trouble == []


def cells(page, column):
    return page.locator(f"#episodes tbody td:nth-child({column})").all_inner_texts()


async def test_the_verdict_comes_first_and_the_table_sorts_filters_and_replays(cli, page):
    (cli.folder / "s.toml").write_text(SUITE)
    cli("run s.toml --out old", 1)
    cli("run s.toml --out new --agent-arg skill=0.9", 1)
    cli("report old new")
    await page.goto((cli.folder / "report.html").as_uri())
    assert await page.locator("p").first.inner_text() == f"new is better than old on {NAME}."
    assert "<img src=x" in await page.locator("#faults summary").first.inner_text()
    for _ in range(2):
        await page.get_by_role("button", name="Reward").click()
    rewards = [
        r.total_reward or 0
        for name in ("old", "new")
        for r in lanewise.load(cli.folder / name).episodes
    ]
    assert list(map(float, await cells(page, 6))) == pytest.approx(
        sorted(rewards)[:-21:-1], rel=1e-5
    )
    await page.get_by_label("Filter episodes").fill("new step_error")
    (command,) = await cells(page, 9)
    assert "fault matches" in cli(command.removeprefix("lanewise "), 1).stdout
    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_an_unfinished_run_of_100_000_episodes_keeps_the_document_small(cli, page):
    folder = shutil.copytree(ROOT / "tests/samples/run-format-1", cli.folder / "r")
    (folder / "run.json").write_text(
        (folder / "run.json").read_text().replace('"episodes": 4', '"episodes": 200000')
    )
    record = json.loads((folder / "episodes.jsonl").read_text().splitlines()[0])
    lines = (
        json.dumps({**record, "episode": k, "seed": k, "total_reward": k / 7})
        for k in range(100_000)
    )
    (folder / "episodes.jsonl").write_text("\n".join(lines))
    cli("report r")
    await page.goto((folder / "report.html").as_uri())
    assert "unfinished: 100,000 of 200,000" in await page.locator("header").inner_text()
    for _ in range(2):
        await page.get_by_role("button", name="Seed").click()
    await page.get_by_role("button", name="Next").click()
    assert (await cells(page, 4))[0] == "99979"
    assert await page.evaluate("document.querySelectorAll('*').length") < 1000
    (folder / "episodes.jsonl").write_text("")
    cli("report r")
    await page.reload()
    assert "No episodes" in await page.locator("header").inner_text()


@needs_zoo
@needs("stable_baselines3", "imageio_ffmpeg", "pygame")
async def test_the_tutorial_ends_in_a_report_whose_videos_play(cli, page):
    (cli.folder / "rl-trained-agents").symlink_to(ZOO)
    commands = re.findall(
        r"(?m)^\$ (lanewise .*)", (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "")
    )
    printed = [cli(command.removeprefix("lanewise ")).stdout for command in commands]
    assert any("runs/dqn is better than runs/ppo" in each for each in printed)
    await page.goto((cli.folder / "report.html").as_uri())
    await page.get_by_role("button", name="Play", exact=True).first.click()
    await page.wait_for_function("document.querySelector('video').currentTime > 0")
