"""A verdict, a gate or an interval claims no more than was measured."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import statistics as simulated
from lanewise.cli.main import main
from lanewise.plan.sweep import sweep_of
from lanewise.statistics import methods
from tests.kit import games
from tests.kit.needs import ROOT
from tests.kit.scores import Shifted
from tests.kit.scripted import fail, only_task, scripted
from tests.kit.stored import SAMPLE, stored_run


@pytest.mark.parametrize("pool", simulated.POOLS)
def test_methods_from_one_pool_seldom_have_a_winner(pool):
    cases = [((3, 3), 1), ((3, 3), 5), ((4, 4), 26), ((3, 10), 1)]
    shares = [simulated.verdicts(pool, runs, tasks, trials=400) for runs, tasks in cases]
    assert max(shares) <= stats.binom.ppf(0.99, 400, 0.05) / 400
    assert np.mean(shares) <= 0.05


def test_a_real_lead_is_shown_about_as_often_as_by_welchs_test():
    assert simulated.verdicts("Normal", (5, 5), 1, trials=300, lead=2) > 0.7  # Welch's: 0.77


def test_a_verdict_needs_both_welchs_test_and_a_permutation_test():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(40):
        a, b = rng.normal(size=3), rng.normal(size=6) + 1.5
        welch = stats.ttest_ind(a, b, equal_var=False).pvalue
        permuted = stats.permutation_test(
            (a, b),
            lambda x, y, axis: abs(stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic),
            alternative="greater",
        ).pvalue
        gap, is_shown = methods.difference_of_means(a, b)
        assert is_shown == (max(welch, permuted) <= 0.05) == (gap.ci95[0] > 0)
        seen.add((welch <= 0.05, permuted <= 0.05))
    assert len(seen) == 4


def test_many_tasks_do_not_make_up_for_few_runs(tmp_path):
    for method, levels in {"a": [1, 2, 6], "b": [3, 5, 7], "c": [20, 21, 23]}.items():
        for level in levels:
            stored_run(tmp_path / method / str(level), {f"t{n}": [level] * 2 for n in range(26)})
    found = lanewise.compare(tmp_path / "a", tmp_path / "b")
    assert (found.verdict, found.summary["methods"]["means"]["difference"]["mean"]) == (
        "not shown",
        2,
    )
    assert lanewise.compare(tmp_path / "a", tmp_path / "c").verdict == "better"
    assert lanewise.compare(tmp_path / "c", tmp_path / "a").verdict == "worse"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("seed{t}/rl_model_{k}000_steps.zip", 3),
        ("ppo{t}_step_{k}.onnx", 3),
        ("logs/{t}/model_{k}00.pt", 3),
        ("ppo_{t}_{k}.zip", 3),
        ("ckpt_{k}_s{t}.pt", 3),
        ("{letter}/{word}.zip", 3),
        ("ppo_seed{t}_{word}.zip", 3),
        ("players.py:run{t}_epoch{k}", 3),
        ("ppo_{t}{k}.zip", 12),
        ("checkpoints/{t}{k}/model.zip", 12),
        ("lr{k}/seed{t}00.zip", 12),
    ],
)
def test_checkpoints_of_one_training_count_once(tmp_path, name, count):
    for t in range(1, 4):
        for k, word in enumerate(["best", "500k", "1M", "final"], 1):
            word = word.replace("1M", "1000k")
            agent = name.format(t=t, k=k, letter="abc"[t - 1], word=word)
            stored_run(tmp_path / f"{t}{'wxyz'[k - 1]}", {"task": [10 * k + t] * 2}, agent)
    found = lanewise.compare(tmp_path, tmp_path).summary["methods"]
    assert (found["runs"], found["means"]["a"]["mean"]) == ([count] * 2, 42 if count == 3 else 27)


def test_what_checkpoints_say_of_their_training_outweighs_their_names(tmp_path):
    trainings = {
        "early.zip": {"id": "1", "steps": 10},
        "late.zip": {"id": "1", "steps": 20},
        "resumed.zip": {"id": "3", "seed": 7, "steps": 20},
        "begun.zip": {"id": "2", "seed": 7, "steps": 10},
        "checkpoint_1.zip": {"id": "4", "steps": 20},
        "checkpoint_2.zip": {"id": "5", "steps": 20},
    }
    for agent, training in trainings.items():
        stored_run(tmp_path / agent[:-4], {"task": [training["steps"]]}, agent, training=training)
    stored_run(tmp_path / "later_again", {"task": [20]}, "late.zip")
    found = lanewise.compare(tmp_path, [tmp_path / "late"] * 3).summary["methods"]
    assert (found["runs"], found["means"]["a"]["mean"]) == ([4, 1], 20)


def test_one_training_on_each_side_gives_no_verdict_and_passes_no_gate(cli):
    for side, level in (("a", 0), ("b", 100)):
        for step in range(1, 5):
            stored_run(cli.folder / side / f"step_{step}", {"task": [level + step] * 20})
    ended = cli("compare a b --fail-if-worse", 3)
    assert "The 4 runs of a are of one training" in ended.stdout
    assert ("is not shown" in ended.stdout, "at least 3 trainings" in ended.stderr) == (True, True)


WHOLE = [float(seed % 3) for seed in range(20)]


@pytest.mark.parametrize(
    ("a", "b", "why"),
    [
        (WHOLE, WHOLE, None),
        (WHOLE, [None] * 20, "no episode of b is done"),
        (WHOLE, [None] * 18 + WHOLE[18:], "18 of the 20 episodes of b"),
        (WHOLE, [None, *WHOLE[1:]], "1 of the 20 episodes of b"),
        ([None, *WHOLE[1:]], [None, *WHOLE[1:]], None),
        ([None] * 18 + WHOLE[18:], WHOLE, "18 of the 20 episodes of a"),
        (WHOLE, None, "b has not played it"),
        (None, WHOLE, None),
        ([5.0] * 4, [1.0] * 4, "too few"),
    ],
)
def test_the_gate_of_compare_fails_on_what_it_could_not_measure(cli, a, b, why):
    for name, rewards in (("a", a), ("b", b)):
        stored_run(cli.folder / name, {"fine": WHOLE, **({"other": rewards} if rewards else {})})
    said = cli("compare a b --fail-if-worse --junit j.xml", 3 if why else 0).stderr
    failures = ElementTree.parse(cli.folder / "j.xml").findall(".//testcase[failure]")
    assert [case.get("classname") for case in failures] == ["other"] * bool(why)
    assert why is None or (why in said and why in failures[0][0].get("message"))


def test_unplayed_episodes_and_a_refusal_leave_no_green_file(cli):
    stored_run(cli.folder / "a", {"task": WHOLE})
    stored_run(cli.folder / "partial", {"task": WHOLE[:19]}, episodes=20)
    stored_run(cli.folder / "crashed", {"task": [None] * 20})
    cli("compare a partial --fail-if-worse", 3)
    cli("compare a a --fail-if-worse --junit j.xml")
    cli("compare a crashed --fail-if-worse --junit j.xml", 2)
    assert ElementTree.parse(cli.folder / "j.xml").find("testsuite").get("errors") == "1"


@pytest.mark.parametrize("mistake", ["--env Absent-v0", "--env CartPole-v1 --episods 2"])
def test_a_run_that_is_refused_leaves_no_green_file(cli, mistake):
    stored_run(cli.folder / "a", {"task": WHOLE})
    path = cli.folder / "j.xml"
    assert main(["compare", *[str(cli.folder / "a")] * 2, "--junit", str(path)]) == 0
    cli(f"run {mistake} --agent random --in-process --junit=j.xml", 2)
    assert ElementTree.parse(path).find("testsuite").get("errors") == "1"


def test_several_bs_share_the_five_percent(tmp_path, capsys):
    a, gaps = np.arange(20.0), 0.53 + np.array([1, -1] * 10)
    p = stats.ttest_1samp(gaps, 0).pvalue
    assert 0.025 < p < 0.05
    for name, rewards in {"a": a, "b": a + gaps, "c": a + gaps}.items():
        stored_run(tmp_path / name, {"task": rewards.tolist()})
    for names, verdict in [("ab", "better"), ("abc", "not shown")]:
        folders = [str(tmp_path / name) for name in names]
        main(["compare", *folders, "--metric", "total_reward", "--json"])
        task = json.loads(capsys.readouterr().out)["comparisons"][0]["tasks"]["task"]
        assert (task["verdict"], task["p_holm"]) == (verdict, pytest.approx(p * len(names[1:])))


def test_a_sweeps_agent_that_could_not_be_played_is_an_error_in_junit(cli):
    agents = "--agent random --agent tests.kit.games:absent"
    cli(f"run --env CartPole-v1 {agents} --episodes 2 --in-process --junit j.xml", 2)
    (unplayed,) = ElementTree.parse(cli.folder / "j.xml").findall(".//testcase[error]")
    assert "absent" in unplayed[0].get("message")


def test_a_verdict_names_the_tasks_that_it_leaves_out(tmp_path):
    a = stored_run(tmp_path / "a", {"fine": WHOLE, "other": WHOLE})
    b = stored_run(tmp_path / "b", {"fine": [9.0] * 20, "other": [None] * 20})
    assert lanewise.compare(a, b).sentence.endswith("They could not be compared on other.")


def test_the_gate_on_methods_fails_if_a_run_of_b_crashed(cli):
    for name in ("a", "b"):
        for seed in range(3):
            rewards = [None] * 18 + WHOLE[:2] if (name, seed) == ("b", 1) else WHOLE
            stored_run(cli.folder / name / f"seed{seed}", {"task": rewards})
    cli("compare a a --fail-if-worse")
    assert "18 of the 20 episodes of b/seed1" in cli("compare a b --fail-if-worse", 3).stderr


@pytest.mark.parametrize(
    ("on_error", "passed"),
    [("record", ["success>=0.9"]), ("score", ["success>=0.9", "total_reward>=0.5"])],
)
async def test_a_rule_must_hold_whatever_unmeasured_episodes_would_score(runtime, on_error, passed):
    info = {"success": True, "cost": 0}
    env = scripted(lambda seed, *_: fail() if seed < 2 else (1, True, info))
    rules = ["success>=0.9", "success>=0.95", "total_reward>=0.5", "metrics.cost<=1"]
    result = await runtime.evaluate(
        env, "random", seeds="0-19", require=rules, retries=0, on_error=on_error
    )
    gates = only_task(result)["gates"]
    assert [gate["rule"] for gate in gates if gate["passed"]] == passed
    assert gates[-1] == {"rule": rules[-1], "value": 0, "passed": False, "unmeasured": 2}


async def test_a_rule_fails_on_a_metric_that_some_episodes_lack(runtime):
    rules = ["metrics.cost<=99", "metrics.sometimes<=99"]
    result = await runtime.evaluate(Shifted, "random", seeds="0-9", require=rules)
    assert [gate.get("unmeasured") for gate in only_task(result)["gates"]] == [None, 5]


def test_an_unfinished_run_passes_no_rule(cli):
    rules = ["errors<=0", "total_reward>=0"]
    stored_run(cli.folder / "run", {"task": WHOLE}, episodes=50, require=rules)
    assert cli("show run").stdout.count("but was not measured in 30 episodes") == 2


async def test_a_teams_draws_stop_nothing_early(runtime, tmp_path):
    def play(pay, **settings):
        given = {"env_arg": {"pay": pay}, "episodes": 60, **settings}
        return runtime.evaluate(games.Together, "random", **given)

    team = await play(3, until_width=0.5, out=tmp_path / "team")
    assert (len(team.episodes), only_task(team)["success"]) == (60, None)
    assert any("could not stop early" in text for text in team.summary["warnings"])
    with pytest.raises(lanewise.InputError, match="no win rate"):
        await play(3, against=tmp_path / "team")
    assert only_task(await play(0, until_width=0.5))["stopped_by"] == "width"  # a contest's draws


def test_equal_rewards_get_words_in_place_of_an_interval(cli):
    stored_run(cli.folder / "run", {"task": [500.0] * 100})
    shown = cli("show run").stdout
    assert "none (all equal)" in shown
    unseen = stats.binomtest(0, 100, alternative="less").proportion_ci().high
    assert f"as many as {unseen:.0%}" in shown
    assert "500.0 (all equal)" in cli("table run").stdout
    cli("report run")
    assert "No interval: all equal" in (cli.folder / "run/report.html").read_text()
    stored_run(cli.folder / "one", {"task": [500.0]})
    assert "none (too few)" in cli("show one").stdout


def test_a_task_that_does_not_repeat_says_so_beside_its_score(cli):
    stored_run(cli.folder / "run", {"task": WHOLE}, repeats="no")
    assert only_task(lanewise.load(cli.folder / "run"))["repeats"] == "no"
    assert only_task(lanewise.load(SAMPLE))["repeats"] == "episode"
    cli("report run")
    page = (cli.folder / "run/report.html").read_text()
    texts = cli("show run").stdout, cli("compare run run").stdout, cli("table run").stderr, page
    assert all("cannot be repeated" in text for text in texts)


def test_every_agent_of_a_sweep_has_a_folder_of_its_own():
    agents = ["m-3.zip", "m.zip", "m.onnx", "m-4.pt"]
    assert sweep_of(agents) == dict(zip(["m-3", "m", "m-4", "m-4-4"], agents, strict=True))


def test_an_agent_that_was_played_since_is_no_longer_said_to_have_failed(cli):
    shutil.copytree(SAMPLE, cli.folder / "sweep/rl_model_1000_steps")
    shutil.copy(ROOT / "tests/samples/sweep-format-1.json", cli.folder / "sweep/sweep.json")
    assert "could not be played" in cli("table sweep").stderr
    shutil.copytree(SAMPLE, cli.folder / "sweep/rl_model_3000_steps")
    assert "could not be played" not in cli("table sweep").stderr
