import json

import numpy as np
import pytest

import lanewise
from lanewise import Choice, Layout
from tests.kit.needs import needs
from tests.kit.oracle import answers

pytestmark = needs("weiss_sim")


class Engine:
    """One game, straight from the engine. An illegal action raises its status."""

    def __init__(self, **arguments):
        import weiss_sim

        forms = {"legal_repr": "mask_u8", "obs_dtype": "i32", "error_policy": "raise"}
        self.pool = weiss_sim.make(num_threads=1, seed=99, **forms, **arguments).pool
        self.out = weiss_sim.BatchOutMinimal(1)

    def reset(self, seed):
        self.pool.reset_indices_with_episode_seeds_into([0], [seed], self.out)

    def step(self, action):
        self.pool.step_into(np.array([action], np.uint32), self.out)
        assert not self.out.engine_status[0]

    def play(self, seed, players):
        """The winner, and each seat's number of decisions."""
        self.reset(seed)
        out, decisions = self.out, [0, 0]
        rngs = [np.random.default_rng([seed, 1 + seat]) for seat in (0, 1)]
        while not (out.terminated[0] or out.truncated[0]):
            seat, legal = int(out.actor[0]), np.flatnonzero(out.masks[0])
            action = np.array([legal[0]], np.uint16)
            if players[seat] == "random":
                action[0] = legal[rngs[seat].integers(len(legal))]
            elif players[seat] == "heuristic":
                self.pool.choose_heuristic_public_actions_into(np.zeros(1, np.uint32), action)
            self.step(action[0])
            decisions[seat] += 1
        return {1: seat, -1: 1 - seat, 0: None}[out.rewards[0]], decisions


@pytest.mark.parametrize(
    ("agent", "opponent"),
    [("first-legal", "first-legal"), ("random", "random"), ("random", "heuristic")],
)
async def test_games_equal_the_engines_own_on_one_and_three_lanes(agent, opponent):
    async with lanewise.Runtime(lanes=3) as runtime:
        one, three = [
            await runtime.evaluate("weiss:", agent, opponent=opponent, episodes=40, lanes=lanes)
            for lanes in (1, 3)
        ]
    assert answers(one) == answers(three)
    engine = Engine()
    for record in one.episodes:
        players = [agent, opponent] if record.seat == 0 else [opponent, agent]
        winner, decisions = engine.play(record.seed, players)
        reward = 0 if winner is None else 1 if winner == record.seat else -1
        assert (record.total_reward, record.success) == (reward, winner == record.seat)
        assert record.steps == decisions[record.seat]
        assert record.game["moved_first"] == (record.seed % 2 == record.seat)


async def test_a_pool_shows_what_the_engine_shows_while_other_slots_wait(runtime):
    engine, layout = Engine(), Layout(masks="ids+data", debug=True)
    async with runtime.pool("weiss:", size=4, layout=layout, auto_reset=False) as pool:
        await pool.reset(seeds=[5, 6, 7, 8])
        engine.reset(7)
        while not engine.out.terminated[0]:
            await pool.send(Choice.uniform(), [3])
            await pool.recv()
            await pool.send(Choice.uniform(), [2])
            step, acted = await pool.recv(), engine.out.actor[0]
            engine.step(step.actions[0])
            assert (step.observations == engine.out.obs).all()
            assert (step.seats[0], step.rewards[0]) == (engine.out.actor[0], engine.out.rewards[0])
            assert (
                step.seat_rewards[0, acted] == step.rewards[0] == -step.seat_rewards[0, 1 - acted]
            )
            assert step.fingerprints[0, 0] == engine.pool.state_fingerprint_batch()[0]
            if not step.terminated[0]:
                assert step.legal_ids.tolist() == np.flatnonzero(engine.out.masks[0]).tolist()
                data = np.zeros((527, 4), np.uint16)
                count = engine.pool.legal_action_meta_into(data)
                assert sorted(step.action_data.tolist()) == sorted(data[:count].tolist())
        assert step.reward_parts[0]["terminal"] == step.rewards[0] != 0
        seen = await pool.inspect()
        assert seen["starting_seats"].tolist() == [1, 0, 1, 0]
        assert seen["ticks"][2] == engine.pool.tick_count_batch()[0]
        assert seen["steps"].tolist()[:3] == [0, 0, engine.pool.decision_count_batch()[0]]
        assert await pool.call("max_card_id", slots=[0]) == [engine.pool.max_card_id()]


async def test_by_default_cards_are_hidden_and_conceding_is_off(runtime):
    import weiss_sim

    concede = weiss_sim.encode_factorized_action("concede")
    seen = []
    for arguments in ({}, {"observation_visibility": "full"}):
        async with runtime.pool("weiss:", size=1, env_arg=arguments) as pool:
            step = await pool.reset()
            seen.append(step.observations)
            assert not step.masks[0, concede]
    assert (seen[0] != seen[1]).any()


async def test_a_curriculum_holds_from_a_slots_next_game(runtime):
    curriculum = {"enable_clock_phase": False}
    engines = [Engine(), Engine(curriculum=curriculum)]
    async with runtime.pool("weiss:", size=2, lanes=1) as pool:
        await pool.set("curriculum", curriculum, slots=[1])
        await pool.reset(seeds=[4, 4])
        for engine in engines:
            engine.reset(4)
        for _ in range(30):
            step = await pool.step(Choice.first_legal())
            for slot, engine in enumerate(engines):
                engine.step(step.actions[slot])
                assert (step.observations[slot] == engine.out.obs[0]).all()
        assert (step.observations[0] != step.observations[1]).any()


def test_run_json_has_the_engines_versions_and_bad_settings_are_refused(cli):
    import weiss_sim

    hashes = set()
    for lanes, deck in [(1, ""), (2, ""), (1, "aggro_deck_5hy_nino_v1")]:
        cli(f"run --env weiss:{deck} --agent random --seeds 1 --slots {lanes} --out w --overwrite")
        facts = json.loads((cli.folder / "w/run.json").read_text())["tasks"][0]["simulator"]
        assert facts["observation_encoding"] == weiss_sim.OBS_ENCODING_VERSION
        hashes.add(facts["config_hash"])
    assert len(hashes) == 2
    unfair = "--env-arg 'reward={\"terminal_timeout\": -1}'"
    assert "zero-sum" in cli(f"run --env weiss: --agent random {unfair}", 2).stderr
    assert "nosuch" in cli("run --env weiss:nosuch --agent random", 2).stderr


async def test_the_heuristic_player_enters_a_tournament(runtime, tmp_path):
    result = await runtime.tournament("weiss:", ["heuristic", "random"], episodes=4, out=tmp_path)
    assert (result.best, result.pairs[0]["b"]) == ("heuristic", "heuristic")
