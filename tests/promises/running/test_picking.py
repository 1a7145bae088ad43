import json
import shutil
import signal
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise
from tests.kit.needs import ROOT
from tests.kit.oracle import answers

PLAYERS = """
import os

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.kit.mischief import misbehave


class Dice(gymnasium.Env):
    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(16)

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}

    def step(self, action):
        if os.environ.get("STALL_AT") == str(self.seed):
            misbehave("sleep", os.environ["DOORBELL"])
        return 0, np.random.default_rng([self.seed, action]).normal(action / 20), True, False, {}


def crashes(observation):
    raise ValueError("no action")
"""
PLAYERS += "".join(f"\n\ndef a{n}(observation):\n    return {n}\n" for n in range(16))
SAMPLE = ROOT / "tests/samples/best-format-1.json"


def reward(agent, seed):
    return np.random.default_rng([seed, agent]).normal(agent / 20)


def by_hand(agents, lengths):
    """Each round's ranking, when the seeds count from 0."""
    for length in lengths:
        agents = sorted(agents, key=lambda a: -np.mean([reward(a, s) for s in range(length)]))
        yield [f"dice.py_a{agent}" for agent in agents]
        agents = agents[: max(len(agents) // 2, 2)]


def players(agents):
    return [f"dice.py:a{each}" if isinstance(each, int) else f"dice.py:{each}" for each in agents]


def command(agents, flags):
    listed = " ".join(f"--agent {each}" for each in players(agents))
    return f"run --env dice.py:Dice {listed} --out sweep {flags}"


@pytest.fixture(autouse=True)
def _players(tmp_path, monkeypatch):
    (tmp_path / "dice.py").write_text(PLAYERS)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sweep(runtime):
    return lambda agents, **more: runtime.sweep(
        "dice.py:Dice", players(agents), out="sweep", lanes=1, **more
    )


@pytest.fixture
def pick(sweep):
    return partial(sweep, pick_best=True)


def best_json():
    return json.loads(Path("sweep/best.json").read_text())


def decided(best):
    return {**best, "confirmation": best["confirmation"]["tasks"]}


def lines():
    return {path: path.read_text() for path in Path().rglob("episodes.jsonl")}


async def test_it_halves_as_the_manual_says_and_confirms_on_fresh_seeds(pick):
    picked, best = await pick(range(16), seeds="0-39"), best_json()
    rankings = list(by_hand(range(16), [5, 10, 20, 40]))
    assert [each["ranking"] for each in best["rounds"]] == rankings
    assert picked.best == best["best"] == rankings[-1][0] != rankings[0][0]
    assert (list(picked.results), best["same_episodes"]) == (best["ranking"], False)
    played = sum(text.count("\n") for text in lines().values())
    assert played == best["episodes_played"] == 16 * 5 + 8 * 5 + 4 * 10 + 2 * 20 + 40
    assert played <= 0.4 * best["episodes_of_full_sweep"]
    seeds, winner = {each.seed for each in picked.confirmation.episodes}, int(picked.best[9:])
    assert len(seeds - set(range(40))) == 40
    assert best["confirmation"]["tasks"]["dice.py:Dice"]["total_reward"]["mean"] == pytest.approx(
        np.mean([reward(winner, seed) for seed in seeds])
    )


def test_an_interrupted_pick_resumes_to_the_same_choice(cli, doorbell):
    words = command(range(4), "--seeds 0-15 --pick-best --lanes 1")
    assert json.loads(cli(f"{words} --json").stdout) == best_json()
    whole, winner = best_json(), cli.folder / "sweep" / best_json()["best"]
    records = answers(lanewise.load(winner))
    cli.variables.update(STALL_AT="12", DOORBELL=doorbell.path)
    process = cli.start(f"{words} --overwrite")
    doorbell.wait()
    process.send_signal(signal.SIGTERM)
    assert "to resume, run: " in process.communicate()[1]
    assert (process.returncode, (cli.folder / "sweep/best.json").exists()) == (143, False)
    del cli.variables["STALL_AT"], cli.variables["DOORBELL"]
    assert f"The best is {whole['best']} " in cli(words).stdout
    assert (decided(best_json()), answers(lanewise.load(winner))) == (decided(whole), records)


async def test_the_episodes_that_folders_already_hold_do_not_sway_it(sweep, pick):
    await pick(range(6), episodes=16)
    first = best_json()
    await sweep(range(6), episodes=16)
    before = lines()
    await pick(range(6), episodes=16)
    assert (decided(best_json()), lines()) == (decided(first), before)
    with pytest.raises(lanewise.InputError, match="another experiment"):
        await pick(range(6), episodes=16, seed=1)
    with pytest.raises(lanewise.InputError, match="as many as before"):
        await pick(range(6), episodes=8)
    assert (decided(best_json()), lines()) == (decided(first), before)


def test_agents_that_fail_lose_and_gates_judge_the_confirmation(cli):
    flags = "--episodes 8 --in-process --retries 0 --pick-best --require"
    cli(command(["crashes", 3, 4], f"{flags} errors<=0"), 1)
    assert best_json()["ranking"][-1] == "dice.py_crashes"
    cli(command(["absent", 3, 4], f"{flags} errors<=0 --junit j.xml"), 2)
    (unplayed,) = ElementTree.parse(cli.folder / "j.xml").findall(".//testcase[error]")
    assert unplayed.get("classname") == "dice.py_absent"
    assert best_json()["left_out"] == ["dice.py_absent"]
    cli(command([3, 4], f"{flags} 'total_reward>=50'"), 3)
    shutil.rmtree(cli.folder / "sweep")
    assert "no best" in cli(command(["crashes", "absent"], f"{flags} errors<=0"), 4).stderr
    assert not (cli.folder / "sweep/best.json").exists()


async def test_a_game_under_conditions_is_cut_between_seeds(runtime):
    agents = "random", "first-legal", "tests.kit.games:perfect"
    settings = {"seeds": "0-7", "vary": {"max_steps": iter([30, 40])}, "out": "sweep"}
    await runtime.sweep("tests.kit.games:Nim", agents, pick_best=True, **settings)
    best = best_json()
    assert best["best"].endswith("perfect")
    assert [list(each["episodes"].values()) for each in best["rounds"]] == [[8, 8], [16, 16]]
    assert [task["done"] for task in best["confirmation"]["tasks"].values()] == [16, 16]


@pytest.mark.parametrize(
    ("agents", "episodes", "lengths"),
    [(32, 200, [25, 50, 100, 200]), (16, 100, [13, 25, 50, 100]), (16, 10, [5, 10]), (2, 99, [99])],
)
def test_rounds_double_up_to_the_plan(cli, agents, episodes, lengths):
    listed = [f"a{number}" for number in range(agents)]
    plan = cli(command(listed, f"--episodes {episodes} --pick-best --dry-run")).stdout
    assert [int(line.split()[-1]) for line in plan.splitlines() if line[:5] == "round"] == lengths


async def test_fresh_seeds_step_over_those_of_the_plan(pick):
    picked = await pick([1, 2], seeds=[0, 2**30, 2**30 + 2])
    assert [record.seed - 2**30 for record in picked.confirmation.episodes] == [1, 3, 4]


@pytest.mark.parametrize(
    ("agents", "flags", "message"),
    [([1], "", "chooses among a sweep"), ([1, 2], "--until-width 0.1", "decides when to stop")],
)
def test_what_it_cannot_do_is_refused(cli, agents, flags, message):
    assert message in cli(command(agents, f"--pick-best {flags}"), 2).stderr
    assert not (cli.folder / "sweep").exists()


async def test_the_saved_samples_fields_keep_their_meaning(pick):
    await pick(range(4), episodes=8)
    best, sample = best_json(), json.loads(SAMPLE.read_text())
    for each in (best, sample):
        task = each["confirmation"]["tasks"]["dice.py:Dice"]
        each["confirmation"] = task["done"], task["total_reward"]["mean"]
    assert {name: best[name] for name in sample} == sample


def reported():
    return lanewise.report("sweep").path.read_text()


def tabled(name):
    return next(row.mean for row in lanewise.table("sweep").rows if row.run == name)


@pytest.mark.parametrize("is_of_the_first_release", [False, True])
async def test_a_pick_counts_only_while_it_is_of_the_folders_runs(
    runtime, sweep, pick, is_of_the_first_release
):
    picked = await pick(range(4), episodes=8)
    if is_of_the_first_release:
        shutil.copy(SAMPLE, "sweep/best.json")
        (picked.folder / "sweep.json").unlink()
    fresh = picked.confirmation.summary["tasks"]["dice.py:Dice"]["total_reward"]["mean"]
    assert (tabled(picked.best), "On fresh seeds" in reported()) == (fresh, True)
    assert lanewise.table(picked.results[picked.best]).rows[0].mean == fresh
    shutil.copytree("sweep", "method/first")
    shutil.copytree("sweep", "method/second")
    compared = lanewise.compare(picked, "method").summary["methods"]
    assert (compared["runs"], compared["means"]["a"]["mean"]) == ([1, 2], fresh)

    await runtime.evaluate("dice.py:Dice", "dice.py:a10", episodes=8, out="sweep/added")
    assert ("On fresh seeds" in reported(), tabled(picked.best) == fresh) == (False, False)
    shutil.rmtree("sweep/added")
    assert "On fresh seeds" in reported()
    assert (await sweep([*range(4), 10], episodes=8)).best == "dice.py_a10"
    assert "dice.py_a10 is the best of 5" in reported()


async def test_a_pick_after_a_full_sweep_counts_until_a_run_is_replaced(runtime, sweep, pick):
    await sweep(range(5), episodes=8)
    await pick(range(4), episodes=8)
    page = reported()
    assert ("is the best of 4" in page, "no part in the pick: dice.py_a4" in page) == (True, True)
    replacing = {"episodes": 8, "out": "sweep/dice.py_a0", "overwrite": True}
    await runtime.evaluate("dice.py:Dice", "dice.py:a10", **replacing)
    assert "dice.py_a0 is the best of 5" in reported()


async def test_a_confirmation_that_repeats_the_picks_episodes_is_not_called_fresh(pick, tmp_path):
    (tmp_path / "dice.py").write_text(PLAYERS.replace("= seed", "= options['start']"))
    picked = await pick([1, 2], episodes=4, options=[{"start": n} for n in range(4)])
    said = picked._repr_html_()
    assert ("holds only for those" in said, "Report this one" in said) == (True, False)
