"""The JAX simulators' records equal plain loops over each library's own functions."""

import re

import numpy as np
import pytest

import lanewise
from tests.kit.needs import ROOT, needs
from tests.kit.oracle import answers, outcome


def swing(observation):
    return np.clip(-observation[-1:], -1, 1).astype(np.float32)


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def by_the_count(observation):
    return int(observation.sum() * 7) % 3


def gymnax_loop(name, policy, seed, **fields):
    import gymnax
    import jax

    env, params = gymnax.make(name)
    key, params, total = jax.random.key(seed), params.replace(**fields), 0.0
    seen, state = jax.jit(lambda key: env.reset(key, params))(key)
    play = jax.jit(lambda *given: env.step(*given, params))
    for step in range(10_000):
        step_key, action = jax.random.fold_in(key, 2**31 + step), policy(np.asarray(seen))
        seen, state, reward, terminated, truncated, _ = play(step_key, state, action)
        total += float(reward)
        if terminated or truncated:
            return total, step + 1, bool(terminated), bool(truncated)


@needs("gymnax")
@pytest.mark.parametrize(
    ("name", "policy", "fields"),
    [
        ("Pendulum-v1", swing, {}),
        ("CartPole-v1", lean, {"max_steps_in_episode": 50}),
        ("SpaceInvaders-MinAtar", by_the_count, {}),
    ],
)
async def test_gymnax_gives_a_plain_loops_outcomes(runtime, name, policy, fields):
    result = await runtime.evaluate(f"gymnax:{name}", policy, episodes=2, env_arg=fields, lanes=1)
    for record in result.episodes:
        assert outcome(record) == gymnax_loop(name, policy, record.seed, **fields)


@needs("gymnax")
async def test_a_scheme_wins_over_a_module_of_its_name_unless_that_defines_the_name(
    runtime, tmp_path, monkeypatch
):
    theirs = await runtime.evaluate("gymnax:Acrobot-v1", "first-legal", episodes=1)
    plain = await runtime.evaluate("Acrobot-v1", "first-legal", episodes=1)
    assert theirs.episodes[0].digest != plain.episodes[0].digest
    (tmp_path / "weiss.py").write_text("from tests.kit.scripted import PaysAction as Mine")
    monkeypatch.syspath_prepend(tmp_path)
    mine = await runtime.evaluate("weiss:Mine", lambda seen: 4, episodes=1)
    assert mine.episodes[0].total_reward == 4


def pgx_loop(env, step, seed):
    """Both players take the first legal action. Returns each one's total, and who started."""
    import jax

    key = jax.random.key(seed)
    state, totals = env.init(key), np.zeros(env.num_players)
    first = int(state.current_player)
    for move in range(10_000):
        state = step(state, state.legal_action_mask.argmax(), jax.random.fold_in(key, 2**31 + move))
        totals += state.rewards.tolist()
        if state.terminated or state.truncated:
            return totals, first


@needs("pgx")
@pytest.mark.parametrize(("name", "opponent"), [("connect_four", "first-legal"), ("2048", None)])
async def test_pgx_gives_a_plain_loops_outcomes(runtime, name, opponent):
    import jax
    import pgx

    step = jax.jit((env := pgx.make(name)).step)
    settings = {"opponent": opponent, "episodes": 140, "lanes": 1, "slots": 140}  # several blocks
    result = await runtime.evaluate(f"pgx:{name}", "first-legal", **settings)
    for record in result.episodes[::27]:
        totals, first = pgx_loop(env, step, record.seed)
        assert record.total_reward == totals[record.seat or 0] != 0
        assert not opponent or record.game["moved_first"] == (record.seat == first)


@needs("mujoco_playground")
async def test_playground_gives_a_plain_loops_outcomes_and_compiling_is_no_slow_step(runtime):
    import jax
    from mujoco_playground import registry

    task = "playground:CartpoleSwingup"
    settings = {"env_arg": {"episode_length": 30}, "episodes": 3, "lanes": 1, "step_timeout": 15}
    result = await runtime.evaluate(task, swing, retries=0, **settings)
    alone = await runtime.evaluate(task, swing, slots=1, placement="lane", **settings)
    assert answers(result) == answers(alone)
    env = registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})
    reset, step = jax.jit(env.reset), jax.jit(jax.vmap(env.step))
    for record in result.episodes:
        states = jax.tree.map(
            lambda x: jax.numpy.stack([x] * 16), reset(jax.random.key(record.seed))
        )
        total = 0.0
        for _ in range(30):
            states = step(states, np.stack([swing(each) for each in np.asarray(states.obs)]))
            total += float(states.reward[0])
        assert outcome(record) == (total, 30, False, True)


@needs("gymnax", "pgx")
@pytest.mark.parametrize("env", ["gymnax:Pendulum-v1", "pgx:connect_four"])
async def test_records_depend_on_no_lanes_slots_or_placement(runtime, env):
    layouts = [(1, 1, "lane"), (2, 7, "driver"), (2, None, "lane")]
    runs = [
        await runtime.evaluate(
            env, "random", episodes=20, lanes=lanes, slots=slots, placement=where
        )
        for lanes, slots, where in layouts
    ]
    assert answers(runs[0]) == answers(runs[1]) == answers(runs[2])


@needs("gymnax", "pgx", "mujoco_playground")
@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("gymnax:Pendulum", {}, "Did you mean Pendulum-v1"),
        ("gymnax:Pendulum-v1", {"max_torq": 1}, "Did you mean max_torque"),
        ("pgx:connect4", {}, "Did you mean connect_four"),
        ("playground:Cartpole", {}, "Did you mean Cartpole"),
        ("playground:CartpoleSwingup", {"episode_lenght": 5}, "episode_lenght.*Check --env-arg"),
    ],
)
async def test_a_wrong_name_or_argument_is_bad_input(runtime, env, arguments, message):
    with pytest.raises(lanewise.InputError, match=f"(?s){message}"):
        await runtime.evaluate(env, "random", env_arg=arguments, lanes=1)


@needs("gymnax")
async def test_the_manuals_loop_plays_a_record_again(runtime):
    (loop,) = re.findall(r"(?s)```py\n(.*?)```", (ROOT / "docs/simulators.md").read_text())
    (record,) = (await runtime.evaluate("gymnax:Pendulum-v1", swing, seeds=[7])).episodes
    scope = {"seed": 7, "policy": swing}
    exec(f"import gymnax, itertools, jax, numpy\n{loop}", scope)
    assert (scope["total"], scope["t"] + 1) == (record.total_reward, record.steps)
