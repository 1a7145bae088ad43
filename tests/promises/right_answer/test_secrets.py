"""No file, page or message holds a secret, and a run that had one can still be played again."""

import base64
import gzip
import hashlib
import json
import os
import re
import shutil
from contextlib import closing

import gymnasium
import pytest

import lanewise
from lanewise.reports.watch.follower import Follower
from lanewise.settings import secrets
from tests.kit.joining import WALK, beside, join, listening
from tests.kit.needs import ROOT

TOKEN, PASSWORD, KEY = "tok-5f1c0ffee", "hunter2!", "sk-0a1b2c3d4e"
URL = f"https://me:{PASSWORD}@sim.invalid/v1?level=2&api_key={KEY}"
ENV = f"{__name__}:Licensed"


class Licensed(gymnasium.Env):
    """Pays the length of its token, and at seed 3 fails with every secret in the message."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, url="", api_key="", builds=True):
        self.token, self.url = os.environ.get("SIM_API_TOKEN", ""), url
        if not builds:
            raise PermissionError(f"{self.token} may not use {url}")

    def reset(self, seed=None, options=None):
        self.seed = seed
        return seed % 2, {}

    def step(self, action):
        if self.seed == 3:
            raise PermissionError(f"{self.token} may not use {self.url}, even with {PASSWORD}")
        return 0, float(len(self.token + self.url)), True, False, {}


def settings(out, token=TOKEN, **more):
    variables = {"SIM_API_TOKEN": token, "MUJOCO_GL": "egl"}
    own = {"env_var": variables, "env_arg": {"url": URL}, "seeds": "0-3", "retries": 0, "lanes": 1}
    return {**own, "out": out, **more}


def leaks(*texts):
    plain = [TOKEN, PASSWORD, KEY]
    found = [*plain, *(hashlib.sha256(each.encode()).hexdigest()[:12] for each in plain)]
    return [each for each in found if any(each in text for text in texts)]


def all_text(folder):
    """The names and content of every file, with the report's compressed parts unpacked."""
    texts = [
        f"{p} {p.read_text(errors='replace') if p.is_file() else ''}" for p in folder.rglob("*")
    ]
    packed = re.findall(r"H4sI[A-Za-z0-9+/=]+", " ".join(texts))
    return texts + [gzip.decompress(base64.b64decode(p)).decode(errors="replace") for p in packed]


@pytest.fixture(scope="module")
async def played(runtime, tmp_path_factory):
    root = tmp_path_factory.mktemp("secrets")
    result = await runtime.evaluate(ENV, "random", **settings(root / "a", trace=root / "a/trace"))
    return root / "a", result


@pytest.fixture
def folder(played, cli):
    return shutil.copytree(played[0], cli.folder / "a")


def test_nothing_stored_or_shown_holds_a_secret(played, folder, cli):
    printed = [cli(words) for words in ("report a", "show a --format csv", "show a --json")]
    texts = [text for each in printed for text in (each.stdout, each.stderr)]
    with closing(Follower(folder)) as follower:
        (folder / "live.html").write_text(follower.page())
    assert leaks(*all_text(folder), *texts, repr(played[1].episodes)) == []
    assert played[1].episodes[3].fault.message == (
        "PermissionError: $SIM_API_TOKEN may not use "
        "https://me:<secret>@sim.invalid/v1?level=2&api_key=<secret>, even with <secret>"
    )
    assert "MUJOCO_GL=egl" in (folder / "report.html").read_text()


def test_replay_and_verify_take_the_secrets_again(folder, cli, monkeypatch):
    replay, variable = "replay a --episode 0", f"--env-var SIM_API_TOKEN={TOKEN}"
    assert "--secret VALUE" in cli(f"{replay} {variable}", 2).stderr
    assert "--env-var SIM_API_TOKEN=VALUE" in cli(f"{replay} --secret {URL}", 2).stderr
    assert "is not what it was" in cli(f"{replay} {variable}x --secret {URL}", 2).stderr
    assert "no such" in cli(f"{replay} {variable} --secret {URL} --env-var A=1", 2).stderr
    assert "digest matches" in cli(f"{replay} {variable} --secret {URL}").stdout
    monkeypatch.setenv("SIM_API_TOKEN", TOKEN)
    verified = cli(f"verify a --sample 1 --secret {PASSWORD} --secret {KEY}")
    assert ("match their records" in verified.stdout, verified.stderr) == (True, "")


async def test_runs_with_other_salts_compare_and_resume_by_the_values(runtime, played, folder):
    await runtime.evaluate(ENV, "random", **settings(same := folder.with_name("same")))
    runs = [json.loads((each / "run.json").read_text()) for each in (folder, same)]
    assert runs[0]["tasks"][0]["env_var"] != runs[1]["tasks"][0]["env_var"]
    assert runs[0]["config_hash"] == runs[1]["config_hash"]
    assert "differs" not in str(lanewise.compare(folder, same)) + str(
        lanewise.compare(played[1], same)
    )
    assert (await runtime.evaluate(ENV, "random", **settings(same, seeds="0-4"))).episodes[4]

    with pytest.raises(lanewise.InputError, match=r"key or password in env_var.*--resume") as told:
        await runtime.evaluate(ENV, "random", **settings(same, TOKEN + "2", seeds="0-4"))
    await runtime.evaluate(ENV, "random", **settings(same, TOKEN + "2", seeds="0-4", resume=True))
    compared = str(lanewise.compare(folder, same))
    assert "env_var differs" in compared
    assert leaks(compared, str(told.value), *all_text(same)) == []


async def test_an_older_folders_plain_values_are_used_and_never_shown(runtime, folder, cli):
    run = json.loads((folder / "run.json").read_text())
    run["tasks"][0].update({name: settings(None)[name] for name in ("env_var", "env_arg")})
    (folder / "run.json").write_text(json.dumps(run))
    records = folder / "episodes.jsonl"
    records.write_text(records.read_text().replace("$SIM_API_TOKEN", TOKEN))
    cli("report a --out shown/page.html")
    assert leaks(*all_text(cli.folder / "shown"), cli("show a --format csv").stdout) == []
    assert "digest matches" in cli("replay a --episode 0").stdout
    await runtime.evaluate(ENV, "random", **settings(folder))
    assert leaks(*all_text(folder)) == []


def test_a_stored_digest_still_opens():
    (entry,) = json.loads((ROOT / "tests/samples/secrets-format-1.json").read_text())["tasks"]
    opened = secrets.opened(entry, {"SIM_API_TOKEN": TOKEN}, [URL])
    assert (opened["env_var"]["SIM_API_TOKEN"], opened["env_arg"]["url"]) == (TOKEN, URL)
    assert secrets.comparable(opened) == secrets.comparable(entry)


def test_errors_plans_and_the_command_to_resume_hold_none(cli, closed_port):
    flags = f"--env {ENV} --lanes 1 --env-var=SIM_API_TOKEN={TOKEN} --env-arg url={URL}"
    stopped = cli(
        f"run {flags} --agent random --env-arg api_key={KEY} --seeds 3-900 --on-error stop", 4
    )
    assert "to resume (with each <secret> filled in)" in stopped.stderr
    swept = cli(f"run {flags} --agent random --agent first-legal --env-arg builds=false", 2)
    assert "$SIM_API_TOKEN may not use" in swept.stderr
    server = f"openpi://me:{PASSWORD}@127.0.0.1:{closed_port}/?token={TOKEN}"
    address = f"run --env {ENV} --agent '{server}'"
    varied = cli(f"run --env {ENV} --agent random --vary env_var.SIM_API_TOKEN={TOKEN},b", 2)
    assert "holds a key or password" in varied.stderr
    printed = [
        stopped,
        swept,
        varied,
        cli(f"{address} --dry-run"),
        cli(f"{address} --in-process", 2),
    ]
    assert leaks(*(each.stdout + each.stderr for each in printed), *all_text(cli.folder)) == []


def test_an_error_outside_a_run_holds_none(cli):
    (cli.folder / "judge.py").write_text(
        "class Judge:\n    def __init__(self, api_key): raise KeyError(api_key)\n    act = print\n"
    )
    failed = cli(f"serve judge.py:Judge --agent-arg api_key={KEY} --bind tcp://127.0.0.1:0", 2)
    assert "KeyError: '<secret>'" in failed.stderr


def test_a_key_in_the_agents_address_is_taken_again(cli):
    address = cli.serve("random --bind tcp://127.0.0.1:0")[1] + f"?token={TOKEN}"
    ran = cli(f"run --env {ENV} --agent {address} --seeds 0 --in-process --out a")
    cli("report a")
    asked = cli("replay a --episode 0", 2)
    assert leaks(ran.stderr, asked.stderr, *all_text(cli.folder)) == []
    assert "digest matches" in cli(f"replay a --episode 0 --agent {address}").stdout


async def test_a_remote_lane_is_matched_by_a_secret_that_neither_side_shows(caplog):
    async with listening() as driver:
        lanes = [
            join(driver.address, WALK, env_var={"SIM_API_TOKEN": t}) for t in (TOKEN + "2", TOKEN)
        ]

        async def wrong_then_right():
            with pytest.raises(lanewise.InputError, match="env_var differs") as told:
                await lanes[0]
            assert leaks(str(told.value), caplog.text) == []
            await lanes[1]

        async with beside(wrong_then_right()):
            own = {"episodes": 1, "env_var": {"SIM_API_TOKEN": TOKEN}, "placement": "driver"}
            assert (await driver.evaluate(WALK, "random", **own)).episodes[0].status == "done"


def test_a_pools_replay_takes_its_key_again(cli):
    replays = {"replay_share": 1, "replay_folder": cli.folder / "replays", "in_process": True}
    with lanewise.Pool(ENV, size=1, env_arg={"url": URL}, **replays) as pool:
        pool.reset()
        pool.step([0])
    assert leaks(*all_text(cli.folder)) == []
    assert "--secret" in cli("replay replays --episode 0", 2).stderr
    assert "digest matches" in cli(f"replay replays --episode 0 --secret {URL}").stdout


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("redis://:p@ss/word@host:6379/0", "redis://:<secret>@host:6379/0"),
        ("https://ghp_0123456789abcdef@host/repo", "https://<secret>@host/repo"),
        (
            "https://host/w.pt?X-Amz-Signature=ab%2F&n=1",
            "https://host/w.pt?X-Amz-Signature=<secret>&n=1",
        ),
        ("mine.py:Judge(api_key='sk-1', n=2)", "mine.py:Judge(api_key='<secret>', n=2)"),
        ({"client": {"openai_api_key": "sk-1"}}, {"client": {"openai_api_key": "<secret>"}}),
        *((each, each) for each in ("hf://owner/repo@main", "ws://[::1]:80/a@b", "tcp://h:1/a@b")),
        ({"obs_key": "a", "eos_token": "b", "max_tokens": "c", "token": 3},) * 2,
    ],
)
def test_what_counts_as_a_secret(value, shown):
    assert secrets.masked(value) == shown
    assert secrets.masked(secrets.sealed(value, {})) == shown
