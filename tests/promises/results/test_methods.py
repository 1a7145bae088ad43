"""Methods over their training seeds. Expected figures come from SciPy, and from rliable itself."""

import base64
import csv
import io
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import lanewise
from benchmarks import trainings as simulated
from lanewise.statistics.methods import interquartile_mean_of
from tests.kit.browser import browser, chromium, column, needs_browser  # noqa: F401
from tests.kit.needs import ROOT, needs
from tests.kit.stored import stored_run

# ruff: noqa: F811

TASKS, STEPS = ["hop", "run", "walk"], [100, 300]
HOSTILE = "=_b <i>$x^$&"
RNG = np.random.default_rng(0)
# By seed, task and step.
SCORES = {
    name: RNG.normal(size=(seeds, 3, 2)).round(1) * [1, 0.5] + [0, level]
    for name, seeds, level in [("a", 4, 2), (HOSTILE, 5, 6)]
}
LAST = [own[..., -1] for own in SCORES.values()]


def study(folder, scores=SCORES):
    """Write a run folder for each checkpoint, as a sweep with all four fields does."""
    for place, (method, own) in enumerate(scores.items()):
        for (seed, task, step), score in np.ndenumerate(own):
            origin = {"method": method, "env": TASKS[task], "run": seed, "step": STEPS[step]}
            name = f"{place}_{task}_{seed}_{step}"
            rewards = {TASKS[task]: [score, score]}
            stored_run(folder / name, rewards, f"{name}.zip", origin=origin, reference=[0, 8])
    return folder


def student(values):
    return list(stats.ttest_1samp(values, 0).confidence_interval())


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def figures_in(path, series):
    """The x, y, low and high of a series in a figure's data. Where all are equal, low is y."""
    rows = [row for row in rows_of(path.read_text()) if row["series"].lstrip("'") == series]
    return np.array([[float(r[k] or r["y"]) for k in ("x", "y", "low", "high")] for r in rows]).T


def test_the_table_is_over_the_last_checkpoints_of_training_seeds(tmp_path):
    made = lanewise.table(study(tmp_path), label=["A", "B"])
    rows = {(row.run, row.task): row for row in made.rows}
    for name, own in zip("AB", LAST, strict=True):
        for task, values in [
            *zip(TASKS, own.T, strict=True),
            ("Mean (normalised)", own.mean(1) / 8),
        ]:
            row = rows[name, task]
            assert [row.mean, *row.ci95] == pytest.approx([values.mean(), *student(values)])
            assert (row.trainings, row.best) == (len(own), name == "B")
        middle = stats.trim_mean(own / 8, 0.25, axis=None)
        assert rows[name, "IQM (normalised)"].mean == pytest.approx(middle)
    assert (made.text.startswith("| Task | A | B |"), made.notes) == (True, [])
    assert len(lanewise.table(tmp_path, by="run").rows) == 54
    alone = lanewise.table(tmp_path / "0_0_0_0", tmp_path / "0_0_0_1")
    assert [row.run for row in alone.rows] == ["0_0_0_0", "0_0_0_1"]


def test_a_methods_tasks_may_lie_in_separate_folders(cli):
    for name, own in zip("ab", LAST, strict=True):
        for (seed, task), score in np.ndenumerate(own):
            stored_run(cli.folder / name / TASKS[task] / f"seed{seed}", {TASKS[task]: [score]})
    printed = cli("compare 'a/*/*' 'b/*/*'").stdout
    assert (printed.count("4 and 5"), "b/*/* is better than a/*/*" in printed) == (3, True)
    found = lanewise.compare(cli.folder / "a", cli.folder / "b").summary["methods"]
    for task, a, b in zip(TASKS, LAST[0].T, LAST[1].T, strict=True):
        own = found["by_task"][task]
        assert own["difference"]["mean"] == pytest.approx(b.mean() - a.mean())
        assert own["probability_of_improvement"] == stats.mannwhitneyu(b, a).statistic / 20
    assert 0.5 < found["improvement_ci95"][0] < found["improvement_ci95"][1] == 1
    assert "is better" in cli("compare a b --task run").stdout
    assert {row["method"] for row in rows_of(cli("table a b --by method --format csv").stdout)} == {
        *"ab"
    }


def test_a_lost_or_unfinished_training_is_named_and_each_task_still_weighs_the_same(tmp_path):
    study(tmp_path)
    for name in ("0_1_2_0", "0_1_2_1", "1_0_0_1"):
        shutil.rmtree(tmp_path / name)
    a = LAST[0].copy()
    a[2, 1] = np.nan
    made = lanewise.table(tmp_path)
    mean = next(row for row in made.rows if (row.run, row.task) == ("a", "Mean (normalised)"))
    assert (mean.mean, mean.trainings) == (pytest.approx(np.nanmean(a, 0).mean() / 8), 3)
    for notes in (made.notes, lanewise.compare(tmp_path).summary["notes"]):
        assert "a has 3 trainings for run, and 4 for others." in notes
        assert any("1_0_0_0 is the last checkpoint of its own, at step 100" in n for n in notes)


def test_a_method_is_not_bold_alone_for_the_episodes_that_it_survived(tmp_path):
    for seed in range(4):
        for method, rewards in {"a": [0, 2 + seed], "b": [9 + seed, *[None] * 9]}.items():
            origin = {"method": method, "run": seed}
            stored_run(tmp_path / f"{method}{seed}", {"hop": rewards}, origin=origin)
    found = [(row.run, row.best, row.whole) for row in lanewise.table(tmp_path).rows]
    assert found == [("a", True, True), ("b", True, False)]


def test_methods_are_chosen_by_name_and_two_studies_are_kept_apart(cli):
    small = {name: np.arange(3.0).reshape(3, 1, 1) + 10 * n for n, name in enumerate("abc")}
    study(cli.folder / "old", small)
    study(cli.folder / "new", {"a": small["c"]})
    assert "c is worse" not in cli("compare old --method a --method c").stdout
    assert "a in new is better than a in old" in cli("compare old new --method a").stdout
    assert "| Task | a in old | a in new | b | c |" in cli("table old new").stdout
    for words, why in {
        "compare old": "several methods (a, b, c)",
        "compare old --method a --method d": "no method 'd'",
        "table old --label A": "1 times for 3 methods",
        "table old --by run --bootstrap": "give --by method",
        "report old/0_0_0_0 --bootstrap": "these runs have none",
    }.items():
        assert why in cli(words, 2).stderr


@pytest.mark.parametrize("pool", ["Normal", "A run is good or bad on all tasks"])
def test_intervals_over_few_seeds_cover_as_they_claim(pool):
    assert simulated.coverage(pool, 5, trials=200, lost=1).min() >= 0.9


def test_the_iqms_interval_knows_of_failed_trainings_that_it_trims_away():
    scores = np.array([[500.0]] * 9 + [[9.0]])
    # Of ten draws, three or more are the failure 7% of the time, and four or more 1.3%.
    assert interquartile_mean_of(scores).ci95 == pytest.approx([(5 * 500 + 9) / 6, 500])
    assert interquartile_mean_of(scores[:9] / 7).all_equal
    assert simulated.coverage("3 trainings in 10 fail", 10, trials=100)[2] >= 0.9


def test_a_curve_runs_between_each_trainings_own_checkpoints(cli):
    for seed, course in enumerate([{0: 0, 100: 10}, {0: 0, 50: 9}]):
        for step, score in course.items():
            origin = {"method": "a", "run": seed, "step": step}
            stored_run(cli.folder / f"one/{seed}-{step}", {"hop": [score]}, origin=origin)
    page = lanewise.report(cli.folder / "one").path.read_text()
    assert "a over 2 training seeds" in page
    assert re.findall(r'title="a, step (\d+): (\S+)', page)[:3] == [
        ("0", "0.00"),
        ("50", "7.00"),
        ("100", "10.00"),
    ]


def test_a_sampled_setting_has_one_band_for_a_method(tmp_path):
    entry = {"sample": {"action_noise": "0:1"}, "reference": [0, 10]}
    for seed, score in enumerate(scores := [1, 2, 6]):
        origin = {"method": "a", "run": seed}
        stored_run(tmp_path / f"runs/{seed}", {"hop": [score] * 30}, origin=origin, **entry)
    page = lanewise.report(tmp_path / "runs").path.read_text()
    for name, unit in [("reward", 1), ("normalised-score", 10)]:
        link = re.search(rf'<a [^>]*download="{name}-by-action-noise.csv"[^>]*>', page)[0]
        rows = rows_of(base64.b64decode(re.search(r'base64,([^"]+)', link)[1]).decode())
        assert [(row["series"], row["trainings"]) for row in rows] == [("a", "3")] * 5
        found = [float(rows[0][key]) * unit for key in ("y", "low", "high")]
        assert found == pytest.approx([3, *student(scores)])


def test_trainings_that_only_end_at_different_steps_make_no_curve(tmp_path):
    for seed in range(3):
        origin = {"method": "a", "run": seed, "step": 1000 + seed}
        stored_run(tmp_path / str(seed), {"hop": [seed]}, origin=origin)
    assert "over training" not in lanewise.report(tmp_path).path.read_text()


@needs("matplotlib")
def test_saved_figures_keep_names_as_text_and_replace_only_their_own_files(cli):
    for method in ("a", HOSTILE):
        for seed in range(2):
            origin = {"method": method, "run": seed}
            stored_run(cli.folder / f"runs/{len(method)}{seed}", {"hop": [seed]}, origin=origin)
    saved = lanewise.report(cli.folder / "runs", figures=cli.folder / "figures").figures
    svg, pdf, data = saved[:3]
    assert HOSTILE in ElementTree.parse(svg).getroot().itertext()
    assert (pdf.read_bytes()[:5], b"/Type3" in pdf.read_bytes()) == (b"%PDF-", False)
    assert {row["series"] for row in rows_of(data.read_text())} == {"a", f"'{HOSTILE}"}
    data.write_text("mine")
    assert f"did not write figures/{data.name}" in cli("report runs --figures figures", 2).stderr
    assert data.read_text() == "mine"


class TestInABrowser:
    pytestmark = needs_browser

    async def test_each_method_is_one_band_whose_data_can_be_saved(self, cli, browser):
        path = lanewise.report(study(cli.folder / "paper")).path
        async for page in browser.at_each_width(path):
            assert await page.inner_text("h1") == f"{HOSTILE} is better than a"
            means = await column(page, "[data-table=tasks]", "a")
            assert list(map(float, means[:3])) == pytest.approx(LAST[0].mean(0) / 8, abs=1e-3)
            curves = page.locator(".curve:visible")
            assert (await curves.count(), await curves.locator("polygon").count()) == (5, 10)
        async with page.expect_download() as saving:
            await curves.first.get_by_text("CSV").click()
        x, y, *_ = figures_in(await (await saving.value).path(), "a")
        middles = [stats.trim_mean(own / 8, 0.25, axis=None) for own in SCORES["a"].T]
        assert (list(x), list(y)) == (STEPS, pytest.approx(middles))

    async def test_conditions_are_drawn_in_the_order_of_their_numbers(self, cli, runtime, browser):
        vary = {"env_arg.wind": [0, 0.4, 0.2], "env_arg.prize": [10, 2, 1]}
        for method, skill in (("a", 0.5), ("b", 0.8)):
            for seed in range(2):
                await runtime.evaluate(
                    "tests.kit.darts:Darts",
                    "tests.kit.coins:Skilled",
                    agent_arg={"skill": skill + seed / 10},
                    vary=vary,
                    episodes=2,
                    out=cli.folder / method / f"seed{seed}",
                )
        page = await browser.open(lanewise.report(cli.folder / "a/seed0").path)
        headings = await page.locator(".heat:visible th:not(.axis-name)").all_inner_texts()
        assert headings == ["1", "2", "10", "0", "0.2", "0.4"]
        page = await browser.open(cli.folder / cli("report a b").stdout.strip())
        await page.get_by_role("button", name="Reward", exact=True).first.click()
        dots = page.locator(".curve:visible", has_text="against env_arg.wind").locator(".dot")
        titles = [await dot.get_attribute("title") for dot in await dots.all()]
        names, rewards = zip(*(re.match(r"(.*): (\S+)", t).groups() for t in titles), strict=True)
        assert names == tuple(f"{m}, env_arg.wind={wind}" for m in "ab" for wind in (0, 0.2, 0.4))
        gaps = np.array(rewards, float) - float(rewards[0])
        assert list(gaps) == pytest.approx([0, -2, -4, 3, 1, -1], abs=0.011)


@needs("stable_baselines3", "rliable", "matplotlib", "pandas")
@pytest.mark.filterwarnings("ignore")
def test_the_tutorials_three_commands_give_rliables_figures(cli, monkeypatch):
    from rliable import library, metrics

    from examples.train_seeds import train

    monkeypatch.chdir(cli.folder)
    train(steps=256, checkpoints=2)
    part = (ROOT / "docs/tutorial.md").read_text().split("## From a folder of logs")[1]
    commands = re.findall(r"(?m)^\$ lanewise (.*)", part.split("\n## ")[0].replace("\\\n", ""))
    run, table, report = (each.partition(" > ")[0] for each in commands)
    cli(f"{run} --episodes 3 --max-steps 60 --in-process")
    latex = cli(table).stdout
    cli(report)

    frame = lanewise.load("runs/paper").to_pandas()
    means = frame.groupby(["method", "run", "task", "step"]).total_reward.mean()
    scores = {method: means[method].to_numpy().reshape(3, 2, 2) for method in ("a2c", "ppo")}
    last = {method: own[..., -1] for method, own in scores.items()}

    def rliables(function, own):
        np.random.seed(0)  # noqa: NPY002  (it draws from the global generator)
        values, ends = library.get_interval_estimates(
            {"": own}, lambda *each: np.atleast_1d(function(*each)), reps=2000
        )
        return pytest.approx(np.vstack([values[""], ends[""]]))

    def with_ends(mean, ci95):
        return np.array([mean, *(ci95 or [mean] * 2)])[:, None]

    rows = {(r.run, r.task): r for r in lanewise.table("runs/paper", bootstrap=True).rows}
    own, figures = last["ppo"], cli.folder / shlex.split(report)[-1]
    for task, function, values in [
        ("CartPole-v1", np.mean, own[:, 1:]),
        ("Mean", metrics.aggregate_mean, own),
        ("IQM", metrics.aggregate_iqm, own),
    ]:
        row = rows["ppo", task]
        assert with_ends(row.mean, row.ci95) == rliables(function, values)
        assert f"{row.mean:.1f}".replace("-", "$-$") in latex
    curve = figures_in(figures / "iqm-of-reward-on-2-tasks-over-training.csv", "ppo")
    assert list(curve[0]) == [128, 256]
    assert curve[1:, :1] == rliables(metrics.aggregate_iqm, scores["ppo"][..., 0])
    x, *profile = figures_in(figures / "performance-profile-of-reward.csv", "ppo")[:, ::10]
    assert np.array(profile) == rliables(lambda s: library.score_distributions(s, x), own)
    found = lanewise.compare("runs/paper", bootstrap=True).summary["methods"]
    chance = with_ends(found["probability_of_improvement"], found["improvement_ci95"])
    assert chance == rliables(metrics.probability_of_improvement, [last["ppo"], last["a2c"]])

    if shutil.which("pdflatex"):
        packages = r"\documentclass{article}\usepackage{booktabs,graphicx}"
        picture = rf"\includegraphics{{{figures.name}/performance-profile-of-reward.pdf}}"
        source = f"{packages}\\begin{{document}}\n{latex}\n{picture}\\end{{document}}"
        (cli.folder / "paper.tex").write_text(source)
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
