"""Environments and agents as people write them, with state that they do not declare."""

# ruff: noqa: NPY002

import copy
import itertools
import json
import os
import random
import signal
import statistics
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from lanewise.driver.scheduler import Scheduler
from tests.kit import agents, envs
from tests.kit.needs import needs
from tests.kit.oracle import answers, outcome, plain_loop
from tests.kit.reference import seed_everything
from tests.kit.scripted import only_task, rewards
from tests.kit.serving import served

LAYOUTS = [
    {"lanes": 1, "slots": 1, "placement": "lane"},
    {"lanes": 2, "slots": 5, "placement": "lane"},
    {"lanes": 2, "slots": 3, "placement": "driver"},
]


def seeded_loops(make, policy, count):
    found = []
    for seed in range(count):
        seed_everything(seed)
        found.append(plain_loop(make(), policy, seed))
    return found


async def in_every_layout(runtime, env, agent, count=20, **settings):
    return [
        await runtime.evaluate(env, agent, seeds=range(count), **layout, **settings)
        for layout in LAYOUTS
    ]


def assert_are(results, wanted, says=None):
    """Each result has these outcomes, once each, and says at most this one thing."""
    for result in results:
        assert [record.episode for record in result.episodes] == list(range(len(wanted)))
        assert list(map(outcome, result.episodes)) == wanted
        assert {record.attempts for record in result.episodes} == {1}
        assert only_task(result)["repeats"] == "episode"
        assert [says in text for text in result.summary["warnings"]] == [True] * bool(says)


def assert_cannot_repeat(result, why):
    assert only_task(result)["repeats"] == "no"
    assert any(why in text for text in result.summary["warnings"])


# Global generators.


def from_torch():
    import torch

    return torch.randn(()).item()


DRAWS = {
    "numpy": lambda: np.random.normal(),  # every second one was drawn ahead, as in `gauss`
    "random": lambda: random.gauss(0, 1),
    "torch": from_torch,
}
each_generator = pytest.mark.parametrize(
    "name", ["numpy", "random", pytest.param("torch", marks=needs("torch"))]
)


class Draws(envs.Walk):
    def __init__(self, name, where, first_step=1):
        super().__init__(shortest=first_step + 1, longest=first_step + 6)
        self.draw, self.where, self.first_step = DRAWS[name], where, first_step
        self.mass = self.draw() if "build" in where else 0.0

    def reset(self, *, seed=None, options=None):
        if "seeds" in self.where:
            np.random.seed(seed + 7)
        self.luck = self.draw() if "reset" in self.where else 0.0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        noise = self.draw() if "step" in self.where and self.steps >= self.first_step else 0.0
        return observation, reward + self.mass + self.luck + noise, *rest


def sampler(name):
    return lambda observation: int(DRAWS[name]() * 1000) % 3


@each_generator
@pytest.mark.parametrize(
    ("where", "agent_draws"),
    [("seeds step", False), ("", True), ("build", False), ("build reset step", True)],
)
async def test_global_generators_give_the_plain_seeded_loop(runtime, name, where, agent_draws):
    DRAWS[name]()  # so that the loop below finds torch imported
    agent = sampler(name) if agent_draws else agents.steer
    results = await in_every_layout(runtime, Draws, agent, env_arg={"name": name, "where": where})
    says = "built again for each episode" if "build" in where else None
    assert_are(results, seeded_loops(lambda: Draws(name, where), agent, 20), says)


@pytest.mark.parametrize("where", ["step", "reset step"])
async def test_a_first_draw_late_in_an_episode_changes_no_record(runtime, where):
    def late(observation):
        return np.random.randint(3) if observation[1] > 42 else 1

    arguments = {"name": "numpy", "where": where, "first_step": 40}
    results = await in_every_layout(runtime, Draws, late, 8, env_arg=arguments)
    assert_are(results, seeded_loops(lambda: Draws(**arguments), late, 8))


async def test_a_served_or_async_function_shares_its_episodes_generators(runtime):
    async def waits(observation):
        import asyncio

        first = sampler("numpy")(observation)
        await asyncio.sleep(0)
        return (first + sampler("numpy")(observation)) % 3

    def twice(observation):
        return (sampler("numpy")(observation) + sampler("numpy")(observation)) % 3

    arguments = {"name": "numpy", "where": "reset step"}
    results = await in_every_layout(runtime, Draws, waits, 8, env_arg=arguments)
    beside = {"seeds": "0-7", "env_arg": arguments, "in_process": True, "slots": 4}
    results.append(await runtime.evaluate(Draws, twice, placement="driver", **beside))
    async with served(twice) as address:
        results.append(await runtime.evaluate(Draws, address, seeds="0-7", env_arg=arguments))
    assert_are(results, seeded_loops(lambda: Draws(**arguments), twice, 8))


class Names(lanewise.Slice):
    """Each seat names a digit, and gets ten times its own and once the other's."""

    observation_space = action_space = spaces.Discrete(2)
    seats = 2

    def __init__(self, slots):
        self.turns = [0] * slots

    def reset(self, slot, seed, options):
        self.turns[slot] = 0
        return 0, {"seat": 0}

    def step(self, slots, actions):
        for slot, action in zip(slots, actions, strict=True):
            seat, self.turns[slot] = self.turns[slot], 1
            pay = [action * (10 if each == seat else 1) for each in range(2)]
            yield 0, pay[seat], seat == 1, False, {"seat": 1, "rewards": pay}


async def test_an_agent_and_its_opponent_draw_in_turn_from_their_games_generators(runtime):
    def takes(observation):
        return np.random.randint(2)

    wanted = []
    for seed, seat in itertools.product(range(6), range(2)):
        seed_everything(seed)
        draws = np.random.randint(2), np.random.randint(2)
        wanted.append(10 * draws[seat] + draws[1 - seat])
    for result in await in_every_layout(runtime, Names, takes, 6, opponent=takes):
        assert rewards(result) == wanted


class AddsNoise:
    def observation(self, observation, context):
        return observation + np.random.normal(size=3)


async def test_an_adapter_draws_from_its_episodes_generators(runtime):
    arguments = {"name": "numpy", "where": "reset"}
    results = await in_every_layout(
        runtime, Draws, agents.steer, env_arg=arguments, adapter=AddsNoise()
    )

    def policy(seen):
        return agents.steer(AddsNoise().observation(seen, None))

    assert_are(results, seeded_loops(lambda: Draws(**arguments), policy, 20))


async def test_the_programs_own_generators_are_left_as_they_were(runtime):
    seed_everything(5)
    wanted = np.random.random(), random.random()
    seed_everything(5)
    arguments = {"name": "random", "where": "build reset step"}
    await runtime.evaluate(Draws, "random", env_arg=arguments, episodes=4, in_process=True)
    assert (np.random.random(), random.random()) == wanted


@pytest.mark.parametrize("agent", [agents.Steer, agents.steer])
async def test_a_thread_that_draws_beside_the_agent_is_not_taken_for_it(runtime, agent):
    drawn, is_over, has_begun = [], threading.Event(), threading.Event()

    def train():
        while not is_over.wait(1e-4):
            drawn.append(np.random.random())
            has_begun.set()

    np.random.seed(3)
    (thread := threading.Thread(target=train)).start()
    has_begun.wait()
    try:
        result = await runtime.evaluate(envs.Walk, agent, seeds="0-19", placement="driver")
    finally:
        is_over.set()
        thread.join()
    assert_are([result], seeded_loops(envs.Walk, agents.steer, 20))
    assert drawn == np.random.RandomState(3).random(len(drawn)).tolist()


class SeedsItself(Draws):
    def __init__(self):
        np.random.seed(0)
        super().__init__("numpy", "build reset")


async def test_a_constructor_that_seeds_itself_does_not_make_episodes_alike(runtime):
    env, wanted = SeedsItself(), []
    for seed in range(20):
        seed_everything(seed)
        wanted.append(plain_loop(env, agents.steer, seed))
    assert_are(await in_every_layout(runtime, SeedsItself, agents.steer), wanted)


@needs("torch")
def test_torch_is_seeded_even_if_only_the_agents_call_imports_it(cli):
    (cli.folder / "late.py").write_text(
        "def act(seen):\n    import torch\n    return int(torch.randn(()).item() * 1000) % 3\n"
    )
    words = f"run --env {envs.__file__}:Walk --agent late.py:act --seeds 0-3 --out run"
    cli(f"{words} --lanes 1 --placement lane")
    from_torch()
    assert_are([lanewise.load(cli.folder / "run")], seeded_loops(envs.Walk, sampler("torch"), 4))


class RandomWeights:
    def __init__(self):
        self.weights = np.random.normal(size=(3, 3))

    def __call__(self, observation):
        return int(np.sin(observation @ self.weights).argmax())


async def test_an_agent_that_draws_as_it_is_built_is_the_same_in_every_lane(runtime):
    first, *others = await in_every_layout(runtime, envs.Walk, RandomWeights)
    assert_are(others, list(map(outcome, first.episodes)))


class DrawsForAll:
    def act(self, batch):
        return np.random.randint(3, size=len(batch))


async def test_a_batch_agent_that_draws_is_seeded_and_said_not_to_repeat(runtime, cli):
    settings = {"lanes": 1, "slots": 4, "placement": "lane", "episodes": 4}
    one = await runtime.evaluate(envs.Walk, DrawsForAll, out=cli.folder, **settings)
    assert answers(one) == answers(await runtime.evaluate(envs.Walk, DrawsForAll, **settings))
    assert_cannot_repeat(one, "--batch-size 1")
    assert json.loads((cli.folder / "summary.json").read_text())["tasks"]["Walk"]["repeats"] == "no"
    assert "cannot be repeated" in cli("show .").stdout
    first, *others = await in_every_layout(runtime, envs.Walk, DrawsForAll, batch_size=1)
    assert_are(others, list(map(outcome, first.episodes)))


class Noisy(lanewise.ArraySlice):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, slots):
        pass

    def reset(self, slots, seeds, options):
        return slots * 0, {}

    def step(self, slots, actions):
        return slots * 0, np.random.random(len(slots)), slots >= 0, slots < 0, {}


@pytest.mark.parametrize(
    ("env", "agent", "why"),
    [
        (Noisy, "random", "several slots at once"),
        (envs.IgnoresSeed, "random", "two new environments play differently"),
        (envs.Walk, agents.Unseeded, "in different ways"),
        (envs.Walk, lambda seen: np.random.default_rng().integers(3), "in different ways"),
    ],
)
async def test_what_cannot_be_repeated_is_said_to_be_so(runtime, env, agent, why):
    assert_cannot_repeat(await runtime.evaluate(env, agent, episodes=6), why)


# State that outlasts a reset.


class LevelsUp(envs.Walk):
    """It pays more for ever, once one episode has been played to its end."""

    bonus = 0

    def __init__(self, after):
        super().__init__()
        self.after = after

    def step(self, action):
        observation, reward, is_over, *rest = super().step(action)
        reward += self.bonus
        self.bonus = self.bonus or (is_over and self.seed == self.after)
        return observation, reward, is_over, *rest


async def test_a_lane_that_uses_no_slot_twice_makes_few_replays():
    resets = []

    class Counted(envs.Walk):
        def reset(self, **given):
            resets.append(given["seed"])
            return super().reset(**given)

    async with lanewise.Runtime(in_process=True) as own:
        await own.evaluate(Counted, agents.steer, seeds=range(30), slots=30, placement="lane")
    assert 30 < len(resets) <= 33


def normalised():
    return gymnasium.wrappers.NormalizeObservation(
        gymnasium.make("CartPole-v1", max_episode_steps=15)
    )


@pytest.mark.parametrize(
    ("make", "policy"),
    [
        (envs.Remembers, agents.steer),
        (lambda: LevelsUp(after=13), agents.steer),
        (normalised, lambda seen: int(seen[2] + seen[3] > 0)),
    ],
)
async def test_an_environment_that_remembers_is_played_fresh(runtime, make, policy):
    results = await in_every_layout(runtime, make, policy, 30)
    assert_are(results, seeded_loops(make, policy, 30), "each episode gets a fresh one")


class Spills(envs.Walk):
    """Seed 2 differs on a used one, which no check sees. After seed 9, all seeds do."""

    resets = spilt = 0

    def reset(self, *, seed=None, options=None):
        self.extra = self.spilt + (seed == 2 and self.resets > 0)
        self.resets, self.spilt = self.resets + 1, self.spilt or seed == 9
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.extra, *rest


async def test_episodes_from_before_a_leak_was_found_are_played_again(runtime, tmp_path):
    seen = []
    settings = {"lanes": 1, "slots": 1, "placement": "lane", "on_record": seen.append}
    result = await runtime.evaluate(Spills, agents.steer, seeds="0-11", out=tmp_path, **settings)
    assert_are([result], seeded_loops(Spills, agents.steer, 12), "played again")
    assert len(seen) == len((tmp_path / "episodes.jsonl").read_text().splitlines()) == 12


async def test_a_leak_that_shows_after_records_were_written_is_said_not_to_repeat(runtime):
    settings = {"lanes": 1, "slots": 1, "placement": "lane", "max_steps": 1}
    result = await runtime.evaluate(
        Spills, agents.steer, seeds=[*range(10, 1100), 9, 8], **settings
    )
    assert_cannot_repeat(result, "--fresh-env")


async def test_a_leak_with_no_fresh_env_is_said_not_to_repeat(runtime):
    result = await runtime.evaluate(envs.Remembers, "random", episodes=6, fresh_env=False)
    assert_cannot_repeat(result, "--no-fresh-env")


class Items(gymnasium.Env):
    """Each reset takes the next of 100 items, and the reward is its number."""

    observation_space, action_space = spaces.Discrete(100), spaces.Discrete(2)

    def __init__(self, shows=True):
        self.items, self.shows = itertools.cycle(range(100)), shows

    def reset(self, *, seed=None, options=None):
        self.item = next(self.items)
        return self.item * self.shows, {}

    def step(self, action):
        return 0, self.item, True, False, {}


@pytest.mark.parametrize(
    "settings",
    [*LAYOUTS, {"fresh_env": True}, {"episodes": 4, "slots": 4}, {"env_arg": {"shows": False}}],
)
async def test_starts_that_follow_the_count_of_resets_are_refused(runtime, settings):
    with pytest.raises(lanewise.InputError, match="Give --reset"):
        await runtime.evaluate(Items, "random", **settings)


async def test_a_reset_function_picks_each_item_once(runtime):
    def pick(env, episode, seed):
        env.items = iter([episode])
        return env.reset(seed=seed)

    result = await runtime.evaluate(Items, "random", reset=pick, slots=3)
    assert (statistics.fmean(rewards(result)), result.summary["warnings"]) == (49.5, [])


class DiesOfRepeats(envs.Walk):
    seed = None

    def reset(self, *, seed=None, options=None):
        if seed == self.seed:
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().reset(seed=seed)


async def test_a_crash_in_the_self_check_costs_no_episode(runtime):
    result = await runtime.evaluate(DiesOfRepeats, agents.steer, seeds="0-5", lanes=1, slots=1)
    assert_are([result], seeded_loops(envs.Walk, agents.steer, 6), "as a check")


# Agents.


@needs("torch")
@pytest.mark.parametrize("form", ["class", "function"])
async def test_a_network_in_training_mode_scores_as_in_evaluation_mode(runtime, form):
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3)
    ).double()
    before, evaluated = copy.deepcopy(network.state_dict()), copy.deepcopy(network).eval()

    def choose(network, observations):
        return torch.sin(9 * network(torch.as_tensor(observations))).argmax(1)

    class Holds:
        def __init__(self):
            self.parts = {"policy": network}

        def act(self, batch):
            return choose(self.parts["policy"], batch.observations)

    agent = Holds() if form == "class" else lambda seen: int(choose(network, seen[None]))
    wanted = seeded_loops(envs.Walk, lambda seen: int(choose(evaluated, seen[None])), 20)
    assert_are(await in_every_layout(runtime, envs.Walk, agent), wanted, "evaluation mode")
    assert all(layer.training for layer in network.modules())
    assert all(torch.equal(before[name], now) for name, now in network.state_dict().items())


class Scales:
    def act(self, batch):
        places = batch.observations[:, 0]
        return np.where(places / np.abs(places).max() > 0.5, 0, 2)


async def test_an_agent_that_mixes_rows_plays_each_episode_as_if_alone(runtime):
    results = await in_every_layout(runtime, envs.Walk, Scales)
    assert_are(results, seeded_loops(envs.Walk, agents.steer, 20), "one episode at a time")


class SumsByRow:
    sums = 0.0

    def starts(self, batch):
        return batch.first

    def act(self, batch):
        self.sums = np.where(self.starts(batch), 0, self.sums) + batch.observations[:, 0]
        return (np.abs(self.sums) * 1000).astype(int) % 3


class SumsBySteps:
    sums = 0.0

    def act(self, batch):
        self.sums = np.where(batch.steps == 0, 0, self.sums) + batch.observations[:, 0]
        return (np.abs(self.sums) * 1000).astype(int) % 3


async def test_an_agent_that_reads_first_gets_row_state(runtime):
    wanted = await runtime.evaluate(envs.Walk, agents.Recalls, seeds="0-19")
    results = await in_every_layout(runtime, envs.Walk, SumsByRow, batch_size=2)
    async with served(SumsByRow) as address:
        results.append(await runtime.evaluate(envs.Walk, address, seeds="0-19", batch_size=2))
    assert_are(results, list(map(outcome, wanted.episodes)))


@pytest.mark.parametrize("placement", ["driver", "lane"])
async def test_other_state_by_row_is_refused(runtime, placement):
    class Hides:
        sums, act = 0.0, SumsByRow.act

        def starts(self, batch):
            return getattr(batch, "FIRST".lower())

    for agent, self_check in [(SumsBySteps, None), (Hides, False)]:
        with pytest.raises(lanewise.InputError, match="row_state = True"):
            await runtime.evaluate(envs.Walk, agent, placement=placement, self_check=self_check)


# Environments that bend the interface.


class ResetsItself(envs.Walk):
    def step(self, action):
        observation, reward, is_over, *_ = super().step(action)
        if not is_over:
            return observation, reward, False, False, {"is_success": False, "cost": 0}
        final = {"final_info": {"is_success": True, "cost": 7}, "final_observation": observation}
        return np.zeros(3), reward, True, False, {"cost": 0, **final}


async def test_a_last_steps_info_is_read_from_final_info(runtime):
    for result in await in_every_layout(runtime, ResetsItself, "random", 6, metrics=["cost:sum"]):
        assert [(r.success, r.metrics) for r in result.episodes] == [(True, {"cost:sum": 7})] * 6


class MovesItsSpace(envs.Walk):
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, low):
        super().__init__()
        self.low = low

    def reset(self, *, seed=None, options=None):
        self.action_space = spaces.Box(self.low, self.low + 1, (1,))
        return super().reset(seed=seed)


async def test_a_reset_that_changes_the_action_space_is_a_fault(runtime):
    for result in await in_every_layout(runtime, MovesItsSpace, "random", 3, env_arg={"low": 10}):
        assert all("reset changed action_space" in r.fault.message for r in result.episodes)
    same = await runtime.evaluate(MovesItsSpace, "random", episodes=3, env_arg={"low": 0})
    assert only_task(same)["done"] == 3


class Costs(envs.Walk):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward, 1.0, *rest


def registered_costs():
    return gymnasium.make(gymnasium.envs.registration.EnvSpec("Costs-v0", Costs))


@pytest.mark.parametrize("env", [Costs, registered_costs])
async def test_six_values_from_step_are_explained(runtime, env):
    (record,) = (await runtime.evaluate(env, "random", episodes=1)).episodes
    assert "six with a cost" in record.fault.message
    assert "--metrics cost:sum" in record.fault.message


DEALT = """
from gymnasium import spaces
from pettingzoo import AECEnv

class Dealt(AECEnv):
    "Seat 0 wins at the deal with an even seed, and otherwise loses by its move."
    metadata, possible_agents = {}, ["a", "b"]
    observation_space = action_space = lambda self, agent, space=spaces.Discrete(2): space
    observe = lambda self, agent: 0
    close = lambda self: None

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.infos = ["a", "b"], "a", {}
        self.truncations = dict.fromkeys("ab", False)
        self.settle(1 - seed % 2)

    def settle(self, pay):
        self.rewards, self.terminations = {"a": pay, "b": -pay}, dict.fromkeys("ab", bool(pay))

    def step(self, action):
        assert not self.terminations["a"]
        self.settle(-2)

env = Dealt
"""


@needs("pettingzoo")
async def test_a_game_that_is_over_at_the_deal_pays_in_no_steps(runtime, tmp_path):
    (path := tmp_path / "dealt.py").write_text(DEALT)
    wanted = [(1, 0, True), (-1, 0, False), (-2, 1, False), (2, 0, True)] * 2
    for result in await in_every_layout(runtime, f"pettingzoo:{path}", "random", 4):
        assert [(r.total_reward, r.steps, r.success) for r in result.episodes] == wanted


def cart_pole_of_any_length():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.length = np.random.default_rng().uniform(0.4, 0.6)
    return env


async def test_gymnasiums_own_class_is_checked_if_a_factory_builds_it(runtime):
    result = await runtime.evaluate(cart_pole_of_any_length, "random", episodes=200, slots=16)
    assert only_task(result)["repeats"] == "no"


def test_gymnasiums_own_class_is_checked_if_a_module_has_patched_it(cli):
    (cli.folder / "patches.py").write_text("""
import functools, numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
reset = CartPoleEnv.reset
@functools.wraps(reset)
def with_any_length(self, **given):
    self.length = np.random.default_rng().uniform(0.4, 0.6)
    return reset(self, **given)
CartPoleEnv.reset = with_any_length
""")
    cli.in_own_process("run --env patches:CartPole-v1 --agent random --episodes 8 --out run")
    assert only_task(lanewise.load(cli.folder / "run"))["repeats"] == "no"


async def test_a_task_ends_without_waiting_out_the_hold_on_its_outcomes(
    runtime, monkeypatch, tmp_path
):
    class FirstEndsLast(envs.Walk):
        def step(self, action):
            self.length = 10**9 if self.seed == 0 and not (tmp_path / "go").exists() else 1
            return super().step(action)

    def set_aside(scheduler, outcome, inner=Scheduler.set_aside):
        record = inner(scheduler, outcome)
        if scheduler.unfinished == len(scheduler.aside) + 1:
            (tmp_path / "go").touch()
        return record

    monkeypatch.setattr(Scheduler, "set_aside", set_aside)
    for name in ("_HOLD_SECONDS", "_LONGEST_HOLD_SECONDS"):
        monkeypatch.setattr(f"lanewise.driver.self_check.{name}", 10**6)
    plan = {"seeds": "0-3", "lanes": 1, "slots": 2, "max_steps": 10**9}
    assert len((await runtime.evaluate(FirstEndsLast, "random", **plan)).episodes) == 4


@pytest.mark.parametrize(
    "env",
    [
        *("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
        *(
            pytest.param(f"{name}-v5", marks=needs("mujoco"))
            for name in ("Ant", "Hopper", "Reacher")
        ),
    ],
)
async def test_what_is_known_to_be_sound_plays_as_a_new_environment_does(runtime, env):
    plan = {"episodes": 4, "max_steps": 60, "lanes": 1, "slots": 1}
    used = await runtime.evaluate(env, "random", **plan)
    new = await runtime.evaluate(env, "random", fresh_env=True, **plan)
    assert answers(used) == answers(new)


async def test_an_agent_that_reads_first_may_say_that_it_has_no_row_state(runtime):
    class PushesFirst:
        row_state = False

        def act(self, batch):
            return batch.first.astype(int)

    result = await runtime.evaluate("CartPole-v1", PushesFirst(), episodes=4, any_row=True)
    assert only_task(result)["done"] == 4
