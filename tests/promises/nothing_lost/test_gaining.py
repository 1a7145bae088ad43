"""A run folder gains conditions or tasks, and what it holds is neither played again nor changed."""

import json
import shutil

import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import ROOT
from tests.kit.oracle import answers

USUAL = {"agent_id": "steer", "lanes": 1}


async def play(runtime, out, vary=None, episodes=2, **given):
    """Return the result, and the tasks that this call played."""
    new = []
    given |= {"vary": vary, "episodes": episodes, "out": out, "on_record": new.append, **USUAL}
    result = await runtime.evaluate(envs.Walk, agents.steer, **given)
    return result, {record.task for record in new}


def by_condition(result):
    conditions = {name: task.get("condition") for name, task in result.summary["tasks"].items()}
    return {
        (json.dumps(conditions[each["task"]], sort_keys=True), each["episode"]): each["digest"]
        for each in answers(result, without=())
    }


async def test_only_new_conditions_are_played_and_all_are_as_in_a_new_run(runtime, tmp_path):
    lines = tmp_path / "episodes.jsonl"
    await play(runtime, tmp_path, {"action_delay": [1, 2]}, record_trajectories=True)
    before, files = lines.read_bytes(), set(tmp_path.glob("trajectories/*/*"))
    _, played = await play(runtime, tmp_path, {"action_delay": [0, 2, 1]}, record_trajectories=True)
    assert played == {"Walk[action_delay=0]"}
    assert lines.read_bytes().startswith(before)
    assert len(set(tmp_path.glob("trajectories/*/*")) - files) == 2

    vary = {"action_delay": [0, 1, 2, 3]}
    grown, _ = await play(runtime, tmp_path, vary, episodes=5)
    anew, _ = await play(runtime, None, vary, episodes=5)
    assert by_condition(grown) == by_condition(anew)
    assert grown.summary["tasks"] == anew.summary["tasks"]
    assert len({record.record_id for record in grown.episodes}) == 20
    assert (await play(runtime, tmp_path, vary, episodes=5))[1] == set()
    assert lanewise.load(tmp_path).episodes == grown.episodes


async def test_a_run_gains_settings_to_vary_and_its_tasks_keep_their_names(runtime, tmp_path):
    await play(runtime, tmp_path)
    _, played = await play(runtime, tmp_path, {"action_delay": [0, 1]})
    assert played == {"Walk[action_delay=1]"}
    vary = {"max_steps": [None, 3], "action_delay": [0, 1]}
    grown, played = await play(runtime, tmp_path, vary)
    assert played == {f"Walk[max_steps=3,action_delay={delay}]" for delay in (0, 1)}
    assert list(grown.summary["tasks"])[:2] == ["Walk", "Walk[action_delay=1]"]
    assert by_condition(grown) == by_condition((await play(runtime, None, vary))[0])
    assert (await play(runtime, tmp_path, vary))[1] == set()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": {"action_delay": [1, 2]}}, "also holds the task 'Walk'.* value of action_delay"),
        ({"vary": {"action_delay": [0, 2]}, "seed": 1}, "seed was 0 and is now 1"),
    ],
)
async def test_gaining_hides_no_other_change(runtime, tmp_path, given, message):
    await play(runtime, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(lanewise.InputError, match=message):
        await play(runtime, tmp_path, **given)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_a_saved_folder_that_gained_a_condition_opens_and_gains_another(runtime, tmp_path):
    shutil.copytree(ROOT / "tests/samples/gained-format-1", tmp_path, dirs_exist_ok=True)
    saved, new = lanewise.load(tmp_path).episodes, []
    assert sorted(record.steps for record in saved) == [1, 2]
    given = {"episodes": 1, "out": tmp_path, "resume": True, "on_record": new.append}
    grown = await runtime.evaluate("CartPole-v1", "random", vary={"max_steps": [3, 1, 2]}, **given)
    assert [record.steps for record in new] == [3]
    assert all(record in grown.episodes for record in saved)
    assert len({record.record_id for record in grown.episodes}) == 3
