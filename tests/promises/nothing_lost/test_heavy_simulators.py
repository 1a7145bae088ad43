"""Environments that take long to build, fill the memory, or leak state between episodes."""

import re
import resource
import time

import pytest

import lanewise
from lanewise.driver.memory_gate import MemoryGate
from lanewise_lanes.system import memory
from tests.kit import envs
from tests.kit.oracle import answers

KIT, GIB = envs.__file__, 1 << 30


def events(log):
    return [line.split()[1] for line in log.read_text().splitlines()]


async def test_a_lane_plays_as_soon_as_it_has_one_environment(runtime, tmp_path):
    log = tmp_path / "log"
    result = await runtime.evaluate(envs.Counted, "random", lanes=1, env_arg={"log": log})
    assert events(log)[:2] == ["build", "reset"]
    assert result.summary["time"]["building"] > 0


class Scene(envs.Counted):
    def reset(self, *, seed=None, options=None):
        self.pay = options["pay"]
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


async def test_tasks_that_differ_only_in_options_share_environments(runtime, tmp_path):
    task = f'[[task]]\nenv = "{__file__}:Scene"\nname = "N"\noptions = [{{ pay = N }}]\n'
    (tmp_path / "s.toml").write_text("".join(task.replace("N", str(n)) for n in range(12)))
    log = tmp_path / "log"
    result = await runtime.evaluate(
        tmp_path / "s.toml", lambda _: 0, episodes=6, slots=2, env_arg={"log": log}
    )
    assert [r.total_reward for r in result.episodes] == [3 * int(r.task) for r in result.episodes]
    assert len(result.episodes) == 72
    assert events(log).count("build") == events(log).count("close") <= 4


async def test_a_task_that_sets_other_options_gets_new_environments(runtime, tmp_path):
    task = f'[[task]]\nenv = "{__file__}:Scene"\nname = "%s"\noptions = [{{ pay = 1%s }}]\n'
    (tmp_path / "s.toml").write_text(task % ("a", ", wind = 2") + task % ("b", ""))
    log = tmp_path / "log"
    settings = {"episodes": 1, "lanes": 1, "self_check": False, "env_arg": {"log": log}}
    await runtime.evaluate(tmp_path / "s.toml", "random", **settings)
    assert events(log) == ["build", "reset", "close"] * 2


def test_a_killed_lane_comes_back_with_half_its_slots(cli):
    words = f"run --env {KIT}:Faulty --agent random --seeds 0-19 --slots 8 --lanes 1 --json"
    said = cli(f"{words} --env-arg kind=SIGKILL --env-arg folder=. --out killed").stderr
    assert "a new one replaces it, with at most 4 slots" in said
    cli(f"{words} --env-arg kind=none --out clean")
    killed, clean = (lanewise.load(cli.folder / name) for name in ("killed", "clean"))
    assert answers(killed, ("record_id",)) == answers(clean, ("record_id",))


class Huge(envs.Walk):
    def __init__(self):
        resource.setrlimit(resource.RLIMIT_AS, (memory.address_space() + GIB // 4, -1))
        self.meshes = bytearray(GIB)


def test_an_environment_that_cannot_fit_says_so_with_the_figures(cli):
    said = cli(f"run --env {__file__}:Huge --agent random", 2).stderr
    assert re.search(
        r"does not fit in memory.* holds \d+ MiB, and can have [12]\d\d MiB more", said
    )


@pytest.mark.parametrize(("spare", "room"), [(0.5, 1), (1.3, 2), (2.6, 3), (12, 4)])
def test_where_memory_is_short_only_the_lanes_that_fit_follow_the_first(spare, room):
    gate = MemoryGate(4, (spare + 1) * GIB, chooses_lanes=True, slots=1)
    assert list(filter(gate.admits, range(4))) == [0]
    gate.note_first_slot(GIB, spare * GIB)
    assert list(filter(gate.admits, range(4))) == list(range(room))


def test_lanes_that_the_user_asked_for_all_play():
    assert all(map(MemoryGate(4, GIB, chooses_lanes=False, slots=1).admits, range(4)))


CACHE_2 = "active_file 30\ninactive_file 20"
CACHE_1 = "active_file 1\ntotal_active_file 30\ntotal_inactive_file 20"


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/a/b", "a", {"max": 900, "high": "max", "current": 700, "stat": CACHE_2}),
        ("0::/a/b", "a", {"max": "max", "high": 900, "current": 700, "stat": CACHE_2}),
        ("0::/a", "a", {"max": 2000, "high": 900, "current": 700, "stat": CACHE_2}),
        (
            "4:memory:/a/b",
            "memory/a",
            {"limit_in_bytes": 900, "usage_in_bytes": 700, "stat": CACHE_1},
        ),
        (
            "4:memory:/docker/hidden",
            "memory",
            {
                "limit_in_bytes": 2**63 - 4096,
                "usage_in_bytes": 700,
                "stat": f"{CACHE_1}\nhierarchical_memory_limit 900",
            },
        ),
    ],
)
def test_the_limit_of_any_cgroup_above_counts_less_its_cache(tmp_path, membership, folder, files):
    files = {f"sys/fs/cgroup/{folder}/memory.{name}": value for name, value in files.items()}
    files.update({"proc/self/cgroup": membership, "proc/meminfo": "MemAvailable: 8 kB"})
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory.available(tmp_path) == 250


class Slow(envs.Counted):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "asks", "is_checked"),
    [
        (envs.Counted, None, True),
        (envs.Counted, False, False),
        (Slow, None, False),
        (Slow, True, True),
    ],
)
async def test_the_self_check_spares_a_slow_environment_and_builds_no_more(
    runtime, tmp_path, env, asks, is_checked
):
    arguments = {"log": (log := tmp_path / "log"), "lengths": (6,)}
    await runtime.evaluate(env, lambda _: 0, episodes=1, self_check=asks, env_arg=arguments)
    assert (events(log).count("reset") > 1, events(log).count("build")) == (is_checked, 1)


def test_an_installed_simulators_id_is_checked_unasked(cli):
    (packages := cli.folder / "lib/site-packages").mkdir(parents=True)
    (packages / "leaky.py").write_text(
        "import gymnasium\n"
        "from gymnasium.envs.classic_control import PendulumEnv\n"
        "class Leaky(PendulumEnv):\n"
        "    def reset(self, **given):\n"
        "        self.m += 0.1\n"
        "        return super().reset(**given)\n"
        "gymnasium.register('Leaky-v0', 'leaky:Leaky', max_episode_steps=3)\n"
    )
    cli.variables["PYTHONPATH"] += f":{packages}"
    said = cli("run --env leaky:Leaky-v0 --agent random --episodes 3 --lanes 1").stderr
    assert said.count("each episode gets a fresh one") == 1
