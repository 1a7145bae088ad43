"""Several batches in one message, and in one hop to the agent's thread."""

import pytest

from lanewise.inference import local
from tests.kit import agents, envs
from tests.kit.oracle import answers

MANY = {"seeds": "0-95", "lanes": 1, "batch_size": 2, "slots": 16, "retries": 0}
LONG = {"env_arg": {"shortest": 20, "longest": 30}}


@pytest.fixture
def hops(monkeypatch):
    """The seeds of each call of each hop. A hop may take a second, so no pause ends it early."""
    seen, hop = [], local.LocalConnection._hop

    async def note(self, calls):
        seen.append([[seed for part in call for seed in part["seeds"]] for call in calls])
        return await hop(self, calls)

    monkeypatch.setattr(local, "_HOP_SECONDS", 1.0)
    monkeypatch.setattr(local.LocalConnection, "_hop", note)
    return seen


async def test_the_agent_sees_one_batch_at_a_time(runtime, hops):
    sizes = set()

    class Measures(agents.Recalls):
        def act(self, batch):
            sizes.add(len(batch.observations))
            return super().act(batch)

    result = await runtime.evaluate(envs.Walk, Measures(), placement="driver", **MANY, **LONG)
    assert max(map(len, hops)) > 1
    assert sizes == {2}
    alone = await runtime.evaluate(envs.Walk, agents.Recalls, **{**MANY, "slots": 1}, **LONG)
    assert answers(result) == answers(alone)


@pytest.mark.parametrize(
    ("kind", "code"), [("exception", "agent_error"), ("sleep", "agent_timeout")]
)
async def test_a_call_that_fails_costs_the_others_of_its_hop_nothing(runtime, hops, kind, code):
    settings = {**MANY, **LONG, "agent_timeout": 0.7 if kind == "sleep" else None}
    clean = await runtime.evaluate(envs.Walk, agents.Steer, placement="lane", **MANY, **LONG)
    result = await runtime.evaluate(
        envs.Walk, agents.Faulty(kind, 53), placement="driver", **settings
    )
    assert any(53 in call for hop in hops if len(hop) > 1 for call in hop)
    assert {r.seed: r.fault.code for r in result.episodes if r.fault} == {53: code}
    for record, got, wanted in zip(result.episodes, answers(result), answers(clean), strict=True):
        assert record.seed == 53 or (got, record.attempts) == (wanted, 1)
