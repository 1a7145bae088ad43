import json
import re

import pytest

from lanewise.cli.commands import commands
from tests.kit.needs import ROOT
from tests.kit.processes import finish

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PROGRAMS = [
    pytest.param(program, id=path.name)
    for path, text in PAGES.items()
    for program in re.findall(r"(?s)```python\n(.*?)```", text)
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_runs(cli, program):
    (cli.folder / "program.py").write_text(program)
    assert "failed" not in finish(cli.python("program.py")).stderr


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
    others = r"\$ git .*|#SBATCH .*|(srun|docker run) --\S+|--(policy|eval)\."
    assert set(re.findall(r"--[a-z][a-z-]+", re.sub(others, "", manual))) == flags


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.is_file() or name.startswith("https:"), name
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
        anchors = [each.lower().replace(" ", "-").replace(".", "") for each in headings]
        assert anchor in ["", *anchors], name
