import os

import pytest

from lanewise.lanes.cores import usable_cores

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
