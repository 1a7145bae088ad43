import json
import re

import pytest

from lanewise.cli.commands import commands
from tests.kit.needs import ROOT
from tests.kit.processes import finish

MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {path: path.read_text() for path in MANUAL}
PROGRAMS = [
    pytest.param(program, id=path.name)
    for path, text in PAGES.items()
    for program in re.findall(r"(?s)```python\n(.*?)```", text)
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_prints_and_asserts_what_it_says(cli, program):
    """A comment after `print` gives the start of a line that it prints."""
    plays = re.search(r"lanewise\.\w+\(", program)
    assert not plays or re.search(r"(?m)^ *assert |print\(.*  # ", program), "nothing checks this"
    (cli.folder / "program.py").write_text(program)
    ended = finish(cli.python("program.py"))
    assert not re.search("failed|Traceback", ended.stderr), ended.stderr
    for shown in re.findall(r"print\(.*  # (.*?)(?:\.\.\.)?\n", program):
        assert any(line.startswith(shown) for line in ended.stdout.splitlines()), ended.stdout


def test_the_suite_in_the_manual_runs(cli):
    (suite,) = re.findall(r"(?s)```toml\n(.*?)```", PAGES[ROOT / "docs/suites.md"])
    (cli.folder / "suite.toml").write_text(suite)
    assert json.loads(cli("run suite.toml --json").stdout)["overall"]["normalised"]


def test_the_flags_described_are_those_that_exist():
    options = [
        option
        for name in commands.list_commands(None)
        for option in commands.get_command(None, name).params
    ]
    flags = {name for each in options for name in each.opts + each.secondary_opts if "--" in name}
    manual = "".join(text for path, text in PAGES.items() if path.name != "benchmarks.md")
    others = r"\$ git .*|#SBATCH .*|(srun|docker run) --\S+|--gpu-ids|--(policy|eval)\."
    assert set(re.findall(r"--[a-z][a-z-]+", re.sub(others, "", manual))) == flags


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"(?s)```.*?```", "", PAGES.get(page, ""))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_each_link_leads_to_one_place(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert name or anchor, "a link is empty"
        assert target.exists(), name
        assert not anchor or anchors(target).count(anchor) == 1, f"{name}#{anchor}"


def test_the_readme_lists_every_page_and_the_source_names_no_other():
    pages = {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", PAGES[ROOT / "README.md"])) == pages
    for folder in ("runtime", "lanes", "examples"):
        for path in (ROOT / folder).rglob("*.py"):
            assert set(re.findall(r"docs/[\w-]+\.md", path.read_text())) <= pages, path
