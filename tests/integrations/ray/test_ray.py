"""A real cluster, with each node in a network namespace that reaches only the other."""

import os
import re
import secrets
import subprocess

import pytest

import lanewise
from tests.kit.joining import RECALLS, WALK
from tests.kit.needs import makes_namespaces, needs
from tests.kit.oracle import answers
from tests.kit.processes import finish, read_until

pytestmark = [needs("ray"), makes_namespaces]

HEAD = "192.0.2.1:6379"
TASK = """
import os, signal
from tests.kit.envs import Walk
from tests.kit.mischief import first_times, ring
from sibling import FOLDER

class Watched(Walk):
    def reset(self, *, seed=None, options=None):
        node = int(os.environ["NODE"])
        if (node == 1 or seed >= 60) and first_times(FOLDER, node):
            ring(f"{FOLDER}/doorbell", node)
            if node == 1:
                open(f"{FOLDER}/go").close()
            elif node == 2:
                signal.pause()
        return super().reset(seed=seed)
"""


class Cluster:
    def __init__(self, cli, hosts):
        self.cli, self.hosts = cli, hosts
        self.project = cli.folder / "project"
        self.project.mkdir()
        # Without this file, Ray asks the clouds' metadata servers where it is.
        (cli.folder / "ray_bootstrap_config.yaml").write_text("{}")
        cli.variables.update(
            HOME=str(cli.folder),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(),
            RAY_health_check_initial_delay_ms="0",
            RAY_health_check_period_ms="500",
        )
        self._start(1, hosts.prefixes[0], "--head --include-dashboard=false", "192.0.2.1")

    def add_node(self, number):
        """It cannot see the project's folder."""
        hidden = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(self.project)]
        self._start(number, [*self.hosts.prefixes[1], *hidden], f"--address {HEAD}", "192.0.2.2")

    def _start(self, number, before, role, address):
        words = f"start --block {role} --node-ip-address {address} --num-cpus 1"
        node = self.cli.python(
            *f"-u -m ray.scripts.scripts {words} --object-store-memory 80000000".split(),
            before=[*before, "env", f"NODE={number}"],
            stderr=subprocess.STDOUT,
        )
        read_until(node.stdout, "Ray runtime started")


@pytest.fixture
def cluster(cli, two_hosts):
    try:
        yield Cluster(cli, two_hosts)
    finally:
        for host in (0, 1):
            two_hosts.kill(host)


async def test_a_node_is_killed_midway_and_its_lane_started_again(runtime, cli, doorbell, cluster):
    cluster.add_node(2)
    (cluster.project / "task.py").write_text(TASK)
    (cluster.project / "sibling.py").write_text(f"FOLDER = {str(cli.folder)!r}")
    os.mkfifo(cli.folder / "go")
    driver = cli.start(
        f"run --env project/task.py:Watched --agent {RECALLS} --seeds 0-199 --out run --ray {HEAD}",
        before=cluster.hosts.prefixes[0],
    )
    assert sorted(doorbell.wait() + doorbell.wait()) == [1, 2]
    cluster.hosts.kill(1)
    cluster.add_node(3)
    assert doorbell.wait() == [3]
    (cli.folder / "go").write_text("")
    assert "1 lane gone" in finish(driver).stderr
    local = await runtime.evaluate(WALK, RECALLS, seeds="0-199")
    assert answers(lanewise.load(cli.folder / "run")) == answers(local)


SCRIPT = f"""
import asyncio, os, gymnasium, lanewise
from lanewise.experiment.loaded import package_versions
from tests.kit.oracle import answers
from tests.kit.scripted import PaysAction

class Tells(PaysAction):
    def step(self, action):
        return 0, 0.0, True, False, dict(pid=os.getpid())

async def main():
    play = lambda runtime, **more: runtime.evaluate(
        lambda: gymnasium.make("CartPole-v1"), lambda seen: int(seen[2] > 0), episodes=9, **more
    )
    async with lanewise.Runtime(ray="{HEAD}") as there, lanewise.Runtime(1) as here:
        assert answers(await play(there, ray_cpus=0.5)) == answers(await play(here))
        pids = [
            (await there.evaluate(Tells, "random", episodes=1, metrics="pid")).episodes[0].metrics
            for _ in range(2)
        ]
        assert pids[0] == pids[1], "the lane did not stay warm"
        try:
            await there.evaluate("CartPole-v1", "random", lane_python="/absent/python")
        except lanewise.InputError as error:
            print(error)
        package_versions()["numpy"] = "0.1"  # as if the driver had another
        try:
            await play(there)
        except lanewise.InputError as error:
            print(error)
        print("mixed:", len((await play(there, mixed_versions=True)).episodes))

asyncio.run(main())
"""


def test_a_script_sends_lambdas_to_warm_lanes_and_hears_of_a_nodes_trouble(cli, cluster):
    (cli.folder / "script.py").write_text(SCRIPT)
    said = finish(cli.python("script.py", before=cluster.hosts.prefixes[0])).stdout
    assert "on the Ray node" in said
    assert "there is no Python at /absent/python" in said
    assert re.search(r"has numpy \S+ and this run has 0\.1,.*--mixed-versions.*\nmixed: 9", said)


def test_a_cluster_that_is_not_there_is_bad_input(cli, two_hosts):
    run = f"run --env CartPole-v1 --agent random --ray {HEAD}"
    assert "cannot join the Ray cluster" in cli(run, 2, before=two_hosts.prefixes[0]).stderr
