"""A tournament: its games, whom a fault counts against, and what it says of the agents."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import pytest

import lanewise
from lanewise.cli.main import main
from tests.kit.browser import browser, chromium, needs_browser, sticking_out  # noqa: F401
from tests.kit.games import Nim
from tests.kit.rivals import Cheat, Skilled, Throws, nim_between, paper, rock, scissors

SAMPLE = Path(__file__).parents[2] / "samples" / "tournament-format-1"
NIM = "tests.kit.games:Nim"


def tally(pair):
    return pair["wins"], pair["draws"], pair["losses"]


def write_agents(folder, **skills):
    folder.mkdir(exist_ok=True)
    for name, skill in skills.items():
        code = f"from tests.kit.rivals import Skilled\nact = Skilled({skill})\n"
        (folder / f"{name}.py").write_text(code)
    return [f"{folder / name}.py:act" for name in skills]


async def test_every_pair_plays_the_same_seeds_from_each_seat(runtime, tmp_path):
    skills = {"strong": 0.9, "fair": 0.5, "weak": 0.0}
    agents = {name: Skilled(skill) for name, skill in skills.items()}
    result = await runtime.tournament(Nim, agents, seeds="0-39", out=tmp_path)
    assert {(p["a"], p["b"]) for p in result.pairs} == set(combinations(sorted(skills), 2))
    first_movers_wins = 0
    for pair in result.pairs:
        a, b = skills[pair["a"]], skills[pair["b"]]
        winners = [(nim_between(seed, a, b), nim_between(seed, b, a)) for seed in range(40)]
        wins = sum((one == 0) + (other == 1) for one, other in winners)
        first_movers_wins += sum(own.count(seed % 2) for seed, own in enumerate(winners))
        assert tally(pair) == (wins, 0, 80 - wins)
        assert len(lanewise.load(tmp_path / pair["folder"]).episodes) == 80
    assert (result.best, list(result.ratings), result.cycles) == ("strong", list(skills), [])
    assert result.first_seat["score"] == pytest.approx(first_movers_wins / 240)
    stored = json.loads((tmp_path / "tournament.json").read_text())
    assert (stored["ratings"], stored["pairs"]) == (result.ratings, result.pairs)
    with pytest.raises(lanewise.InputError, match="holds a tournament"):
        lanewise.table(tmp_path)


async def test_an_agent_added_later_plays_only_its_own_games(runtime, tmp_path):
    agents = [*write_agents(tmp_path / "old", agent=0.3), "random"]
    first = await runtime.tournament(NIM, agents, episodes=8, out=tmp_path / "out")
    records = tmp_path / "out" / first.pairs[0]["folder"] / "episodes.jsonl"
    before = records.read_bytes()
    more = [*write_agents(tmp_path / "new", agent=0.9), *agents[::-1]]  # with the same file name
    second = await runtime.tournament(NIM, more, episodes=8, out=tmp_path / "out")
    assert records.read_bytes() == before
    assert first.pairs[0] in second.pairs
    assert len(second.ratings) == len(list((tmp_path / "out" / "pairs").iterdir())) == 3
    assert (await runtime.verify(records.parent)).passed


async def test_a_cycle_is_named_and_the_mix_replaces_the_ranking(runtime, tmp_path, capsys):
    agents = {"rock": rock, "rock2": rock, "paper": paper, "scissors": scissors}
    result = await runtime.tournament(Throws, agents, episodes=20, out=tmp_path)
    assert (result.best, result.cycles) == (None, [["paper", "rock", "scissors"]])
    shares = {name: own["share"] for name, own in result.equilibrium.items()}
    thirds = {"paper": 1 / 3, "scissors": 1 / 3, "rock": 1 / 6, "rock2": 1 / 6}
    assert shares == pytest.approx(thirds, abs=1e-4)
    assert main(["show", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    assert "paper beats rock, which beats scissors, which beats paper." in shown
    assert "Rating" not in shown
    assert "every seed gave the same two games" in shown


@pytest.mark.parametrize("kind", ["illegal", "exception", "segfault"])
@pytest.mark.parametrize(("name", "side"), [("a_cheat", "a"), ("z_cheat", "b")])
async def test_a_fault_counts_against_the_agent_that_made_it(runtime, tmp_path, kind, name, side):
    # Between perfect players, each would win from one seat.
    agents = {name: Cheat(kind, seed=3), "honest": Skilled(1.0)}
    result = await runtime.tournament(Nim, agents, seeds="3-4", retries=0, out=tmp_path)
    (pair,) = result.pairs
    assert pair[side] == name
    assert (pair[f"forfeits_{side}"], pair["forfeits_a"] + pair["forfeits_b"]) == (2, 2)
    assert tally(pair) == ((1, 0, 3) if side == "a" else (3, 0, 1))


@pytest.mark.parametrize("name", ["a_cheat", "z_cheat"])
async def test_a_fault_counts_the_same_for_an_agent_in_the_driver(runtime, tmp_path, name):
    agents = {name: Cheat("exception", seed=3), "honest": Skilled(1.0)}
    result = await runtime.tournament(Nim, agents, seeds="3-4", placement="driver", out=tmp_path)
    assert (result.best, sorted(tally(result.pairs[0]))) == ("honest", [0, 1, 3])


class Framing(Cheat):
    """Its exception reads like one of its opponent's."""

    def act(self, batch):
        if (batch.live & (batch.seeds == 3)).any():
            raise type("the opponent", (Exception,), {"__module__": "builtins"})("in the opponent")
        return super().act(batch)


async def test_no_message_shifts_the_blame(runtime, tmp_path):
    agents = {"framing": Framing("illegal", seed=-1), "honest": Skilled(1.0)}
    result = await runtime.tournament(Nim, agents, seeds="3-4", placement="driver", out=tmp_path)
    (pair,) = result.pairs
    record = lanewise.load(tmp_path / pair["folder"]).episodes[0]
    assert (record.fault.message, record.forfeit) == ("the opponent: in the opponent", "agent")
    assert (pair["forfeits_a"], pair["forfeits_b"]) == (2, 0)


@pytest.mark.parametrize(("seed", "stands"), [(3, True), (None, False)])
async def test_a_forfeit_stands_on_resuming_unless_no_game_was_done(
    runtime, tmp_path, seed, stands
):
    settings = {"seeds": "3-4", "retries": 0, "resume": True, "out": tmp_path}
    agents = {"cheat": Cheat("illegal", seed), "honest": Skilled(1.0)}
    first = await runtime.tournament(Nim, agents, **settings)
    agents["cheat"].seed = -1
    second = await runtime.tournament(Nim, agents, **settings)
    assert first.pairs[0]["forfeits_a"] >= 2
    assert tally(second.pairs[0]) == ((1, 0, 3) if stands else (2, 0, 2))
    assert len(lanewise.load(tmp_path / first.pairs[0]["folder"]).episodes) == 4


async def test_an_opponent_that_hangs_loses(runtime, tmp_path):
    agents = {"honest": Skilled(1.0), "slow": Cheat("sleep", seed=3)}
    settings = {"seeds": "3", "retries": 0, "agent_timeout": 0.5, "slots": 1}
    result = await runtime.tournament(Nim, agents, out=tmp_path, **settings)
    assert (tally(result.pairs[0]), result.pairs[0]["forfeits_b"]) == ((2, 0, 0), 2)


async def test_an_agent_that_always_fails_loses_every_game(runtime, tmp_path):
    agents = {"honest": Skilled(1.0), "broken": Cheat("illegal")}
    result = await runtime.tournament(Nim, agents, retries=0, out=tmp_path)
    assert (tally(result.pairs[0]), result.best) == ((0, 0, 100), "honest")
    low, high = result.ratings["honest"]["ci95"]
    assert 0 < low < high - 100


@pytest.mark.parametrize("kind", ["exception", "segfault"])
async def test_the_simulators_own_fault_counts_against_nobody(runtime, tmp_path, kind):
    agents = {"one": Skilled(1.0), "other": Skilled(1.0)}
    settings = {"seeds": "3-4", "retries": 0, "env_arg": {"bad": 3, "kind": kind}}
    (pair,) = (await runtime.tournament(Nim, agents, out=tmp_path, **settings)).pairs
    assert tally(pair) == (1, 0, 1)
    assert (pair["unscored"], pair["forfeits_a"], pair["forfeits_b"]) == (2, 0, 0)


async def test_pick_best_plays_a_quarter_and_a_second_call_plays_nothing(runtime, tmp_path):
    skills = {f"s{n}": 1.0 if n == 5 else n / 20 for n in range(8)}
    agents = dict(zip(skills, write_agents(tmp_path / "agents", **skills), strict=True))
    settings = {"pick_best": True, "episodes": 40, "out": tmp_path / "out"}
    first = await runtime.tournament(NIM, agents, **settings)
    games = {(pair["a"], pair["b"]): sum(tally(pair)) for pair in first.pairs}
    assert first.best == "s5"
    assert "s5" in max(games, key=games.get)
    assert sum(games.values()) <= 28 * 40 / 4
    records = {path: path.read_bytes() for path in tmp_path.glob("out/pairs/*/episodes.jsonl")}
    assert await runtime.tournament(NIM, agents, **settings) == first
    assert records == {path: path.read_bytes() for path in records}


@pytest.mark.parametrize(
    ("env", "agents", "settings", "message"),
    [
        (NIM, ["random"], {}, "two agents or more, and random is the only one"),
        (NIM, ["random", "random"], {}, "two agents or more"),
        ("CartPole-v1", None, {}, "CartPole-v1 has one player, so it is not a game"),
        (NIM, None, {"env_arg": {"seats": 3}}, "has 3 seats"),
        (NIM, None, {"episodes": 5}, "an even --episodes"),
        (NIM, None, {"action_delay": 1}, "cannot take --action-delay"),
        (NIM, None, {"episode": 4}, "Did you mean episodes"),
        (NIM, ["random", "heuristic"], {}, "random against heuristic: .*no heuristic player"),
    ],
)
async def test_bad_input_is_named_and_leaves_nothing(
    runtime, tmp_path, env, agents, settings, message
):
    agents = agents or ["random", "first-legal"]
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.tournament(env, agents, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


async def test_anothers_file_is_not_replaced(runtime, tmp_path):
    (tmp_path / "tournament.json").write_text('{"format": "swiss"}')
    with pytest.raises(lanewise.InputError, match="did not write"):
        await runtime.tournament(NIM, ["random", "first-legal"], out=tmp_path)


def test_the_command_prints_what_it_stores(tmp_path, capsys):
    agents = ["--agent", "random", "--agent", "tests.kit.games:perfect"]
    flags = ["--episodes", "8", "--in-process", "--json", "--out", str(tmp_path)]
    assert main(["tournament", "--env", NIM, *agents, *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads((tmp_path / "tournament.json").read_text())
    assert printed["best"] == "tests.kit.games_perfect"


@pytest.mark.parametrize("form", ["json", "csv", "markdown"])
def test_the_saved_sample_opens_whole(capsys, form):
    assert main(["show", str(SAMPLE), "--format", form]) == 0
    shown = capsys.readouterr().out
    assert "2000" in shown
    if form == "json":
        saved = json.loads((SAMPLE / "tournament.json").read_text())
        assert saved.items() <= json.loads(shown).items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "upgrade Lanewise"),
        ({"agents": {}}, "is damaged"),
        ({"pairs": 3}, "damaged"),
    ],
)
def test_a_damaged_or_later_file_is_refused(tmp_path, change, message):
    saved = json.loads((SAMPLE / "tournament.json").read_text())
    (tmp_path / "tournament.json").write_text(json.dumps(saved | change))
    with pytest.raises(lanewise.InputError, match=message):
        lanewise.report(tmp_path)


def test_a_saved_table_of_pairs_tells_long_names_apart(tmp_path):
    pytest.importorskip("matplotlib")
    text = (SAMPLE / "tournament.json").read_text()
    names = {old: f"selfplay_league_model_{old}" for old in json.loads(text)["agents"]}
    for old, new in names.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    (tmp_path / "tournament.json").write_text(text)
    lanewise.report(tmp_path, figures=tmp_path / "figures")
    (drawn,) = tmp_path.glob("figures/the-points*.svg")
    assert all(name in drawn.read_text() for name in names.values())


@needs_browser[0]
@needs_browser[1]
async def test_the_page_draws_the_pairs_and_the_ratings_over_training(browser, tmp_path):  # noqa: F811
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    saved = json.loads((SAMPLE / "tournament.json").read_text())
    await browser.page.set_viewport_size({"width": 390, "height": 740})
    await browser.page.goto(lanewise.report(tmp_path).path.as_uri())
    assert await browser.page.locator(".heat td a").count() == 2 * len(saved["pairs"])
    dots = await browser.page.locator(".curve .dot").all()
    heights = [(await dot.bounding_box())["y"] for dot in dots]
    assert len(heights) == len(saved["ratings"])
    assert heights == sorted(heights, reverse=True)  # each checkpoint is above the last
    assert not await sticking_out(browser.page)
