"""The report in a real browser. Expected figures follow from the seeds, as `darts.hits` does."""

import json
import re
import shutil
from datetime import date

import pytest
from scipy import stats

import lanewise
from tests.kit.browser import (  # noqa: F401
    browser,
    chromium,
    column,
    is_on_first_screen,
    needs_browser,
)
from tests.kit.coins import luck
from tests.kit.darts import hits
from tests.kit.needs import ROOT, ZOO, needs, needs_zoo

pytestmark = needs_browser
# ruff: noqa: F811

DARTS, SKILLED = "tests.kit.darts:Darts", "tests.kit.coins:Skilled"
EPISODES, TASKS, RUNS = "#episodes table", "[data-table=tasks]", "[data-table=runs]"
HOSTILE = "</script><script>alert(1)</script> ../'x&a=#"


@pytest.fixture
def play(runtime, cli):
    def play(out, skill=0.5, env=DARTS, seeds="0-39", **settings):
        settings |= {"agent_arg": {"skill": skill}, "seeds": seeds, "out": cli.folder / out}
        return runtime.evaluate(env, SKILLED, **settings)

    return play


def report(cli, words):
    return cli.folder / cli(f"report {words}").stdout.strip()


def suite(cli, tasks):
    (path := cli.folder / "suite.toml").write_text(
        "".join(f'[[task]]\nenv = "{DARTS}"\n{each}\n' for each in tasks)
    )
    return str(path)


def rate(skill, seeds=range(40)):
    return f"{len(hits(seeds, skill)) / len(seeds):.1%}"


async def sort(page, table, heading):
    await page.locator(f"{table}:visible th").get_by_role("button", name=heading).click()


async def test_it_says_what_was_evaluated_and_how_with_or_without_scripts(cli, play, browser):
    before = date.today()
    await play("tuesday", 0.7, env_arg={"prize": 20}, max_steps=9)
    cli.folder /= "tuesday"
    async for page in browser.at_each_width(path := report(cli, ".")):
        assert await page.title() == "Lanewise: tuesday"
        for text in (f"{rate(0.7)} success", f"{SKILLED} (skill=0.7)", "0-39"):
            assert await is_on_first_screen(page, text)
        header, setup = await page.inner_text("header"), await page.inner_text("#setup")
        assert any(f"{day.day} {day:%b %Y}" in header for day in (before, date.today()))
        assert re.search(r"--env-arg\s+prize=20", setup)
        assert re.search(r"--max-steps\s+9", setup)
    paper = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(paper)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(paper) != light
    await page.emulate_media(color_scheme="light")

    page = await browser.without_scripts(path)
    interval = stats.binomtest(len(hits(range(40), 0.7)), 40).proportion_ci(method="wilson")
    assert await page.inner_text("h1") == f"{rate(0.7)} success on {DARTS}"
    assert f"{interval.low:.1%} to {interval.high:.1%}" in await page.inner_text("#scores")
    assert "Scripts are blocked" in await page.inner_text("#episodes")
    await page.context.close()


@needs("imageio_ffmpeg")
async def test_two_runs_lead_from_their_gap_to_a_pair_of_videos(cli, play, browser):
    gained = sorted(set(hits(range(99), 0.9)) - set(hits(range(99), 0.2)))[:7]
    seeds = [*gained, hits(range(99), 0.2)[0]]
    for name, skill in (("old", 0.2), ("new", 0.9)):
        await play(name, skill, seeds=",".join(map(str, seeds)), video="all")
    low, high = lanewise.compare(cli.folder / "old", cli.folder / "new").summary["tasks"][DARTS][
        "success"
    ]["ci95"]
    playing = "[...document.querySelectorAll('video')].filter((v) => v.currentTime > 0).length == 2"
    async for page in browser.at_each_width(path := report(cli, "old new")):
        assert await page.inner_text("h1") == f"new is better than old on {DARTS}"
        assert await is_on_first_screen(page, "+87.5 points")
        assert await is_on_first_screen(page, f"{low * 100:+.1f} to {high * 100:+.1f}")
        link = page.locator("#comparison td a").first
        assert (seed := int(await link.inner_text())) in gained
        await link.click()
        await page.wait_for_function(playing)
        assert await page.inner_text("#opened") == f"Seed {seed} on {DARTS}"
        assert await page.locator("dialog .tag").all_inner_texts() == ["failure", "success"]
        left, right = [await each.bounding_box() for each in await page.locator("video").all()]
        assert (left["y"] == right["y"]) == (page.viewport_size["width"] > 390)

    # The file is sent alone.
    (cli.folder / "mail").mkdir()
    page = await browser.open(shutil.copy(path, cli.folder / "mail/a.html"))
    await page.get_by_role("link", name="Play").first.click()
    assert (
        "old/videos/episode-0.mp4 is missing" in await page.locator(".missing").first.inner_text()
    )
    assert "in any folder" in await page.inner_text("dialog")
    await page.get_by_role("button", name="Copy").first.click()
    command = await page.evaluate("navigator.clipboard.readText()")
    assert command == f"lanewise replay {cli.folder / 'old'} --episode 0"
    assert "matches" in cli(command.removeprefix("lanewise ")).stdout

    assert "16 of 16 videos" in cli("report old new --embed-videos").stderr
    page = await browser.open(shutil.copy(path, cli.folder / "mail/b.html"))
    await page.get_by_role("link", name="Play").first.click()
    await page.wait_for_function(playing)

    for video in cli.folder.glob("*/videos/*.mp4"):
        video.write_bytes(bytes(200_000))
    assert "3 of 16 videos" in cli("report old new --embed-limit 1").stderr
    assert 800_000 < path.stat().st_size < 1_100_000


async def test_a_sweep_is_a_curve_over_training_with_the_best_named(cli, browser):
    skills = {1000: 0.1, 2000: 0.2, 4000: 0.4, 6000: 0.6, 8000: 0.7, 10000: 0.95, 12000: 0.8}
    for steps, skill in {**skills, 14000: "1 / 0"}.items():
        text = f"SKILL = {skill}\ndef act(observation):\n    return [SKILL, SKILL]\n"
        (cli.folder / f"rl_model_{steps}_steps.py").write_text(text)
    agents = " ".join(f"--agent {each.name}:act" for each in sorted(cli.folder.glob("*.py")))
    cli(f"run --env {DARTS} {agents} --seeds 0-39 --out sweep", 2)
    async for page in browser.at_each_width(report(cli, "sweep")):
        assert re.match(r"rl_model_10000_steps\S* is the best of 7$", await page.inner_text("h1"))
        assert re.search(r"14000.* could not be played.*by zero", await page.inner_text("header"))
        ranked = [int(re.search(r"\d+", each)[0]) for each in await column(page, RUNS, "Agent")]
        assert ranked == sorted(skills, key=skills.get, reverse=True)
        curve = page.locator(".curve:visible")
        dots = await curve.locator(".dot").all()
        for dot, (steps, skill) in zip(dots, skills.items(), strict=True):
            assert re.match(
                rf"rl_model_{steps}_\S* {rate(skill)}", await dot.get_attribute("title")
            )
        lefts = [(await dot.bounding_box())["x"] for dot in dots]
        assert stats.pearsonr(lefts, list(skills))[0] > 0.9999
        assert len((await curve.locator("polygon").get_attribute("points")).split()) == 14
        await curve.locator(".best").click()
        assert {*await column(page, EPISODES, "Run")} == {"rl_model_10000_steps.py_act"}
    assert len(set(await page.evaluate("data.runs.map((run) => run.colour)"))) == 7

    cli(f"run --env {DARTS} {agents} --seeds 0-39 --out picked --pick-best", 2)
    best = json.loads((cli.folder / "picked/best.json").read_text())
    page = await browser.open(report(cli, "picked"))
    assert await column(page, RUNS, "Agent") == best["ranking"]
    fresh = best["confirmation"]["tasks"][DARTS]["success"]["rate"]
    assert (await page.inner_text(".tiles")).startswith(f"On fresh seeds\n{fresh:.1%}")
    assert f"{best['episodes_played']} in all, 40 of them on fresh" in await page.inner_text(
        ".brief"
    )
    assert (await page.inner_text("#shown")).endswith(f" of {best['episodes_played']}")


async def test_a_suite_sorts_by_success_and_normalised_score(cli, play, browser):
    winds = {f"cartpole-{n}": (n * 7 % 30) / 30 for n in range(30)}
    tasks = [
        f'name = "{name}"\nenv_arg = {{ wind = {wind}, prize = {n + 1} }}\nreference = [0, {n + 1}]'
        for n, (name, wind) in enumerate(winds.items())
    ]
    await play("suite", 0.9, suite(cli, tasks), seeds="0-9")
    hardest_first = sorted(winds, key=winds.get, reverse=True)
    mean_luck = sum(map(luck, range(10))) / 10
    async for page in browser.at_each_width(report(cli, "suite")):
        assert await page.locator("nav").get_by_text("Episodes").is_visible()
        await sort(page, TASKS, "Success")
        assert await column(page, TASKS, "Success") == [
            rate(0.9 - winds[name], range(10)) for name in hardest_first
        ]
        assert await page.locator(f"{TASKS}:visible .bad").first.inner_text() == "0.0%"
        await sort(page, TASKS, "Normalised score")
        assert await column(page, TASKS, "Task") == hardest_first
        assert list(map(float, await column(page, TASKS, "Normalised score"))) == pytest.approx(
            [1.9 - winds[name] - mean_luck for name in hardest_first], abs=0.006
        )
        await page.locator(f"{TASKS}:visible").get_by_text("cartpole-2", exact=True).click()
        assert await column(page, EPISODES, "Task") == ["cartpole-2"] * 10
        assert (await page.locator("#filters").bounding_box())["y"] < page.viewport_size["height"]


def lengthen(folder, planned, ended):
    """Give a run many episodes, where episode k has seed k + 7 and fails if 3 divides k."""
    run = json.loads((folder / "run.json").read_text())
    run["tasks"][0]["episodes"] = planned
    (folder / "run.json").write_text(json.dumps(run))
    first = json.loads((folder / "episodes.jsonl").read_text().splitlines()[0])
    own = ({"episode": k, "seed": k + 7, "total_reward": k / 8} for k in range(ended))
    lines = (json.dumps({**first, **each, "success": each["episode"] % 3 > 0}) for each in own)
    (folder / "episodes.jsonl").write_text("".join(f"{line}\n" for line in lines))


async def test_filters_are_exact_and_kept_in_the_address(cli, browser):
    folder = shutil.copytree(ROOT / "tests/samples/run-format-1", cli.folder / "failure-12345")
    lengthen(folder, 30_000, 20_000)
    async for page in browser.at_each_width(report(cli, folder.name)):
        assert "unfinished: 20,000 of 30,000" in await page.inner_text("header")
        assert await page.evaluate("document.querySelectorAll('*').length") < 1000
        await page.get_by_label("Outcome").select_option("failure")
        assert await page.inner_text("#shown") == "1 to 20 of 6,667"
        await page.get_by_label("Episode", exact=True).fill("12345")
        assert await column(page, EPISODES, "Episode") == ["12345"]
        await page.reload()
        await page.wait_for_selector("#shown:text-is('1 to 1 of 1')")
        await page.go_back()
        await page.wait_for_selector("#shown:text-is('1 to 20 of 6,667')")
        assert await page.get_by_label("Episode", exact=True).input_value() == ""
        await page.get_by_role("button", name="Clear").click()
        await page.get_by_label("Seed", exact=True).fill("123")
        assert await column(page, EPISODES, "Episode") == ["116"]
        await page.get_by_role("button", name="Clear").click()
        for _ in range(2):
            await sort(page, EPISODES, "Reward")
        await page.get_by_role("button", name="Next").click()
        assert (await column(page, EPISODES, "Episode"))[0] == "19979"
    lengthen(folder, 10, 0)
    page = await browser.open(report(cli, folder.name))
    assert await page.inner_text("h1") == "No episodes to score"


async def test_each_fault_leads_to_its_episodes_and_names_stay_text(cli, play, browser):
    message = "<img src=x onerror=alert(2)>"
    env = suite(cli, [f'name = "{HOSTILE}"\nenv_arg = {{ broken = "{message}" }}'])
    for name, skill in (("<b>old", 0.3), ("new", 0.9)):
        await play(name, skill, env)
    causes = {f"ValueError: {message}": [3, 13, 23, 33], "KeyError: 'flight'": [7, 27]}
    async for page in browser.at_each_width(report(cli, "<b>old new")):
        assert await page.inner_text("h1") == f"new is better than <b>old on {HOSTILE}"
        assert await page.locator("#faults .message").all_inner_texts() == list(causes)
        for place, (cause, episodes) in enumerate(causes.items()):
            await page.locator("#faults .count").nth(place).click()
            assert await column(page, EPISODES, "Episode") == list(map(str, episodes * 2))
            assert {*await page.locator("#episodes .cause").all_inner_texts()} == {cause}
        await page.get_by_role("button", name="Clear").click()
        look = "(tag) => getComputedStyle(tag).color"
        tags = [page.locator(f".tag.{each}").first for each in ("success", "failure", "error")]
        assert len({await tag.evaluate(look) for tag in tags}) == 3
        await page.locator("#episodes td a").nth(3).click()
        assert await page.inner_text("#opened") == f"Seed 3 on {HOSTILE}"
    command = await page.locator("dialog code").first.inner_text()
    assert "fault matches" in cli(command.removeprefix("lanewise "), 1).stdout


async def test_the_histogram_has_the_errors_that_the_score_has(cli, play, browser):
    result = await play("scored", env_arg={"broken": "snapped"}, on_error="score")
    page = await browser.open(report(cli, "scored"))
    bars = await page.locator(".bars i[title]").evaluate_all("all => all.map((bar) => bar.title)")
    counts = [int(each.split()[0]) for each in bars]
    assert (counts[0], sum(counts)) == (sum(bool(each.fault) for each in result.episodes), 40)


async def test_one_episode_gets_plain_words_and_round_ticks(cli, runtime, browser):
    await runtime.evaluate("CartPole-v1", "random", episodes=1, out=cli.folder / "one")
    async for page in browser.at_each_width(report(cli, "one")):
        assert "No interval: too few" in await page.inner_text("header")
        assert not re.search(r"interval\s+-|None|nan", await page.inner_text("main"))
        ticks = await page.locator(".ticks span").all_text_contents()
        assert ticks
        assert all(float(tick) * 2 % 1 == 0 for tick in ticks)


async def test_conditions_are_curves_and_heat_maps_of_any_metric(cli, play, browser):
    winds = [0, 0.2, 0.4]
    for name, skill in (("old", 0.6), ("new", 0.9)):
        await play(name, skill, vary={"env_arg.wind": winds}, metrics=["miss"])
    async for page in browser.at_each_width(report(cli, "old new")):

        async def values(page=page):
            dots = await page.locator(".curve:visible .dot").all()
            return [(await dot.get_attribute("title")).split()[1] for dot in dots]

        skills = [skill - wind for skill in (0.6, 0.9) for wind in winds]
        assert await values() == list(map(rate, skills))
        assert await page.locator(".curve:visible polygon").count() == 2
        await page.locator(".choice").get_by_text("miss").click()
        assert await page.locator(f"{TASKS}:visible").get_by_text("by success").count() == 3
        misses = [[max(luck(seed) - skill, 0) for seed in range(40)] for skill in skills]
        means = [sum(each) / 40 for each in misses]
        assert list(map(float, await values())) == pytest.approx(means, rel=0.01)
        shown = list(map(float, await column(page, EPISODES, "miss")))
        assert shown == pytest.approx(misses[0][:20], rel=0.01)

    await play("grid", 0.9, vary={"env_arg.wind": winds, "env_arg.distance": [0, 0.3]})
    async for page in browser.at_each_width(report(cli, "grid")):
        cells = page.locator(".heat:visible td a")
        assert await cells.all_inner_texts() == [rate(0.9 - w - d) for w in winds for d in (0, 0.3)]
        await cells.nth(3).click()
        (task,) = {*await column(page, EPISODES, "Task")}
        assert task == f"{DARTS}[env_arg.wind=0.2,env_arg.distance=0.3]"


async def test_games_early_stops_and_methods_have_their_own_answers(cli, play, runtime, browser):
    games = await runtime.evaluate(
        "tests.kit.games:Nim", "random", episodes=20, out=cli.folder / "nim"
    )
    results = [(each.game["moved_first"], each.game["result"]) for each in games.episodes]
    wins = [results.count((is_first, "win")) for is_first in (True, False)]
    async for page in browser.at_each_width(report(cli, "nim")):
        assert f"{sum(wins) / len(results):.1%} of games won" in await page.inner_text("h1")
        assert await column(page, "[data-table=games]", "Won") == list(map(str, wins))
        await page.get_by_label("Outcome").select_option("win")
        assert await column(page, EPISODES, "Outcome") == ["win"] * sum(wins)

    played = len((await play("early", seeds="0-999", until_width=0.4)).episodes)
    async for page in browser.at_each_width(report(cli, "early")):
        assert await is_on_first_screen(page, f"Stopped after {played}")
        assert "unfinished" not in await page.inner_text("header")
        assert (await page.inner_text("#shown")).endswith(f" of {played}")

    for method, skill in (("a", 0.2), ("b", 0.7)):
        for seed in range(4):
            await play(f"{method}/seed-{seed}", skill + seed / 20)
    async for page in browser.at_each_width(report(cli, "a b")):
        assert await page.inner_text("h1") == "b is better than a"
        for skill in (0.2, 0.7):
            own = [len(hits(range(40), skill + seed / 20)) / 40 for seed in range(4)]
            assert await is_on_first_screen(page, f"{sum(own) / len(own):.1%}")


@needs_zoo
@needs("stable_baselines3", "imageio_ffmpeg", "pygame")
async def test_the_tutorial_ends_in_a_report_whose_videos_play(cli, browser):
    (cli.folder / "rl-trained-agents").symlink_to(ZOO)
    of_the_zoo, _ = (ROOT / "docs/tutorial.md").read_text().split("## From a folder of logs")
    commands = re.findall(r"(?m)^\$ (lanewise .*)", of_the_zoo.replace("\\\n", ""))
    printed = [cli(command.removeprefix("lanewise ")).stdout for command in commands]
    assert any("runs/dqn is better than runs/ppo" in each for each in printed)
    page = await browser.open(cli.folder / "report.html")
    await page.get_by_role("link", name="Play", exact=True).first.click()
    await page.wait_for_function("document.querySelector('video').currentTime > 0")
