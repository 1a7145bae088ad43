import numpy as np
import pytest

import lanewise
from tests.kit import envs, games
from tests.kit.needs import needs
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


def play_pettingzoo(game, seed, move):
    """Each player's total reward, with `move(mask, rng)` in every seat."""
    game.reset(seed=seed)
    players = game.possible_agents
    rngs = {each: np.random.default_rng([seed, 1 + seat]) for seat, each in enumerate(players)}
    totals = dict.fromkeys(players, 0)
    for player in game.agent_iter():
        seen, reward, terminated, truncated, _ = game.last()
        totals[player] += reward
        legal = np.flatnonzero(seen["action_mask"]) if isinstance(seen, dict) else np.arange(3)
        game.step(None if terminated or truncated else move(player, legal, rngs[player]))
    return list(totals.values())


@needs("pettingzoo", "pygame")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("tictactoe_v3", "tictactoe_v3"),
        ("pettingzoo.classic.connect_four_v3", "connect_four_v3"),
        ("pettingzoo.classic.rps_v2:parallel_env", "rps_v2"),
    ],
)
async def test_pettingzoo_games_equal_its_own_loop(runtime, name, module):
    game = pytest.importorskip(f"pettingzoo.classic.{module}").env()
    result = await runtime.evaluate(f"pettingzoo:{name}", "first-legal", seeds="0-9")
    for record in result.episodes:

        def move(player, legal, rng, ours=game.possible_agents[record.seat]):
            return int(legal[0 if player == ours else rng.integers(len(legal))])

        totals = play_pettingzoo(game, record.seed, move)
        lead = np.sign(totals[record.seat] - totals[1 - record.seat])
        assert record.total_reward == totals[record.seat]
        assert record.game["result"] == {1: "win", 0: "draw", -1: "loss"}[lead]
    assert {"win", "loss"} <= {record.game["result"] for record in result.episodes}


@needs("pettingzoo", "pygame")
def test_a_game_from_the_command_line(cli):
    run = cli(
        "run --env pettingzoo:tictactoe_v3 --agent first-legal --opponent first-legal "
        "--seeds 0-2 --out g"
    )
    assert "Moving first: 3 won, 0 drawn, 0 lost." in run.stdout
    assert "matches the record" in cli("replay g --episode 5").stdout
    assert (
        "Did you mean tictactoe_v3"
        in cli("run --env pettingzoo:tictactoe --agent random", 2).stderr
    )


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


def chase(observation):
    """A move that depends on all that the seat sees."""
    return int(observation.ravel() @ np.arange(observation.size)) % 5


@needs("pettingzoo", "pygame")
@pytest.mark.parametrize("name", ["pursuit_v6", "sisl/pursuit-v6"])
async def test_a_team_in_pursuit_scores_as_in_the_parallel_api(runtime, name):
    from pettingzoo.sisl import pursuit_v6

    arguments = {"max_cycles": 10}
    result = await runtime.evaluate(
        f"pettingzoo:{name}", chase, opponent="self", episodes=3, env_arg=arguments
    )
    game = pursuit_v6.parallel_env(**arguments)
    for record in result.episodes:
        (seen, _), total = game.reset(seed=record.seed), 0.0
        while game.agents:
            seen, rewards, *_ = game.step({each: chase(seen[each]) for each in game.agents})
            total += sum(rewards.values())
        assert (record.total_reward, record.steps) == (pytest.approx(total), 80)


@needs("pettingzoo", "pygame")
@pytest.mark.parametrize("opponent", ["self", "random"])
def test_a_cooperative_game_has_no_win_rate(cli, opponent):
    shown = cli(
        "run --env pettingzoo:pursuit_v6 --env-arg max_cycles=3 --agent random "
        f"--opponent {opponent} --episodes 16"
    ).stdout
    assert "Mean reward" in shown
    assert "Success" not in shown
