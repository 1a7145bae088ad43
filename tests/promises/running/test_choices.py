import numpy as np
import pytest
import scipy  # which loads its parts on use, so lanes that import this file do not
from gymnasium import spaces

import lanewise
from lanewise import Choice
from tests.kit import envs
from tests.kit.oracle import answers
from tests.kit.serving import served

LOGITS = np.array([0.5, -1.0, 2.0, 0.0, 30.0, 1.0])
MASK = np.array([1, 1, 1, 1, 0, 1], bool)


class Fixed(envs.Masked):
    def observe(self):
        self.legal = MASK
        return np.zeros(2, np.float32), {}


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize("logits", [LOGITS, None])
async def test_draws_follow_the_masked_softmax(runtime, logits, seeded):
    expected = scipy.special.log_softmax(np.where(MASK, 0 if logits is None else logits, -np.inf))
    counts = np.zeros(6)
    async with runtime.pool(Fixed, size=100) as pool:
        await pool.reset()
        for turn in range(60):
            seeds = np.arange(100) + 100 * turn if seeded else None
            rows = None if logits is None else np.tile(logits, (100, 1))
            step = await pool.step(
                Choice.uniform(seeds) if logits is None else Choice.sample(rows, seeds)
            )
            assert step.log_probs == pytest.approx(expected[step.actions], abs=1e-12)
            counts += np.bincount(step.actions, minlength=6)
    assert counts[4] == 0
    assert scipy.stats.chisquare(counts[MASK], np.exp(expected[MASK]) * 6000).pvalue > 0.01


async def test_choices_respect_the_mask_and_not_the_lane_count(runtime):
    logits, taken = np.random.default_rng(0).normal(size=(5, 6)), []
    for lanes in (1, 2):
        async with runtime.pool(envs.Masked, size=5, lanes=lanes) as pool:
            masks = (await pool.reset()).masks
            step = await pool.step(Choice.first_legal())
            assert step.actions.tolist() == masks.argmax(axis=1).tolist()
            best = np.where(step.masks, logits, -np.inf).argmax(axis=1)
            assert (await pool.step(Choice.argmax(logits))).actions.tolist() == best.tolist()
            steps = [await pool.step(Choice.sample(logits)) for _ in range(20)]
        assert all((step.rewards == 1).all() for step in steps)
        taken.append([step.actions.tolist() for step in steps])
    assert taken[0] == taken[1]


async def test_bad_logits(runtime):
    async with runtime.pool(envs.Walk, size=2, on_fault="truncate") as pool:
        await pool.reset()
        with pytest.raises(lanewise.InputError, match=r"of shape \(2, 3\)"):
            await pool.step(Choice.argmax(np.zeros((3, 3))))
        step = await pool.step(Choice.sample([[0, np.nan, 0], [-np.inf, 0, -np.inf]]))
        assert (step.faults.tolist(), step.actions.tolist()) == (["action_value", None], [-1, 1])
    async with runtime.pool(envs.Sampled, env_arg={"action_space": spaces.Box(0, 1)}) as pool:
        await pool.reset()
        with pytest.raises(lanewise.InputError, match="Discrete"):
            await pool.step(Choice.first_legal())


class Leans:
    def act(self, batch):
        return Choice.sample(batch.observations[:, :1] * np.arange(6))


async def test_an_evaluated_agent_may_return_logits(runtime):
    async with served(Leans) as address:
        first, *others = [
            await runtime.evaluate(envs.Masked, agent, episodes=20, **settings)
            for agent, settings in [
                (Leans, {"placement": "lane"}),
                (address, {"slots": 3}),
                (lambda seen: Choice.sample(seen[0] * np.arange(6)), {}),
            ]
        ]
    assert {record.total_reward for record in first.episodes} == {10}
    assert answers(first) == answers(others[0]) == answers(others[1])
