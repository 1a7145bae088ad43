import asyncio

import msgpack
import numpy as np
import pytest

import lanewise
from tests.kit import agents, envs
from tests.kit.needs import makes_namespaces
from tests.kit.oracle import answers
from tests.kit.serving import ACT, HELLO, by_hand, served


def test_keygen_keeps_the_secret_private_and_replaces_nothing(cli):
    cli("keygen lab.v2")
    secret = cli.folder / "lab.v2.key_secret"
    before = secret.read_text()
    assert secret.stat().st_mode & 0o777 == 0o600
    assert "secret-key" not in (cli.folder / "lab.v2.key").read_text()
    assert "exists" in cli("keygen lab.v2", status=2).stderr
    assert secret.read_text() == before


async def test_only_an_allowed_key_is_answered(runtime, keys):
    calls = []
    locks = {"key": keys / "server.key_secret", "allow": keys / "allowed"}
    async with served(lambda seen: calls.append(seen) or 0, **locks) as address:

        def play(name, server="server", patience=None):
            own = name and {
                "key": keys / f"{name}.key_secret",
                "server_key": keys / f"{server}.key",
            }
            return runtime.evaluate(
                envs.Counted, address, episodes=1, agent_timeout=patience, **own or {}
            )

        with pytest.raises(lanewise.InputError, match="refused this key"):
            await play("stranger")
        for attempt in (play(None, patience=0.5), play("allowed/friend", "stranger", 0.5)):
            with pytest.raises(lanewise.LanewiseError, match="key"):
                await attempt
        assert calls == []
        await play("allowed/friend")
        assert calls


async def test_binding_beyond_loopback_needs_keys_or_insecure():
    for address in ("tcp://0.0.0.0:5555", "tcp://*:5555", "tcp://[::]:5555"):
        with pytest.raises(lanewise.InputError, match="--insecure"):
            await lanewise.serve("random", address)


async def test_binding_destroys_neither_a_file_nor_another_server(tmp_path):
    (tmp_path / "notes").write_text("mine")
    async with served("random", f"ipc://{tmp_path}/s") as live:
        for address in (live, f"ipc://{tmp_path}/notes"):
            with pytest.raises(lanewise.InputError, match="in use"):
                await lanewise.serve("random", address)
    assert (tmp_path / "notes").read_text() == "mine"


def with_array(dtype, shape):
    array = msgpack.ExtType(1, msgpack.packb([dtype, shape, 1]))
    return [msgpack.packb({**ACT, "observations": array}), bytes(48)]


BAD_MESSAGES = [
    [b"\xc1"],
    [b""],
    [b"\x91" * 500 + b"\x00"],
    [bytes(17 << 20)],
    with_array("|O", [2, 3]),
    with_array("<f8", [2, 30]),
    {"type": "shutdown"},
    {**ACT, "rows": [3, 3]},
    {**ACT, "rows": [3, 4]},
    {**ACT, "seeds": [-1, 0]},
    {**ACT, "observations": np.zeros((2, 4))},
    {**HELLO, "version": 2},
    {**HELLO, "observation_space": {"kind": "Box", "shape": [2**40], "dtype": "uint8"}},
    {**HELLO, "observation_space": {"kind": "Box", "shape": [1], "dtype": "object"}},
]


async def test_bad_messages_are_refused_and_other_clients_notice_nothing(runtime):
    async with served(agents.Recalls) as address, by_hand(address) as ask:
        run = asyncio.create_task(runtime.evaluate(envs.Walk, address))
        assert (await ask(ACT))["code"] == "no_hello"
        await ask(HELLO)
        while not run.done():
            for message in BAD_MESSAGES:
                assert (await ask(message))["code"] == "bad_message"
        assert (await ask(ACT))["type"] == "actions"
    assert answers(await run) == answers(await runtime.evaluate(envs.Walk, agents.Recalls))


@makes_namespaces
def test_across_a_network_only_an_allowed_key_is_answered(two_hosts, cli, keys):
    there, here = two_hosts.prefixes
    _, address = cli.serve(
        "random --bind tcp://192.0.2.1:5555 --key server.key_secret --allow allowed", before=there
    )
    run = f"run --env CartPole-v1 --episodes 2 --lanes 1 --server-key server.key --agent {address}"
    assert "refused this key" in cli(f"{run} --key stranger.key_secret", 2, before=here).stderr
    assert "Mean reward" in cli(f"{run} --key allowed/friend.key_secret", before=here).stdout
    _, address = cli.serve("random --bind tcp://192.0.2.1:5556 --insecure", before=there)
    cli(f"run --env CartPole-v1 --episodes 2 --lanes 1 --agent {address}", before=here)
