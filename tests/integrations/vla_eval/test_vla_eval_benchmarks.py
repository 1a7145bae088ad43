"""vla-eval's benchmark classes give the results that its own runner gives."""

from contextlib import asynccontextmanager
from functools import partial

import pytest

import lanewise
from tests.kit.needs import needs
from tests.kit.serving import running

pytestmark = needs("vla_eval")

REACH = "vla-eval:tests.integrations.vla_eval.benchmark:Reach"


@asynccontextmanager
async def served(model, port):
    from vla_eval.model_servers.serve import serve_async

    async with running(partial(serve_async, model, "127.0.0.1", port)):
        yield f"vla-eval://127.0.0.1:{port}"


async def by_vla_eval(port, episodes):
    from vla_eval.connection import Connection
    from vla_eval.runners.sync_runner import SyncEpisodeRunner

    from tests.integrations.vla_eval.benchmark import Reach

    benchmark, runner = Reach(seed=3, send_state=True), SyncEpisodeRunner()
    async with Connection(f"ws://127.0.0.1:{port}") as connection:
        return [
            await runner.run_episode(benchmark, {**task, "episode_idx": k}, connection, max_steps=4)
            for task in benchmark.get_tasks()
            for k in range(episodes)
        ]


async def test_records_are_those_of_its_own_runner(runtime, unused_tcp_port):
    from tests.integrations.vla_eval.benchmark import Model

    async with served(Model(), unused_tcp_port) as address:
        result = await runtime.evaluate(REACH, address, env_arg={"seed": 3})
        expected = await by_vla_eval(unused_tcp_port, episodes=5)
    assert {each["metrics"]["success"] for each in expected} == {True, False}
    records = sorted(result.episodes, key=lambda r: (r.task.endswith("/far"), r.episode))
    assert [(r.steps, {"success": r.success, **r.metrics}) for r in records] == [
        (each["steps"], each["metrics"]) for each in expected
    ]


async def test_a_server_whose_actions_do_not_fit_is_refused(runtime, unused_tcp_port):
    from vla_eval.specs import GRIPPER_CLOSE_NEG, POSITION_DELTA

    from tests.integrations.vla_eval.benchmark import Model

    model = Model()
    model.get_action_spec = lambda: {"position": POSITION_DELTA, "gripper": GRIPPER_CLOSE_NEG}
    async with served(model, unused_tcp_port) as address:
        with pytest.raises(lanewise.InputError, match=r"action \[gripper\].*any_actions=true"):
            await runtime.evaluate(REACH, address, task="near", episodes=1)
        meant = {"task": "near", "episodes": 1, "env_arg": {"any_actions": True}}
        assert (await runtime.evaluate(REACH, address, **meant)).episodes[0].fault is None


def test_tasks_share_an_environment(cli):
    log = cli.folder / "log"
    cli(f"run --env {REACH} --env-arg log={log} --agent random --slots 1 --out run")
    assert log.read_text().count("first reset") == 1
    assert len(lanewise.load(cli.folder / "run").episodes) == 10


def test_a_benchmark_that_is_seeded_only_on_request_gets_a_seed(tmp_path):
    from lanewise.plan.suite import make_tasks

    (tmp_path / "kitchen.py").write_text("""
from vla_eval.benchmarks.robocasa.benchmark import RoboCasaBenchmark
class Kitchen(RoboCasaBenchmark):
    get_tasks = lambda self: [{"name": "pour"}]
    get_metadata = lambda self: {}
""")
    (task,) = make_tasks(f"vla-eval:{tmp_path}/kitchen.py:Kitchen", "random", {"seed": 3})
    assert task.settings.env_arg["seed"] == 0
    (unreached,) = task.warnings
    assert "do not reach vla-eval's benchmarks" in unreached


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("vla-eval:liber", "Did you mean libero"),
        ("vla-eval:rlbench --env-arg render=none", "Check --env-arg"),
        (f"{REACH} --env-arg sped=2", "unexpected keyword argument 'sped'"),
        (f"{REACH} --env-arg task_index=2", "it must be 0 to 1"),
        (f"{REACH} --options '{{\"task_index\": 1}}'", "leave --options and --reset out"),
    ],
)
def test_bad_input_says_what_to_change(cli, words, said):
    assert said in cli(f"run --agent random --env {words}", 2).stderr
