import os
import time

import pytest

import lanewise
from lanewise.lanes.cores import usable_cores
from lanewise_lanes.system import affinity
from tests.kit.scripted import Scripted

V1 = "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"sys/fs/cgroup/a/b/cpu.max": "max 100000\n"}, 8),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"sys/fs/cgroup/cpu.max": "9900000 100000\n"}, 8),
        ("3:cpu,cpuacct:/job", {V1 + "quota_us": "50000\n", V1 + "period_us": "100000\n"}, 1),
        ("3:cpu,cpuacct:/job", {V1 + "quota_us": "-1\n", V1 + "period_us": "100000\n"}, 8),
    ],
)
def test_the_count_respects_affinity_and_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


async def test_a_quick_agent_is_woken_on_a_lanes_core_and_then_may_use_all(monkeypatch):
    every, on_waking, in_calls = affinity.free_cores(), [], []
    if len(every) < 2:
        pytest.skip("it needs two cores that threads can be bound to")

    def bind(thread, cores, real=affinity.bind):
        on_waking.append(os.sched_getaffinity(0))
        real(thread, cores)

    class Notes:
        def act(self, batch):
            in_calls.append(os.sched_getaffinity(0))
            return [0] * len(batch)

    def make():
        return Scripted(lambda seed, step, _: (time.sleep(0.001) or 0, step > 200 * seed, {}))

    monkeypatch.setattr(affinity, "bind", bind)
    monkeypatch.setattr("lanewise.driver.loading.usable_cores", lambda: 2)
    await lanewise.evaluate(make, Notes(), seeds="0-1", lanes=2, self_check=False)
    assert min(map(len, on_waking)) == 1
    assert in_calls[-1] == every
