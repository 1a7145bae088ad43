"""One definition of a setting gives its flag, its suite key, its typed keyword and its docs."""

import re

from tests.kit.needs import ROOT, needs
from tools.generate import generated

PROGRAM = """\
import lanewise

async def main() -> None:
    lanewise.run("CartPole-v1", "random", episodes=5, seeds=range(5), on_error="score")
    lanewise.run("CartPole-v1", "random", episdes=5)
    await lanewise.evaluate("CartPole-v1", "random", episodes="5")
    async with lanewise.Runtime(2, listen="ipc://lanes") as runtime:
        runtime.stream("CartPole-v1", "random", placement="lanes")
        runtime.pool("CartPole-v1", size=2, retries=1)
    lanewise.Pool("CartPole-v1", size=2, layout=lanewise.Layout(), wrapper=["ClipAction"])
    lanewise.Pool("CartPole-v1", sise=2)
    swept = lanewise.sweep("CartPole-v1", ["a.zip", "b.zip"], pick_best=True, episodes=5)
    lanewise.report(swept, swept.results["a"], embed_limit=lanewise.table([swept]).rows[0].episodes)
    lanewise.sweep("CartPole-v1", "*.zip", pick_bets=True)
    lanewise.table(swept, format="html")
    lanewise.verify(swept.results["a"], sample=2, step_timeout=9)
    lanewise.verify("runs/a", episodes=2)
    await lanewise.serve("random", episodes=1)
"""


def test_the_keywords_and_the_manual_follow_the_definitions():
    for path, text in generated().items():
        assert path.read_text() == text, "run: python -m tools.generate"


@needs("mypy")
def test_a_type_checker_finds_each_wrong_keyword_and_no_other(cli):
    (cli.folder / "program.py").write_text(PROGRAM)
    cli.variables["MYPYPATH"] = f"{ROOT}/runtime:{ROOT}/lanes"
    quickly = "--follow-imports=silent", "--no-site-packages"  # or it would read all of Torch
    mypy = cli.python("-m", "mypy", *quickly, "program.py")
    lines = re.findall(r"program.py:(\d+): error", mypy.communicate()[0])
    assert lines == ["5", "6", "8", "9", "11", "14", "15", "17", "18"]
