"""PettingZoo's games score as in its own loops."""

import numpy as np
import pytest

from tests.kit.needs import needs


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
