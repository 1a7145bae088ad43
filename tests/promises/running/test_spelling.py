"""A value means what its writer meant, or is refused in the words of where it was written."""

import collections
import shlex

import numpy as np
import pytest

import lanewise
from lanewise.settings import Settings
from lanewise.settings.kinds import checked_values

TASK = '[[task]]\nenv = "CartPole-v1"\nagent = "random"\n'
RUN = "run --env CartPole-v1 --agent random"


def test_a_count_may_be_written_with_an_exponent(cli):
    (cli.folder / "suite.toml").write_text(f"{TASK}episodes = 1e1\nseed = 3.0")
    cli("run suite.toml --in-process --max-steps 2e0 --out run")
    episodes = lanewise.load(cli.folder / "run").episodes
    assert ([record.steps for record in episodes], episodes[0].seed) == ([2] * 10, 3)
    assert "'2.5' is not a whole number" in cli(f"{RUN} --episodes 2.5", 2).stderr


@pytest.mark.parametrize(
    ("name", "given", "plain"),
    [
        ("gpus", range(2), [0, 1]),
        ("reference", range(2), [0, 1]),
        ("info", collections.deque(["a"]), ["a"]),
        ("metrics", np.array(["a", "b"]), ["a", "b"]),
        ("fresh_env", np.True_, True),
        ("video", np.int64(2), 2),
        ("video", 1e1, 10),
    ],
)
def test_any_value_of_a_keywords_type_is_taken(name, given, plain):
    assert repr(checked_values(Settings, {name: given})) == repr(
        checked_values(Settings, {name: plain})
    )


@pytest.mark.parametrize(
    "values",
    [
        *("1 2 3", "1;2;3", "1|2|3", "1, 2 3", "0,5;1,5", "1\N{FULLWIDTH COMMA}2", "easy hard"),
        *("[1,2,3]", "(1, 2)", "{1,2}", "1..3", "1:3", "1-3", "range(3)", "np.linspace(0,1,3)"),
    ],
)
def test_values_that_are_not_listed_with_commas_are_refused(cli, values):
    refused = cli(f"{RUN} --vary {shlex.quote(f'env_arg.a={values}')}", 2)
    assert "as in env_arg.a=1,2,3" in refused.stderr


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        ("1, 2", [1, 2]),
        ('"1 2 3"', ["1 2 3"]),
        ("go left,go right", ["go left", "go right"]),
        ("[1, 2],[3]", [[1, 2], [3]]),
        ("-1e-3", [-0.001]),
    ],
)
def test_values_may_still_hold_spaces_and_lists(cli, values, meant):
    (cli.folder / "sim.py").write_text(
        "import gymnasium\ndef make(a):\n    return gymnasium.make('CartPole-v1')"
    )
    vary = shlex.quote(f"env_arg.a={values}")
    cli(f"run --env sim.py:make --agent random --episodes 1 --in-process --out run --vary {vary}")
    tasks = lanewise.load(cli.folder / "run").summary["tasks"].values()
    assert [task["condition"]["env_arg.a"] for task in tasks] == meant


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('fresh_env = "false"', 'fresh_env is "false"; it must be true or false, with no quotes'),
        ('episodes = "1e3"', "it must be a whole number, with no quotes, as in 1000"),
        ('env_arg = ["g", true]', 'env_arg is ["g", true]; it must be a table'),
        ('vary.fresh_env = ["false"]', 'is "false"; it must be true or false, with no quotes'),
        ('vary.max_steps = "1 2"', "as in { env_arg.g = [2, 10] }"),
    ],
)
def test_a_suite_is_advised_in_toml(cli, line, said):
    (cli.folder / "suite.toml").write_text(TASK + line)
    assert said in cli("run suite.toml", 2).stderr
