import csv
import io
import json
import shutil
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise
from tests.kit.coins import Coin, Skilled, luck
from tests.kit.needs import ZOO, needs, needs_zoo
from tests.kit.oracle import answers

COINS = "--env tests.kit.coins:Coin --agent tests.kit.coins:Skilled --episodes 20 --in-process"
HOSTILE = """
agent = "tests.kit.coins:Skilled"
seeds = "0-3"
[[task]]
name = "=1+1|<script>"
env = "tests.kit.coins:Coin"
env_arg = { bad = 1, message = "]]>\\u0001&<b>" }
require = "success>=100%"
"""


def test_gates_decide_the_exit_status(cli):
    assert "Passed success>=0.2" in cli(f"run {COINS} --require success>=0.2").stdout
    assert (
        "Failed total_reward>=450"
        in cli(f"run {COINS} --require success>0 --require total_reward>=450", 3).stdout
    )
    unmeasured = cli("run --env CartPole-v1 --agent random --episodes 2 --require success>=0", 3)
    assert "was not measured" in unmeasured.stdout


def test_users_text_stays_text_in_every_format(cli):
    (cli.folder / "s.toml").write_text(HOSTILE)
    summary = json.loads(cli("run s.toml --out r --junit out/j.xml --json", 3).stdout)
    episodes, gate = ElementTree.parse(cli.folder / "out/j.xml").iter("testcase")
    assert (gate.get("classname"), gate[0].tag) == ("=1+1|<script>", "failure")
    assert "]]> &<b>" in episodes.find("error").get("message")
    rows = list(csv.DictReader(io.StringIO(cli("show r --format csv").stdout)))
    assert [(row["task"], row["fault.code"]) for row in rows][:2] == [
        ("'=1+1|<script>", ""),
        ("'=1+1|<script>", "step_error"),
    ]
    assert (
        float(rows[0]["total_reward"]) == lanewise.load(cli.folder / "r").episodes[0].total_reward
    )
    assert r"| =1+1\|\<script\> | 3 |" in cli("show r --format markdown").stdout
    assert json.loads(cli("show r --format json").stdout) == summary


async def test_a_failing_callback_does_not_lose_the_run(runtime, caplog):
    seen = []

    def note(record):
        seen.append(record.episode)
        raise OSError("the dashboard is down")

    result = await runtime.evaluate(Coin, Skilled(), episodes=9, on_record=note)
    assert (sorted(seen), len(result.episodes)) == (list(range(9)), 9)
    assert caplog.text.count("OSError: the dashboard is down") == 1


@needs("pandas")
async def test_to_pandas(runtime):
    result = await runtime.evaluate(
        Coin, Skilled(), seeds="0-9", env_arg={"bad": 4}, metrics="success"
    )
    frame = result.to_pandas()
    assert frame.total_reward.mean() == pytest.approx(
        result.summary["tasks"]["Coin"]["total_reward"]["mean"]
    )
    assert (frame["fault.code"][4], "metrics.success" in frame) == ("step_error", True)


def test_several_agents_are_ranked(cli):
    ranked = json.loads(
        cli("run --env CartPole-v1 --agent first-legal --agent random --out s --json").stdout
    )
    assert list(ranked) == ["random", "first-legal"]
    assert ranked["random"] == lanewise.load(cli.folder / "s/random").summary
    assert "no checkpoint matches" in cli("run --env CartPole-v1 --agent '*.zip'", 2).stderr


async def test_a_sweep_plays_each_agent_as_it_would_alone(runtime, tmp_path):
    agents = {"poor": Skilled(0.1), "absent": "os:nothing", "good": Skilled(0.9)}
    swept = await runtime.sweep(Coin, agents, seeds=iter(range(12)), out=tmp_path)
    assert (swept.best, list(swept.results), swept.confirmation) == ("good", ["good", "poor"], None)
    for name, result in swept.results.items():
        assert answers(result) == answers(await runtime.evaluate(Coin, agents[name], seeds="0-11"))
    assert "no 'nothing'" in swept.failed["absent"]
    rates = [np.mean([luck(seed) < skill for seed in range(12)]) for skill in (0.9, 0.1)]
    assert [row.mean for row in lanewise.table(swept).rows] == pytest.approx(rates)
    assert all(f"<td>{rate:.1%}</td>" in swept._repr_html_() for rate in rates)
    assert "absent could not be played" in lanewise.report(swept).path.read_text()


async def test_a_sweep_blocks_inside_a_running_loop_and_makes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swept = lanewise.sweep(Coin, [Skilled(0.1), Skilled(0.9)], episodes=9, in_process=True)
    assert (swept.best, swept.folder.parent.name) == ("Skilled-2", "runs")


@pytest.mark.parametrize(
    ("agents", "words"),
    [
        ([], "give a list of agents"),
        (Skilled(), "give a list of agents"),
        ({"../up": "random"}, "cannot name an agent's folder"),
        ({"sweep.json": "random"}, "cannot name an agent's folder"),
        (["os:nothing"], "none of the agents can be played"),
    ],
)
async def test_a_sweep_of_no_usable_agent_is_refused(runtime, tmp_path, agents, words):
    with pytest.raises(lanewise.InputError, match=words):
        await runtime.sweep(Coin, agents, out=tmp_path)


async def test_a_table_takes_results_that_have_no_folder_and_a_report_does_not(runtime):
    runs = [await runtime.evaluate(Coin, Skilled(skill), seeds="0-29") for skill in (0.1, 1)]
    assert [row.run for row in lanewise.table(runs).rows] == ["run 1", "run 2"]
    made = lanewise.table(*runs, label=["<i>", "sure"], format="latex")
    assert [(row.run, row.best) for row in made.rows] == [("<i>", False), ("sure", True)]
    assert r"sure & \textbf{100.0}" in str(made)
    assert "<td>&lt;i&gt;</td>" in made._repr_html_()
    assert "<td>sure</td><td><b>100.0 (" in made._repr_html_()
    for call, words in [
        (partial(lanewise.report, runs), "give out="),
        (partial(lanewise.table, runs, format="html"), "give one of markdown"),
        (partial(lanewise.table, runs, label="one"), "1 times for 2 runs"),
        (partial(lanewise.table, 5), "is no run"),
        (lanewise.table, "no run is given"),
    ]:
        with pytest.raises(lanewise.InputError, match=words):
            call()


@needs_zoo
@needs("stable_baselines3")
def test_a_sweep_goes_on_past_a_bad_checkpoint(cli):
    for method in ("ppo", "dqn"):
        shutil.copytree(ZOO / method / "MountainCar-v0_1", cli.folder / "zoo" / method)
    (cli.folder / "zoo/dqn/Broken.zip").write_text("cut short")
    run = cli("run --env MountainCar-v0 --agent 'zoo/*/*.zip' --out s", 2)
    assert [line.split()[:2] for line in run.stdout.splitlines()[2:4]] == [
        ["dqn_MountainCar-v0", "1"],
        ["ppo_MountainCar-v0", "2"],
    ]
    assert "dqn_Broken" in run.stderr
