"""Environments and agents as people write them get the score that a plain loop gives."""

import asyncio
import ctypes
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lanewise
from tests.kit import envs
from tests.kit.oracle import answers, outcome, plain_loop
from tests.kit.processes import finish
from tests.kit.scripted import PAYS_ACTION, PaysAction, Scripted, fail, rewards, scripted
from tests.kit.serving import served

placements = pytest.mark.parametrize("placement", ["driver", "lane"])
LAYOUTS = [{"lanes": 1, "slots": 1}, {"lanes": 1, "slots": 16}, {"lanes": 2, "slots": 40}]


@pytest.mark.parametrize(("good", "done"), [(range(10, 16), 6), (range(45, 51), 0)])
async def test_giving_up_on_a_task_depends_on_no_lanes_or_slots(runtime, good, done):
    env = scripted(lambda seed, *_: (1, True, {}) if seed in good else fail())
    runs = [await runtime.evaluate(env, "random", seeds="0-99", **each) for each in LAYOUTS]
    assert answers(runs[0]) == answers(runs[1]) == answers(runs[2])
    assert sum(record.status == "done" for record in runs[0].episodes) == done


BOX, BYTES = spaces.Box(0, 9, (3,), np.float32), spaces.Box(0, 255, (3,), np.uint8)


@pytest.mark.parametrize(
    ("space", "later", "problem"),
    [
        (BOX, np.ones(1, np.float32), "shape (1,)"),
        (BOX, 1.0, "shape ()"),
        (BOX, None, "not numbers"),
        (BOX, np.full(3, 1e300), "cannot hold"),
        (BYTES, np.array([0.2, 0.4, 0.6]), "cannot hold"),
        (BYTES, np.array([1, 2, 300]), "cannot hold"),
        (spaces.Discrete(5), 1.5, "cannot hold"),
        (spaces.Dict(arm=BOX), {"arm": np.ones(1)}, "['arm'] has shape (1,)"),
        (BOX, [1, 2, 3], None),
        (BYTES, np.array([1.0, 2.0, 3.0]), None),
    ],
)
async def test_an_observation_that_the_batch_would_change_is_a_fault(
    runtime, space, later, problem
):
    class Changes(PaysAction):
        observation_space = space

        def reset(self, **given):
            super().reset(**given)
            return space.sample(), {}

        def step(self, action):
            rest = super().step(action)[1:]
            return later if self.steps == 2 else space.sample(), *rest

    (record,) = (await runtime.evaluate(lambda: Changes(4), "random", episodes=1)).episodes
    if problem is None:
        assert record.status == "done"
    else:
        assert (record.fault.code, problem in record.fault.message) == ("bad_observation", True)


class Counts(Scripted):
    """Every number of its observation is the step. It pays the action."""

    def __init__(self, size):
        super().__init__(lambda seed, step, action: (action, step == 4 + seed % 3, {}))
        self.observation_space = spaces.Box(0, 255, (size,), np.uint8)

    def reset(self, **given):
        super().reset(**given)
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        rest = super().step(action)[1:]
        return np.full(self.observation_space.shape, self.steps, np.uint8), *rest


class Keeps:
    """Acts on the sum of all that its attempt has seen."""

    batch_size = 2

    def __init__(self, what):
        self.what = what

    def act(self, batch):
        for row, memory in enumerate(batch.memory):
            kept = {"row": batch.observations[row], "view": batch.observations[row, 1:3]}
            memory.setdefault("seen", []).append(kept.get(self.what, batch))
        return [
            sum(int(getattr(each, "observations", [each, each])[row][0]) for each in memory["seen"])
            for row, memory in enumerate(batch.memory)
        ]


@pytest.mark.parametrize("placement", ["driver", "lane", "server"])
@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("what", ["row", "view", "batch"])
async def test_an_array_that_an_agent_keeps_stays_as_it_was(runtime, what, size, placement):
    settings = {"env_arg": {"size": size}, "seeds": "0-5", "lanes": 1}
    if placement == "server":
        async with served(Keeps(what)) as address:
            result = await runtime.evaluate(Counts, address, **settings)
    else:
        result = await runtime.evaluate(Counts, Keeps(what), placement=placement, **settings)
    assert rewards(result) == [0 + 1 + 3 + 6, 10 + 10, 20 + 15] * 2


async def test_an_agent_that_keeps_nothing_pays_for_no_copy(runtime):
    class Watches:
        def __init__(self):
            self.addresses = []

        def act(self, batch):
            self.addresses.append(batch.observations.ctypes.data)
            return np.zeros(len(batch), int)

    await runtime.evaluate(
        Counts, agent := Watches(), env_arg={"size": 3}, episodes=1, self_check=False
    )
    assert len(agent.addresses) >= 4
    assert len(set(agent.addresses)) == 1


class CountsByRow:
    """As for a vector environment: it acts on the calls since its row was last cleared."""

    row_state, calls = True, None

    def act(self, batch):
        self.calls = np.zeros(len(batch), int) if self.calls is None else self.calls
        self.calls = np.where(batch.first, 0, self.calls + 1)
        return self.calls % 1000


@pytest.mark.parametrize("placement", ["driver", "lane", "server"])
@pytest.mark.parametrize("batch_size", [1, 4])
async def test_with_row_state_a_row_is_one_episodes_and_steps_in_every_call(
    runtime, placement, batch_size
):
    settings = {"env_arg": {"size": 1}, "seeds": "0-29", "batch_size": batch_size, "slots": 9}
    if placement == "server":
        async with served(CountsByRow()) as address:
            result = await runtime.evaluate(Counts, address, **settings)
    else:
        result = await runtime.evaluate(Counts, CountsByRow(), placement=placement, **settings)
    assert (rewards(result), result.summary["warnings"]) == ([6, 10, 15] * 10, [])


@pytest.mark.parametrize("slots", [None, 3])
async def test_an_agent_with_row_state_hears_of_every_ending_at_once(runtime, slots):
    """It waits for the row of each episode that it knows, so a lane may hold no outcome back."""

    def lasts_for_its_seed():
        return Scripted(lambda seed, step, action: (1, step == 1 + seed, {}))

    settings = {"seeds": "0-15", "batch_size": 16, "placement": "driver", "slots": slots}
    result = await runtime.evaluate(lasts_for_its_seed, CountsByRow(), **settings)
    assert rewards(result) == list(range(1, 17))


@placements
async def test_row_state_outlasts_crashes_and_failed_calls(runtime, tmp_path, placement):
    class Stumbles(CountsByRow):
        def act(self, batch):
            actions = super().act(batch) % 3
            return fail() if (batch.seeds[batch.steps == 2] == 6).any() else actions

    settings = {"env_arg": {"kind": "SIGKILL", "folder": tmp_path}, "seeds": "0-11"}
    result = await runtime.evaluate(
        envs.Faulty, Stumbles(), batch_size=4, placement=placement, **settings
    )
    assert [record.seed for record in result.episodes if record.fault] == [6]
    for record in result.episodes[:6] + result.episodes[7:]:
        wanted = plain_loop(envs.Walk(), lambda seen: int(seen[1]) % 3, record.seed)
        assert outcome(record) == wanted


async def test_row_state_is_refused_with_any_row(runtime):
    with pytest.raises(lanewise.InputError, match="needs fixed rows"):
        await runtime.evaluate(PaysAction, CountsByRow(), any_row=True)


@placements
async def test_a_native_call_that_our_signal_wakes_is_still_a_timeout(runtime, placement):
    env = scripted(lambda *_: (ctypes.CDLL(None).sleep(3600), True, {}))
    result = await runtime.evaluate(
        env, "random", episodes=1, step_timeout=0.3, retries=0, placement=placement
    )
    assert result.episodes[0].fault.code == "timeout"


def test_repeated_options_are_taken_in_turn(cli):
    (cli.folder / "sim.py").write_text("""
from tests.kit.scripted import PaysAction
class Sim(PaysAction):
    def reset(self, *, seed, options):
        self.length = options["steps"]
        return super().reset()
""")
    options = """--options '{"steps": 2}' --options '{"steps": 5}'"""
    cli(f"run --env sim.py:Sim --agent random --episodes 4 --lanes 1 --out run {options}")
    assert [record.steps for record in lanewise.load(cli.folder / "run").episodes] == [2, 5, 2, 5]


async def test_setup_runs_for_spaces_that_differ_only_in_their_keys(runtime):
    class Learns:
        def setup(self, observation_space, action_space):
            (self.key,) = observation_space

        def act(self, batch):
            return batch.observations[self.key] * 0

    def play(key):
        arguments = {"observation_space": spaces.Dict({key: spaces.Discrete(2)})}
        return runtime.evaluate(envs.Sampled, agent, env_arg=arguments, lanes=1, slots=1, retries=0)

    agent = Learns()
    for result in await asyncio.gather(play("arm"), play("leg")):
        assert not any(record.fault for record in result.episodes)


class Pops(PaysAction):
    def __init__(self, config):
        super().__init__()
        self.pay = config.pop("pay", 0)

    def step(self, action):
        return super().step(self.pay)


@pytest.mark.parametrize("layout", [*LAYOUTS, {"slots": 1, "fresh_env": True}])
async def test_a_constructor_that_changes_its_argument_spoils_no_other(runtime, layout):
    config = {"pay": 5}
    by_argument = runtime.evaluate(Pops, "random", env_arg={"config": config}, episodes=4, **layout)
    by_closure = runtime.evaluate(lambda: Pops(config), "random", episodes=4, **layout)
    assert rewards(await by_argument) == rewards(await by_closure) == [5] * 4
    assert config == {"pay": 5}


def test_lanes_see_the_ids_that_a_script_registers(cli):
    (cli.folder / "script.py").write_text("""
import gymnasium, lanewise
from tests.kit.scripted import PaysAction
class Mine(PaysAction):
    pass
gymnasium.register("Mine-v0", Mine, kwargs={"steps": 3})
def make():
    return gymnasium.make("Mine-v0")
for env in ("Mine-v0", make):
    print(lanewise.run(env, lambda seen: 2, episodes=1).episodes[0].total_reward)
vector = lanewise.VectorEnv(make, num_envs=1)
vector.reset(seed=0)
print(vector.step([2])[1][0])
vector.close()
""")
    assert finish(cli.python("script.py")).stdout.split() == ["6.0", "6.0", "2.0"]


def bits(*values):
    return np.array(values, np.int8)


@placements
@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (
            spaces.Dict(move=spaces.Discrete(3), aim=spaces.Discrete(4, start=1)),
            {"move": bits(0, 1, 1), "aim": bits(1, 0, 0, 1)},
        ),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (bits(0, 1), bits(2, 0))),
        (
            spaces.MultiDiscrete([[2, 3], [3, 2]]),
            ((bits(0, 1), bits(1, 0, 1)), (bits(0, 0, 1), bits(1, 1))),
        ),
        (spaces.MultiBinary(4), bits(0, 1, 2, 2)),
    ],
    ids=["Dict", "Tuple", "MultiDiscrete", "MultiBinary"],
)
async def test_random_plays_just_what_gymnasium_samples_under_a_mask(
    runtime, space, mask, placement
):
    class Masked(PaysAction):
        action_space = space

        def reset(self, **given):
            return super().reset(**given)[0], {"action_mask": mask}

        def step(self, action):
            return 0, 0, True, False, {"played": spaces.flatten(space, action).tolist()}

    space.seed(0)
    legal = {tuple(spaces.flatten(space, space.sample(mask))) for _ in range(200)}
    result = await runtime.evaluate(Masked, "random", metrics="played", placement=placement)
    assert {tuple(record.metrics["played"]) for record in result.episodes} == legal
    blind = await runtime.evaluate(Masked, lambda seen: space.sample(), placement=placement)
    assert not any(record.fault for record in blind.episodes)


@placements
def test_an_agents_own_parser_sees_none_of_our_flags(cli, placement):
    (cli.folder / "policy.py").write_text("""
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=4)
flags = parser.parse_args()
def act(observation):
    return flags.seed
""")
    flags = f"--seed 7 --episodes 1 --placement {placement} --json"
    run = cli(f"run --env {PAYS_ACTION} --agent policy.py:act {flags}")
    (task,) = json.loads(run.stdout)["tasks"].values()
    assert task["total_reward"]["mean"] == 4


class TakesNoOptions(PaysAction):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class GivesFour(PaysAction):
    def step(self, action):
        return 0, 1.0, True, {}


@pytest.mark.parametrize("wrapper", [(), gymnasium.wrappers.RecordEpisodeStatistics])
async def test_older_ways_of_writing_reset_and_step(runtime, wrapper):
    result = await runtime.evaluate(GivesFour, "random", episodes=1, wrapper=wrapper)
    assert "step gave four values" in result.episodes[0].fault.message
    result = await runtime.evaluate(TakesNoOptions, lambda seen: 3, episodes=1, wrapper=wrapper)
    assert rewards(result) == [3]
