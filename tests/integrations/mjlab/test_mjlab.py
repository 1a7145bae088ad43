"""mjlab for real, on the CPU. It pins its own MuJoCo, so it has its own Python."""

import json
import os
import signal
import subprocess

import psutil
import pytest

import lanewise
from tests.integrations.mjlab import plain_loop
from tests.kit.needs import needs_python
from tests.kit.oracle import answers

pytestmark = needs_python("LANEWISE_MJLAB", "mjlab")

PYTHON = os.environ.get("LANEWISE_MJLAB")
ENV, WAVE, SECONDS = f"mjlab:{plain_loop.TASK}", 4, 0.6
PLAN = {"wave": WAVE, "seeds": "0-7", "env_arg": {"episode_length_s": SECONDS}}
HUGE = {"wave": 65_536, "env_arg": {"sim.njmax": 100_000}}


class Lurch:
    """Kills the lanes in the middle of a wave, if it is asked to."""

    def __init__(self, kills=False):
        self.kills = kills

    def act(self, batch):
        if self.kills and batch.steps.max() == 10:
            self.kills = False
            for child in psutil.Process().children():
                if child.cmdline()[:1] == [PYTHON]:
                    child.send_signal(signal.SIGKILL)
        return plain_loop.lurch(batch.observations)


# One test, so that no other worker compiles the kernels again.
@pytest.mark.timeout(900)
async def test_records_are_a_plain_loops_whatever_the_lanes_and_after_a_kill(tmp_path):
    command = [PYTHON, plain_loop.__file__, *map(str, [WAVE, SECONDS, 0, WAVE])]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)  # noqa: ASYNC221
    assert {each["terminated"] for each in expected} == {False, True}
    assert any("log" in each for each in expected)

    async with lanewise.Runtime(lanes=2) as runtime:
        own = {"lane_python": PYTHON, **PLAN}
        alone = await runtime.evaluate(ENV, Lurch(), lanes=1, **own)
        killer = Lurch(kills=True)
        killed = await runtime.evaluate(ENV, killer, lanes=2, **own)
        with pytest.raises(lanewise.InputError, match="Did you mean decimation"):
            await runtime.evaluate(ENV, "random", lanes=1, **{**own, "env_arg": {"decimaton": 2}})
        with pytest.raises(lanewise.InputError, match=r"a wave of 65,536 needs at least"):
            await runtime.evaluate(ENV, "random", lanes=1, **{**own, **HUGE})

    for record, wanted in zip(alone.episodes, expected, strict=True):
        for name in ("total_reward", "steps", "terminated"):
            assert getattr(record, name) == wanted[name]
        assert record.metrics == wanted.get("log", record.metrics)
    assert not killer.kills
    assert answers(killed) == answers(alone)
    assert alone.summary["tasks"][ENV]["repeats"] == "wave"
