"""OpenSpiel's games and bots, against OpenSpiel's own loop."""

from types import SimpleNamespace

import numpy as np
import pytest

import lanewise
from tests.kit.joining import beside, join, listening
from tests.kit.needs import needs

pytestmark = needs("pyspiel")


def own_bot(name, game, seat, episode_seed):
    import pyspiel
    from open_spiel.python.algorithms import ismcts, mcts

    seed = int(np.random.default_rng([episode_seed, 1 + seat]).integers(2**31))
    if name == "uniform_random":
        return pyspiel.make_uniform_random_bot(seat, seed)
    if name.startswith("mcts"):
        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        return pyspiel.MCTSBot(game, evaluator, 2.0, 8, 1000, True, seed, False)
    draws = np.random.RandomState(seed)
    bot = ismcts.ISMCTSBot(game, mcts.RandomRolloutEvaluator(1, draws), 2.0, 8, random_state=draws)
    sampler = pyspiel.UniformProbabilitySampler(seed, 0.0, 1.0)
    bot.set_resampler(lambda state, player: state.resample_from_infostate(player, sampler))
    # The loop calls `restart_at`, which this bot lacks.
    return SimpleNamespace(step=bot.step, inform_action=bot.inform_action, restart_at=id)


@pytest.mark.parametrize(
    ("game", "agent", "opponent", "settings"),
    [
        ("connect_four", "mcts(max_simulations=8)", "uniform_random", {"slots": 3}),
        ("pig(winscore=12)", "uniform_random", "mcts(max_simulations=8)", {"placement": "driver"}),
        ("leduc_poker", "ismcts(max_simulations=8)", "ismcts(max_simulations=8)", {}),
        ("matrix_rps", "uniform_random", "uniform_random", {}),
    ],
)
async def test_bots_play_as_in_openspiels_own_loop(runtime, game, agent, opponent, settings):
    import pyspiel
    from open_spiel.python.algorithms.evaluate_bots import evaluate_bots

    result = await runtime.evaluate(
        f"openspiel:{game}",
        f"openspiel:{agent}",
        opponent=f"openspiel:{opponent}",
        episodes=24,
        **settings,
    )
    loaded = pyspiel.load_game(game)
    for record in result.episodes:
        names = [agent if seat == record.seat else opponent for seat in (0, 1)]
        bots = [own_bot(name, loaded, seat, record.seed) for seat, name in enumerate(names)]
        state = loaded.new_initial_state()
        returns = evaluate_bots(state, bots, np.random.default_rng(record.seed))
        assert record.total_reward == returns[record.seat]
        assert record.steps == sum(move.player == record.seat for move in state.full_history())
    assert len({(record.total_reward, record.steps) for record in result.episodes}) > 1


async def test_an_agent_sees_what_openspiels_own_environment_shows(runtime):
    from open_spiel.python import rl_environment

    seen = []

    def agent(observation):
        seen.append(observation.tolist())
        return observation[:9].argmax()  # the first empty cell

    await runtime.evaluate(
        "openspiel:tic_tac_toe", agent, opponent="self", episodes=1, self_check=False
    )
    own = rl_environment.Environment("tic_tac_toe")
    step, expected = own.reset(), []
    while not step.last():
        seat = step.observations["current_player"]
        expected.append(step.observations["info_state"][seat])
        step = own.step(step.observations["legal_actions"][seat][:1])
    assert seen == expected


class Peeks:
    """Plays the first legal action, and fails if it is shown any key but these."""

    def __init__(self, *keys):
        self.keys = set(keys)

    def act(self, batch):
        assert all(batch.infos[row].keys() == self.keys for row in np.flatnonzero(batch.live))
        return batch.masks.argmax(1)


@pytest.mark.parametrize("info", [[], ["openspiel_game"]])
async def test_a_bot_does_not_show_the_other_player_the_hidden_cards(runtime, info):
    players = ["openspiel:uniform_random", Peeks(*info)]
    for agent, opponent in (players, players[::-1]):
        settings = {"opponent": opponent, "info": info, "episodes": 4}
        result = await runtime.evaluate("openspiel:kuhn_poker", agent, **settings)
        assert [record.fault for record in result.episodes] == [None] * 4


async def test_a_remote_lane_shows_the_history_to_a_bot_in_the_driver():
    game, bot = "openspiel:kuhn_poker", "openspiel:uniform_random"
    async with listening() as runtime, beside(join(runtime.address, game)):
        for agent, opponent in [(bot, Peeks()), (Peeks(), bot)]:
            settings = {"opponent": opponent, "placement": "driver", "episodes": 2}
            result = await runtime.evaluate(game, agent, **settings)
            assert [record.fault for record in result.episodes] == [None] * 2


@pytest.mark.parametrize("game", ["negotiation", "catch"])
async def test_slots_change_no_game(runtime, game):
    one, many = [
        await runtime.evaluate(f"openspiel:{game}", "random", episodes=12, slots=slots)
        for slots in (1, 5)
    ]
    digests = [record.digest for record in one.episodes]
    assert digests == [record.digest for record in many.episodes]
    assert len(set(digests)) > 6


async def test_random_openings_give_fixed_agents_other_games_on_each_seed(runtime, tmp_path):
    agents = {"one": "first-legal", "other": "first-legal"}
    settings = {"episodes": 20, "out": tmp_path, "overwrite": True}
    for moves, repeats in [(0, True), (3, False)]:
        game = f"openspiel:tic_tac_toe(opening_moves={moves})"
        (pair,) = (await runtime.tournament(game, agents, **settings)).pairs
        assert (pair["repeats"], pair["wins"]) == (repeats, pair["losses"])


async def test_search_bots_come_out_in_the_order_of_their_budgets(runtime, tmp_path):
    agents = {str(n): f"openspiel:mcts(max_simulations={n})" for n in (4, 20, 100)}
    result = await runtime.tournament("openspiel:connect_four", agents, episodes=16, out=tmp_path)
    assert list(result.ratings) == ["100", "20", "4"]


@pytest.mark.parametrize(
    ("env", "agent", "message"),
    [
        ("openspiel:conect_four", "random", "Did you mean connect_four"),
        ("openspiel:go(size=9)", "random", "cannot load go"),
        ("openspiel:kuhn_poker", "openspiel:mcts", "would see what kuhn_poker.. hides"),
        ("openspiel:go", "openspiel:mtcs", "Did you mean mcts"),
        ("openspiel:go", "openspiel:mcts(max_simulations=0.5)", "a whole number from 2"),
        ("openspiel:crossword", "random", "openspiel:crossword"),
        ("CartPole-v1", "openspiel:mcts", "plays only OpenSpiel's games"),
    ],
)
async def test_bad_input_is_named(runtime, env, agent, message):
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, agent, episodes=2)
