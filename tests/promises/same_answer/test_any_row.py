import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.joining import AGENTS, ENVS, beside, join, listening
from tests.kit.oracle import answers
from tests.kit.serving import served

ONE_LEASE = {"seeds": "0-15", "batch_size": 4, "slots": 8}  # so no grant can come late


class Indifferent(agents.Recalls):
    any_row = True


class Uneven(envs.Walk):
    """Every episode of row 0 is long."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = 3 if seed % 4 else 40
        return result


@pytest.mark.parametrize(
    "layout",
    [
        {"placement": "lane"},
        {"placement": "lane", "slots": 7, "lanes": 1},
        {"placement": "driver"},
        {"placement": "driver", "slots": 5},
    ],
)
async def test_records_are_those_of_fixed_rows(runtime, layout):
    fixed, free = [
        await runtime.evaluate(envs.Walk, Indifferent, batch_size=4, any_row=any_row, **layout)
        for any_row in (False, None)
    ]
    assert answers(free) == answers(fixed)


@pytest.mark.parametrize("placement", ["lane", "driver", "served"])
async def test_no_row_stands_empty_while_episodes_wait(runtime, placement):
    async with served(Indifferent) as address:
        agent = {"agent": address} if placement == "served" else {"placement": placement}
        settings = {"agent": Indifferent, **agent, **ONE_LEASE, "lanes": 1}
        fixed, free = [
            (await runtime.evaluate(Uneven, any_row=any_row, **settings)).summary["batches"]
            for any_row in (False, None)
        ]
    assert fixed["calls"] >= 4 * 40
    assert free["calls"] <= 2 * (40 + 3 * 3)  # two groups, whose long episodes overlap


async def test_a_failed_call_is_charged_to_its_episode_alone(runtime):
    fixed, free = [
        await runtime.evaluate(
            envs.Walk, agents.Faulty("exception"), seeds="0-19", slots=5, any_row=any_row
        )
        for any_row in (False, True)
    ]
    assert [record.seed for record in free.episodes if record.fault] == [3]
    assert answers(free) == answers(fixed)


async def test_a_remote_lane_takes_any_row_and_is_traced(tmp_path):
    task = f"{ENVS}:Counted", f"{AGENTS}:stay"
    settings = {**ONE_LEASE, "placement": "lane", "any_row": True}
    uneven = {"env_arg": {"lengths": [40, 1, 1, 1]}}
    async with listening() as driver, beside(join(driver.address, *task, **uneven)):
        result = await driver.evaluate(*task, trace=tmp_path / "trace", **uneven, **settings)
    assert result.summary["steps"] == 4 * 40 + 12
    assert result.summary["batches"]["calls"] < 100
    assert '"simulator"' in (tmp_path / "trace").read_text()


async def test_it_is_part_of_the_experiment(runtime, tmp_path):
    await runtime.evaluate("CartPole-v1", "random", episodes=2, out=tmp_path)
    await runtime.evaluate("CartPole-v1", "random", episodes=3, out=tmp_path, any_row=False)
    with pytest.raises(lanewise.InputError, match="any_row was not set and is now true"):
        await runtime.evaluate("CartPole-v1", "random", episodes=4, out=tmp_path, any_row=True)


async def test_a_claim_that_is_not_true_or_false_is_bad_input(runtime):
    agent = type("Vague", (agents.Steer,), {"any_row": "no"})
    with pytest.raises(lanewise.InputError, match="any_row is 'no'; it must be True or False"):
        await runtime.evaluate(envs.Walk, agent)
