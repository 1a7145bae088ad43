import json
import os

import pytest

import lanewise
from tests.kit.envs import Walk
from tests.kit.needs import needs

ENVS, AGENTS = "tests.kit.envs", "tests.kit.agents"


class SharesWithNeighbours(Walk):
    def reset(self, *, seed=None, options=None):
        SharesWithNeighbours.latest = seed
        return super().reset(seed=seed)

    def step(self, action):
        self.place += self.latest
        return super().step(action)


async def test_a_sound_run_verifies_and_replays(runtime, cli):
    await runtime.evaluate("Pendulum-v1", f"{AGENTS}:NumpyNetwork", max_steps=9, out=cli.folder)
    assert "All 8 episodes played again match" in cli("verify .").stdout
    assert "The digest matches" in cli("replay . --episode 37").stdout
    assert "episodes 0 to 99" in cli("replay . --episode 100", status=2).stderr
    path = cli.folder / "episodes.jsonl"
    records = [{**json.loads(line), "digest": "0"} for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert "differs from the record" in cli("replay . --episode 37", status=3).stdout
    assert "1 of 1 episodes played again differ" in cli("verify . --sample 1", status=3).stdout


async def test_a_run_is_verified_in_its_own_directory(runtime, tmp_path, monkeypatch):
    (tmp_path / "sim.py").write_text(f"from {ENVS} import Walk")
    with monkeypatch.context() as moved:
        moved.chdir(tmp_path)
        await runtime.evaluate("sim.py:Walk", "random", episodes=5, out="run")
        assert await runtime.verify("run", sample=2)
    here = os.getcwd()
    found = lanewise.verify(tmp_path / "run", sample=3)
    assert (found.passed, found.tasks["sim.py:Walk"].played, os.getcwd()) == (True, 3, here)
    with pytest.raises(lanewise.InputError, match=r"change to that directory, or call"):
        await runtime.verify(tmp_path / "run")


async def test_what_cannot_be_verified_is_refused(runtime, tmp_path):
    with pytest.raises(lanewise.InputError, match="out="):
        lanewise.verify(await runtime.evaluate("CartPole-v1", "random", episodes=1))
    stored = await runtime.evaluate("CartPole-v1", "random", episodes=1, out=tmp_path)
    for settings, words in [
        ({"sampel": 1}, "Did you mean sample"),
        ({"episodes": 5}, "no setting 'episodes'"),
        ({"sample": 0}, "give 1 to"),
        ({"task": "other"}, "this run has CartPole-v1"),
        ({"agent": "first-legal"}, "own agent is played"),
        ({"env_var": {"A": "1"}}, "no such --env-var A"),
        ({"step_timeout": -1}, "seconds above 0"),
    ]:
        with pytest.raises(lanewise.InputError, match=words):
            await runtime.verify(stored, **settings)


async def test_a_debugger_works_in_a_replay(runtime, cli):
    source = cli.folder / "sim.py"
    text = f"import os\nfrom {ENVS} import Walk\nclass Sim(Walk):\n    def close(self): PAUSE\n"
    source.write_text(text.replace("PAUSE", "pass"))
    await runtime.evaluate(f"{source}:Sim", "random", seeds=[77], out=cli.folder / "run")
    source.write_text(text.replace("close(self): PAUSE", "observe(self): breakpoint(); 1 / 0"))
    (cli.folder / "keys").write_text("p os.getpid(), self.seed\nc\n")
    with (cli.folder / "keys").open() as keys:
        process = cli.start("replay run --episode 0", stdin=keys)
    _, stderr = process.communicate()
    assert f"({process.pid}, 77)" in stderr
    assert "the env file has changed" in stderr


@pytest.mark.parametrize(
    ("env", "agent", "settings", "finding"),
    [
        (f"{ENVS}:IgnoresSeed", "random", {}, "ignores its seed"),
        (f"{ENVS}:Remembers", "random", {"self_check": False, "slots": 2}, "keeps state across"),
        (f"{__file__}:SharesWithNeighbours", "random", {"slots": 4}, "--slots 1"),
        (f"{ENVS}:Walk", f"{AGENTS}:Unseeded", {}, "the agent is random"),
        (f"{ENVS}:Walk", f"{AGENTS}:MixesRows", {"self_check": False}, "the agent mixes rows"),
        (f"{ENVS}:Walk", f"{AGENTS}:KnowsItsRow", {}, "--no-any-row"),
        # Alone, each was in the first row, and so it is when played again.
        (f"{ENVS}:Walk", f"{AGENTS}:KnowsItsRow", {"slots": 1, "lanes": 1}, "--no-any-row"),
        pytest.param(
            "BipedalWalker-v3",
            "random",
            {"fresh_env": False, "max_steps": 150, "slots": 2, "episodes": 24},
            "--fresh-env",
            marks=needs("Box2D"),
        ),
    ],
)
async def test_verify_names_the_cause(runtime, tmp_path, env, agent, settings, finding):
    settings = {"episodes": 32, "out": tmp_path, **settings}
    found = await runtime.verify(await runtime.evaluate(env, agent, **settings))
    (task,) = found.tasks.values()
    assert (finding in task.finding, finding in found._repr_html_()) == (True, True)
    assert not found
