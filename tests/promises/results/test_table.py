"""`lanewise table` marks what the tests show, and keeps names as text."""

import csv
import io
import os
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

import lanewise
from lanewise.store.sweeps import write_sweep
from tests.kit.needs import ROOT
from tests.kit.processes import Commands
from tests.kit.scores import costs, skewed_interval
from tests.kit.stored import stored_run

AWKWARD = [
    r"\input{x} 50% & $a_b^c$ #1 ~",
    "[x=1] <b>|'a'`\"",
    "*a--b,,c}",
    "=1+1 é ß í Ǆ ŋ ę λ 机器人 🙂\n%",
]


def suite(shifts, names=("a", "b"), more=""):
    lines = ['agent = "random"', 'seeds = "0-29"', 'metrics = "cost"', "retries = 0"]
    for name, shift in zip(names, shifts, strict=True):
        lines += ["[[task]]", f"name = '''{name}'''", 'env = "tests.kit.scores:Shifted"']
        lines += [f"env_arg = {{ shift = {shift} }}", more]
    return "\n".join(lines)


@pytest.fixture(scope="module")
async def folder(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for out, name, text, settings in [
        ("low", "pair", suite([0, 0]), {"env_arg": {"wins": 28}}),
        ("mixed", "pair", suite([0, 1]), {"env_arg": {"wins": 26}}),
        ("high", "pair", suite([2, 2]), {"env_arg": {"wins": 10}}),
        ("crashing", "pair", suite([-1, -1]), {"env_arg": {"bad": list(range(8))}}),
        ("scaled", "scaled", suite([0, 1], "cd", "reference = [-10, 10]"), {}),
        ("varied", "pair", suite([0, 0]), {"vary": {"env_arg.wins": [5, 20]}}),
        ("uneven", "uneven", suite([0, 0]) + 'vary = { "env_arg.wins" = [5, 20] }', {}),
        ("awkward", "a_&_b", suite([0, 1, 2, 3], AWKWARD), {}),
    ]:
        (path := folder / f"{name}.toml").write_text(text)
        await runtime.evaluate(path, out=folder / out, **settings)
    return folder


@pytest.fixture
def cli(folder):
    with Commands(folder) as commands:
        yield commands


def cells(cli, words):
    rows = csv.DictReader(io.StringIO(cli(f"table {words} --format csv").stdout))
    return {(row["run"], row["task"]): row for row in rows}


def best(found):
    return {key for key, row in found.items() if row["best"] == "True"}


def test_the_best_and_all_that_are_not_shown_to_be_worse_are_marked(cli):
    found = cells(cli, "low mixed high --metric metrics.cost --lower-is-better")
    assert best(found) == {("low", "a"), ("mixed", "a"), ("low", "b"), ("low", "Mean")}
    expected = skewed_interval(costs(1))
    assert [float(found["mixed", "b"][end]) for end in ("low", "high")] == pytest.approx(expected)
    assert float(found["mixed", "Mean"]["mean"]) == pytest.approx(np.mean([costs(0), costs(1)]))
    found = cells(cli, "low mixed high --metric metrics.cost")
    assert {run for run, _ in best(found)} == {"high"}


def test_success_is_the_default_and_a_small_gap_is_not_shown(cli, folder):
    # Two seeds of a task differ, and four of the suite: 2 / 2**4 is more than 5%.
    assert {run for run, _ in best(cells(cli, "low mixed high"))} == {"low", "mixed"}
    printed = cli("table low mixed high")
    low, high = 100 * np.array(stats.binomtest(26, 30).proportion_ci(method="wilson"))
    assert f"| mixed | **86.7** ({low:.1f} to {high:.1f}) |" in printed.stdout
    assert ("| high | 33.3 (" in printed.stdout, "### pair" in printed.stdout) == (True, True)
    assert "differ in more than the agent" in printed.stderr
    overall = lanewise.load(folder / "low").summary["overall"]["success"]
    assert float(cells(cli, "low")["low", "Mean"]["low"]) == pytest.approx(overall["ci95"][0])


def test_a_seed_that_is_lucky_on_every_task_counts_once_in_a_suites_mean(tmp_path):
    def best_of(rewards):
        runs = [
            stored_run(tmp_path / f"{name}{rewards}", dict.fromkeys("abcdefgh", own), suite="s")
            for name, own in (("plain", [0.0] * 4), ("lucky", rewards))
        ]
        return [row.best for row in lanewise.table(runs, only_means=True).rows]

    assert best_of([9.0, 8.0, -1.0, -2.0]) == [True, True]
    assert best_of([9.0, 8.0, 9.0, 7.0]) == [False, True]


def test_a_run_does_not_win_by_its_errors(cli):
    found = cells(cli, "low high crashing --metric metrics.cost --lower-is-better")
    assert (found["crashing", "a"]["whole"], found["crashing", "a"]["episodes"]) == ("False", "22")
    assert {run for run, _ in best(found)} == {"low", "crashing"}
    assert "Not every planned episode counts" in cli("table low crashing").stdout


def test_each_suite_is_a_group_and_runs_with_one_label_share_a_row(cli):
    labels = "--label ours --label ours --label theirs"
    found = cells(cli, f"low scaled high {labels} --only-means")
    assert list(found) == [("ours", "pair"), ("ours", "scaled (normalised)"), ("theirs", "pair")]
    expected = (10 - np.mean([costs(0), costs(1)])) / 20
    assert float(found["ours", "scaled (normalised)"]["mean"]) == pytest.approx(expected)
    found = cells(cli, "varied --only-means")
    assert {task: float(row["mean"]) for (_, task), row in found.items()} == pytest.approx(
        {"pair [env_arg.wins=5]": 5 / 30, "pair [env_arg.wins=20]": 20 / 30}
    )


def test_conditions_that_one_task_of_a_suite_has_are_its_group(cli):
    found = cells(cli, "uneven")
    assert [row["group"] for row in found.values()] == ["", "b", "b"]


def test_a_sweep_is_in_order_of_steps_and_an_agent_that_failed_is_named(cli, folder):
    write_sweep(folder / "sweep", {}, {"step_300": "it is no zip file"})
    for name in ("step_10000", "step_2000"):
        shutil.copytree(folder / "low", folder / "sweep" / name)
    printed = cli("table sweep")
    assert printed.stdout.index("2000") < printed.stdout.index("10000")
    assert "step_300 of the sweep in sweep could not be played: it is no zip" in printed.stderr


def test_folders_of_the_first_release_make_a_table(cli):
    samples = " ".join(str(ROOT / f"tests/samples/{k}-format-1") for k in ("run", "suite", "game"))
    printed = cli(f"table {samples} --transpose").stdout
    assert "| Task | run-format-1 | suite-format-1 | game-format-1 |" in printed
    assert "| **Suite 1** |" in printed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("nowhere", "is not a folder"),
        ("low low", "give each run once"),
        ("low high --label one", "give one for each"),
        ("scaled --metric success", "use --metric total_reward"),
    ],
)
def test_bad_input_is_explained(cli, words, said):
    assert said in cli(f"table {words}", 2).stderr


def test_names_stay_text_in_csv_and_markdown(cli):
    found = cells(cli, "awkward --label @run")
    assert [task for _, task in found] == [*AWKWARD[:3], f"'{AWKWARD[3]}", "Mean"]
    assert {run for run, _ in found} == {"'@run"}
    lines = cli("table awkward --transpose").stdout.splitlines()
    assert lines[4].startswith("| \\[x=1\\] \\<b\\>\\|'a'\\`\" | ")
    assert lines[6].startswith("| =1+1 é ß í Ǆ ŋ ę λ 机器人 🙂 % | ")


@pytest.mark.skipif(
    not (shutil.which("pdflatex") or os.environ.get("LANEWISE_ALL_EXTRAS")),
    reason="needs pdflatex with booktabs, as in Debian's texlive-latex-recommended",
)
def test_the_latex_compiles_and_prints_names_as_they_are(cli, tmp_path):
    everything = "".join(map(chr, range(0xA0, 0x180)))
    labels = f"--label '[1]' --label '*{everything}' --label '\\relax%' --label 'αβλω'"
    tables = [
        cli(f"table awkward low high crashing {labels} --format latex {more}").stdout
        for more in ("", "--transpose", "--only-means --metric metrics.cost --lower-is-better")
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    logged = r"\showboxdepth=99 \showboxbreadth=99999 \tracingoutput=1 \tracinglostchars=3"
    (tmp_path / "t.tex").write_text("\n".join([start, logged, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "t.tex"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "t.log").read_text("latin-1")
    assert ended.returncode == 0, log[-2000:]
    # The log lists each character that is set, after the name of its font.
    lines = [line.split() for line in log.splitlines()]
    printed = "".join(each[1] for each in lines if len(each) == 2 and "\\OT1/" in each[0])
    for words in ("input", "50%&", "[x=1]", "*a--b,,c", "[U+673A]", "relax%", "[1]"):
        assert words in printed
