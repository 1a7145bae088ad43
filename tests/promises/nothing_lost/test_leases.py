import signal

import pytest

import lanewise
from tests.kit.joining import RECALLS, WALK, HeldTask
from tests.kit.needs import makes_namespaces
from tests.kit.oracle import answers
from tests.kit.processes import finish, read_until, survivors

RUN = "--seeds 0-99 --lanes 0 --out run"


@pytest.fixture
def held(cli, doorbell):
    return HeldTask(cli.folder, doorbell)


@pytest.fixture
async def check_records(runtime, cli):
    local = await runtime.evaluate(WALK, RECALLS, seeds="0-99")

    def check():
        remote = lanewise.load(cli.folder / "run")
        assert len((cli.folder / "run/episodes.jsonl").read_text().splitlines()) == 100
        assert answers(remote) == answers(local)
        assert {record.attempts for record in remote.episodes} == {1}

    return check


def test_lanes_join_and_leave_midway(cli, doorbell, held, check_records):
    driver = cli.start(f"run {held.flags} {RUN} --listen ipc://lanes")
    lane = f"lane {held.flags} --connect ipc://lanes --lanes 1"
    first = cli.start(lane)
    its_lanes = doorbell.wait()
    first.send_signal(signal.SIGTERM)
    finish(first, 143)
    assert not survivors(its_lanes)
    assert "no more work" in cli(lane).stderr
    assert "it was stopped" in finish(driver).stderr
    check_records()


def test_what_a_frozen_host_says_on_its_return_is_dropped(cli, doorbell, held, check_records):
    driver = cli.start(f"run {held.flags} {RUN} --lease 2 --listen tcp://127.0.0.1:0")
    address = read_until(driver.stderr, r"listening for lanes at (\S+)")[1]
    host = cli.start(f"lane {held.flags} --connect {address} --lanes 1")
    doorbell.wait()
    host.send_signal(signal.SIGSTOP)
    held.let_go()  # its lane plays on, and reports to the frozen relay
    read_until(driver.stderr, "silent for 2 s")
    host.send_signal(signal.SIGCONT)
    finish(driver)
    assert "joining again" in finish(host).stderr
    check_records()


@makes_namespaces
@pytest.mark.parametrize("placement", ["lane", "driver"])
def test_a_link_that_is_cut_and_restored_changes_no_record(
    cli, doorbell, held, check_records, keys, two_hosts, placement
):
    here, there = two_hosts.prefixes
    driver = cli.start(
        f"run {held.flags} {RUN} --lease 2 --placement {placement} --listen tcp://192.0.2.1:5555 "
        "--key server.key_secret --allow allowed",
        before=here,
    )
    host = cli.start(
        f"lane {held.flags} --connect tcp://192.0.2.1:5555 --lanes 2 "
        "--key allowed/friend.key_secret --server-key server.key",
        before=there,
    )
    doorbell.wait()
    two_hosts.set_link("down")
    held.let_go()
    read_until(driver.stderr, "silent for 2 s")
    read_until(host.stderr, "joining again")
    two_hosts.set_link("up")
    finish(driver)
    finish(host)
    check_records()
