"""Where the time went. Only a sleep's least length is relied on, never a speed."""

import json
import time
from itertools import pairwise

import pytest

import lanewise
from lanewise.reports.advice import Circumstances, advice
from lanewise.store.timings import ACTIVITIES, Timings
from tests.kit import agents, envs

NAP = 0.004


class Drowsy(envs.Counted):
    def reset(self, *, seed=None, options=None):
        time.sleep(5 * NAP)
        return super().reset(seed=seed)

    def step(self, action):
        time.sleep(NAP)
        return super().step(action)


class Naps:
    def act(self, batch):
        time.sleep(10 * NAP)
        return [0] * len(batch)


def spans_by_track(path):
    events = json.loads(path.read_text())
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    return {name: [e for e in spans if e["tid"] == tid] for tid, name in names.items()}


@pytest.mark.parametrize("placement", ["lane", "driver"])
async def test_each_part_gets_its_time_in_the_summary_and_the_trace(runtime, tmp_path, placement):
    path, started = tmp_path / "new/trace.json", time.monotonic()
    result = await runtime.evaluate(
        Drowsy, Naps, episodes=4, lanes=1, placement=placement, trace=path, out=tmp_path / "run"
    )
    elapsed, spent = time.monotonic() - started, result.summary["time"]
    assert spent["simulator"] >= 4 * 3 * NAP
    assert spent["resets"] >= 4 * 5 * NAP
    assert spent["agent"] >= 3 * 10 * NAP
    assert spent["agent_outside_lanes"] == (spent["agent"] if placement == "driver" else 0)
    assert sum(spent[name] for name in ACTIVITIES) - spent["agent_outside_lanes"] <= elapsed
    assert lanewise.load(tmp_path / "run").summary["time"] == spent

    tracks = spans_by_track(path)
    assert tracks.keys() == {"lane 0", *(["agent 0"] if placement == "driver" else [])}
    spans = [span for own in tracks.values() for span in own]
    for name in ACTIVITIES:
        drawn = sum(span["dur"] for span in spans if span["name"].startswith(name))
        assert drawn / 1e6 == pytest.approx(spent[name], abs=0.001)
    for own in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(own))


async def test_a_trace_that_is_full_ends_whole_and_the_run_goes_on(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr("lanewise.store.timings.MOST_SPANS", 100)
    arguments = {"env_arg": {"lengths": (12_000,)}, "episodes": 1, "placement": "lane"}
    result = await runtime.evaluate(envs.Counted, agents.stay, trace=tmp_path / "t", **arguments)
    assert result.episodes[0].steps == 12_000
    assert "the trace ends before the run does" in result.summary["warnings"][0]
    assert 100 <= len(spans_by_track(tmp_path / "t")["lane 0"]) < 12_000


async def test_a_trace_that_cannot_be_written_is_bad_input_and_costs_no_record(runtime, tmp_path):
    with pytest.raises(lanewise.InputError, match="give another --trace"):
        await runtime.evaluate(envs.Walk, "random", trace=tmp_path)
    result = await runtime.evaluate(envs.Walk, "random", trace="/dev/full", episodes=1)
    assert len(result.episodes) == 1
    assert "No space left" in result.summary["warnings"][0]


USUAL = {"seconds": 10, "episodes": 100, "lanes": 2, "spare_cores": 0, "slots": 32}
AGENT_BOUND = {"simulator": 4, "waiting": 16, "outside": 9.5, "calls": 500}


@pytest.mark.parametrize(
    ("spent", "run", "flag"),
    [
        ({"simulator": 19, "agent": 1}, {}, None),
        ({"simulator": 10}, {"lanes": 1, "spare_cores": 3}, "--lanes 4"),
        ({"simulator": 10}, {"lanes": 1, "spare_cores": 3, "seconds": 1}, None),
        ({"simulator": 8, "waiting": 12, "outside": 4, "calls": 12_000}, {}, "--placement lane"),
        ({"simulator": 19, "waiting": 1, "outside": 0.1, "calls": 100}, {}, None),
        (AGENT_BOUND, {}, "--batch-size"),
        (AGENT_BOUND, {"episodes": 16}, None),
        (AGENT_BOUND, {"has_own_batch_size": True}, None),
        ({**AGENT_BOUND, "fill": 0.5}, {"row_state": True}, None),
        ({"waiting": 20, "outside": 4, "calls": 12_000}, {"can_be_copied": lambda: False}, None),
        ({**AGENT_BOUND, "fill": 0.5}, {}, "--any-row"),
        ({**AGENT_BOUND, "fill": 0.5}, {"any_row": True}, None),
        ({**AGENT_BOUND, "fill": 0.25}, {"slots": 2}, "--slots 16"),
        ({"simulator": 4, "agent": 16, "fill": 0.5}, {}, "--any-row"),
    ],
)
def test_advice_names_the_setting_that_would_help(spent, run, flag):
    calls, lanes = spent.get("calls", 1000), {name: spent.get(name, 0) for name in ACTIVITIES}
    timings = Timings("task")
    timings.in_lanes, timings.agent_outside = lanes, spent.get("outside", 0)
    timings.calls, timings.live_rows, timings.batch_size = (
        calls,
        16 * calls * spent.get("fill", 1),
        16,
    )
    usual = {**USUAL, "any_row": False, "could_run_in_lanes": "outside" in spent}
    line = advice(timings, Circumstances(**{**usual, **run}))
    assert line is None if flag is None else flag in line


def test_a_run_imports_no_interval_and_no_report_before_its_first_step(cli):
    (cli.folder / "looks.py").write_text(
        "import sys\n"
        "class Looks:\n"
        "    placement = 'driver'\n"
        "    def act(self, batch):\n"
        "        print('LOADED', *sys.modules, file=sys.stderr)\n"
        "        return [0] * len(batch)\n"
    )
    words = "run --env CartPole-v1 --agent looks.py:Looks --episodes 1 --lanes 1"
    said = cli.in_own_process(words).stderr
    loaded = said.partition("LOADED")[2].splitlines()[0].split()
    late = (
        "lanewise.statistics.",
        "lanewise.reports",
        "lanewise.scoring",
        "lanewise.calls.comparing",
    )
    adding_up = {"lanewise.statistics.totals", "lanewise.statistics.metrics"}
    assert {name for name in loaded if name.startswith(late)} == adding_up
