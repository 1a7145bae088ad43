import csv
import io
import json
import shutil
from xml.etree import ElementTree

import pytest

import lanewise
from tests.kit.coins import Coin, Skilled
from tests.kit.needs import ZOO, needs, needs_zoo

COINS = "--env tests.kit.coins:Coin --agent tests.kit.coins:Skilled --episodes 20"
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
