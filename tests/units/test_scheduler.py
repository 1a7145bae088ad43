import pickle
import random
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from lanewise.driver.scheduler import KILLS, Scheduler
from lanewise.settings import Settings
from lanewise_lanes.system.faults import cause

WHY = cause("step_error", "env", "it broke")


def report(ticket, blame=None):
    ending = {"ticket": ticket, "steps": 1, "total_reward": 1.0, "env_index": 0, "seconds": 0.0}
    ending["started_from_auto_reset"] = False
    if blame:
        return {**ending, "cause": WHY, "blame": blame}
    unreported = dict.fromkeys(["success", "steps_to_success", "digest", "score"])
    return {**ending, **unreported, "terminated": True, "truncated": False, "metrics": {}}


def scheduler_for(episodes, lanes=(), batch_size=4, **others):
    scheduler = Scheduler("task", Settings(episodes=episodes, **others), batch_size)
    for lane, slots in enumerate(lanes):
        scheduler.join(lane, slots)
    return scheduler


class UnreliableLanes(RuleBasedStateMachine):
    """Any ticket ever given may be reported at any time, again and again, or never."""

    @initialize(
        episodes=st.integers(1, 40), batch_size=st.integers(1, 5), retries=st.integers(0, 2)
    )
    def plan(self, episodes, batch_size, retries):
        self.scheduler = scheduler_for(episodes, batch_size=batch_size, retries=retries)
        self.episodes, self.retries = episodes, retries
        self.lanes, self.given, self.live, self.records = set(), [], {}, {}
        self.charged, self.kills = Counter(), Counter()

    @rule(lane=st.integers(0, 2), slots=st.integers(1, 6))
    def join_or_leave(self, lane, slots):
        if lane in self.lanes:
            held = {ticket for ticket, (_, holder) in self.live.items() if holder == lane}
            assert set(self.scheduler.leave(lane)) == held
            self.live = {t: lease for t, lease in self.live.items() if t not in held}
        else:
            self.scheduler.join(lane, slots)
        self.lanes ^= {lane}
        self.deal()

    @precondition(lambda self: self.given)
    @rule(data=st.data(), blame=st.sampled_from([None, "episode", "batch", "outside", "nobody"]))
    def deliver_any(self, data, blame):
        recent = st.sampled_from(list(self.live) or self.given)
        self.deliver(data.draw(recent | st.sampled_from(self.given)), blame)

    @precondition(lambda self: self.live)
    @rule(data=st.data())
    def give_back(self, data):
        ticket = data.draw(st.sampled_from(list(self.live)))
        self.scheduler.take_back(self.live.pop(ticket)[1], [ticket])
        self.deal()

    def deliver(self, ticket, blame):
        settle = self.scheduler.fail if blame else self.scheduler.finish
        record = settle(report(ticket, blame))
        if ticket not in self.live:
            assert record is None
            return
        episode, _ = self.live.pop(ticket)
        self.charged[episode] += blame == "episode"
        self.kills[episode] += blame == "outside"
        spent = self.charged[episode] > self.retries or self.kills[episode] > self.retries + KILLS
        assert (record and record.status) == ("error" if spent else None if blame else "done")
        if record:
            assert record.episode == episode
            self.count(record)
        self.deal()

    def count(self, record):
        assert record.episode not in self.records
        assert record.record_id == f"ep-{record.episode + 1:06d}"
        self.records[record.episode] = record

    def deal(self):
        for lane, grants in self.scheduler.deal().items():
            assert lane in self.lanes
            for grant in grants:
                assert grant["ticket"] not in self.given
                self.given.append(grant["ticket"])
                self.live[grant["ticket"]] = grant["episode"], lane

    @invariant()
    def an_episode_is_in_one_place(self):
        leased = [episode for episode, _ in self.live.values()]
        assert len({*leased, *self.records}) == len(leased) + len(self.records)
        assert self.scheduler.unfinished == self.episodes - len(self.records)

    def teardown(self):
        if not hasattr(self, "scheduler"):
            return
        self.join_or_leave(9, 2)
        while self.live:
            self.deliver(next(iter(self.live)), None)
        if self.scheduler.is_hopeless:
            for record in self.scheduler.abandon(WHY):
                self.count(record)
        assert sorted(self.records) == list(range(self.episodes))


TestEachEpisodeEndsAsOneRecord = UnreliableLanes.TestCase
TestEachEpisodeEndsAsOneRecord.settings = settings(max_examples=80, stateful_step_count=60)


def test_a_short_plan_is_dealt_across_all_lanes():
    grants = scheduler_for(7, lanes=[16] * 3, batch_size=16).deal()
    assert sorted(map(len, grants.values())) == [2, 2, 3]


def test_a_lane_gets_each_row_and_a_short_lease_of_the_next_episodes():
    (grants,) = scheduler_for(10**9, lanes=[4]).deal().values()
    assert Counter(grant["episode"] % 4 for grant in grants) == dict.fromkeys(range(4), 2)


def test_memory_follows_the_episodes_in_flight():
    scheduler, order, live, sizes = scheduler_for(10**9, lanes=[4, 4]), random.Random(0), [], []
    for ended in range(1, 10_001):
        live += [grant["ticket"] for grants in scheduler.deal().values() for grant in grants]
        assert scheduler.finish(report(live.pop(order.randrange(len(live)))))
        if ended in (500, 10_000):
            state = {name: part for name, part in vars(scheduler).items() if name != "_tickets"}
            sizes.append(
                len(pickle.dumps({**state, "_backlog": vars(scheduler._backlog)["_extra"]}))
            )
    assert sizes[1] < 1.5 * sizes[0]
    assert scheduler.finish(report(1)) is None


def test_kills_from_outside_have_a_larger_budget():
    scheduler, attempts, record = scheduler_for(1, lanes=[1], retries=0), 0, None
    while record is None:
        attempts += 1
        record = scheduler.fail(report(scheduler.deal()[0][0]["ticket"], "outside"))
    assert (record.status, record.attempts, attempts) == ("error", 11, 11)


def test_the_first_two_episodes_are_played_out_before_a_task_is_abandoned():
    scheduler = scheduler_for(100, lanes=[8], batch_size=8, retries=0)
    for grant in scheduler.deal()[0]:
        scheduler.fail(report(grant["ticket"], "batch" if grant["episode"] < 2 else "episode"))
    ended = set()
    while not scheduler.is_hopeless:
        ended |= {
            scheduler.fail(report(g["ticket"], "episode")).episode for g in scheduler.deal()[0]
        }
    assert {0, 1} <= ended


def test_a_lane_with_free_slots_gets_half_of_what_another_has_beyond_its_own():
    scheduler = scheduler_for(16, lanes=[4, 4])
    first = scheduler.deal()[0]
    for grant in first[:4]:
        scheduler.finish(report(grant["ticket"]))
    assert scheduler.recalls() == {}
    for grant in first[4:6]:
        scheduler.finish(report(grant["ticket"]))
    assert scheduler.recalls() == {1: (3, 2)}


def test_a_lane_whose_queue_is_empty_asks_once_and_only_for_what_evens_out_the_work():
    def recalls_with(headway):
        scheduler = scheduler_for(16, lanes=[4, 4])
        ended = [report(grant["ticket"]) for grant in scheduler.deal()[0][:4]]
        scheduler.note_pace(1, [], headway)
        scheduler.note_pace(0, ended)
        list(map(scheduler.finish, ended))
        first = scheduler.recalls()
        scheduler.take_back(1, [])
        assert scheduler.recalls() == {}
        return first

    assert recalls_with(0.0) == {1: (2, 4)}
    assert recalls_with(3.5) == {}  # its four under way are nearly over


def test_an_idle_lane_gets_the_episodes_that_another_has_not_started():
    scheduler = scheduler_for(8, lanes=[4])
    queued = scheduler.deal()[0][4:]
    assert scheduler.recalls() == {}
    scheduler.join(1, 4)
    assert (scheduler.deal(), scheduler.recalls(), scheduler.recalls()) == ({}, {0: (4, 0)}, {})
    scheduler.take_back(1, [queued[0]["ticket"]])  # which is not that lane's to give
    assert scheduler.deal() == {}
    scheduler.take_back(0, [grant["ticket"] for grant in queued])
    assert [grant["episode"] for grant in scheduler.deal()[1]] == [4, 5, 6, 7]
    assert scheduler.finish(report(queued[0]["ticket"])) is None
