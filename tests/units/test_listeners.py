"""A listener can watch a task or stop it, with no change to the task's own code."""

import anyio

from lanewise.driver.recorder import Recorder
from lanewise.driver.run import Run, run_on_new_lanes
from lanewise.driver.task_run import Listener
from lanewise.plan.suite import make_tasks
from lanewise.store.schema import Stop


class StopAfterSeven(Listener):
    def __init__(self):
        self.asked, self.done_at_close = [], None

    def stops_at(self, record):
        self.asked.append(record.episode)
        return Stop(at=7, reason="width", ci95=[0.0, 1.0]) if record.episode == 6 else None

    def on_close(self, run):
        self.done_at_close = run.totals.done


def test_new_stopping_rule_sees_records_in_plan_order_and_ends_the_task():
    counted = []
    tasks = make_tasks("CartPole-v1", "random", {"episodes": 1000, "in_process": True})
    run = Run(tasks, Recorder(counted.append))
    run.tasks["CartPole-v1"].listen(rule := StopAfterSeven())
    anyio.run(run_on_new_lanes, run)
    assert rule.asked == [record.episode for record in counted] == list(range(7))
    assert rule.done_at_close == 7
