import csv
import io
import json
import shutil
import signal
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise
from lanewise import picking
from lanewise.plan.suite import make_tasks
from lanewise.settings import Settings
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


def command(agents, flags):
    listed = " ".join(f"--agent dice.py:{f'a{e}' if isinstance(e, int) else e}" for e in agents)
    return f"run --env dice.py:Dice {listed} --out sweep {flags}"


@pytest.fixture(autouse=True)
def _players(tmp_path):
    (tmp_path / "dice.py").write_text(PLAYERS)


def best_in(cli):
    return json.loads((cli.folder / "sweep/best.json").read_text())


def decided(best):
    return {**best, "confirmation": best["confirmation"]["tasks"]}


def lines_in(cli):
    return {path: path.read_text() for path in cli.folder.rglob("episodes.jsonl")}


def test_it_halves_as_the_manual_says_and_confirms_on_fresh_seeds(cli):
    printed = json.loads(cli(command(range(16), "--seeds 0-39 --pick-best --json")).stdout)
    best = best_in(cli)
    assert (printed, best["same_episodes"]) == (best, False)
    rankings = list(by_hand(range(16), [5, 10, 20, 40]))
    assert [each["ranking"] for each in best["rounds"]] == rankings
    assert best["best"] == rankings[-1][0] != rankings[0][0]
    played = sum(text.count("\n") for text in lines_in(cli).values())
    assert played == best["episodes_played"] == 16 * 5 + 8 * 5 + 4 * 10 + 2 * 20 + 40
    assert played <= 0.4 * best["episodes_of_full_sweep"]
    confirmed = lanewise.load(cli.folder / "sweep" / best["best"] / "confirmation")
    seeds, winner = {record.seed for record in confirmed.episodes}, int(best["best"][9:])
    assert len(seeds - set(range(40))) == 40
    assert best["confirmation"]["tasks"]["dice.py:Dice"]["total_reward"]["mean"] == pytest.approx(
        np.mean([reward(winner, seed) for seed in seeds])
    )


def test_an_interrupted_pick_resumes_to_the_same_choice(cli, doorbell):
    words = command(range(4), "--seeds 0-15 --pick-best --lanes 1")
    cli(words)
    whole, winner = best_in(cli), cli.folder / "sweep" / best_in(cli)["best"]
    records = answers(lanewise.load(winner))
    cli.variables.update(STALL_AT="12", DOORBELL=doorbell.path)
    process = cli.start(f"{words} --overwrite")
    doorbell.wait()
    process.send_signal(signal.SIGTERM)
    assert "to resume, run: " in process.communicate()[1]
    assert (process.returncode, (cli.folder / "sweep/best.json").exists()) == (143, False)
    del cli.variables["STALL_AT"], cli.variables["DOORBELL"]
    cli(words)
    assert (decided(best_in(cli)), answers(lanewise.load(winner))) == (decided(whole), records)


def test_the_episodes_that_folders_already_hold_do_not_sway_it(cli):
    words = command(range(6), "--episodes 16")
    cli(f"{words} --pick-best")
    first = best_in(cli)
    cli(words)
    before = lines_in(cli)
    assert f"The best is {first['best']} " in cli(f"{words} --pick-best").stdout
    assert (decided(best_in(cli)), lines_in(cli)) == (decided(first), before)
    assert "another experiment" in cli(f"{words} --pick-best --seed 1", 2).stderr
    fewer = command(range(6), "--episodes 8 --pick-best")
    assert "as many as before" in cli(fewer, 2).stderr
    assert (decided(best_in(cli)), lines_in(cli)) == (decided(first), before)


def test_agents_that_fail_lose_and_gates_judge_the_confirmation(cli):
    flags = "--episodes 8 --retries 0 --pick-best --require"
    cli(command(["crashes", 3, 4], f"{flags} errors<=0"), 1)
    assert best_in(cli)["ranking"][-1] == "dice.py_crashes"
    cli(command(["absent", 3, 4], f"{flags} errors<=0 --junit j.xml"), 2)
    (unplayed,) = ElementTree.parse(cli.folder / "j.xml").findall(".//testcase[error]")
    assert unplayed.get("classname") == "dice.py_absent"
    assert best_in(cli)["left_out"] == ["dice.py_absent"]
    cli(command([3, 4], f"{flags} 'total_reward>=50'"), 3)
    shutil.rmtree(cli.folder / "sweep")
    assert "no best" in cli(command(["crashes", "absent"], f"{flags} errors<=0"), 4).stderr
    assert not (cli.folder / "sweep/best.json").exists()


def test_a_game_under_conditions_is_cut_between_seeds(cli):
    agents = "--agent random --agent first-legal --agent tests.kit.games:perfect"
    flags = "--seeds 0-7 --vary max_steps=30,40 --pick-best --out sweep"
    cli(f"run --env tests.kit.games:Nim {agents} {flags}")
    best = best_in(cli)
    assert best["best"].endswith("perfect")
    assert [list(each["episodes"].values()) for each in best["rounds"]] == [[8, 8], [16, 16]]
    assert [task["done"] for task in best["confirmation"]["tasks"].values()] == [16, 16]


@pytest.mark.parametrize(
    ("agents", "episodes", "lengths"),
    [(32, 200, [25, 50, 100, 200]), (16, 100, [13, 25, 50, 100]), (16, 10, [5, 10]), (2, 99, [99])],
)
def test_rounds_double_up_to_the_plan(agents, episodes, lengths):
    tasks = make_tasks("CartPole-v1", "random", {"episodes": episodes})
    assert [each["CartPole-v1"] for each in picking.round_lengths(agents, tasks)] == lengths


def test_fresh_seeds_step_over_those_of_the_plan():
    plan = lanewise.settings.seeds.SeedList([0, 2**30, 2**30 + 2])
    assert str(picking.fresh_seeds(Settings(seeds=plan), 1)) == "1073741825,1073741827-1073741828"


@pytest.mark.parametrize(
    ("agents", "flags", "message"),
    [([1], "", "chooses among a sweep"), ([1, 2], "--until-width 0.1", "decides when to stop")],
)
def test_what_it_cannot_do_is_refused(cli, agents, flags, message):
    assert message in cli(command(agents, f"--pick-best {flags}"), 2).stderr
    assert not (cli.folder / "sweep").exists()


def test_the_saved_samples_fields_keep_their_meaning(cli):
    cli(command(range(4), "--episodes 8 --pick-best"))
    best, sample = best_in(cli), json.loads(SAMPLE.read_text())
    for each in (best, sample):
        task = each["confirmation"]["tasks"]["dice.py:Dice"]
        each["confirmation"] = task["done"], task["total_reward"]["mean"]
    assert {name: best[name] for name in sample} == sample


def reported(cli):
    cli("report sweep")
    return (cli.folder / "sweep/report.html").read_text()


def tabled(cli, name):
    rows = csv.DictReader(io.StringIO(cli("table sweep --format csv").stdout))
    return next(float(row["mean"]) for row in rows if row["run"] == name)


@pytest.mark.parametrize("is_of_the_first_release", [False, True])
def test_a_pick_counts_only_while_it_is_of_the_folders_runs(cli, is_of_the_first_release):
    flags = "--episodes 8 --in-process"
    cli(command(range(4), f"{flags} --pick-best"))
    best = best_in(cli)
    if is_of_the_first_release:
        shutil.copy(SAMPLE, cli.folder / "sweep/best.json")
        (cli.folder / "sweep/sweep.json").unlink()
    fresh = best["confirmation"]["tasks"]["dice.py:Dice"]["total_reward"]["mean"]
    assert (tabled(cli, best["best"]), "On fresh seeds" in reported(cli)) == (fresh, True)
    shutil.copytree(cli.folder / "sweep", cli.folder / "method/first")
    shutil.copytree(cli.folder / "sweep", cli.folder / "method/second")
    compared = lanewise.compare(cli.folder / "sweep", cli.folder / "method").summary["methods"]
    assert (compared["runs"], compared["means"]["a"]["mean"]) == ([1, 2], fresh)

    cli(f"run --env dice.py:Dice --agent dice.py:a10 {flags} --out sweep/added")
    assert ("On fresh seeds" in reported(cli), tabled(cli, best["best"]) == fresh) == (False, False)
    shutil.rmtree(cli.folder / "sweep/added")
    assert "On fresh seeds" in reported(cli)
    ranked = json.loads(cli(command([*range(4), 10], f"{flags} --json")).stdout)
    assert "dice.py_a10 is the best of 5" in reported(cli)
    assert next(iter(ranked)) == "dice.py_a10"


def test_a_pick_after_a_full_sweep_counts_until_a_run_is_replaced(cli):
    flags = "--episodes 8 --in-process"
    cli(command(range(5), flags))
    cli(command(range(4), f"{flags} --pick-best"))
    page = reported(cli)
    assert ("is the best of 4" in page, "no part in the pick: dice.py_a4" in page) == (True, True)
    cli(f"run --env dice.py:Dice --agent dice.py:a10 {flags} --out sweep/dice.py_a0 --overwrite")
    assert "dice.py_a0 is the best of 5" in reported(cli)


def test_a_confirmation_that_repeats_the_picks_episodes_is_not_called_fresh(cli):
    (cli.folder / "dice.py").write_text(PLAYERS.replace("= seed", "= options['start']"))
    starts = " ".join(f"--options '{json.dumps({'start': n})}'" for n in range(4))
    said = cli(command([1, 2], f"--episodes 4 --in-process --pick-best {starts}")).stdout
    assert ("holds only for those" in said, "Report this one" in said) == (True, False)
