"""The choice of slots, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from lanewise_lanes.stepping import sizing
from lanewise_lanes.system import memory, stopwatch
from lanewise_lanes.system.stopwatch import AGENT, SIMULATOR, WAITING

MIB = 1 << 20


@pytest.fixture
def slots_after(monkeypatch):
    def play(
        seconds, step, call=0.0, wait=0.0, build=0.0, size=MIB, spare=1 << 40, chooses=True, left=0
    ):
        lane = SimpleNamespace(now=0.0, built=0)
        for module in (sizing, stopwatch):
            monkeypatch.setattr(module, "perf_counter", lambda: lane.now)
        monkeypatch.setattr(memory, "in_use", lambda: lane.built * size)
        monkeypatch.setattr(memory, "available", lambda: spare - lane.built * size)
        watch, slice_ = stopwatch.Stopwatch(), SimpleNamespace(is_batched=False, capacity=256)
        sizer = sizing.Sizer(slice_, 16, chooses, sizing.BuildCosts(), watch)
        sizer.episodes_left = left
        while lane.now < seconds:
            if new := sizer.slots - lane.built:
                lane.built += new
                lane.now += new * build
                watch.switch(SIMULATOR)
                sizer.note_builds(new, new * build)
            for part, cost in [(AGENT, call), (WAITING, wait), (SIMULATOR, step * lane.built)]:
                watch.switch(part)
                lane.now += cost + 1e-5
            watch.switch(SIMULATOR)
            sizer.after_round()
        return sizer.slots

    return play


def test_cheap_steps_behind_a_message_get_many_whole_batches(slots_after):
    assert slots_after(2, step=1e-5, wait=3e-4) == 256


def test_slow_steps_with_a_quick_agent_need_one_slot(slots_after):
    assert slots_after(60, step=0.05, call=1e-4) == 1


def test_a_slow_agent_gets_a_full_batch_and_no_more(slots_after):
    assert slots_after(60, step=1e-3, call=0.05) == 16


def test_two_rounds_are_enough_to_go_to_a_full_batch(slots_after):
    assert slots_after(0.1, step=1e-3, call=0.05, build=0.01) == 16


def test_the_third_round_adds_the_further_slots_that_the_rest_of_the_task_pays_for(slots_after):
    three_rounds = {"seconds": 0.018, "step": 150e-6, "build": 1e-3}
    assert slots_after(**three_rounds, left=1000) > 32
    assert slots_after(**three_rounds, left=40) == 16


def test_slow_builds_are_made_only_as_they_pay(slots_after):
    costs = {"step": 1e-3, "call": 0.05, "build": 5.0}
    assert slots_after(7, **costs) == 1
    assert slots_after(300, **costs) == 16


def test_slots_stay_within_memory(slots_after):
    assert 2 <= slots_after(60, step=1e-3, call=0.05, size=300 * MIB, spare=2048 * MIB) <= 6


def test_the_users_number_of_slots_is_built_at_once(slots_after):
    assert slots_after(1e-9, step=1.0, chooses=False) == 16
