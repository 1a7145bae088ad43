import numpy as np
import pytest

import lanewise
from tests.kit import envs, games
from tests.kit.oracle import answers
from tests.kit.scores import skewed_interval
from tests.kit.serving import served


@pytest.mark.parametrize("seats", [2, 3])
async def test_each_seed_is_played_from_every_seat_wherever_the_opponent_runs(runtime, seats):
    def play(opponent, **settings):
        settings.update(opponent=opponent, env_arg={"seats": seats}, batch_size=4)
        return runtime.evaluate(games.Nim, games.Forgetful, seeds="0-19", **settings)

    async with served(games.Forgetful) as address:
        first, *others = [
            await play(games.Forgetful, placement="lane"),
            await play(games.Forgetful, placement="driver", slots=3),
            await play(address, lanes=1),
        ]
    assert [(r.seed, r.seat, r.success, r.game["moved_first"]) for r in first.episodes] == [
        (seed, seat, games.nim_by_hand(seed, seats) == seat, seed % seats == seat)
        for seed in range(20)
        for seat in range(seats)
    ]
    assert all(r.total_reward == (1 if r.success else -1) for r in first.episodes)
    assert answers(first) == answers(others[0]) == answers(others[1])


async def test_a_seeds_games_are_one_sample_and_are_counted_by_who_moved_first(runtime, tmp_path):
    result = await runtime.evaluate(games.Nim, "first-legal", episodes=60, seed=42, out=tmp_path)
    assert [r.seed for r in result.episodes[:4]] == [42, 42, 2135587903, 2135587903]
    task = result.summary["tasks"]["Nim"]
    by_seed = np.reshape([r.total_reward for r in result.episodes], (30, 2)).mean(axis=1)
    assert task["total_reward"]["ci95"] == pytest.approx(skewed_interval(by_seed))
    assert np.diff(task["success"]["ci95"]) > 0.3  # of 60 independent games it is 0.25 at most
    wins = sum(r.success for r in result.episodes if r.seat == r.seed % 2)
    assert task["games"]["first"] == {"wins": wins, "draws": 0, "losses": 30 - wins}
    loaded = lanewise.load(tmp_path)
    assert (loaded.episodes, loaded.summary) == (result.episodes, result.summary)


@pytest.mark.parametrize(
    ("kind", "code"), [("exception", "step_error"), ("segfault", "crash"), ("alone", "step_error")]
)
async def test_only_the_game_that_fails_alone_is_charged(runtime, kind, code):
    settings = {"seeds": "0-5", "retries": 0, "lanes": 1}
    clean = await runtime.evaluate(games.Nim, "random", **settings)
    result = await runtime.evaluate(
        games.Nim, "random", env_arg={"bad": 3, "kind": kind}, **settings
    )
    assert [r.fault.code for r in result.episodes if r.seed == 3] == [code, code]
    others = [
        [record for record in answers(each) if record["seed"] != 3] for each in (clean, result)
    ]
    assert others[0] == others[1]


async def test_a_forbidden_move_is_a_fault_of_whoever_made_it(runtime):
    for agent, opponent in [(lambda _: 3, "first-legal"), ("first-legal", lambda _: 3)]:
        result = await runtime.evaluate(games.Nim, agent, opponent=opponent, seeds=[0], retries=0)
        faults = [record.fault for record in result.episodes]
        assert "illegal_action" in [fault and fault.code for fault in faults]
        assert any("the opponent" in f.message for f in faults if f) == callable(opponent)


async def test_an_opponent_needs_a_game_and_a_changed_one_is_another_experiment(runtime, tmp_path):
    with pytest.raises(lanewise.InputError, match="one player"):
        await runtime.evaluate(envs.Walk, "random", opponent="random")
    with pytest.raises(lanewise.InputError, match="no heuristic"):
        await runtime.evaluate(games.Nim, "random", opponent="heuristic")
    await runtime.evaluate(games.Nim, "random", episodes=2, out=tmp_path)
    with pytest.raises(lanewise.InputError, match="opponent was not set"):
        await runtime.evaluate(games.Nim, "random", opponent="first-legal", out=tmp_path)


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_with_itself_as_opponent_the_agent_plays_each_seat_apart(runtime, placement):
    class Pays(games.Nim):
        def take(self, slot, action):
            *rest, info = super().take(slot, action)
            rewards = [10**seat * (reward > 0) for seat, reward in enumerate(info["rewards"])]
            return *rest, {**info, "rewards": rewards}

    result = await runtime.evaluate(
        Pays, games.Forgetful, opponent="self", seeds="0-19", placement=placement
    )
    assert [(r.seed, r.seat, r.total_reward, r.success, r.game) for r in result.episodes] == [
        (seed, None, 10 ** games.nim_by_hand(seed), None, None) for seed in range(20)
    ]


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_a_team_cannot_keep_its_state_by_row(runtime, placement):
    class ByRow:
        row_state = True

        def act(self, batch):
            return [0] * len(batch)

    with pytest.raises(lanewise.InputError, match="take turns in one row"):
        await runtime.evaluate(games.Nim, ByRow(), opponent="self", placement=placement)
