"""The stepper by itself, with no process, socket or agent."""

from dataclasses import replace

import numpy as np
import pytest

from lanewise.experiment.snapshot import Contents
from lanewise.lanes.jobs import make_job
from lanewise.plan.task import make_task
from lanewise_lanes.batch.columns import aligned_zeros
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.faults import cause
from lanewise_lanes.system.progress import Progress, ProgressReading
from lanewise_lanes.wrappers.assembly import load_simulator
from tests.kit import envs
from tests.kit.oracle import plain_loop


@pytest.fixture
def stepper_for(tmp_path):
    def build(env, episodes, slots=4, horizon=None, **arguments):
        task = make_task(env, "random", {"batch_size": 4, "slots": slots, "self_check": False})
        job = make_job(task, task.player.lane_copy, None, Contents())
        job = replace(job, horizon=horizon)
        progress = Progress(str(tmp_path / "progress"), slots)
        assembly = load_simulator(job, EnvRecipe(env, arguments), slots, progress)
        stepper = Stepper(job, assembly, None, pytest.fail, aligned_zeros)
        stepper.resize(slots)
        stepper.queue += [
            {"ticket": 100 + each, "episode": each, "seed": each, "seat": 0, "alone": False}
            for each in episodes
        ]
        stepper.reset(stepper.assign(), {})
        return stepper, stepper.groups.all[0]

    return build


def answer(stepper, group, action):
    rows = list(group.table.rows)
    stepper.advance(group, [{"rows": rows, "actions": np.array([action] * len(rows))}])


def test_episodes_end_as_in_a_plain_loop_while_others_take_their_slots(stepper_for):
    stepper, group = stepper_for(envs.Walk, range(10), slots=3)
    while group.attempts:
        assert all(group.table.episodes[row] % 4 == row for row in group.table.rows)
        answer(stepper, group, 2)
        stepper.reset(stepper.assign(), {})
    ended = {
        each["ticket"] - 100: (each["total_reward"], each["steps"]) for each in stepper.outcomes
    }
    assert ended == {seed: plain_loop(envs.Walk(), lambda _: 2, seed)[:2] for seed in range(10)}


def test_an_episode_waits_while_its_row_is_taken(stepper_for):
    stepper, group = stepper_for(envs.Walk, [0, 4, 1])
    assert (list(group.table.episodes), stepper.queue[0]["episode"]) == ([0, 1, -1, -1], 4)


def test_a_fault_ends_one_attempt_and_spoils_one_slot(stepper_for):
    stepper, group = stepper_for(envs.Faulty, range(4), kind="exception", bad=[1], shortest=9)
    for _ in range(3):
        answer(stepper, group, 1)
    (failure,) = stepper.failures
    assert (failure["ticket"], failure["steps"], failure["blame"]) == (101, 2, "episode")
    assert (stepper.slots.spent, list(group.table.steps)) == ([failure["env_index"]], [3, 0, 3, 3])


def test_a_refused_call_and_a_bad_action_spoil_no_environment(stepper_for):
    stepper, group = stepper_for(envs.Walk, range(4))
    refused = {"rows": [0, 1], "cause": cause("agent_error", "agent", "no"), "blame": "batch"}
    stepper.advance(group, [refused, {"rows": [2, 3], "actions": [1, 99]}])
    assert [(each["cause"]["code"], each["blame"]) for each in stepper.failures] == [
        ("agent_error", "batch"),
        ("agent_error", "batch"),
        ("action_value", "episode"),
    ]
    assert (group.table.rows, stepper.slots.spent) == ([2], [])


def test_the_rest_of_a_chunk_is_dropped_when_its_episode_ends(stepper_for):
    stepper, group = stepper_for(envs.Counted, range(2), horizon=4, lengths=(2, 9))
    answer(stepper, group, [0, 0, 0, 0])
    assert ([each["steps"] for each in stepper.outcomes], group.table.steps[1]) == ([2], 4)


def test_the_progress_file_names_the_attempt_that_is_stepping(stepper_for, tmp_path):
    class Looks(envs.Counted):
        def step(self, action):
            (suspect,) = ProgressReading.take(tmp_path / "progress").suspects()
            seen.append((suspect.ticket, suspect.steps, suspect.total_reward))
            return super().step(action)

    seen = []
    stepper, group = stepper_for(Looks, range(2))
    answer(stepper, group, 0)
    answer(stepper, group, 0)
    assert seen == [(100, 0, 0), (101, 0, 0), (100, 1, 1), (101, 1, 1)]
