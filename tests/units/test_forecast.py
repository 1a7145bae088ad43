import math

from lanewise.inference.batching import Forecast


def after_a_round(turnarounds):
    """Calls take 1 s. At 100 s every group has been answered, and takes as long as before."""
    forecast, groups = Forecast(), list(turnarounds)
    forecast.call_left(groups, 0)
    forecast.call_returned(groups, 1)
    for group, seconds in turnarounds.items():
        forecast.asked(group, 1 + seconds)
    forecast.call_left(groups, 99)
    forecast.call_returned(groups, 100)
    return forecast


def test_an_idle_agent_waits_only_for_a_group_that_is_due():
    assert after_a_round({"quick": 0.1}).leave_at(100, 100) == 100.25
    assert after_a_round({"slow": 5}).leave_at(100, 100) == 100
    assert after_a_round({"overdue": 0.1}).leave_at(103, 103) == 103


def test_the_next_call_leaves_while_the_agent_works_unless_its_groups_are_back_at_once():
    for seconds, expected in [(5, 110), (0.1, math.inf)]:
        forecast = after_a_round({"busy": seconds})
        forecast.asked("busy", 100 + seconds)
        forecast.call_left(["busy"], 110)
        assert forecast.leave_at(110, 110) == expected
